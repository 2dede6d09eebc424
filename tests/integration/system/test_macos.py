"""What differs on macOS, against the imitation in fakes/macos_site.py."""

import os
import shutil
import subprocess
import sys
import threading

import pytest

from certificates import issue_chain
from harness import alive, kill, until
from paths import FAKES
from repos import init
from roost import RoostError
from roost.testing import call
from web_server import Site

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the imitation is for Linux")


@pytest.fixture
def system(roost):
    site = roost.home.with_name("site")
    site.mkdir()
    shutil.copy(FAKES / "macos_site.py", site / "sitecustomize.py")
    roost.env |= {"PYTHONPATH": str(site), "ROOST_CGROUPS": "0"}
    return site


@pytest.fixture
def unreadable(roost):
    """A program for whose processes psutil raises SystemError, and one such process that is not Roost's."""
    program = shutil.copy(shutil.which("sleep"), roost.outside / "unreadable")
    with subprocess.Popen([program, "600"], start_new_session=True) as stranger:
        try:
            yield program
            assert alive(stranger.pid)
        finally:
            stranger.kill()


@pytest.mark.parametrize(("runtime", "end"), [("process", "stop"), ("process", "kill"), ("task", "stop")])
def test_what_a_command_left_in_the_background_ends_with_its_agent(roost, system, unreadable, runtime, end):
    command = f"sleep 600 & echo $! > plain; {unreadable} 600 & echo $! > odd"
    roost.results(call("exec", command=command), runtime=runtime)
    roost.results(call("exec", command="sleep 600 & echo $! > neighbour"), name="b", runtime=runtime)
    ours = roost.pid_in("plain"), roost.pid_in("odd")
    assert all(map(alive, ours))
    if end == "kill":
        worker = roost.fleet.agent("a").worker_pid
        roost.kill_supervisor()
        kill(worker)
    roost.fleet.stop("a")
    assert not any(map(alive, ours))
    assert alive(roost.pid_in("neighbour"))
    roost.fleet.down()
    assert not alive(roost.pid_in("neighbour"))
    assert not list(roost.home.glob("run/*.sessions"))


def test_a_terminal_knows_its_program_though_its_arguments_cannot_be_read(roost, system, unreadable):
    roost.fleet.create("a", kind="terminal", program=f"{unreadable} 600", dir=roost.work)
    roost.fleet.start("a")
    until(lambda: roost.fleet.agent("a").program == "unreadable", "its foreground")


def test_an_authority_in_the_keychain_is_trusted(roost, system):
    with Site("127.0.0.1", issue_chain(roost.outside)) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        roost.configure("[web]\nallow_private = true")
        url = site.serve("/", "secure").replace("http", "https")
        site.serve("/api/agents", status=403)
        remote = {"ROOST_URL": url, "ROOST_TOKEN": "dummy"}

        issue_chain(system)
        shutil.copy(system / "root.crt", system / "keychain.pem")
        assert roost.results(call("web_fetch", url=url))[0].startswith("No secure connection")
        assert "is not trusted" in roost.cli("ls", env=remote, code=1).stderr

        shutil.copy(roost.outside / "root.crt", system / "keychain.pem")
        assert roost.results(call("web_fetch", url=url), name="b") == ["secure"]
        assert "refused with status 403" in roost.popen("ls", env=remote).communicate()[1]
        site.shutdown()


def test_a_protected_folder_names_its_setting_and_the_message_waits(roost, system):
    init(roost.work, notes="one\n")
    roost.fleet.create("a", dir=roost.work, worktree=False)
    (system / "protected").write_text(str(roost.work))
    with pytest.raises(RoostError, match="Privacy & Security > Full Disk Access"):
        roost.spawn(name="b", worktree=True)
    blocked = roost.wait(roost.fleet.send("a", "go").id)
    assert blocked.reason == "tool_error" and f"add {os.path.realpath(sys.executable)} under" in blocked.waiting_on
    (system / "protected").unlink()
    roost.fleet.start("a")
    assert roost.wait(blocked.id, finished=True).status == "ok"


def test_a_test_of_the_desktop_names_the_setting_that_silently_drops_notifications(roost, system):
    (roost.outside / "osascript").write_text("#!/bin/sh\n")
    (roost.outside / "osascript").chmod(0o755)
    roost.configure(f'[notify.desktop]\npath = "{roost.outside}"')
    assert "Script Editor is allowed under System Settings > Notifications" in roost.cli("notify", "test").stderr
