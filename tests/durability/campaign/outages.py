"""The world's trouble: spells in which the model server is down or at a limit, or a coding CLI says that its own is."""

import itertools
import math
import time
from typing import NamedTuple

from campaign.model import CUT
from roost import RoostError
from roost.testing import HttpError

REFUSED = "Cannot connect"  # as Roost words it
_MESSAGES_PER_ROUND = 500
_LAST = 0.6  # of the letters, so that some are left to meet the trouble
_AT_MOST_S = 60.0
_RESET_S = 5
_RECOVERED = 10  # calls that are answered between two spells


class Spell(NamedTuple):
    answer: HttpError | str | None  # to every call; None refuses the connection
    cause: str  # that a receipt should name while it waits


SPELLS = {
    "usage limit": Spell(HttpError(429, "Usage limit reached", headers={"retry-after": f"{_RESET_S}"}), "usage_limit"),
    "overload": Spell(HttpError(529, "Overloaded"), "overload"),
    "bad gateway": Spell(HttpError(502, "Bad gateway"), "outage"),
    "refused connections": Spell(None, "network"),
    "cut streams": Spell(CUT, "broken_reply"),
    "rate limit": Spell(HttpError(429, "Rate limit reached", headers={"retry-after": "1"}), "rate_limit"),
}
# What a CLI prints, by the cause that a receipt should name.
TROUBLES = {
    "usage_limit": f"You've hit your limit. Try again in {_RESET_S + 1} seconds.",
    "overload": "API Error: 529 Overloaded",
    "rate_limit": "API Error: 429 Too many requests",
    "network": "API Error: Connection refused",
}


class Outages:
    def __init__(self, roost, plan, ledger, person):
        self._roost = roost
        self._plan = plan
        self._ledger = ledger
        self._person = person
        self._rounds = math.ceil(len(plan.letters) / _MESSAGES_PER_ROUND)

    def of_the_model(self, random):
        """Each spell once a round. Most are brief; in turn, one of a round outlasts the retries, and so parks work."""
        spells = [
            (name, random.uniform(0, 0.5), name == long)
            for long in itertools.islice(itertools.cycle(SPELLS), self._rounds)
            for name in random.sample(sorted(SPELLS), len(SPELLS))
        ]
        apart = len(self._plan.letters) * (1 - (1 - _LAST) / self._rounds) / len(spells)
        for number, (name, longer, is_long) in enumerate(spells, 1):
            self._person.until(lambda number=number: len(self._person.ended) >= number * apart)
            self._cast(name, longer, is_long)
            self._await_recovery()

    def of_a_cli(self, random, role):
        """Each lasts until a client has seen a message wait for it. No turn is under way then, to see the file go."""
        tags = {letter.tag for letter in self._plan.letters if letter.role is role}
        trouble, draft = (role.directory(self._roost) / name for name in ("trouble", "draft"))
        moments = sorted(random.uniform(0, _LAST) * len(tags) for _ in range(self._rounds))
        for moment, cause in zip(moments, itertools.cycle(TROUBLES)):
            self._person.until(lambda moment=moment: sum(tag in self._person.ended for tag in tags) >= int(moment))
            seen = self._person.waits[role.kind, cause]
            self._ledger.write("trouble", role.name, time.time())
            draft.write_text(TROUBLES[cause])
            draft.rename(trouble)
            self._person.until(lambda cause=cause, seen=seen: self._person.waits[role.kind, cause] > seen, _AT_MOST_S)
            trouble.unlink()
            self._ledger.write("mended", role.name, time.time())

    def _await_recovery(self):
        """Or spells would run together, and the back-off would grow into minutes."""
        model = self._roost.model.script
        enough = model.answered + _RECOVERED
        self._person.until(lambda: model.answered >= enough)

    def _cast(self, name, longer, is_long):
        """It lasts until a call has met it. A schedule goes on making calls after the last letter."""
        (answer, cause), server, person = SPELLS[name], self._roost.model, self._person
        waits, troubled = person.waits["builtin", cause], server.script.troubled
        with server.script.answering(name, answer) if answer else server.refusing():
            deadline = time.monotonic() + _AT_MOST_S
            while time.monotonic() < deadline and (self._plan.has_schedule or not person.over.is_set()):
                if server.script.troubled > troubled if answer else self._shows_a_refusal():
                    break
                time.sleep(0.05)
            if is_long:
                person.until(lambda: person.waits["builtin", cause] > waits, _AT_MOST_S)
            person.over.wait(longer * (4 * _RESET_S if is_long and self._rounds > 1 else 1))

    def _shows_a_refusal(self):
        """The server cannot know of one."""
        try:
            return any(REFUSED in (agent.waiting_on or "") for agent in self._roost.fleet.agents())
        except RoostError:  # another fault is under way
            return False
