"""The `roost demo` command: a real supervisor, workers and tools, with a script in place of the model."""

import contextlib
import glob
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from roost.cli.render import output
from roost.cli.render.output import say
from roost.client.blocking import Fleet
from roost.core.environ import for_supervisor
from roost.core.errors import RoostError
from roost.core.spec import with_paths
from roost.core.state import NEEDS_A_PERSON
from roost.core.views import Event
from roost.home.layout import Home

_GUIDE = """
In another terminal:

  export ROOST_HOME={home}
  roost top                    the same fleet, in the terminal
  roost diff discount-codes    and then: roost merge discount-codes
  roost attach shop-console    Ctrl-] leaves it
  roost web                    another link

Scheduled work pauses after {minutes} minutes. Ctrl-C stops the fleet and deletes it."""


@click.command()
@click.option(
    "--model",
    help="Use a real model instead of the script, with your key and config (but no port, notification or channel).",
)
@click.option("--web", is_flag=True, help="Instead, open the dashboard on a busy scripted fleet, until Ctrl-C.")
@click.option("--no-open", is_flag=True, help="With --web: print the link, and open no browser.")
def demo(model: str | None, web: bool, no_open: bool) -> int:
    """Watch a small backlog run through a kill -9, and then be reviewed and merged.

    It needs no key and no network, works in a temporary home, and leaves nothing behind.
    With --web, the prices are made up, and the schedules pause after 30 minutes.
    """
    from roost.cli.demo import project
    from roost.testing import ScriptedModel

    if not shutil.which("git"):
        raise RoostError("unavailable", "the demo needs git; install it")
    if web and model:
        raise RoostError("invalid_input", "the fleet of --web follows a script; leave out --model")
    if no_open and not web:
        raise RoostError("invalid_input", "--no-open is about the dashboard; add --web")
    if web:
        _explore(launch=not no_open)
        return output.OK
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roost-demo-")))
        (scratch / "home").mkdir()
        _heading(f"A night's backlog: three agents fix three bugs{f', with {model}' if model else ''}.")
        if model:
            environ, config = dict(os.environ), _copy_of_config(Home.of(os.environ))
        else:
            environ = for_supervisor(os.environ) | stack.enter_context(ScriptedModel(project.script)).environ
            config = project.SCRIPTED_CONFIG.format(model=environ["ROOST_MODEL"])
            say("A script plays the model, at made-up prices. The supervisor, tools, crash and merges are real.")
        Path(Home(scratch / "home").config).write_text(config, "utf-8")
        environ["GIT_CONFIG_GLOBAL"] = os.devnull  # or the user's hooks and signing would apply
        fleet = Fleet(scratch / "home", environ=environ)
        stack.callback(fleet.down)
        project.create(repository := scratch / "shop", environ)
        has_gone_well = _run_the_night(fleet, repository, model)
    say("\nNext, in a repository of yours and with a key exported: roost init")
    return output.OK if has_gone_well else output.NOT_OK


def _run_the_night(fleet: Fleet, repository: Path, model: str | None) -> bool:
    from roost.cli.commands.backlog import print_plan
    from roost.cli.commands.merge import print_merges
    from roost.cli.commands.review import print_review
    from roost.cli.demo import project

    _heading("\n$ roost init")
    allow = [f"exec({glob.escape(project.TEST_COMMAND)} *)"]
    findings = fleet.init(
        repository, model=model, approval="ask", allow=allow, max_steps=20, check=project.CHECK
    ).findings
    output.warn([finding.detail for finding in findings if finding.status == "problem"])
    say("  It has written roost.toml, called the model once, and tried the check on a fresh checkout.")

    _heading("\n$ roost apply night.toml")
    (backlog := repository / "night.toml").write_text(project.backlog(is_capped=not model))
    print_plan(fleet.apply(backlog, dir=repository))
    say("")
    commands = _watch(fleet, len(project.BUGS))
    runs = len(log.read_text().splitlines()) if (log := repository.parent / project.RUN_LOG).exists() else 0

    _heading("\n$ roost review")
    print_review(fleet.review())
    _heading("\n$ roost merge --group night --fix")
    print_merges(merges := fleet.merge_all(group="night", fix=True))

    _heading("\nChecked from outside:")
    tests = subprocess.run([sys.executable, "run_tests.py", *project.BUGS], cwd=repository, capture_output=True)
    say(f"  main:     {project.git(repository, 'diff', '--shortstat', project.FIRST_TAG).strip() or 'no change'}")
    say(f"  tests:    {'fail' if tests.returncode else 'pass'}")
    say(f"  commands: {commands} asked for, {runs} run")
    return all(merge.ok for merge in merges) and not tests.returncode


