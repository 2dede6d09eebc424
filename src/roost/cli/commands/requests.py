"""Commands that answer agents: requests, approve, deny and answer."""

from collections.abc import Callable, Sequence

import click

from roost.cli.commands import completion
from roost.cli.commands.options import text_from
from roost.cli.render.output import describe_request, json_flag, print_json, remark, report, say
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.core.text import headline
from roost.core.views import Request

_TARGETS = "NAME|ID..."


@click.command()
@json_flag
def requests(as_json: bool) -> None:
    """List what waits for you: approvals, questions, logins and the like."""
    found = Fleet().requests()
    report(
        found,
        as_json,
        lambda _: say("\n\n".join(map(describe_request, found))) if found else remark("nothing needs you"),
    )


@click.command()
@click.argument("targets", metavar=_TARGETS, nargs=-1, required=True, shell_complete=completion.approvals)
@click.option("--always", is_flag=True, help="Allow this agent exactly this call from now on.")
@json_flag
def approve(targets: Sequence[str], always: bool, as_json: bool) -> None:
    """Let calls run.

    Name each request by its agent, its id, or the beginning of its id.
    """
    fleet = Fleet()
    for request in _decide_all(fleet, targets, lambda one: fleet.approve(one, always=always), as_json):
        if always and not as_json:
            say(f"{request.agent} may always use {request.pattern}")


@click.command()
@click.argument("targets", metavar=f"{_TARGETS} [REASON]", nargs=-1, required=True, shell_complete=completion.requests)
@json_flag
def deny(targets: Sequence[str], as_json: bool) -> None:
    """Refuse calls, or decline questions.

    Each agent is told, and goes on. A last argument that names no request is the reason that it is given.
    """
    fleet, reason = Fleet(), None
    if len(targets) > 1 and not _names_a_request(fleet, targets[-1]):
        *targets, reason = targets
    _decide_all(fleet, targets, lambda one: fleet.deny(one, reason), as_json)


@click.command()
@click.argument("targets", metavar=_TARGETS, nargs=-1, required=True, shell_complete=completion.questions)
@click.argument("text")
@json_flag
def answer(targets: Sequence[str], text: str, as_json: bool) -> None:
    """Answer agents' questions."""
    fleet, text = Fleet(), text_from(text)
    _decide_all(fleet, targets, lambda one: fleet.answer(one, text), as_json)


def _names_a_request(fleet: Fleet, word: str) -> bool:
    """Whether a word is an id, begins that of an open request, or is the name of an agent that asks."""
    return word.startswith("r_") or any(
        word.lower() == request.agent.lower() or (word and request.id.startswith(f"r_{word}"))
        for request in fleet.requests()
    )


def _decide_all(fleet: Fleet, targets: Sequence[str], decide: Callable[[str], Request], as_json: bool) -> list[Request]:
    ids = dict.fromkeys(fleet.request(target).id for target in targets)  # first, so that a typo changes nothing
    decided: list[Request] = []
    for request_id in ids:
        try:
            decided.append(request := decide(request_id))
        except RoostError as error:
            before = f" ({', '.join(one.id for one in decided)} had been decided by then)" if decided else ""
            raise RoostError(error.code, error.message + before) from None
        if not as_json:
            say(f"{request.status} {request.id} for {request.agent}: {headline(request.text, 200)}")
    if as_json:
        print_json(decided if len(targets) > 1 else decided[0])
    return decided
