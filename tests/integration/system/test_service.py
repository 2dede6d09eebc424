"""`roost service`, against stand-ins for the managers' commands. The tests run the service as a manager would."""

import json
import os
import plistlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness import PATIENCE_S, alive, kill, until
from roost.testing import call

pytestmark = pytest.mark.cold_start

GATED = "echo $$ > pid; echo ran >> effects; until [ -e go ]; do sleep 0.02; done; echo finished"
AWKWARD = """h é %h $HOME ${X} "q" 'r' \\ <&>"""

STAND_IN = """#!/bin/sh
cd "$(dirname "$0")"
echo "$(basename "$0") $*" >> calls
[ -e unreachable ] && { echo "Failed to connect to bus" >&2; exit 1; }
case "$*" in
    "--user restart"* | bootstrap*) touch active ;;
    "--user stop"* | bootout*) rm -f active ;;
    "--user is-active"*) [ -e active ] ;;
    print*) [ -e active ] && echo "state = running" ;;
    show-user*) if [ -e lingers ]; then echo Linger=yes; else echo Linger=no; fi ;;
esac
"""


class StandIn:
    def __init__(self, roost):
        self.roost = roost
        self.dir = roost.outside / "bin"
        self.dir.mkdir()
        for name in ("systemctl", "loginctl", "launchctl"):
            (self.dir / name).write_text(STAND_IN)
            (self.dir / name).chmod(0o755)
        roost.env["PATH"] = f"{self.dir}:{roost.env['PATH']}"
        self.log = self.dir / "journal"
        self.launchers = []

    @property
    def calls(self):
        return (self.dir / "calls").read_text().splitlines()

    def start(self, path):
        command, variables = read_unit(Path(path).read_text())
        with self.log.open("a") as log:
            self.launchers.append(subprocess.Popen(command, env=variables, cwd="/", stderr=log, start_new_session=True))
        return self.launchers[-1]

    def on(self, platform, *arguments, env=None):
        script = f"import sys, roost.cli.commands.daemon; sys.platform = {platform!r}; roost.cli.main()"
        command = [sys.executable, "-P", "-c", script, "service", *arguments, "--json"]
        done = subprocess.run(command, env=self.roost.env | (env or {}), capture_output=True, timeout=PATIENCE_S)
        return done.returncode, json.loads(done.stdout)


def read_unit(text):
    def words(setting):
        lines = re.findall(rf"^{setting}=(.*)$", text, re.M)
        assert not any("%" in line.replace("%%", "") for line in lines), "systemd would expand this"
        return [word for line in lines for word in shlex.split(line.replace("%%", "%"))]

    assert not any("$" in word.replace("$$", "") for word in words("ExecStart")), "systemd would expand this"
    command = [word.replace("$$", "$") for word in words("ExecStart")]
    return command, dict(word.split("=", 1) for word in words("Environment"))


@pytest.fixture
def manager(roost):
    stand_in = StandIn(roost)
    yield stand_in
    for launcher in stand_in.launchers:
        launcher.kill()
        launcher.wait()
    assert not stand_in.log.exists() or "Traceback" not in stand_in.log.read_text()


def successor(roost, pid=None):
    """Asking for the status starts nothing."""
    return until(lambda: (found := roost.fleet.status()) and found.pid != pid and found.pid, "a new supervisor")


def waits_for_a_command(roost, launcher):
    bell = str(roost.home / "run/bell")

    def holds_bell():
        try:
            return bell in map(os.readlink, Path(f"/proc/{launcher.pid}/fd").iterdir())
        except FileNotFoundError:
            return False

    until(
        lambda: holds_bell() and psutil.Process(launcher.pid).status() == psutil.STATUS_SLEEPING, "the launcher to rest"
    )
    return roost.fleet.status() is None


linux = pytest.mark.skipif(sys.platform != "linux", reason="runs the systemd unit")