def _explore(*, launch: bool) -> None:
    """Run the fleet of `--web` and offer its dashboard, until a signal ends it."""
    from roost.cli.commands.web import offer_link
    from roost.cli.demo.showcase import ACTIVE_MINUTES, showcase

    def leave(*_: object) -> None:
        for number in endings:
            signal.signal(number, lambda *_: None)  # a second signal must not cut the clean-up short
        raise KeyboardInterrupt

    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in endings:
        signal.signal(number, leave)
    output.remark("Starting a fleet. A script plays the model, at made-up prices; the tools and merges are real.")
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="roost-demo-") as scratch,
        showcase(Path(scratch)) as fleet,
    ):
        offer_link(fleet.web(port=0), launch=launch)  # the usual port is for the real fleet
        output.remark(_GUIDE.format(home=shlex.quote(f"{scratch}/home"), minutes=ACTIVE_MINUTES))
        while True:
            time.sleep(3600)


def _copy_of_config(home: Home) -> str:
    """Return the user's config without the tables that would take their port, read their chats or notify them."""
    from roost.config.toml_file import as_toml, parse_toml
    from roost.home.files import load_config, read_text

    if not os.path.lexists(home.config):
        return ""
    load_config(home)  # so that an error names the user's own file
    table = with_paths(
        parse_toml(read_text(home.config)), lambda path: os.path.join(home.path, os.path.expanduser(path))
    )
    kept = {key: value for key, value in table.items() if key not in ("api", "notify", "channels")}
    return "\n".join(f"{as_toml(key)} = {as_toml(value)}" for key, value in kept.items())


def _watch(fleet: Fleet, agents: int) -> int:
    """Print events until all agents have ended, and return the number of commands that they started.

    The supervisor is killed once every agent has started a command.
    """
    commands = 0
    yet_to_run = {agent.name for agent in fleet.agents()}
    for event in fleet.events(follow=True):
        _narrate(event)
        is_command = event.type == "tool.started" and event.data["name"] == "exec"
        if is_command:
            commands += 1
        if event.type == "message.ended":
            agents -= 1
        if not agents:
            break
        if event.type == "request.opened":
            fleet.deny(event.data["request"], "The demo allows only the test command.")
        if event.type == "message.blocked" and event.data["reason"] in NEEDS_A_PERSON:
            raise RoostError("invalid_input", _why_it_stops(event))
        if yet_to_run and (is_command or event.type == "message.ended"):
            yet_to_run.discard(event.agent)
            if not yet_to_run:
                pid = fleet.up().pid
                os.kill(pid, signal.SIGKILL)
                click.secho(f"\n  kill -9 {pid}: the supervisor is dead, with work under way", fg="red", bold=True)
                click.secho(f"  pid {fleet.up().pid} takes over from the log\n", fg="green", bold=True)
    return commands


def _why_it_stops(blocked: Event) -> str:
    """Reword a blocked message's advice, which assumes a fleet that will still be there afterwards."""
    detail: str = blocked.data["detail"]
    if blocked.data["cause"]:
        return f"{blocked.agent} is waiting on {detail.partition(', and `roost retry`')[0]}; then run the demo again"
    return detail.removesuffix("`roost up`") + "the demo again" if detail.endswith("`roost up`") else detail


def _narrate(event: Event) -> None:
    data = event.data
    match event.type:
        case "tool.started" if data["name"] == "exec":
            line = f'exec("{data["arguments"]["command"].replace(sys.executable, "python")}")'
        case "tool.started":
            line = data["hint"]
        case "tool.finished" if data["name"] == "exec":
            line = f"  {data['output'].splitlines()[-1]}"
        case "request.opened":
            line = f"denied: {data['text']}"
        case "message.blocked" if data["cause"] and data["reason"] not in NEEDS_A_PERSON:
            line = f"waits on {data['detail']}; it goes on by itself, and Ctrl-C ends the demo"
        case "message.resumed" if data["after_crash"]:
            line = "goes on from its last step"
        case "message.ended":
            line = f"{data['status']}: {data['error'] or data['reply']}"
        case _:
            return
    say(f"  {event.agent:<7} {line}")


def _heading(text: str) -> None:
    click.secho(text, bold=True)
