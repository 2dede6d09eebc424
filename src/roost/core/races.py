"""The rules of a race: who its attempts are, and how they rank."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import check_name

_IN_COMMON = ("dir", "base", "worktree", "group")
_OF_ONE_AGENT = ("branch", "data_dir")


def attempts_of(
    race: str, shared: Mapping[str, Any], attempts: int | Sequence[Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Check a race, and return the spec fields of each attempt by its name. Its own win over the shared ones."""
    check_name(race)
    count = attempts if isinstance(attempts, int) else len(attempts)
    if count > limits.RACE_ATTEMPTS:
        raise RoostError("too_large", f"a race may have at most {limits.RACE_ATTEMPTS} attempts; ask for fewer")
    if count < 2:
        raise RoostError("invalid_input", "a race needs at least 2 attempts")
    if shared.get("worktree") is False:
        raise RoostError("invalid_input", "worktree: each attempt of a race needs one; leave this out")
    if field := next(filter(shared.get, _OF_ONE_AGENT), None):
        raise RoostError("invalid_input", f"{field}: each attempt needs its own; give it to one attempt")
    found = {}
    for number, own in enumerate([{}] * count if isinstance(attempts, int) else attempts, 1):
        check_name(name := attempt_name(race, number))
        if field := next((field for field in _IN_COMMON if field in own), None):
            raise RoostError("invalid_input", f"{name}: {field} is the same for all attempts; give it to the race")
        found[name] = {**shared, **own, "worktree": "auto"}
    return found


def attempt_name(race: str, number: int) -> str:
    return f"{race}-{number}"


class AttemptResult(NamedTuple):
    """What an attempt is ranked by. When it ended is no part of that."""

    has_won: bool
    ended_ok: bool
    check: str | None  # None if it has no check
    files: int
    lines: int  # added and removed
    cost_usd: float | None

    def order(self) -> tuple[float, ...]:
        """Return a key that sorts the best first."""
        doubt = {"passed": 0, None: 1}.get(self.check, 2) if self.ended_ok else 2
        cost = math.inf if self.cost_usd is None else self.cost_usd
        return not self.has_won, not self.files, doubt, self.lines, self.files, cost
