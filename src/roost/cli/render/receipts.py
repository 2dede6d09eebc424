"""Prints receipts, and turns them into exit codes."""

from collections.abc import Sequence

from roost.cli.render import output
from roost.cli.render.output import describe_request, remark, say
from roost.client.blocking import Fleet
from roost.client.environment import may_read
from roost.core.views import Receipt

_RECENT_CALLS = 5


def exit_code(receipt: Receipt, *, finished: bool = False) -> int:
    if receipt.ended:
        return output.OK if receipt.status == "ok" else output.NOT_OK
    return output.NEEDS_A_PERSON if receipt.needs_a_person and not finished else output.TIMED_OUT


def print_outcome(
    fleet: Fleet, receipt: Receipt, as_json: bool, *, reply_shown: bool = False, calls_shown: bool = False
) -> int:
    """Print a message's reply or why there is none, and return the exit code."""
    if as_json:
        output.print_json(receipt)
        return exit_code(receipt)
    if not calls_shown:
        output.warn(receipt.warnings)
    if receipt.reply and not reply_shown:
        say(receipt.reply)
    if len(receipt.models) > 1:
        remark(f"{receipt.agent}: the work was done by {' and '.join(receipt.models)}", dim=True)
    if receipt.status == "limit" and not calls_shown and may_read(fleet):
        _show_partial_work(fleet, receipt)
    if receipt.status == "ok" and receipt.work in ("none", "conflicts", "stale"):
        remark(f"{receipt.agent}: {output.work(receipt.work)}", fg="yellow")
    if receipt.status != "ok":
        remark(_explain(fleet, receipt), fg="red" if receipt.status == "failed" else "yellow")
    return exit_code(receipt)


def summarise(receipts: Sequence[Receipt]) -> None:
    """Print a table of receipts, from nothing but the receipts themselves."""
    rows = [(r.agent, r.id, r.status, r.error or r.waiting_on or r.reply) for r in receipts]
    output.table(("AGENT", "MESSAGE", "STATUS", "DETAIL"), rows, fit=True)


def _explain(fleet: Fleet, receipt: Receipt) -> str:
    if receipt.ended:
        again = f"\nIt was run again as {receipt.retry}." if receipt.retry else ""
        return f"{receipt.agent}: {receipt.status}: {receipt.error}{again}"
    then = f"`roost wait {receipt.agent}`"
    if receipt.request and may_read(fleet):
        for request in fleet.requests():
            if request.id == receipt.request:
                return f"{describe_request(request)}\nThen {then}."
    if receipt.cause and receipt.needs_a_person:
        return f"{receipt.agent} is waiting on {receipt.waiting_on}. The message is kept; {then}."
    if receipt.reason == "authentication":
        return f"{receipt.agent} is blocked on authentication: {receipt.waiting_on}. The message is kept; {then}."
    waiting = f", waiting on {receipt.waiting_on}" if receipt.waiting_on else ""
    return f"{receipt.agent}: {receipt.id} is still {receipt.status}{waiting}; {then}."


def _show_partial_work(fleet: Fleet, receipt: Receipt) -> None:
    hints = [event.data["hint"] for event in fleet.events(message=receipt.id) if event.type == "tool.finished"]
    if hints:
        remark(f"{len(hints)} tool calls, ending with these (`roost messages {receipt.agent} --tools` has all):")
    for hint in hints[-_RECENT_CALLS:]:
        remark(f"  {hint}", dim=True)
