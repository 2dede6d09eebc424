"""The `roost cron` commands: add, ls, rm, pause, resume and run."""

from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.options import text_from
from roost.cli.render.output import json_flag, remark, report, say, table, warn
from roost.client.blocking import Fleet
from roost.core.names import MAIN_CHAT
from roost.core.timing import described, shown, zone
from roost.core.views import Schedule

id_argument = click.argument("schedule_id", metavar="ID", shell_complete=completion.schedules)


@click.group(invoke_without_command=True)
@json_flag
@click.pass_context
def cron(context: click.Context, as_json: bool) -> None:
    """Send agents messages on a schedule."""
    if not context.invoked_subcommand:
        context.invoke(list_schedules, as_json=as_json)


@cron.command()
@click.argument("name", shell_complete=completion.agents)
@click.argument("text")
@click.option("--cron", metavar="EXPR", help="Five fields, such as '0 9 * * 1-5'.")
@click.option("--every", metavar="DURATION", help="An interval, such as 30m.")
@click.option("--at", metavar="TIME", help="Once: 2030-01-31T09:00, 17:30, 'tomorrow 9am' or 'in 20 minutes'.")
@click.option("--tz", metavar="ZONE", help="Such as Europe/Paris. Default: the agent's $TZ, or the machine's.")
@click.option("--chat", default=MAIN_CHAT, show_default=True, help="Which of its conversations.")
@click.option("--quiet", is_flag=True, help="Post a run's reply only if the agent has something to report.")
@json_flag
def add(name: str, text: str, as_json: bool, **when: Any) -> None:
    """Add a schedule, and print its id."""
    schedule = Fleet().schedule(name, text_from(text), **when)
    warn(schedule.warnings)
    report(schedule, as_json, lambda _: say(schedule.id))
    if not as_json:
        remark(f"next run: {_next(schedule)}")


@cron.command("ls")
@click.argument("name", required=False, shell_complete=completion.agents)
@json_flag
def list_schedules(name: str | None, as_json: bool) -> None:
    """List the schedules of an agent, or of all."""
    fleet = Fleet()
    found = fleet.schedules(name and fleet.agent(name, prefix=True).name)
    report(found, as_json, _list)


@cron.command("rm")
@id_argument
@json_flag
def remove(schedule_id: str, as_json: bool) -> None:
    """Remove a schedule."""
    report(Fleet().unschedule(schedule_id), as_json, lambda schedule: say(f"removed {schedule.id}"))


@cron.command()
@id_argument
@json_flag
def pause(schedule_id: str, as_json: bool) -> None:
    """Keep a schedule from running."""
    done = "paused {0}; `roost cron resume {0}` lets it go on"
    report(Fleet().pause_schedule(schedule_id), as_json, lambda schedule: say(done.format(schedule.id)))


@cron.command()
@id_argument
@json_flag
def resume(schedule_id: str, as_json: bool) -> None:
    """Let a paused schedule go on."""
    report(Fleet().resume_schedule(schedule_id), as_json, lambda schedule: say(f"next run: {_next(schedule)}"))


@cron.command("run")
@id_argument
@json_flag
def run_now(schedule_id: str, as_json: bool) -> None:
    """Queue a schedule's message now, and print its id."""
    report(Fleet().run_schedule(schedule_id), as_json, lambda receipt: say(receipt.id))


def _list(schedules: list[Schedule]) -> None:
    if not schedules:
        remark('no schedules; add one with `roost cron add NAME "TEXT" --every 1h`')
        return
    rows = [(s.id, s.agent, described(s.cron, s.every), _next(s), s.last_status or "-", s.text) for s in schedules]
    table(("ID", "AGENT", "WHEN", "NEXT RUN", "LAST", "TEXT"), rows, fit=True)
    for schedule in schedules:
        if schedule.reason:
            remark(f"{schedule.id}: {schedule.reason}", dim=True)


def _next(schedule: Schedule) -> str:
    return shown(schedule.next_run, zone(schedule.tz)) if schedule.next_run else "paused"
