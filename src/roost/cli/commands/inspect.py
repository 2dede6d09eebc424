"""Commands that inspect agents: ls, show, why, messages and events.

They only read, so a unique prefix of a name is enough.
"""

import time

import click
import msgspec

from roost.cli.commands import completion
from roost.cli.commands.options import group_filter
from roost.cli.render import output
from roost.cli.render.output import age, dollars, estimated_part, json_flag, remark, report, say, table
from roost.client.blocking import Fleet
from roost.core import kinds, runtimes
from roost.core.plans import as_checklist
from roost.core.spec import Spec
from roost.core.text import one_line
from roost.core.views import AgentInfo, Entry, PullRequest, Why


@click.command()
@group_filter
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), metavar="N", help="At most N agents. Default: all.")
@click.option("--offset", type=click.IntRange(0, 10**9), default=0, metavar="N", help="Skip the N oldest.")
@json_flag
def ls(group: str | None, everyone: bool, limit: int | None, offset: int, as_json: bool) -> None:
    """List agents and their states, oldest first."""
    found = Fleet().agents(group=None if everyone else group, limit=limit and limit + 1, offset=offset)
    report(found[:limit], as_json, lambda agents: _list(agents, offset))
    if limit and len(found) > limit:
        remark(f"there are more; go on with --offset {offset + limit}", dim=True)


def _list(agents: list[AgentInfo], offset: int) -> None:
    if not agents:
        remark(f"no agents past the first {offset}" if offset else 'no agents; start one with `roost run "TASK"`')
        return
    rows = [
        {
            "NAME": agent.name,
            "STATE": _state(agent),
            "OUTCOME": _outcome(agent),
            "WORK": output.work(agent.work) + (" (check weakened)" if agent.weakened else ""),
            "QUEUED": agent.queued or "-",
            "COST": output.short_dollars(agent.cost_usd, agent.estimated_usd, agent.notional_usd),
            "ACTIVE": age(agent.active_at),
            "NOW": agent.activity or agent.waiting_on or _crash(agent) or agent.error,
        }
        for agent in agents
    ]
    header = list(rows[0])
    if not any(agent.branch for agent in agents):
        header.remove("WORK")
    table(header, [[row[column] for column in header] for row in rows], fit=True)
    output.explain_notional(agent.notional_usd for agent in agents)


def _outcome(agent: AgentInfo) -> str:
    return (agent.outcome or "-") + (" (unread)" if agent.unread else "")


def _crash(agent: AgentInfo) -> str | None:
    has_crashed = agent.state == "exited" and not agent.stopped and agent.warnings
    return agent.warnings[0].partition("\n")[0] if has_crashed else None


def _state(agent: AgentInfo | Why) -> str:
    return f"{agent.state} ({agent.reason})" if agent.reason else agent.state


@click.command()
@click.argument("name", shell_complete=completion.agents)
@json_flag
def show(name: str, as_json: bool) -> None:
    """Describe an agent."""
    report(Fleet().agent(name, prefix=True), as_json, _describe)


def _worker(agent: AgentInfo) -> str:
    if not agent.worker_runtime:
        return "none" if agent.state == "exited" else "asleep"
    behind = f", still in the {agent.worker_runtime} runtime" if agent.worker_runtime != agent.runtime else ""
    return (f"pid {agent.worker_pid}" if agent.worker_pid else "up") + behind


def _source(source: str) -> str:
    return "as given" if source == "given" else f"from {source}"


def _pull(pull: PullRequest) -> str:
    rounds = f"{pull.rounds} of {pull.max_rounds} rounds used"
    return "; ".join(filter(None, (f"{pull.url} is {pull.state}", rounds, pull.problem)))


