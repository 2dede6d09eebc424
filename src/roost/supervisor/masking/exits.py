"""Masks secrets in diffs and screens before they leave the supervisor."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from roost.core.errors import RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.core.trees import Diff
from roost.core.views import Run, Screen
from roost.credentials.masking import covered, covered_lines, masked_fields
from roost.credentials.redactor import Redactor


def check_unlocked(redactor: Redactor, resolved: ResolvedSpec) -> None:
    """Raises if a secret that the agent was granted is locked, since it could then not be masked."""
    if locked := redactor.locked.keys() & resolved.spec.secrets:
        name = min(locked)
        raise RoostError("locked", f"the secret {name} could not be masked, because {redactor.locked[name]}")


async def masked_diff(redactor: Redactor, resolved: ResolvedSpec, diff: Diff) -> Diff:
    if diff.patch:
        check_unlocked(redactor, resolved)
    await redactor.learn_project(resolved)
    masked: Diff = await asyncio.to_thread(masked_fields, diff, redactor.mask)
    return replace(masked, masked=masked != diff)


def covered_screen(screen: Screen, secrets: Sequence[str]) -> Screen:
    """Overwrites the secrets on a screen, leaving every cell where it is."""
    text = "\n".join(covered_lines(screen.text.split("\n"), secrets))
    screen = replace(screen, text=text, title=covered(screen.title, secrets))
    if screen.lines is None:
        return screen
    before = ["".join(run.text for run in line) for line in screen.lines]
    rows = zip(screen.lines, before, covered_lines(before, secrets), strict=True)
    return replace(screen, lines=[line if new == old else _with_text(line, new) for line, old, new in rows])


def _with_text(line: list[Run], text: str) -> list[Run]:
    runs = []
    for run in line:
        runs.append(replace(run, text=text[: len(run.text)]))
        text = text[len(run.text) :]
    return runs
