"""The `roost notify` commands: add, ls, outbox and test."""

import sys
import time

import click

from roost.cli.commands import completion
from roost.cli.commands.first_model import with_a_model
from roost.cli.commands.secrets import ask_hidden, piped_secret, with_password
from roost.cli.render.output import NOT_OK, OK, age, json_flag, remark, report, say, table, warn
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.core.outlet_setup import Pairing, TokenNeed
from roost.core.views import Outgoing, Outlet


@click.group(invoke_without_command=True)
@json_flag
@click.pass_context
def notify(context: click.Context, as_json: bool) -> None:
    """Set up notifications and chat apps, and see how they are doing."""
    if not context.invoked_subcommand:
        context.invoke(list_outlets, as_json=as_json)


@notify.command(context_settings={"allow_extra_args": True})
@click.argument("kind")
@click.option("--name", help="Of its table in config.toml, for a second one of a kind. Default: the kind.")
@click.option("--agent", shell_complete=completion.agents, help="The agent that answers. Default: assistant.")
@click.option("--no-agent", is_flag=True, help="Only bring notifications.")
@click.option("--owner/--guest", default=None, help="Whether you are the one to be paired. Default: only the first is.")
@click.option("--on", metavar="CAUSE,...", help="What to be notified of. Default: needs_person,failed,cap.")
@click.option("--base-url", metavar="URL", help="Of a self-hosted server.")
@json_flag
@click.pass_context
def add(
    context: click.Context,
    kind: str,
    name: str | None,
    agent: str | None,
    no_agent: bool,
    owner: bool | None,
    on: str | None,
    base_url: str | None,
    as_json: bool,
) -> int:
    """Connect a chat app, pair one more person with it, or add a target.

    KIND is telegram, slack, a plug-in's kind, apprise or desktop. Tokens come from standard input, one to a line; else
    from a secret or variable that is set; else from a prompt. For a chat app it prints a code, and waits until someone
    sends that to the bot. With --json, it prints one line then and one at the end.
    """
    if context.args or ":" in kind:
        fix = "give only the kind, as in `roost notify add apprise`, then type it or pipe it in"
        raise RoostError("invalid_input", f"a token or URL on the command line shows in `ps` and the history; {fix}")
    if agent and no_agent:
        raise RoostError("invalid_input", "give --agent or --no-agent, not both")
    fleet = Fleet()
    needs = fleet.outlet_needs(kind, name=name, base_url=base_url)
    if not needs.is_channel and (agent or no_agent or base_url or owner is not None):
        raise RoostError("invalid_input", f"{kind} is not a chat app, so it takes only --name and --on")
    tokens, causes = _tokens(needs.tokens), on.replace(",", " ").split() if on else None
    if not needs.is_channel:
        outlet = with_password(
            fleet, lambda password: fleet.add_target(kind, name=name, tokens=tokens, on=causes, password=password)
        )
        warn(outlet.notes)
        report(outlet, as_json, lambda _: say(f"added {outlet.name}, and sent it a test"))
        return OK

    def begin(password: str | None) -> Pairing:
        bound = False if no_agent else agent
        return fleet.add_channel(
            kind, name=name, tokens=tokens, base_url=base_url, agent=bound, owner=owner, on=causes, password=password
        )

    return _pair(fleet, with_a_model(fleet, lambda: with_password(fleet, begin)), as_json)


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


def _tokens(needs: list[TokenNeed]) -> dict[str, str]:
    """Get the tokens that are piped in, or ask for those that Roost lacks."""
    if not needs:
        return {}
    if sys.stdin.isatty():
        for need in needs:
            if need.is_set:
                remark(f"using the {need.variable} that is set", dim=True)
        return {need.variable: ask_hidden(need.description) for need in needs if not need.is_set}
    lines = [line for line in piped_secret().splitlines() if line.strip()]
    if len(lines) == len(needs) or (not lines and all(need.is_set for need in needs)):
        return {need.variable: line for need, line in zip(needs, lines, strict=False)}
    wanted = " and then ".join(need.variable for need in needs)
    raise RoostError("invalid_input", f"pipe in {wanted}, one value to a line, or run this on a terminal")


def _pair(fleet: Fleet, pairing: Pairing, as_json: bool) -> int:
    try:
        warn(pairing.warnings)
        report(pairing, as_json, _invite)
        pairing = fleet.wait_for_pairing(pairing.id)
    except KeyboardInterrupt:
        if (pairing := fleet.cancel_pairing(pairing.id)).state != "paired":
            remark("\nno one was paired, and the code no longer counts")
            raise
    warn(pairing.warnings)
    report(pairing, as_json, _outcome)
    return OK if pairing.state == "paired" else NOT_OK


def _invite(pairing: Pairing) -> None:
    say(f"Send this code to {pairing.bot or 'the bot'} in a private chat:\n\n    {pairing.code}\n")
    if pairing.link:
        say(f"Or open {pairing.link} and press Start.")
    minutes = round((pairing.expires_at - time.time()) / 60)
    remark(f"Whoever sends it first is let in. Waiting for {minutes} minutes; Ctrl-C cancels.")


def _outcome(pairing: Pairing) -> None:
    if pairing.state != "paired":
        remark(f"no one was paired: {pairing.error}")
        return
    talks = f"; {pairing.agent} answers there" if pairing.agent else ""
    say(f"paired {pairing.chat} as {'the owner' if pairing.is_owner else 'a guest'}{talks}")
    if not pairing.is_owner:
        remark("A guest gets neither your notifications nor your memory. If this is you, pair again with --owner.")


def _list(outlets: list[Outlet]) -> None:
    if not outlets:
        remark("no targets or channels; add one with `roost notify add telegram`, `apprise` or `desktop`")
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
