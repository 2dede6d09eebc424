"""The showcase: the busy fleet of `roost demo --web`, built through the public client with a scripted model."""

import contextlib
import os
import shlex
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from roost.cli.demo import agents, shop
from roost.cli.demo.project import git
from roost.client.blocking import Fleet
from roost.core.environ import for_supervisor
from roost.core.errors import RoostError
from roost.home.layout import Home
from roost.testing import HttpError, ModelRequest, Reply, ScriptedModel

ACTIVE_MINUTES = 30
_SETTLING_S = 60

_CONFIG = """\
model = "scripted:large"
runtime = "task"
allow = ["exec({check})", "exec(python scripts/backfill.py *)"]

[providers.scripted]
api = "openai-chat"
base_url = "{url}/v1"

# Made up, and high, because the script counts the same few tokens for every call.
[prices."scripted:large"]
input = 300
output = 1500

[prices."scripted:small"]
input = 30
output = 150
"""


@contextlib.contextmanager
def showcase(scratch: Path) -> Iterator[Fleet]:
    """Yield the fleet once its requests are open and its first results are in, and stop it afterwards.

    `scratch` is an empty directory. It gets the home, as `home`, and the agents' repository, as `shop`.
    """

    def script(request: ModelRequest) -> Reply | HttpError:
        model.requests.clear()  # or they would pile up
        return agents.script(request)

    with ScriptedModel(script, key="") as model:
        environ = _prepare(scratch, model.url)
        fleet = Fleet(scratch / "home", environ=environ)
        pause_timer = threading.Timer(ACTIVE_MINUTES * 60, _pause_schedules, [fleet])
        pause_timer.start()
        try:
            _populate(fleet, scratch)
            yield fleet
        finally:
            pause_timer.cancel()
            pause_timer.join()
            fleet.down()


def _prepare(scratch: Path, url: str) -> Mapping[str, str]:
    """Write the home, the repository and helper programs, and return the environment for the fleet.

    That has none of the user's keys, nor their git identity, hooks or signing.
    """
    python = shlex.quote(sys.executable)
    console = shlex.quote(str(Path(__file__).with_name("shop_console.py")))
    for folder in ("home", "bin", "deploy"):
        (scratch / folder).mkdir(0o700)
    for name, command in {"python": python, "shop-console": f"{python} -I {console}"}.items():
        (scratch / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (scratch / "bin" / name).chmod(0o700)
    Path(Home(scratch / "home").config).write_text(_CONFIG.format(check=shop.CHECK, url=url))
    (scratch / "deploy/production.toml").write_text(shop.DEPLOYMENT)
    (scratch / "gitconfig").write_text("[user]\nname = Roost demo\nemail = demo@example.invalid\n")
    environ = {name: value for name, value in for_supervisor(os.environ).items() if not name.startswith("GIT_")} | {
        "PATH": f"{scratch / 'bin'}:{os.environ.get('PATH', os.defpath)}",
        "GIT_CONFIG_GLOBAL": str(scratch / "gitconfig"),
    }
    shop.write(scratch / "shop")
    for arguments in (["init", "--initial-branch=main"], ["add", "."], ["commit", "-m", "Open the shop"]):
        git(scratch / "shop", *arguments, environ=environ)
    return environ


def _populate(fleet: Fleet, scratch: Path) -> None:
    def spawn(name: str, group: str, task: str, **spec: Any) -> None:
        directory = scratch / "shop"
        if not spec.get("worktree"):
            shop.write(directory := scratch / name)  # agents that share a directory are warned about each other
        fleet.spawn(task, name=name, group=group, dir=directory, **spec)

    spawn("shop-console", "platform", "sales", kind="terminal", program="shop-console", runtime="process")
    counter = f"{scratch}/stock-report/agents/stock.py:StockReport"
    spawn("stock-report", "support", "Count the stock.", kind="python", program=counter, runtime="process")
    fleet.schedule("stock-report", "Count the stock again, slowly.", every="1m")
    for agent in agents.AGENTS:
        spawn(agent.name, agent.group, agent.task, **agent.spec)
        if agent.every:
            fleet.schedule(agent.name, agent.task, every=agent.every)
    for text in agents.QUEUED:
        fleet.send("backfill-orders", text)
    spawn("weekly-digest", "support", agents.PREFERENCES)
    fleet.send("weekly-digest", "/new")  # which consolidates what it was told into its memory
    fleet.send("weekly-digest", agents.DIGEST)
    fleet.schedule("weekly-digest", agents.DIGEST, cron="0 9 * * 1")

    quick = [agent.name for agent in agents.AGENTS if not agent.every and agent.name != "security-review"]
    fleet.wait(*quick, "weekly-digest", "stock-report", "shop-console", timeout=_SETTLING_S)
    for name in ("shop-console", "stock-report"):
        fleet.messages(name)  # so that not everything is unread


def _pause_schedules(fleet: Fleet) -> None:
    with contextlib.suppress(RoostError):
        for schedule in fleet.schedules() if fleet.status() else ():
            fleet.pause_schedule(schedule.id)
