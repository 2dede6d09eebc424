"""Commands that hand over work: run, spawn, send, wait, result, cancel and retry."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.consent import with_consent
from roost.cli.commands.options import SpecCommand, group_flag, names_with_group, spec_from, text_from, timeout_flag
from roost.cli.render import board, output
from roost.cli.render.output import json_flag, remark, report, say
from roost.cli.render.receipts import exit_code, print_outcome, summarise
from roost.client.blocking import Fleet
from roost.client.environment import is_down, may_read, shell_defaults
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.slash_commands import command_in
from roost.core.views import Receipt

_MOST_USED = ("name", "model", "terminal", "check", "budget_usd", "approval", "runtime", "after")

name_flag = click.option("--name", help="A name for the agent. Default: one made from the task.")
key_flag = click.option("--key", help="Makes a retry safe: the same key and text give the first receipt again.")
after_flag = click.option(
    "--after",
    multiple=True,
    metavar="NAME|ID",
    help="Start once this has ended ok, from its work and with its reply.",
    shell_complete=completion.agents,
)
attach_flag = click.option(
    "--attach", multiple=True, type=click.Path(readable=False), help="A file to go with it. The model sees an image."
)


@click.command(cls=SpecCommand, most_used=_MOST_USED)
@click.argument("task")
@name_flag
@key_flag
@attach_flag
@after_flag
@timeout_flag
@json_flag
def run(
    task: str,
    name: str | None,
    key: str | None,
    attach: tuple[str, ...],
    after: tuple[str, ...],
    timeout: float | None,
    as_json: bool,
    **spec: Any,
) -> int:
    """Give a new agent a task in this directory, and watch it work.

    On a terminal it streams, and asks for approvals; in a pipe it prints only the reply.
    Ctrl-C cancels the task; closing the terminal does not. TASK - reads standard input.
    """
    fleet, task = Fleet(), text_from(task)
    receipt: Receipt | None = None

    def start() -> Receipt:
        nonlocal receipt
        with _interrupt_deferred():
            receipt = fleet.spawn(
                task, name=name, key=key, attach=attach, after=after, **spec_from(spec, **shell_defaults())
            )
        return receipt

    try:
        return _wait_and_print(fleet, with_consent(fleet, spec, start), timeout, as_json)
    except KeyboardInterrupt:
        if not receipt:
            raise
        if sys.stderr.isatty():
            remark("")
        if is_down():  # cancelling would start the supervisor, and with it the whole fleet
            raise RoostError(
                "unavailable", f"the supervisor is down, so {receipt.id} is still open; `roost cancel` ends it"
            ) from None
        return print_outcome(fleet, fleet.cancel(receipt.id)[0], as_json)


@click.command(cls=SpecCommand, most_used=_MOST_USED)
@click.argument("task", required=False)
@click.option("--issue", type=int, metavar="N", help="Take the task from this issue on the forge; TASK is added to it.")
@name_flag
@key_flag
@attach_flag
@after_flag
@json_flag
def spawn(
    task: str | None,
    issue: int | None,
    name: str | None,
    key: str | None,
    attach: tuple[str, ...],
    after: tuple[str, ...],
    as_json: bool,
    **spec: Any,
) -> None:
    """Give a new agent a task in the background, and print its name.

    In a git repository it gets a worktree and a branch of its own, unless you give --dir or --no-worktree.
    """
    fields = spec_from(spec, **(shell_defaults() if spec["dir"] else shell_defaults(worktree="auto")))
    if task is None and issue is None:
        raise click.UsageError("Missing argument 'TASK'.", click.get_current_context())
    fleet, text = Fleet(), text_from(task or "")
    receipt = with_consent(
        fleet, spec, lambda: fleet.spawn(text, name=name, key=key, attach=attach, after=after, issue=issue, **fields)
    )
    report(receipt, as_json, lambda _: say(receipt.agent))
    _print_warnings(receipt)


@click.command(cls=SpecCommand)
@click.argument("name", shell_complete=completion.agents)
@click.argument("text")
@key_flag
@attach_flag
@after_flag
@click.option("--chat", default=MAIN_CHAT, show_default=True, help="Which of its conversations.")
@click.option("--steer", is_flag=True, help="Reach the running turn at its next step, ahead of the queue.")
@click.option("--wait", is_flag=True, help="Wait for the reply, and print it.")
@timeout_flag
@click.option("--create", is_flag=True, help="Create the agent if it does not exist, from the flags below.")
@json_flag
def send(
    name: str,
    text: str,
    key: str | None,
    attach: tuple[str, ...],
    after: tuple[str, ...],
    chat: str,
    steer: bool,
    wait: bool,
    timeout: float | None,
    create: bool,
    as_json: bool,
    **spec: Any,
) -> int:
    """Queue a message for an agent, and print its id.

    TEXT - reads standard input. A stopped agent is started. /new, /stop, /status and /help are commands.
    """
    if spec_from(spec) and not create:
        raise RoostError("invalid_input", "spec flags need --create; to change an agent, use `roost set`")
    fleet, text = Fleet(), text_from(text)
    fields = spec_from(spec, **shell_defaults()) if create else None
    receipt = with_consent(
        fleet,
        spec,
        lambda: fleet.send(name, text, key=key, chat=chat, create=fields, attach=attach, after=after, steer=steer),
    )
    if wait or timeout is not None or (receipt.ended and command_in(text, hosted=False)):
        return _wait_and_print(fleet, receipt, timeout, as_json)
    report(receipt, as_json, lambda _: say(receipt.id))
    _print_warnings(receipt)
    return output.OK


@click.command()
@click.argument("targets", metavar="NAME|MESSAGE_ID...", nargs=-1, shell_complete=completion.agents)
@group_flag("Wait for")
@click.option("--any", "first", is_flag=True, help="Return when the first one is ready, not all.")
@click.option("--finished", is_flag=True, help="Keep waiting while a person is needed.")
@timeout_flag
@json_flag
def wait(
    targets: Sequence[str], group: str | None, first: bool, finished: bool, timeout: float | None, as_json: bool
) -> int:
    """Wait until agents or messages have ended, or need a person.

    An agent's result is that of its last message, or of a failure that nobody has acted on.
    With no name, the group is $ROOST_GROUP.
    """
    fleet, group = Fleet(), group or (None if targets else os.environ.get("ROOST_GROUP"))
    targets = names_with_group(fleet, group, targets)
    agents = {target: fleet.agent(target, prefix=True) for target in targets if not target.startswith("m_")}
    names = [agents[target].name if target in agents else target for target in targets]
    several = len(targets) > 1 or bool(group)
    if several and sys.stderr.isatty() and may_read(fleet):
        board.watch(fleet, names, first=first, finished=finished, timeout=timeout)
        timeout = 0
    receipts = _wait_reporting_outages(fleet, names, timeout, first=first, finished=finished)
    codes = {exit_code(receipt, finished=finished) for receipt in receipts}
    # A person may have given a program work without a message, and then no receipt covers it.
    on_a_message = {receipt.agent for receipt in receipts if not receipt.ended}
    programs = [agent.name for agent in agents.values() if agent.spec["program"] and agent.name not in on_a_message]
    for agent in map(fleet.agent, programs):
        if agent.state in ("working", "blocked"):
            codes.add(output.NEEDS_A_PERSON if agent.state == "blocked" and not finished else output.TIMED_OUT)
            remark(f"{agent.name} is {agent.state}" + (f": {agent.waiting_on}" if agent.waiting_on else ""))
    if first and len(codes) > 1:
        codes.discard(output.TIMED_OUT)  # the others are still at work, as expected
    if as_json:
        output.print_json(receipts)
    elif not receipts:
        remark("nothing to wait for: no message has been sent")
    elif several and may_read(fleet):
        board.summarise(fleet, receipts)
    elif several:
        summarise(receipts)
    else:
        print_outcome(fleet, receipts[0], as_json=False)
    return max(codes, default=output.OK)


@click.command()
@click.argument("message_id")
@json_flag
def result(message_id: str, as_json: bool) -> int:
    """Print a message's reply, or what has become of it.

    The exit code is that of `wait --timeout 0`.
    """
    fleet = Fleet()
    return print_outcome(fleet, fleet.result(message_id), as_json)


@click.command()
@click.argument("targets", metavar="NAME|MESSAGE_ID...", nargs=-1, required=True, shell_complete=completion.agents)
@click.option("--queued", is_flag=True, help="Cancel the messages behind the current one too.")
@json_flag
def cancel(targets: tuple[str, ...], queued: bool, as_json: bool) -> None:
    """Cancel a message, or what an agent is doing.

    For an agent, that is the current message of each chat. It returns once the running command is dead.
    """
    fleet = Fleet()
    fleet.up()  # starting may take longer than the timeout below allows
    fleet.wait(*targets, timeout=0)  # first, so that a typo changes nothing
    receipts = [receipt for target in targets for receipt in fleet.cancel(target, queued=queued)]
    report(receipts, as_json, lambda _: summarise(receipts) if receipts else remark("nothing to cancel"))


@click.command()
@click.argument("targets", metavar="NAME|MESSAGE_ID...", nargs=-1, shell_complete=completion.agents)
@group_flag("Retry")
@json_flag
def retry(targets: tuple[str, ...], group: str | None, as_json: bool) -> None:
    """Run what has failed again, with the dependants that it cancelled.

    Each runs as a new message, in the same conversation and workspace. Work that is waiting out an outage, or for
    credit or a login, is tried at once.
    """
    receipts = Fleet().retry(*targets, group=group)
    report(receipts, as_json, lambda _: summarise(receipts) if receipts else remark("nothing has failed"))


def _wait_reporting_outages(
    fleet: Fleet, targets: Sequence[str], timeout: float | None, *, first: bool = False, finished: bool = False
) -> list[Receipt]:
    """Wait for the targets, and report any outage on standard error, since it may last for hours."""
    began = time.monotonic()
    receipts = fleet.wait(*targets, any=first, finished=finished, timeout=timeout, outages=True)
    if timeout == 0 or not any(receipt.cause for receipt in receipts):
        return receipts
    for receipt in receipts:
        if receipt.cause and (finished or not receipt.needs_a_person):
            remark(f"{receipt.agent} is waiting on {receipt.waiting_on}", fg="yellow")
    left = None if timeout is None else max(0.0, began + timeout - time.monotonic())
    return fleet.wait(*targets, any=first, finished=finished, timeout=left)


def _print_warnings(receipt: Receipt) -> None:
    output.warn(receipt.warnings)
    if receipt.status == "cancelled":
        remark(f"cancelled: {receipt.error}")
    elif receipt.needs_a_person or receipt.cause:
        remark(f"queued; {receipt.agent} is waiting on {receipt.waiting_on}")


def _wait_and_print(fleet: Fleet, receipt: Receipt, timeout: float | None, as_json: bool) -> int:
    """Wait for a message, live if there is a terminal, then print its outcome and return the exit code."""
    if as_json or receipt.ended or not (sys.stdout.isatty() or sys.stderr.isatty()) or not may_read(fleet):
        return print_outcome(fleet, _wait_reporting_outages(fleet, [receipt.id], timeout)[0], as_json)
    from roost.cli.render.live import LiveView

    view = LiveView(fleet, receipt)
    view.watch(timeout)
    if is_down():
        raise RoostError("timed_out", "timed out while the supervisor was down; `roost up` lets the work go on")
    return print_outcome(
        fleet, fleet.result(receipt.id), as_json=False, reply_shown=view.streams_text, calls_shown=True
    )


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Hold back a first Ctrl-C until the block ends; a second one interrupts at once.

    Before there is a receipt, an interrupt would leave a task running that nobody knows of.
    """
    pressed = False

    def note(*_: object) -> None:
        nonlocal pressed
        pressed = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt
