"""What is special to the docker runtime, on a real engine."""

import os
import subprocess

import psutil
import pytest

from docker_engine import BASE_IMAGE, use_docker
from harness import until
from roost.testing import Reply, call

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def engine(roost, docker_engine):
    use_docker(roost, docker_engine)
    yield docker_engine
    roost.fleet.down()
    assert not docker_engine.containers(roost)


def shell(*commands):
    return Reply(calls=[call("exec", command=command) for command in commands])


def again(roost, command):
    roost.model.script = [shell(command), "Done."]
    assert roost.wait(roost.fleet.send("a", "again").id).status == "ok"
    return roost.model.requests[-1].results[-1]


def warnings(roost):
    return str([event.data for event in roost.events("agent.warned")])


def test_the_container_is_labelled_limited_and_unprivileged_and_its_files_are_the_users(roost, engine):
    work = roost.work / 'a, "b" c'
    work.mkdir(mode=0o700)
    (work / "private").touch(mode=0o600)
    subprocess.run(["git", "init", "--quiet", work], check=True, env=roost.env)
    assert roost.run("No tool is needed.", name="talker", runtime="docker").status == "ok"
    assert not engine.containers(roost)

    commands = shell(
        "id -u; id -un; grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status; ls /sys/class/net",
        "echo more >> private && chmod +x private && mkdir made && touch made/file ~/mine && git status --short",
        "python3 -c 'import msgspec'",
        "/opt/roost/venv/bin/python -c 'import roost.worker.hosting.host, roost.workspaces.git, mcp, acp, pyghostty'",
    )
    limits = {"memory_limit": "256m", "cpus": 1.5, "max_processes": 99}
    who, files, imported, loaded = roost.results(commands, runtime="docker", dir=work, **limits)
    uid, *rest = who.split()
    assert int(uid) != 0
    assert rest[:8] == ["roost", "CapEff:", "0" * 16, "CapBnd:", "0" * 16, "NoNewPrivs:", "1", "lo"]
    assert files == "?? made/\n?? private\n[exit code 0]"
    assert "No module named 'msgspec'" in imported
    assert loaded == "[exit code 0]"
    for path in (work / "private", work / "made/file", *roost.home.glob("agents/*/home/mine")):
        assert (path.stat().st_uid, path.stat().st_gid) == (os.getuid(), os.getgid())

    (container,) = map(engine.inspect, engine.containers(roost))
    labels, host = container["Config"]["Labels"], container["HostConfig"]
    assert labels["roost.agent"] == roost.fleet.agent("a").id
    assert labels["roost.incarnation"] == roost.events("worker.started")[0].data["incarnation"]
    assert not os.path.exists(f"/run/roost-{labels['roost.incarnation']}")
    assert (host["Memory"], host["MemorySwap"], host["PidsLimit"]) == (256 * 2**20, 256 * 2**20, 99)
    assert host["NanoCpus"] == min(1.5, os.cpu_count()) * 10**9
    assert (host["NetworkMode"], host["Init"], host["PortBindings"]) == ("none", True, {})
    assert roost.env["OPENAI_API_KEY"] not in str(container)


def test_ten_agents_share_one_build_of_the_users_image(roost, engine):
    engine.build("localhost/mine:1", 'ENV FLAVOUR=plum\nUSER nobody\nENTRYPOINT ["false"]')
    calls, client = roost.outside / "calls", roost.outside / "client"
    client.write_text(f'#!/bin/sh\necho "$1" >> {calls}\nexec docker "$@"\n')
    client.chmod(0o755)
    roost.configure(f'[docker]\nbase_image = "{BASE_IMAGE}"\ncommand = "{client}"\n')
    roost.model.script = lambda request: request.results[-1] if request.results else shell("echo $FLAVOUR")
    receipts = [roost.spawn(name=f"a{index}", runtime="docker", image="localhost/mine:1") for index in range(10)]
    assert {roost.wait(receipt.id).reply for receipt in receipts} == {"plum\n[exit code 0]"}
    assert len(engine.containers(roost)) == 10
    roost.fleet.down()
    assert roost.run(runtime="docker", image="localhost/mine:1").status == "ok"
    assert calls.read_text().split().count("build") == 1


def test_a_new_supervisor_adopts_its_container_and_leaves_a_strangers_alone(roost, engine):
    command = "echo once >> ran; until [ -e go ]; do sleep 0.05; done; echo finished"
    receipt = roost.spawn(shell(command), "Done.", runtime="docker")
    until((roost.work / "ran").exists)
    ours = engine.containers(roost)
    labels = f"--label=roost.agent={roost.fleet.agent('a').id}", "--label=roost.home=/another"
    stranger = engine.docker("run", "--detach", "--network=none", *labels, BASE_IMAGE, "sleep", "600")
    roost.kill_supervisor()
    supervisor = psutil.Process(roost.fleet.up().pid)
    (relay,) = until(lambda: [child for child in supervisor.children() if "exec" in child.cmdline()], "a relay")
    until(lambda: engine.docker("top", ours[0]).count("relay.py") == 1)
    relay.kill()
    (roost.work / "go").touch()
    assert roost.wait(receipt.id).status == "ok"
    assert roost.model.requests[-1].results == ["finished\n[exit code 0]"]
    assert (roost.work / "ran").read_text() == "once\n"
    assert engine.containers(roost) == ours

    roost.kill_supervisor()
    roost.cli("down")
    assert not engine.containers(roost)
    assert engine.inspect(stranger)["State"]["Running"]
    engine.docker("rm", "--force", stranger)


def test_a_container_that_is_removed_or_out_of_memory_is_reported_and_replaced(roost, engine):
    roost.results(shell("echo kept > ~/note"), runtime="docker", memory_limit="96m")
    engine.docker("rm", "--force", *engine.containers(roost))
    until(lambda: "removed by hand" in warnings(roost), "a warning")
    # The kernel would otherwise pick the command alone, and the container would live on.
    assert "interrupted" in again(roost, "echo 1000 > /proc/$PPID/oom_score_adj; tail /dev/zero; sleep 60")
    until(lambda: "ran out of memory; raise memory_limit, which is 96m" in warnings(roost), "a warning")
    assert again(roost, "cat ~/note") == "kept\n[exit code 0]"
    assert len(engine.containers(roost)) == 1


def test_a_worker_that_is_left_alone_ends_its_container(roost, engine):
    roost.results(shell("sleep 600 > /dev/null 2>&1 &"), runtime="docker", idle_timeout=3)
    roost.kill_supervisor()
    (container,) = engine.containers(roost)
    until(lambda: not engine.inspect(container)["State"]["Running"], "the container to end")
    assert again(roost, "echo back") == "back\n[exit code 0]"
    assert container not in engine.containers(roost)
    assert warnings(roost) == "[]"


def test_each_obstacle_is_named_and_the_message_waits(roost, engine):
    def blocked_on(*phrases):
        roost.cli("start", "a")
        until(lambda: all(phrase in str(roost.fleet.why("a")) for phrase in phrases), phrases)
        assert roost.fleet.agent("a").state == "blocked"

    socket, client = roost.outside / "engine.sock", roost.outside / "client"
    roost.env["DOCKER_HOST"] = f"unix://{socket}"
    roost.configure(f'runtime = "docker"\n[docker]\nbase_image = "{BASE_IMAGE}"\ncommand = "{client}"\n')
    receipt = roost.spawn(shell("echo at last"), "Done.", image="localhost/later:1")
    blocked_on("there is no", "install Docker or Podman")

    client.write_text('#!/bin/sh\nexec docker "$@"\n')
    client.chmod(0o755)
    blocked_on(f"no container engine answers at unix://{socket}; start it")
    assert "no container engine answers" in roost.cli("doctor", code=1).stdout

    socket.symlink_to(engine.host.removeprefix("unix://"))
    client.write_text('#!/bin/sh\nexec setpriv --reuid=65534 --regid=65534 --clear-groups docker "$@"\n')
    blocked_on("no permission", "docker group")

    client.write_text('#!/bin/sh\nexec docker "$@"\n')
    blocked_on("no image localhost/later:1", "pull localhost/later:1")
    assert {each["check"]: each["status"] for each in roost.json("doctor")}["docker"] == "ok"

    engine.build("localhost/later:1", "RUN rm /usr/bin/python3*")
    blocked_on("Python 3.11 or later")

    engine.build("localhost/later:1", "RUN rm -r /usr/lib/python3.11/venv")
    blocked_on("could not be added", "No module named venv")

    engine.docker("tag", BASE_IMAGE, "localhost/later:1")
    roost.cli("start", "a")
    assert roost.wait(receipt.id, finished=True).status == "ok"
    assert roost.model.requests[-1].results == ["at last\n[exit code 0]"]


def test_a_build_shows_progress_and_holds_up_neither_stop_nor_down(roost, engine):
    engine.build(
        "localhost/slow:1",
        "RUN echo 'print(\"stuck\", flush=True); import time; time.sleep(600)' > /usr/lib/python3.11/venv/__main__.py",
    )
    roost.spawn(shell("true"), "Done.", runtime="docker", image="localhost/slow:1")
    until(lambda: "stuck" in str(roost.fleet.agent("a")), "the build's output")
    roost.cli("stop", "a")
    roost.model.script = [shell("true"), "Done."]
    roost.fleet.send("a", "again")
    until(lambda: "stuck" in str(roost.fleet.agent("a")), "the build's output")
    roost.cli("down")
    until(lambda: not engine.docker("ps", "--quiet"), "the build to end")