@linux
def test_installing_and_removing_a_unit(roost, manager):
    proxies = {"https_proxy": "http://me:hunter2@127.0.0.1:9", "no_proxy": "127.0.0.1", "JAVA_HOME": "/java"}
    printed = roost.cli("service", "install", "--print", env=proxies).stdout
    assert not (roost.outside / ".config").exists()
    assert read_unit(printed)[1].keys() == {"PATH", "HOME", "LANG", "no_proxy"}
    assert {"KillMode=process", "Restart=always", "WantedBy=default.target"} <= set(printed.splitlines())

    (manager.dir / "unreachable").touch()
    said = roost.cli("service", "install", env=proxies, code=1)
    (unit,) = (roost.outside / ".config/systemd/user").iterdir()
    assert unit.read_text() == printed
    assert "not active" in said.stdout
    for words in ("Failed to connect", "--user enable --now", "enable-linger", "https_proxy", "authentication"):
        assert words in said.stderr
    supervisor = roost.fleet.status().pid

    (manager.dir / "unreachable").rename(manager.dir / "lingers")
    found = roost.json("service", "install")
    assert (found["path"], found["active"], found["starts_at_boot"]) == (str(unit), True, True)
    assert {f"systemctl --user enable {unit}", f"systemctl --user restart {unit.name}"} <= set(manager.calls)
    assert "and active" in roost.cli("service", "status").stdout

    assert not roost.json("service", "uninstall")["installed"]
    assert f"systemctl --user disable {unit.name}" in manager.calls
    assert not unit.exists()
    assert roost.fleet.status().pid == supervisor

    unit.write_text("[Service]\n")
    for command in ("install", "uninstall"):
        assert "did not write" in roost.cli("service", command, code=2).stderr
    assert unit.read_text() == "[Service]\n"


@linux
def test_awkward_paths_and_other_homes(roost, manager):
    home, python = roost.outside / AWKWARD, roost.outside / f"venv {AWKWARD}"
    python.symlink_to(sys.prefix)
    env = {"ROOST_HOME": str(home), "XDG_CONFIG_HOME": str(roost.outside / "x dg"), "TZ": AWKWARD}
    command = [python / "bin/python", "-P", "-m", "roost", "service", "install", "--no-start", "--json"]
    found = json.loads(subprocess.check_output(command, env=roost.env | env))
    assert re.fullmatch(r".*/x dg/systemd/user/roost-[a-z0-9-]+\.service", found["path"])
    assert not found["active"]
    assert not (home / "roost.db").exists()

    launcher = manager.start(found["path"])
    try:
        until(lambda: (home / "roost.db").exists(), "the launcher to start a supervisor")
        assert psutil.Process(launcher.pid).cmdline()[0] == str(python / "bin/python")
        assert psutil.Process(launcher.pid).environ()["TZ"] == AWKWARD
    finally:
        launcher.kill()
        roost.cli("down", env=env)

    assert roost.json("service", "status", env={"ROOST_HOME": None}, code=1)["name"] == "roost.service"
    assert "control characters" in roost.cli("service", "install", env={"TZ": "a\x1bb"}, code=2).stderr


def test_a_launchd_agent_and_other_systems(roost, manager):
    for _ in range(2):
        code, found = manager.on("darwin", "install", env={"TZ": AWKWARD})
        assert (code, found["active"]) == (0, True)
    path = roost.outside / f"Library/LaunchAgents/{found['name']}.plist"
    agent = plistlib.loads(path.read_bytes())
    assert agent["Label"] == found["name"]
    assert agent["ProgramArguments"] == [sys.executable, "-P", "-m", "roost.home.service", str(roost.home)]
    assert agent["AbandonProcessGroup"] is agent["KeepAlive"] is agent["RunAtLoad"] is True
    assert agent["EnvironmentVariables"] == {"TZ": AWKWARD} | {n: roost.env[n] for n in ("PATH", "HOME", "LANG")}

    assert "Privacy & Security > Full Disk Access" in str(found["notes"])
    (manager.dir / "unreachable").touch()
    assert "General > Login Items" in str(manager.on("darwin", "status")[1]["notes"])
    (manager.dir / "unreachable").unlink()

    assert manager.on("darwin", "uninstall")[0] == 0
    assert not path.exists()
    assert [line.split()[1] for line in manager.calls if " boot" in line] == ["bootstrap", "bootout"] * 2

    code, refusal = manager.on("freebsd14", "install")
    assert code == 1
    assert "@reboot" in refusal["error"]["message"]


