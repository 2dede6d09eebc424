"""A home may be any folder. Roost deletes, overwrites and changes the mode of nothing but its own."""

import os
import shutil
import stat
from pathlib import Path

from blueprint_files import publish
from harness import until

SWEPT = (
    *("packages/web/index.js", "packages/notes.txt", "packages/0123456789abcdef01234567/data"),
    *("blueprints/draft_kitchen/plan.svg", f"blueprints/{'a' * 64}/layer.tar", "given/alice/talk.txt"),
    *("volumes/music.json", "agents/crawler/main.py", "run/crawler.draft-agent", "run/...draft-agent"),
    *("run/mail.worker", "run/mail.sock", "run/flat.tenant", "run/web.container", "run/web.pod"),
)
FIXED = ("run/down", "run/web", "run/bell", "run/lock", "run/api.sock", "run/catalog.json", "agents/shared/worker.log")
WRITER = """
import roost

class Writer(roost.Agent):
    async def handle(self, message):
        with open("note.txt", "w") as file:
            file.write(message.text)
"""


def plant(home, names):
    for name in names:
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"the only copy of {name}")
        os.utime(path, (0, 0))


def state_of(home, names):
    paths = {path for name in names for path in (home / name, *(home / name).parents) if path.is_relative_to(home)}
    return {path: (path.stat().st_mode, path.is_file() and path.read_text()) for path in paths}


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def sweep_everything(roost):
    fleet = roost.fleet
    publish(roost.outside, "acme/bot:1.0.0", "")
    fleet.add_blueprint(roost.outside / "acme/bot/1.0.0")
    (roost.work / "writer.py").write_text(WRITER)
    assert roost.run(kind="python", program=f"{roost.work}/writer.py:Writer", runtime="task").status == "ok"
    roost.kill_supervisor()
    roost.cli("down")
    fleet.up()
    fleet.remove("a")
    fleet.remove_blueprint("acme/bot")
    fleet.prune(agents=0, trash=0, outputs=0)
    fleet.down()


def test_a_folder_full_of_a_strangers_files_is_left_as_it_was_found(roost):
    roost.home.chmod(0o755)
    plant(roost.home, names := SWEPT + FIXED)
    before = state_of(roost.home, names)
    roost.cli("down")
    sweep_everything(roost)
    assert state_of(roost.home, names) == before
    theirs = {path for folder in ("run", "agents", "blueprints") for path in (roost.home / folder).rglob("*")}
    assert theirs <= before.keys()
    assert [mode_of(roost.home / name) for name in ("roost-run", "roost-agents")] == [0o700] * 2
    assert [mode_of(roost.home / name) for name in ("roost.db", "roost.log")] == [0o600] * 2
    assert (roost.home / "roost-agents/shared/workspace/note.txt").read_text() == "go"
    shutil.rmtree(roost.home / "run")  # or its files would pass for workers that were left behind


def test_what_is_put_among_roosts_own_files_later_stays_too(roost):
    roost.run(name="old")
    output = f"agents/{roost.fleet.agent('old').id}/outputs/report.txt"
    plant(roost.home, [*SWEPT, output])
    assert roost.fleet.prune(outputs=0).files == 0
    before = state_of(roost.home, SWEPT)
    sweep_everything(roost)
    assert state_of(roost.home, SWEPT) == before
    shutil.rmtree(roost.home / "run")


def test_what_a_crash_has_left_of_roosts_own_is_cleared_away(roost):
    fleet = roost.fleet
    publish(roost.outside, "acme/bot:1.0.0", "")
    stored = Path(fleet.add_blueprint(roost.outside / "acme/bot/1.0.0").path)
    shutil.copytree(stored, roost.outside / "copy")
    fleet.remove_blueprint("acme/bot")
    fleet.down()
    (roost.outside / "copy").rename(stored)
    agent, packages = f"a_{'1' * 14}", f"packages/{'2' * 24}-3.11-linux-x86_64"
    drafts = [f"blueprints/draft_{'3' * 14}/x", f"{packages}-wheels.draft_{'4' * 14}/x", f"run/{agent}.draft-agent"]
    plant(roost.home, left := [f"{packages}/x", f"agents/{agent}/x", *drafts])
    fleet.up()
    until(lambda: not any((roost.home / name).exists() for name in (*left, stored)), "it to tidy up")
