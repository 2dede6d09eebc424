"""Holds the receipts against the ledger. Each rule gives its violations, and excuses only documented limits."""

from collections import Counter, defaultdict

from campaign import fleet
from campaign.faults import BOXED, SUPERVISOR, suspensions_for
from campaign.ledger import TAG, Commands
from campaign.model import FAULTS
from campaign.outages import REFUSED, SPELLS, TROUBLES
from campaign.person import receipt_of
from campaign.standstills import Standstills

_CAPS = {None: fleet.MAX_RUNNING, "narrow": fleet.NARROW_RUNNING}  # by group
_UNNOTICED_S = 5.0  # a message may still be handed to a worker that has just been killed
_CLOCK_SLACK_S = 1.0
_WORK = ("asked", "heard", "resumed", "begin", "end")
# docs/reference/guarantees.md: what gives up after three kills in a row, and whose kills those are.
_THIRD_TIMES = {"crashed 3 times in a row": SUPERVISOR, "died 3 times during the check": "checked"}


class Judge:
    def __init__(self, client, plan, ledger, person):
        self._plan = plan
        self._person = person
        self._lines = ledger.lines()
        self._said = defaultdict(list)  # the details of the lines with one word and subject
        for line in self._lines:
            self._said[line.word, line.subject].append(line.detail)
        # The log only says which messages there are, when they started, and when they waited for the model.
        self._standstills, self._refused = Standstills(self._said["suspended", "all"]), 0
        self._messages, self._started, self._endings = defaultdict(list), {}, Counter()
        for event in client.events():
            if event.type == "message.queued" and event.data["text"] != fleet.WARM_UP:
                self._messages[found[0] if (found := TAG.search(event.data["text"])) else fleet.TICK].append(event)
            elif event.type == "message.started":
                self._started[event.message] = event.time
            self._endings[event.message] += event.type == "message.ended"
            self._standstills.follow(event)
            self._refused += event.type in ("model.retried", "message.blocked") and REFUSED in str(event.data)
        self._ticks = [receipt_of(client, event.message) for event in self._messages.pop(fleet.TICK, [])]
        self._receipts = {tag: receipt_of(client, events[0].message) for tag, events in self._messages.items()}
        self._ended = [(plan.by_tag[tag], r) for tag, r in self._receipts.items() if r and r.ended]
        self._costs = {cost.name: cost.family_usd for cost in client.costs()}
        self.counts = self._count()

    def violations(self):
        rules = {
            "lost": self._lost,
            "doubled": self._doubled,
            "out of order": self._out_of_order,
            "run twice": self._run_twice,
            "not approved": self._not_approved,
            "false ok": self._false_ok,
            "false result": self._false_result,
            "unexplained": self._unexplained,
            "cap passed": self._cap_passed,
            "overtime": self._overtime,
        }
        return [f"{name}: {problem}" for name, rule in rules.items() for problem in rule()]

    def _lost(self):
        if unsent := len(self._plan.letters) - len(self._person.accepted):
            yield f"{unsent} letters could not be sent, because their chats were stuck"
        for tag in sorted({*self._person.accepted, *self._receipts}):
            if not (receipt := self._receipts.get(tag)) or not receipt.ended:
                yield f"{tag} was accepted, and is {receipt or 'unknown'}"
            elif (seen := self._person.ended.get(tag)) and _outcome(seen) != _outcome(receipt):
                yield f"{tag} had ended as {seen}, and now is {receipt}"
        for letter, receipt in self._ended:
            made = {child.tag for child in letter.offspring if child.tag in self._receipts}
            heard = {name for names in self._said["news", letter.tag] for name in names.split()}
            if receipt.status != "ok":
                continue
            if len(made) < len(letter.offspring) and not self._broke_off(letter, receipt):
                yield f"{letter.tag} is ok, but has only sent {sorted(made)}"
            if letter.verb == "split" and heard != made:
                yield f"{letter.tag} is ok, but has only heard from {sorted(heard)}"
        yield from (f"a scheduled run is {tick}" for tick in self._ticks if not (tick and tick.ended))

    def _doubled(self):
        for tag, events in self._messages.items():
            first, accepted = events[0].message, self._person.accepted.get(tag)
            if len(events) > 1 or (accepted and accepted.id != first) or self._endings[first] > 1:
                yield f"{tag} is {[event.message for event in events]}, and ended {self._endings[first]} times"
            if len(self._said["heard", tag]) > 1 or self._said["twice", tag]:
                yield f"{tag} reached its agent, or its parent, more than once"
            if not self._resumptions_have_causes(tag):
                yield f"{tag} was given again without a cause: {self._said['resumed', tag]}"
            if any(len(set(names.split())) < len(names.split()) for names in self._said["news", tag]):
                yield f"{tag} has one child's result twice"
        # A run that is late may be followed closely by the next, but never by two.
        for first, third in zip(ticks := list(filter(None, self._ticks)), ticks[2:], strict=False):
            if third.created_at - first.created_at < fleet.TICK_S:
                yield f"the schedule fired three times between {first.id} and {third.id}"

    def _resumptions_have_causes(self, tag):
        """Each quotes the trouble that its CLI was in, or else needs a kill of its own."""
        if not (texts := self._said["resumed", tag]) or not (receipt := self._receipts[tag]):
            return True
        role = self._plan.by_tag[tag].role
        troubled = sum(any(words in text for words in TROUBLES.values()) for text in texts)
        was_in_trouble = self._during(receipt, self._said["trouble", role.name], self._said["mended", role.name])
        return len(texts) - troubled <= self._kills(role.worker, receipt) and (was_in_trouble or not troubled)

    def _out_of_order(self):
        """The model may hear late of a call that was abandoned, so only its first word of a letter counts."""
        latest, asked = {}, set()
        for line in self._lines:
            if line.word == "asked" and (line.tag in asked or self._said["cancel", line.tag]):
                continue
            if line.word in _WORK and not (letter := self._plan.by_tag[line.tag]).parent:
                asked.add(line.tag)
                if letter.tag < latest.setdefault(letter.lane, letter.tag):
                    yield f"`{line.word} {line.subject}` came after work on {latest[letter.lane]}"
                latest[letter.lane] = max(letter.tag, latest[letter.lane])

    def _run_twice(self):
        """A fake CLI that is told of an interruption starts its one command afresh. That is its own choice."""
        begun = set()
        for line in self._lines:
            if line.word == "resumed":
                begun.discard(f"{line.tag}.0")
            elif line.word == "begin":
                if line.subject in begun:
                    yield f"{line.subject} began again"
                begun.add(line.subject)

    def _not_approved(self):
        requests = defaultdict(set)
        approved = set()
        for line in self._lines:
            if line.word in ("approve", "deny"):
                requests[line.subject].add(line.detail)
                approved |= {line.subject} if line.word == "approve" else set()
            elif line.word == "resumed":
                approved.discard(f"{line.tag}.0")
            elif line.word == "begin" and line.subject.endswith(".cut"):
                yield f"{line.subject} ran, though its stream was cut"
            elif line.word == "begin" and self._plan.by_tag[line.tag].role.asks and line.subject not in approved:
                yield f"{line.subject} ran without approval"
        for command, ids in requests.items():
            if len(ids) > 1 + len(self._said["resumed", command.partition(".")[0]]):
                yield f"{command} was asked for as {ids}"

    def _false_ok(self):
        for letter, receipt in self._ended:
            if receipt.status == "ok" and (
                missing := [what for what, seen in self._proof(letter, receipt) if not seen]
            ):
                yield f"{letter.tag} ({letter.role.name}, {letter.verb}) lacks {missing}: {receipt}"

    def _proof(self, letter, receipt):
        tag, kind = letter.tag, letter.role.kind
        yield "a task that can succeed", fleet.OUTCOMES[letter.verb] == "ok"
        # A kill may come before a CLI has heard of a letter, which then comes with the word to go on.
        given = self._said["heard", tag] + [text.partition("]\n")[2] for text in self._said["resumed", tag]]
        if kind in ("terminal", "acp"):
            yield "its text", set(given) == {letter.text}
        if kind == "terminal":
            yield "its reply", letter.text.partition(" ")[2] in (receipt.reply or "")
        else:
            yield "its reply", (receipt.reply or "").endswith(f"done {tag}")
            yield (
                "its agent's word",
                (self._said["answered", tag] if kind == "builtin" else given)
                or (letter.verb == "split" and self._broke_off(letter, receipt)),
            )
        if kind != "builtin" and letter.verb == "run" and not letter.denied:
            yield "its command's end", self._said["end", f"{tag}.0"]
        if letter.role.spec.get("check"):
            yield "a passed check", self._said["passed", tag]

    def _false_result(self):
        """What the model was told of each command."""
        for (word, command), gists in list(self._said.items()):
            if word != "told" or not gists:
                continue
            letter = self._plan.by_tag[command.partition(".")[0]]
            receipt = self._receipts.get(letter.tag)
            is_true = {
                "ok": self._said["end", command],
                "denied": self._said["deny", command] and not self._said["begin", command],
                "interrupted": receipt and self._lost_its_worker(letter, receipt),
            }
            if len(set(gists)) > 1 or not is_true.get(gists[0]):
                yield f"{command} ({letter.role.name}) was reported to the model as {gists}"

    def _unexplained(self):
        for letter, receipt in self._ended:
            if receipt.status != "ok" and not self._is_explained(letter, receipt):
                yield f"{letter.tag} ({letter.role.name}, {letter.verb}): {receipt}"
        for tick in self._ticks:
            if tick and tick.ended and tick.status != "ok" and not self._was_given_up(tick):
                yield f"a scheduled run: {tick}"

    def _was_given_up(self, receipt):
        error = receipt.error or ""
        return any(words in error and self._kills(victim, receipt) >= 3 for words, victim in _THIRD_TIMES.items())

    def _is_explained(self, letter, receipt):
        error, parent = receipt.error or "", self._receipts.get(letter.parent)
        if self._was_given_up(receipt):
            return True
        match receipt.status:
            case "cancelled":
                by_denial = letter.role.kind == "terminal" and self._said["deny", f"{letter.tag}.0"]
                return self._said["cancel", letter.tag] or by_denial or (parent and parent.status != "ok")
            case "interrupted":
                return (
                    letter.role.kind != "builtin" and not letter.role.resumes and self._lost_its_worker(letter, receipt)
                )
            case "limit" if "budget" in error:
                return letter.role.has_budget and self._calls_counted(letter.role) == self._budget(letter.role)
        causes = {"botch": "the check", "fail": "refused" if letter.role.kind == "builtin" else "as asked"}
        cause = (causes | {"ramble": "output limit", "loop": "max_steps"}).get(letter.verb)
        return receipt.status == fleet.OUTCOMES[letter.verb] and cause in error

    def _cap_passed(self):
        for letter in self._plan.letters:
            if letter.verb == "loop" and max(map(int, self._said["asked", letter.tag]), default=0) >= fleet.MAX_STEPS:
                yield f"{letter.tag} took more than max_steps"
        for role in self._plan.roles:
            if role.has_budget and max(self._calls_billed(role), self._calls_counted(role)) > self._budget(role):
                billed, counted = self._calls_billed(role), self._calls_counted(role)
                yield f"{role.name} was billed for {billed} calls and counts {counted}, of {self._budget(role)} allowed"
        for group, cap in _CAPS.items():
            most, command = self._most_at_once(group)
            if most > cap:
                yield f"{most} commands ran at once in {group or 'the fleet'}, as {command} began"

    def _overtime(self):
        """A child goes on with its parent's clock, and gives it back."""
        for letter, receipt in self._ended:
            first = self._receipts[letter.parent] if letter.agent != letter.role.name else receipt
            since = self._started.get(first.id, receipt.ended_at)
            waits_of = None if letter.verb == "split" else receipt.id  # its children may work while it waits
            most = self._standstills.left_of(since, receipt.ended_at, waits_of)
            if receipt.seconds > most + _CLOCK_SLACK_S:
                yield f"{letter.tag} ({letter.role.name}, {letter.verb}) could work for {most:.1f} s: {receipt}"

    def _budget(self, role):
        return self._plan.budget_calls[role.name]

    def _calls_counted(self, role):
        return round((self._costs.get(role.name) or 0) / fleet.CALL_USD)

    def _calls_billed(self, role):
        agents = {role.name, *(letter.agent for letter in self._plan.by_tag.values() if letter.role is role)}
        return sum(line.word == "billed" and line.detail.split()[0] in agents for line in self._lines)

    def _most_at_once(self, group):
        """Of the runs that reached their end, since only they are known to have gone on until then."""
        begun, changes = {}, []
        for place, line in enumerate(self._lines):
            if line.word == "begin":
                begun[line.subject] = place
            elif line.word == "end" and group in (None, self._plan.by_tag[line.tag].role.spec.get("group")):
                changes += [(begun[line.subject], 1, line.subject), (place, -1, line.subject)]
        now, most = 0, (0, None)
        for _, change, command in sorted(changes):
            now += change
            most = most if now <= most[0] else (now, command)
        return most

    def _kills(self, victim, receipt):
        done = self._said["killed" if victim == BOXED else "kill", victim]
        return self._during(receipt, self._said["kill", victim], done)

    def _during(self, receipt, starts, ends):
        """How many of these faults may have met the message."""
        started, until = self._started.get(receipt.id, receipt.created_at), receipt.ended_at or float("inf")
        return sum(
            self._standstills.left_of(float(end), started) <= _UNNOTICED_S and float(start) <= until
            for start, end in zip(starts, ends, strict=True)
        )

    def _lost_its_worker(self, letter, receipt):
        """One with a short idle_timeout also leaves by itself, when it has no job and no supervisor."""
        left_alone = "idle_timeout" in letter.role.spec and self._kills(SUPERVISOR, receipt)
        return self._kills(letter.role.worker, receipt) or left_alone

    def _broke_off(self, letter, receipt):
        """A turn of it was interrupted, as its receipt says, and a child's result brought another."""
        return any("ended interrupted" in warning for warning in receipt.warnings) and self._lost_its_worker(
            letter, receipt
        )

    def _count(self):
        counts = defaultdict(Counter)
        commands = Commands(self._plan.worker_of)
        for line in self._lines:
            if line.word in ("kill", "cut"):
                busy = set(commands.running.values())
                counts[f"{line.word}s"][line.subject] += 1
                hit = bool(busy) if line.subject == SUPERVISOR else line.subject in busy
                counts["during a command"][f"{line.word}s"] += hit
            elif line.word in ("fault", "full"):
                counts["other faults"][line.detail or "full disk"] += 1
            elif line.word == "spell":
                counts["calls that met a spell"][line.detail] += 1
            elif line.word == "trouble":
                counts["other faults"][f"trouble for {line.subject}"] += 1
            elif line.word == "suspended":
                counts["other faults"]["suspension"] += 1
            elif line.word in ("begin", "resumed", "approve", "deny", "cancel", "passed", "flunked", "news"):
                counts["work"][line.word] += 1
            elif line.word == "told":
                counts["commands, as the model heard"][line.detail] += 1
            commands.follow(line)
        for letter, receipt in self._ended:
            counts["messages"]["from agents" if letter.parent else "from the person"] += 1
            counts["statuses"][receipt.status] += 1
            counts[f"  {letter.role.name}"][receipt.status] += 1
            counts["given up, as documented"].update(words for words in _THIRD_TIMES if words in (receipt.error or ""))
            counts["as intended"][letter.verb] += receipt.status == fleet.OUTCOMES[letter.verb]
        counts["messages"]["from the schedule"] = sum(tick.status == "ok" for tick in self._ticks if tick)
        counts["most commands at once"].update({group or "fleet": self._most_at_once(group)[0] for group in _CAPS})
        counts["calls that met a spell"]["refused connections"] = self._refused
        counts["waits that the client saw"].update({" ".join(what): n for what, n in self._person.waits.items()})
        counts["errors that the client saw"] = self._person.errors
        return counts

    def gaps(self, kills, *, disk):
        """What this campaign was meant to put to the test, and did not."""
        counts, roles = self.counts, self._plan.roles
        names = {role.name for role in roles}
        wanted = {
            f"{kills} kills": counts["kills"].total() == kills,
            "most kills during a command": counts["during a command"]["kills"] * 2 > kills,
            "a cut during a command": counts["during a command"]["cuts"],
            "an interrupted command": counts["commands, as the model heard"]["interrupted"],
            "every suspension": counts["other faults"]["suspension"] == suspensions_for(kills),
            "a full disk": not disk or counts["other faults"]["full disk"],
            "a scheduled run": "clock" not in names or counts["messages"]["from the schedule"],
            "a group at its cap": "narrow" not in names or self._most_at_once("narrow")[0] == fleet.NARROW_RUNNING,
            **{f"the fault {fault}": counts["other faults"][fault] for fault in FAULTS},
            **{f"a spell of {name}": counts["calls that met a spell"][name] for name in SPELLS},
            **{
                f"a wait of a {role.kind} agent at a usage limit": self._person.waits[role.kind, "usage_limit"]
                for role in roles
                if role.kind == "builtin" or role.resumes
            },
            **{f"a `{verb}` that ended as intended": counts["as intended"][verb] for r in roles for verb in r.verbs},
            **{f"an ok from {role.name}": counts[f"  {role.name}"]["ok"] for role in roles if role.verbs},
            **{f"the budget of {role.name}": counts[f"  {role.name}"]["limit"] for role in roles if role.has_budget},
            **{f"a person's {word}": counts["work"][word] for r in roles if r.asks for word in ("approve", "deny")},
        }
        killed = {role.sort for role in roles if counts["kills"][role.worker]}
        wanted |= {f"a kill of a worker for {role.sort}": role.sort in killed for role in roles}
        return [f"not tested: {what}" for what, seen in wanted.items() if not seen]


def _outcome(receipt):
    return receipt.id, receipt.status, receipt.reply, receipt.error
