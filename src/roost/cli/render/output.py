"""Printing and formatting for commands: results go to stdout, remarks to stderr.

Control characters in text from agents and models are made harmless on the way out.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from roost.core.errors import RoostError
from roost.core.text import one_line, printable

if TYPE_CHECKING:
    from roost.core.views import Request

T = TypeVar("T")

OK, NOT_OK, BAD_INPUT, NEEDS_A_PERSON, TIMED_OUT, INTERRUPTED = 0, 1, 2, 3, 124, 130

COLOURS = {
    **dict.fromkeys(("ok", "done", "passed", "merged", "opened"), "green"),
    **dict.fromkeys(("working", "running"), "cyan"),
    **dict.fromkeys(("blocked", "limit", "warning", "conflicts", "stale", "weakened"), "yellow"),
    **dict.fromkeys(("failed", "interrupted", "problem"), "red"),
}

NOTIONAL = "notional: what a subscription's usage would cost at list price. It is not a bill, but caps count it."

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def terminal_size() -> os.terminal_size:
    import shutil  # it loads three compressors

    return shutil.get_terminal_size()


def say(text: str, *, end: str = "\n", **style: Any) -> None:
    """Print a result to standard output. `style` is as for `click.style`."""
    text = _showable(text.replace("\r\n", "\n"), sys.stdout)
    click.echo((click.style(text, **style) if style else text) + end, nl=False)


def remark(text: str, **style: Any) -> None:
    """Print a note for the person to standard error. `style` is as for `click.style`."""
    text = _showable(text, sys.stderr)
    click.echo(click.style(text, **style) if style else text, err=True)


def warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        remark(f"warning: {warning}", fg="yellow")


def print_json(value: object) -> None:
    # JSON escapes the C0 controls itself, but a terminal obeys C1 and DEL too.
    click.echo(re.sub(rb"\x7f|\xc2[\x80-\x9f]", lambda found: b"\\u%04x" % found[0][-1], msgspec.json.encode(value)))


def report(value: T, as_json: bool, for_people: Callable[[T], object]) -> None:
    """Print a value as JSON, or else have `for_people` print it."""
    if as_json:
        print_json(value)
    else:
        for_people(value)


def fail(error: RoostError) -> int:
    """Print an error, and return its exit code."""
    if "--json" in sys.argv:
        print_json(RoostError(error.code, printable(error.message)).to_json())
    remark(f"roost: {one_line(error.message, 2000)}")
    if error.is_bad_input:
        return BAD_INPUT
    return TIMED_OUT if error.code == "timed_out" else NOT_OK


def table(header: Sequence[str] | None, rows: Sequence[Sequence[object]], *, fit: bool = False) -> None:
    """Print aligned columns. With `fit`, the last column is cut to the terminal's width."""
    for line in table_lines(header, rows, sys.stdout, fit=fit):
        click.echo(line)


def table_lines(header: Sequence[str] | None, rows: Sequence[Sequence[object]], stream: Any, *, fit: bool) -> list[str]:
    lines = [[_showable(one_line("" if cell is None else str(cell), 500), stream) for cell in row] for row in rows]
    lines = [list(header), *lines] if header else lines
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)][:-1]
    room = terminal_size().columns - sum(widths) - 2 * len(widths) if fit and stream.isatty() else 500
    shown = []
    for line in lines:
        cells = [
            *(cell.ljust(width) for cell, width in zip(line, widths, strict=False)),
            one_line(line[-1], max(room, 20)),
        ]
        if header and line is lines[0]:
            cells = [click.style(cell, dim=True) for cell in cells]
        elif stream.isatty():
            cells = [click.style(cell, fg=COLOURS.get(cell.partition(" ")[0])) for cell in cells]
        shown.append("  ".join(cells).rstrip())
    return shown


def age(moment: float) -> str:
    return duration(max(0.0, time.time() - moment))


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= pair[1]), ("s", 1))
    return f"{int(seconds // size)}{unit}"


def wait_in_brief(cause: str, next_try: float | None) -> str:
    """Describe an outage briefly enough for a table cell, where the full text would lose the next try's time."""
    then = "being tried now"
    if next_try:
        is_today = time.localtime(next_try)[:3] == time.localtime()[:3]
        then = time.strftime("next try %H:%M:%S" if is_today else "next try %a %H:%M", time.localtime(next_try))
    return f"{cause.replace('_', ' ')}; {then}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:.2f}"


def short_dollars(cost: float | None, estimated_usd: float = 0.0, notional_usd: float = 0.0) -> str:
    """Format a cost for a table. A tilde marks one that is partly an estimate."""
    if cost is None:
        return "?"
    return f"{'~' if estimated_usd else ''}{dollars(cost)}{notional_part(cost, notional_usd)}"


def work(state: str | None, size: tuple[int, int, int] | None = None) -> str:
    """Describe the state of an agent's work, with its size (files, lines added, lines removed) if that is given."""
    words = "no changes" if state == "none" else state or "-"
    return f"{words}: {counted(size[0], 'file')} +{size[1]} -{size[2]}" if size else words


def estimated_part(estimated_usd: float) -> str:
    """Return the suffix that says how much of a cost is estimated, if any is."""
    return f" ({dollars(estimated_usd)} of it estimated)" if estimated_usd else ""


def notional_part(cost: float | None, notional_usd: float) -> str:
    """Return the suffix that says how much of a cost is notional, if any is."""
    if not notional_usd:
        return ""
    return " notional" if dollars(cost) == dollars(notional_usd) else f" ({dollars(notional_usd)} notional)"


def explain_notional(amounts: Iterable[float]) -> None:
    """Say what the word means, below a listing that has used it."""
    if any(amounts):
        remark(NOTIONAL, dim=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def request_heading(request: "Request") -> str:
    if request.kind == "question":
        return f"{request.agent} asks:"
    if request.kind == "action":
        return f"{request.agent} needs you for:"
    return f"{request.agent} needs approval {'to run' if request.tool == 'exec' else 'for'}:"


def indented(text: str) -> str:
    return "\n".join(f"  │ {line}" for line in printable(text).split("\n"))


def describe_request(request: "Request") -> str:
    """Format a request in full, with the commands that answer it."""
    if request.kind == "action":
        return f"{request_heading(request)}\n{indented(request.text)}"
    accept = f"roost answer {request.id} TEXT" if request.kind == "question" else f"roost approve {request.id}"
    return f"{request_heading(request)}\n{indented(request.text)}\n`{accept}` or `roost deny {request.id}`"


def _showable(text: str, stream: Any) -> str:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return printable(text).encode(encoding, "replace").decode(encoding)
