"""The `roost notify` commands: ls, outbox and test."""

import click

from roost.cli.commands import completion
from roost.cli.render.output import NOT_OK, OK, age, json_flag, remark, report, table
from roost.client.blocking import Fleet
from roost.core.views import Outgoing, Outlet


@click.group(invoke_without_command=True)
@json_flag
@click.pass_context
def notify(context: click.Context, as_json: bool) -> None:
    """See how notifications and chat channels are doing."""
    if not context.invoked_subcommand:
        context.invoke(list_outlets, as_json=as_json)


@notify.command("ls")
@json_flag
def list_outlets(as_json: bool) -> None:
    """List the targets and channels of config.toml."""
    report(Fleet().outlets(), as_json, _list)


@notify.command()
@click.argument("name", required=False, shell_complete=completion.outlets)
@json_flag
def test(name: str | None, as_json: bool) -> int:
    """Send a test to a target, or to all.

    A channel has its token checked. Exits 1 if any is failing.
    """
    outlets = Fleet().test_outlets(name)
    report(outlets, as_json, _list)
    return OK if all(outlet.state == "ok" for outlet in outlets) else NOT_OK


@notify.command()
@click.option("-n", "last", type=int, default=20, show_default=True, help="How many.")
@json_flag
def outbox(last: int, as_json: bool) -> None:
    """List the newest posts, and what became of them."""
    report(Fleet().outbox(last=last), as_json, _list_posts)


def _list(outlets: list[Outlet]) -> None:
    if not outlets:
        remark("no targets or channels; add one to config.toml, such as [notify.desktop]")
        return
    rows = [
        (o.name, o.kind, o.state, o.waiting, o.failed, f"{age(o.last_sent)} ago" if o.last_sent else "-")
        for o in outlets
    ]
    table(("NAME", "KIND", "STATE", "WAITING", "GIVEN UP", "LAST SENT"), rows)
    for outlet in outlets:
        for note in filter(None, (outlet.error, *outlet.notes)):
            remark(f"{outlet.name}: {note}")


def _list_posts(posts: list[Outgoing]) -> None:
    if not posts:
        remark("the outbox is empty")
        return
    rows = [(p.id, age(p.created_at), p.chat or p.outlet, p.state, p.attempts, p.text) for p in posts]
    table(("ID", "AGE", "TO", "STATE", "TRIES", "TEXT"), rows, fit=True)
    for post in posts:
        if post.error:
            remark(f"{post.id}: {post.error}", dim=True)
