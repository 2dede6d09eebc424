"""Commands that land work: merge and pr."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.options import group_flag
from roost.cli.render import landings, output
from roost.cli.render.output import counted, json_flag, remark, say, table
from roost.client.blocking import Fleet
from roost.client.environment import is_down
from roost.client.watching import watching
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.views import Merge, Push

_PROGRESS_S = 1.0
_DOING = {"merging": "building and checking the result", "fixing": "handed back; waiting for its fix"}

names_argument = click.argument("names", metavar="NAME...", nargs=-1, shell_complete=completion.agents)


@click.command()
@names_argument
@group_flag("Merge")
@click.option("--into", metavar="BRANCH", help="Default: the branch that each agent was spawned from.")
@click.option("--squash/--no-squash", default=None, help="Make one commit of each task.")
@click.option("-m", "--message", help="Of the commit, for one agent. Default: its first task.")
@click.option("--fix/--no-fix", default=None, help="Hand what stops a merge back to its agent, wait, and go on.")
@click.option("--rm/--no-rm", default=None, help="Move each agent to the trash once it is merged.")
@click.option("--anyway", is_flag=True, help="Merge the named ones even if they failed, or weakened their check.")
@click.option("--dry-run", is_flag=True, help="Build and check each result, and move nothing.")
@json_flag
def merge(names: Sequence[str], group: str | None, as_json: bool, **options: Any) -> int:
    """Merge agents' work, parents first, each only if the result so far passes its check.

    Each result is built and checked aside. Unless all is well, the target and your checkout stay as they are.
    The queue goes on if you press Ctrl-C; `roost stop` ends it. [merge] in roost.toml gives defaults.
    Of a race, --group takes the best attempt. Merging an attempt moves its rivals to the trash.
    """
    rows = _run_queue(Fleet(), names, {**options, "group": group, "key": new_id("q")})
    if as_json:
        output.print_json(rows if group or len(names) > 1 else rows[0])
    elif group or len(names) > 1:
        print_merges(rows)
    else:
        _explain(rows[0])
    output.warn([warning for row in rows for warning in row.warnings])
    for row in rows:
        if row.needs_a_person:
            remark(f"{row.agent} is waiting on {row.output}. See `roost requests`; the queue goes on after that.")
            return output.NEEDS_A_PERSON
    return output.OK if all(row.ok for row in rows) else output.NOT_OK


def print_merges(rows: list[Merge]) -> None:
    table(("TASK", "RESULT", "DETAIL"), [(row.agent, row.status, _detail(row)) for row in rows], fit=True)
    _advise(rows)


def _run_queue(fleet: Fleet, names: Sequence[str], options: dict[str, Any]) -> list[Merge]:
    """Wait for the queue. On a terminal, say whenever a task has got further."""
    if not sys.stderr.isatty():
        return fleet.merge_all(*names, **options)
    rows, said = fleet.merge_all(*names, **options, timeout=0), set()
    while not (all(row.ended for row in rows) or any(row.needs_a_person for row in rows)):
        for row in rows:
            if row.status != "queued" and (step := (row.agent, row.status, row.fixes)) not in said:
                said.add(step)
                remark(f"{row.agent}: {_DOING.get(row.status, row.status)}", dim=True)
        try:
            with watching():
                rows = fleet.merge_all(*names, **options, timeout=_PROGRESS_S)
        except RoostError as error:
            raise (
                RoostError(error.code, f"{error}; the queue goes on after `roost up`") if is_down() else error
            ) from None
    return rows


def _detail(row: Merge) -> str:
    if row.status not in ("merged", "would_merge"):
        return "" if row.ok or row.status in ("queued", "merging") else landings.in_brief(row)
    parts = (
        f"{(row.commit or '')[:9]} {counted(len(row.files), 'file')}".strip(),
        row.parents and f"with {', '.join(row.parents)}",
        row.fixes and f"after {row.fixes} {'fix' if row.fixes == 1 else 'fixes'}",
        row.removed and "in the trash",
    )
    return ", ".join(part for part in parts if part)


def _advise(rows: Sequence[Merge | Push]) -> None:
    for advice in dict.fromkeys(landings.advice_on(row) for row in rows if not row.ok):
        if advice:
            remark(advice)


def _explain(row: Merge) -> None:
    files, first = counted(len(row.files), "file"), "".join(f"{name}, then " for name in row.parents)
    if row.status == "merged":
        say(f"merged {first}{row.agent} into {row.target} ({(row.commit or '')[:9]}, {files})")
    elif row.status == "would_merge":
        say(f"would merge {first}{row.agent} into {row.target} ({files})")
    elif row.ok:
        say(f"{row.agent} has nothing that {row.target} lacks")
    elif row.ended:
        landings.explain(row)
    if row.removed:
        say(f"{row.agent} is in the trash")


@click.command()
@names_argument
@group_flag("Do so for")
@click.option("--anyway", is_flag=True, help="Push the named ones even if failed, stale or weakened. Never a secret.")
@click.option("--fix", is_flag=True, help="Hand what stops a push back to its agent.")
@click.option("--rounds", type=int, metavar="N", help="How often feedback may go to each agent. Default: 5.")
@click.option("--budget-usd", metavar="USD", help="What each may spend on feedback. Default: its own budget, or 5.")
@json_flag
def pr(names: Sequence[str], as_json: bool, **options: Any) -> int:
    """Push agents' branches, and open or update their pull requests.

    While one is open, its failing statuses and its reviews go to the agent, and the fix is checked and pushed.
    The token comes from GITHUB_TOKEN or `gh auth token`, or from GITEA_TOKEN with GITEA_URL.
    """
    rows = Fleet().pr(*names, **options)
    is_single = len(names) == 1 and not options["group"]
    if as_json:
        output.print_json(rows[-1] if is_single else rows)
    elif len(rows) == 1 and not rows[0].ok:
        landings.explain(rows[0])
    else:
        table(("TASK", "RESULT", "DETAIL"), [(row.agent, row.status, _pull_detail(row)) for row in rows])
        _advise(rows)
    output.warn([f"{row.agent}: {warning}" for row in rows for warning in row.warnings])
    output.warn([f"{row.agent}: {row.pull.problem}" for row in rows if row.ok and row.pull and row.pull.problem])
    return output.OK if all(row.ok for row in rows) else output.NOT_OK


def _pull_detail(row: Push) -> str:
    if not row.ok:
        return landings.in_brief(row)
    news = f"; its feedback has gone to it as {row.message}" if row.message else ""
    return f"{row.pull.url} into {row.pull.base}{news}" if row.pull else ""
