"""requests, approve, deny and answer."""

import click

from roost.cli import completion
from roost.cli.options import text_from
from roost.cli.output import json_flag, remark, report, say
from roost.client.blocking import Fleet
from roost.core.text import printable
from roost.core.views import Request


def heading(request: Request) -> str:
    if request.kind == "question":
        return f"{request.agent} asks:"
    if request.kind == "action":
        return f"{request.agent} needs you for:"
    return f"{request.agent} needs approval {'to run' if request.tool == 'exec' else 'for'}:"


def indented(text: str) -> str:
    return "\n".join(f"  │ {line}" for line in printable(text).split("\n"))


def describe(request: Request) -> str:
    if request.kind == "action":
        return f"{heading(request)}\n{indented(request.text)}"
    accept = f"roost answer {request.id} TEXT" if request.kind == "question" else f"roost approve {request.id}"
    return f"{heading(request)}\n{indented(request.text)}\n`{accept}` or `roost deny {request.id}`"


@click.command()
@json_flag
def requests(as_json: bool) -> None:
    """List what waits for you: approvals, questions, logins and the like."""
    found = Fleet().requests()
    report(found, as_json, lambda _: say("\n\n".join(map(describe, found))) if found else remark("nothing needs you"))


@click.command()
@click.argument("request_id", shell_complete=completion.approvals)
@click.option("--always", is_flag=True, help="Allow this agent exactly this call from now on.")
@json_flag
def approve(request_id: str, always: bool, as_json: bool) -> None:
    """Let a call run."""
    request = Fleet().approve(request_id, always=always)
    added = f"; {request.agent} may always use {request.pattern}" if always else ""
    report(request, as_json, lambda _: say(f"approved {request.id}{added}"))


@click.command()
@click.argument("request_id", shell_complete=completion.requests)
@click.argument("reason", required=False)
@json_flag
def deny(request_id: str, reason: str | None, as_json: bool) -> None:
    """Refuse a call, or decline a question.

    The agent is told, with the reason if you give one, and goes on.
    """
    report(Fleet().deny(request_id, reason), as_json, lambda request: say(f"denied {request.id}"))


@click.command()
@click.argument("request_id", shell_complete=completion.questions)
@click.argument("text")
@json_flag
def answer(request_id: str, text: str, as_json: bool) -> None:
    """Answer an agent's question."""
    report(Fleet().answer(request_id, text_from(text)), as_json, lambda request: say(f"answered {request.id}"))