@linux
def test_work_and_schedules_go_on_after_a_reboot_with_no_client(roost, manager):
    roost.model.key = ""
    url = roost.env["OPENAI_BASE_URL"]
    roost.configure(f'[providers.keyless]\napi = "openai-chat"\nbase_url = "{url}"\n')
    unit = roost.json("service", "install")["path"]
    first = roost.spawn(call("exec", command=GATED), "Done.", model="keyless:scripted")
    command = roost.pid_in("pid")
    roost.model.script = ["Done."]
    roost.fleet.send("a", "queued")
    roost.fleet.schedule("a", "scheduled", every=1)
    for pid in (roost.fleet.status().pid, roost.fleet.agent("a").worker_pid, command):
        kill(pid)
    roost.cli("down")
    os.utime(roost.home / "run/down", (0, 0))  # so it was before this boot

    before = len(roost.model.requests)
    manager.start(unit)
    until(lambda: len(roost.model.requests) >= before + 3, "all three messages to reach the model")
    assert roost.wait(first.id).status == "ok"
    assert [request.prompt for request in roost.model.requests[before : before + 2]] == ["go", "queued"]
    assert "scheduled" in roost.model.requests[before + 2].prompt
    assert (roost.work / "effects").read_text() == "ran\n"


@linux
def test_the_service_gets_on_with_commands_and_leaves_workers_alone(roost, manager):
    receipt = roost.spawn(call("exec", command=GATED), "Done.")
    command, worker, supervisor = roost.pid_in("pid"), roost.fleet.agent("a").worker_pid, roost.fleet.status().pid
    unit = roost.json("service", "install")["path"]
    launcher = manager.start(unit)
    assert roost.fleet.status().pid == supervisor

    kill(supervisor)
    supervisor = successor(roost, supervisor)
    launcher.terminate()
    launcher.wait()
    launcher = manager.start(unit)
    assert roost.fleet.up().pid == supervisor
    keyless = {"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None}
    supervisor = roost.json("restart", env=keyless)["pid"]
    assert alive(command)
    assert roost.json("show", "a", env=keyless)["worker_pid"] == worker
    (roost.work / "go").touch()
    assert roost.cli("wait", receipt.id, env=keyless).stdout == "Done.\n"
    assert roost.model.requests[-1].results == ["finished\n[exit code 0]"]

    kill(supervisor)
    supervisor = roost.fleet.up().pid  # a race with the launcher
    kill(supervisor)
    successor(roost, supervisor)

    roost.fleet.down()
    assert waits_for_a_command(roost, launcher)
    kill(launcher.pid)
    assert waits_for_a_command(roost, manager.start(unit))
    supervisor = roost.fleet.up().pid
    kill(supervisor)
    successor(roost, supervisor)


@linux
def test_a_supervisor_that_cannot_start_is_tried_again_unless_it_is_down(roost, manager):
    unit = roost.json("service", "install", "--no-start")["path"]
    roost.configure("not toml")
    manager.start(unit)
    until(lambda: "config.toml" in manager.log.read_text(), "the launcher to say why")
    roost.configure("")
    supervisor = successor(roost)

    roost.configure("not toml")
    kill(supervisor)
    roost.fleet.down()
    assert (roost.home / "run/down").exists()
