"""Weighs the five tiers of evidence about a terminal's state, and drops what is stale. The time is passed in."""

from typing import TypeGuard

from roost.config.profiles import SHELLS, Profile
from roost.core.state import AT_REST, TIER_RANKS, UNTIL_WITHDRAWN, Report, Reports, State
from roost.core.text import one_line
from roost.worker.terminal import rules
from roost.worker.terminal.emulator import CURSOR_MARK, ScreenText
from roost.worker.terminal.osc import Status

OSC, HOOK = "integration:osc", "integration:hook"
QUIET_S = 0.3  # how long a screen must stay as it is before it is believed over anything else
HEURISTIC_S = 10.0
STUCK_S = 30.0  # how long a screen must stay as it is before a person is called to it

_MAX_SOURCES = 32


class Evidence:
    """What a program claims about its state, and what its screen shows by a profile's rules or by heuristics."""

    def __init__(self) -> None:
        self.program: str | None = None
        self.profile: Profile | None = None
        self.screen_match: rules.ScreenMatch | None = None
        self.question: rules.Question | None = None
        self.rules_fit = False  # its idle rule has matched, so this version is one that the profile knows
        self.output_at = -UNTIL_WITHDRAWN
        self.at_usual_prompt = False
        self.login_failed = False  # in the last turn, whose message waits and has to be able to try again
        self._usual_prompt: str | None = None
        self._at_prompt = False
        self._long_asked = False
        self._claims: dict[str, Report] = {}
        self._manifest: Report | None = None
        self._heuristic: Report | None = None
        self._phase: tuple[str, float] | None = None  # what the rules last saw, and since when

    def set_program(self, name: str | None, profile: Profile | None) -> None:
        if profile is not self.profile:
            self.screen_match = self._manifest = self._phase = None
            self.rules_fit = False
        self.program, self.profile = name, profile

    def program_left(self) -> None:
        """Drop the claims of a program that has quit, as they do not hold for whatever takes its place."""
        self._claims = {source: claim for source, claim in self._claims.items() if not _is_ours(claim)}

    def claim(self, report: Report) -> None:
        self._claims.pop(report.source, None)
        self._claims[report.source] = report
        if len(self._claims) > _MAX_SOURCES:
            del self._claims[next(source for source in self._claims if source != OSC)]

    def claimed(self, source: str) -> Report | None:
        return self._claims.get(source)

    def hear(self, status: Status, now: float) -> None:
        """Record the state that the program has announced by OSC 7501."""
        self._claims.pop(OSC, None)
        if status.state:
            detail = status.message or ("its last turn ended in an error" if status.failed else None)
            self.claim(Report(OSC, status.state, now, UNTIL_WITHDRAWN, status.reason, detail))

    def saw_output(self, now: float) -> None:
        self.output_at = now

    def look(self, picture: ScreenText, now: float) -> None:
        self._apply_rules(picture, now)
        self._apply_heuristics(picture, now)
        if self._phase and now - self._phase[1] >= QUIET_S:
            phase, since = self._phase
            # The screen has moved on since these were made. OSC is exempt, because it reports every change itself.
            self._claims = {
                source: claim
                for source, claim in self._claims.items()
                if source == OSC or claim.at >= since or _phase_of(claim.state) == phase
            }

    def learn_prompt(self, picture: ScreenText, now: float) -> None:
        if self._at_prompt and not self.question and now - self.output_at >= QUIET_S:
            self._usual_prompt = picture.cursor_line

    def reports(self) -> list[Report]:
        claims = [claim for claim in self._claims.values() if not self._contradicted(claim)]
        return [*claims, *filter(None, (self._manifest, self._heuristic))]

    def verdict(self, now: float) -> Report | None:
        return Reports(self.reports()).resolve(now)

    @property
    def matched_at(self) -> float:
        """Since when the rule that matches now has matched."""
        return self._manifest.at if self._manifest else -UNTIL_WITHDRAWN

    @property
    def asks_something(self) -> bool:
        """Whether the screen shows a question, whatever any source claims."""
        return self.question is not None and not self._at_prompt

    def next_look(self, now: float) -> float | None:
        """Return the next time at which the verdict could change without more output."""
        moments = [self.output_at + QUIET_S, *(report.at + report.ttl for report in self.reports())]
        if self._phase:
            moments.append(self._phase[1] + QUIET_S)
        if self.asks_something:
            moments.append(self.output_at + STUCK_S)
        return min((moment for moment in moments if now < moment < UNTIL_WITHDRAWN), default=None)

    def _contradicted(self, claim: Report) -> bool:
        if not _is_ours(claim):
            return False
        if claim.source == HOOK and OSC in self._claims:
            return True  # hooks miss Esc and approvals, and arrive out of step
        if self._manifest and claim.source != OSC:
            return _phase_of(claim.state) != _phase_of(self._manifest.state)
        # The rules may know more: what its dialog is about, or that its work is a wait between tries.
        seen = self._manifest.reason if self._manifest else None
        if claim.reason == "unknown" and seen not in (None, "unknown"):
            return True
        if claim.reason == "authentication" and self.login_failed and self._manifest:
            return self._manifest.state == "idle"
        if claim.state == "working" and seen == "external_wait":
            return True
        if claim.state not in AT_REST:
            return claim.state == "working" and self._long_asked
        # Programs report `idle` from under their own menus.
        if self._manifest:
            return self._manifest.state == "blocked"
        # A numbered list that comes with the claim, above a prompt, is the end of a reply.
        return self.question is not None and (not self._at_prompt or self.output_at > claim.at + QUIET_S)

    def _apply_rules(self, picture: ScreenText, now: float) -> None:
        before = self.screen_match
        self.screen_match = rules.recognise(picture, self.profile) if self.profile else None
        if not self.screen_match:
            self._manifest = None
        elif not before or before.rule is not self.screen_match.rule:
            rule = self.screen_match.rule
            reason = rule.reason or ("unknown" if rule.state == "blocked" else None)
            source = f"manifest:{self.profile.programs[0] if self.profile else ''}"
            self._manifest = Report(source, rule.state, now, UNTIL_WITHDRAWN, reason, rule.detail)
            self.rules_fit |= rule.state == "idle"
            if not self._phase or self._phase[0] != _phase_of(rule.state):
                # The first match shows no change, so it makes nothing stale.
                self._phase = _phase_of(rule.state), now if self._phase else -UNTIL_WITHDRAWN

    def _apply_heuristics(self, picture: ScreenText, now: float) -> None:
        quiet = now - self.output_at >= QUIET_S
        unfinished_command = self.program in SHELLS and picture.cursor_line == f"> {CURSOR_MARK}"
        self.at_usual_prompt = picture.cursor_line == self._usual_prompt
        self._at_prompt = rules.shows_prompt(picture) and not unfinished_command
        at_prompt = self._at_prompt and not (self.profile and self.profile.rules)
        at_shell_prompt = at_prompt and self.program in SHELLS
        if self.screen_match or at_shell_prompt:
            self.question = None
        elif quiet or self.question:  # a menu that is being redrawn is still there
            found = rules.question_on(picture, at_usual_prompt=self.at_usual_prompt)
            self.question = found if quiet or (found and (found.is_menu or found == self.question)) else None
        self._long_asked = self.asks_something and now - self.output_at >= STUCK_S
        report = self._heuristic
        if question := self.question:
            detail = f"it shows a menu: {question.text}" if question.is_menu else question.text.rpartition("\n")[2]
            report = Report("heuristic:prompt", "blocked", now, UNTIL_WITHDRAWN, question.reason, one_line(detail, 200))
        elif quiet and at_prompt:
            report = Report("heuristic:prompt", "idle", now, UNTIL_WITHDRAWN)
        elif self.output_at > -UNTIL_WITHDRAWN:
            report = Report("heuristic:output", "working", self.output_at, HEURISTIC_S)
        if not _says_the_same(report, self._heuristic):
            self._heuristic = report


def is_firm(report: Report | None) -> TypeGuard[Report]:
    """Whether the report rests on more than a heuristic."""
    return report is not None and TIER_RANKS[report.tier] > TIER_RANKS["heuristic"]


def _is_ours(claim: Report) -> bool:
    return claim.source in (OSC, HOOK, "native:log")


def _phase_of(state: State) -> str:
    return "rest" if state in AT_REST else state


def _says_the_same(new: Report | None, old: Report | None) -> bool:
    """Whether `new` adds nothing. Renewing a report more than once a second would only keep the supervisor busy."""
    if not (new and old):
        return new is old
    return (new.state, new.detail) == (old.state, old.detail) and (new.ttl == UNTIL_WITHDRAWN or new.at - old.at < 1)
