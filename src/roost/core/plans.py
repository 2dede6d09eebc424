"""The plan that a built-in agent keeps for a task of several steps."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

_MARKS = {"pending": "[ ]", "doing": "[>]", "done": "[x]"}


class PlanStep(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One step of a plan."""

    text: Annotated[str, Meta(min_length=1, max_length=200)]
    status: Literal["pending", "doing", "done"] = "pending"


def as_checklist(steps: Iterable[PlanStep]) -> str:
    return "\n".join(f"{_MARKS[step.status]} {' '.join(step.text.split())}" for step in steps)