def _describe(agent: AgentInfo) -> None:
    known = agent.input_tokens is not None
    shown = agent.metadata
    defaults = msgspec.json.decode(msgspec.json.encode(Spec()))
    rows = {
        "name": f"{agent.name} ({agent.id})",
        "state": _state(agent) + (f", says {agent.source}" if agent.source else ""),
        "activity": agent.activity,
        "waiting on": agent.waiting_on,
        "outcome": agent.outcome and _outcome(agent),
        "failure": agent.failure
        and f"`roost result {agent.failure}` says why; `roost retry {agent.name}` runs it again",
        "work": agent.work and output.work(agent.work, agent.work_size),
        "branch": agent.branch,
        "port": agent.port,
        "pull request": agent.pull and _pull(agent.pull),
        "weakened": ", ".join(agent.weakened) or None,
        "queued": agent.queued or None,
        "parent": agent.parent,
        "data": agent.data_dir if kinds.traits_of(agent.kind).program != "command" else None,
        "kind": f"{agent.kind}, in the {agent.runtime} runtime",
        "worker": _worker(agent),
        "files": None
        if runtimes.traits_of(agent.runtime).shares_disk
        else "on its volume; `dir` on this machine is an older copy",
        "running": agent.program,
        "background": "; ".join(f"{each.command} (for {age(each.started_at)})" for each in agent.background) or None,
        "session": agent.session,
        **({"title": shown.title, "shown as": shown.display_agent, "label": shown.state_label} if shown else {}),
        **({f"· {name}": value for name, value in shown.tokens.items()} if shown else {}),
        "tokens": f"{agent.input_tokens:,} in, {agent.output_tokens:,} out" if known else "unknown",
        "cost": dollars(agent.cost_usd) + estimated_part(agent.estimated_usd),
        "notional": f"{dollars(agent.notional_usd)} of that is a subscription's usage at list price, and not a bill"
        if agent.notional_usd
        else None,
        "created": f"{age(agent.created_at)} ago",
    }
    for field, value in agent.spec.items():
        if (source := agent.sources.get(field)) or value != defaults.get(field):
            text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            text = str(rows[field]) if field in ("kind", "branch") else one_line(text, 450)
            rows[field] = f"{text} ({_source(source)})" if source else text
    plan = [("" if n else "plan", line) for n, line in enumerate(as_checklist(agent.plan).splitlines())]
    recent = [
        ("" if n else "recent", call["hint"] + ("" if call["ok"] else " (failed)"))
        for n, call in enumerate(agent.recent or ())
    ]
    warnings = [
        ("" if n else "warning", line) for warning in agent.warnings for n, line in enumerate(warning.splitlines())
    ]
    given = [(label, value) for label, value in rows.items() if value is not None]
    table(None, [*given, *plan, *recent, *warnings])


@click.command()
@click.argument("name", shell_complete=completion.agents)
@json_flag
def why(name: str, as_json: bool) -> None:
    """Show the evidence for an agent's state."""
    fleet = Fleet()
    report(fleet.why(fleet.agent(name, prefix=True).name), as_json, _explain)


def _explain(why: Why) -> None:
    say(f"{why.agent} is {_state(why)}")
    rows = []
    for r in why.reports:
        time_left = "-" if r.expires_in_s is None else f"{r.expires_in_s:.0f}s"
        expires = "expired" if r.expired else time_left
        rows.append((r.source, r.priority, r.state, f"{r.age_s:.1f}s", expires, "yes" if r.decides else "no", r.detail))
    table(("SOURCE", "PRIORITY", "STATE", "AGE", "EXPIRES", "DECIDES", "DETAIL"), rows)


@click.command()
@click.argument("name", shell_complete=completion.agents)
@click.option("-n", "last", type=click.IntRange(0, 10**9), metavar="N", help="Only the last N entries.")
@click.option("--chat", help="Only this conversation.")
@click.option("--tools", is_flag=True, help="Include tool calls and their results.")
@click.option("--peek", is_flag=True, help="Do not mark anything read.")
@json_flag
def messages(name: str, last: int | None, chat: str | None, tools: bool, peek: bool, as_json: bool) -> None:
    """Read an agent's conversation, and mark it read."""
    fleet = Fleet()
    entries = fleet.messages(fleet.agent(name, prefix=True).name, last=last, chat=chat, tools=tools, peek=peek)
    report(entries, as_json, _transcript)


def _transcript(entries: list[Entry]) -> None:
    several_chats = len({entry.chat for entry in entries}) > 1
    for entry in entries:
        notes = [entry.tool, entry.chat if several_chats else None, entry.status if entry.status != "ok" else None]
        notes.append("undone" if entry.undone else None)
        click.secho(one_line(" · ".join(filter(None, [entry.role, _clock(entry.time), *notes])), 200), bold=True)
        say("".join(f"  {line}\n" for line in entry.text.rstrip().split("\n")))


@click.command()
@click.argument("name", required=False, shell_complete=completion.agents)
@click.option("--after", type=click.IntRange(0, 2**53), default=0, metavar="SEQ", help="Only events after this one.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing events as they happen.")
@json_flag
def events(name: str | None, after: int, follow: bool, as_json: bool) -> None:
    """Print the event log of an agent, or of the fleet."""
    fleet = Fleet()
    for event in fleet.events(name and fleet.agent(name, prefix=True).name, after=after, follow=follow):
        if as_json:
            output.print_json(event)
        else:
            data = {key: value for key, value in event.data.items() if value is not None and value != []}
            summary = one_line(msgspec.json.encode(data).decode(), 160) if data else ""
            say(f"{event.seq:>5}  {_clock(event.time)}  {event.agent}  {event.type}  {summary}".rstrip())


def _clock(moment: float) -> str:
    return time.strftime("%H:%M:%S" if time.time() - moment < 12 * 3600 else "%Y-%m-%d %H:%M", time.localtime(moment))
