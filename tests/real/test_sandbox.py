"""Snapshots, Python agents and secrets in the sandbox runtime."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from harness import until
from python_agents import AGENTS, create, say
from repos import init, obedient
from stored_secrets import check_git_with_a_granted_token, use_stand_in_keyring


def ask(roost, name, text):
    receipt = roost.wait(roost.fleet.send(name, text).id)
    assert receipt.status == "ok", receipt


def test_it_carries_on_in_a_sandbox(roost, tmp_path):
    init(roost.work, notes="one\n")
    roost.model.script = obedient
    assert roost.run(text="$ echo two >> notes", worktree=True).status == "ok"
    roost.fleet.snapshot("a", tmp_path / "a.tgz")
    restored = roost.fleet.restore(tmp_path / "a.tgz", name="b", runtime="sandbox")
    assert restored.granted["network"] == ["off"]
    ask(roost, "b", f"$ git show > seen; test -e {roost.work} || echo hidden >> seen")
    assert Path(restored.agent.dir, "seen").read_text().endswith("+two\nhidden\n")
    assert "without their git history" in roost.fleet.snapshot("b", tmp_path / "b.tgz").notes[0]


def test_a_stop_that_overtakes_a_start_leaves_nothing_running(roost):
    roost.env["ROOST_PAUSE_AT"] = "after:agent.started:1"
    for name in (names := list("abcdef")):
        create(roost, "Watcher", name, runtime="sandbox", stopped=True)  # slow to plan, one after another
    supervisor = roost.fleet.status().pid
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(roost.fleet.batch, "start", names)
        until(lambda: psutil.Process(supervisor).status() == psutil.STATUS_STOPPED)
        stopping = pool.submit(roost.fleet.batch, "stop", names)
        os.kill(supervisor, signal.SIGCONT)
    assert starting.result() and stopping.result()
    assert {(agent.state, agent.worker_runtime) for agent in roost.fleet.agents()} == {("exited", None)}


def test_an_isolated_agent_gains_no_file_through_a_child(roost):
    own, private = roost.work / "agents.py", roost.outside / "private.py"
    for file in (own, private):
        file.write_text(AGENTS.read_text())
    create(roost, "Probe", runtime="sandbox", program=f"{own}:Probe")
    assert say(roost, "fan 1").reply == "0"
    assert say(roost, f"shell ln -sf {private} {own}").reply == "0"
    assert "must be in its parent's file" in say(roost, "fan 1").error


@pytest.mark.parametrize("runtime", ["sandbox"])
def test_git_clones_and_pushes_with_a_granted_token(roost, tmp_path, runtime):
    use_stand_in_keyring(roost)
    check_git_with_a_granted_token(roost, tmp_path, runtime)
