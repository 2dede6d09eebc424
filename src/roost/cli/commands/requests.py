"""Commands that answer agents: requests, approve, deny and answer."""

import click

from roost.cli.commands import completion
from roost.cli.commands.options import text_from
from roost.cli.render.output import describe_request, json_flag, remark, report, say
from roost.client.blocking import Fleet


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
