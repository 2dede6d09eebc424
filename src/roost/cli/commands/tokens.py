"""The `roost token` commands: add, ls and rm."""

import click

from roost.cli.commands import completion
from roost.cli.render.output import age, json_flag, remark, report, say, table
from roost.client.blocking import Fleet
from roost.core.views import Token

_SCOPE_RIGHTS = {
    "full": "can run any command on the supervisor's machine",
    "read": "may only read",
    "send": "may only send",
    "mcp": "may read, and start agents with the rights of a caller of MCP",
}


@click.group()
def token() -> None:
    """Make and revoke tokens for the API over TCP."""


@token.command()
@click.argument("name")
@click.option(
    "--scope",
    type=click.Choice(tuple(_SCOPE_RIGHTS), case_sensitive=False),
    default="full",
    show_default=True,
    help="read changes nothing; send only queues messages for existing agents, and fetches their receipts; "
    "mcp is for `roost mcp`, and cannot approve.",
)
@json_flag
def add(name: str, scope: str, as_json: bool) -> None:
    """Make a token and print it, this once."""
    made = Fleet().add_token(name, scope)
    report(made, as_json, lambda _: say(made.token))
    if not as_json:
        remark(f"Whoever has this {_SCOPE_RIGHTS[scope]}. It cannot be shown again.", dim=True)


@token.command()
@json_flag
def ls(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    report(Fleet().tokens(), as_json, _show)


@token.command()
@click.argument("name", shell_complete=completion.tokens)
@json_flag
def rm(name: str, as_json: bool) -> None:
    """Revoke a token, and end its open streams and terminals."""
    report(Fleet().remove_token(name), as_json, lambda revoked: say(f"revoked {revoked.name}"))


def _show(tokens: list[Token]) -> None:
    if tokens:
        table(("NAME", "SCOPE", "AGE"), [(one.name, one.scope, age(one.created_at or 0)) for one in tokens])
    else:
        remark("no tokens; `roost token add NAME` makes one")
