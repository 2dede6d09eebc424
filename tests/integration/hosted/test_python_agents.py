"""The `python` kind, and the `task` and `thread` runtimes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from harness import alive, kill, until
from paths import FAKES
from python_agents import AGENTS, create, say
from roost import RoostError

RUNTIMES = ["task", "thread", "process"]


def log(roost, name="a"):
    file = Path(roost.fleet.agent(name).data_dir, "log")
    return file.read_text().split() if file.exists() else []


def doing(roost, activity, name="a"):
    until(lambda: activity in (roost.fleet.agent(name).activity or ""), activity)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_sync_agent_from_setup_to_teardown(roost, runtime):
    agent = create(roost, "Probe", runtime=runtime, params={"depth": 3})
    assert (agent.state, agent.source, log(roost)) == ("idle", "integration:python", ["setup"])
    (roost.work / "note").write_text("Dear agent")
    seen = json.loads(say(roost, "self", attach=roost.work / "note").reply)
    assert seen == {"name": "a", "params": {"depth": 3}, "secrets": [], "attached": ["Dear agent"]}
    assert say(roost, "pid").reply == str(agent.worker_pid)
    assert say(roost, "shell exit 7").reply == "7"
    assert say(roost, "shell env | grep API_KEY").reply == "1"

    failed = say(roost, "exit")
    assert (failed.status, failed.error.splitlines()[0]) == ("failed", "handle raised SystemExit: 3")
    assert "in do_exit" in failed.error
    assert "roost/worker" not in failed.error
    assert "a child has its parent's" in say(roost, "overreach").error

    asked = say(roost, "ask Which colour?")
    assert (asked.reason, roost.fleet.requests()[0].text) == ("question", "Which colour?")
    roost.fleet.answer(asked.request, "green")
    assert roost.wait(asked.id).reply == "heard green"

    roost.fleet.send("a", "poll the feed")
    doing(roost, "the feed")
    roost.fleet.cancel("a")
    assert (say(roost, "say hi").cost_usd, say(roost, "spend 0.25").cost_usd) == (None, 0.25)
    assert log(roost) == ["setup"]

    roost.fleet.update("a", params={"depth": 4})
    assert json.loads(say(roost, "self").reply)["params"] == {"depth": 4}
    pid = roost.fleet.agent("a").worker_pid
    assert roost.fleet.stop("a").state == "exited"
    assert (log(roost), alive(pid)) == (["setup", "teardown"] * 2, False)


def test_a_question_and_a_child_outlast_the_supervisor_and_happen_once(roost):
    roost.env["ROOST_PAUSE_AT"] = "after:tool.finished:1"
    roost.model.script = lambda request: f"{request.system[:9]} {request.prompt}"
    create(roost, "Probe", runtime="task")
    supervisor, receipt = roost.fleet.status().pid, roost.fleet.send("a", "delegate count")
    doing(roost, "about to")
    (roost.work / "go").touch()
    until(lambda: psutil.Process(supervisor).status() == psutil.STATUS_STOPPED)
    kill(supervisor)
    del roost.env["ROOST_PAUSE_AT"]
    assert json.loads(roost.wait(receipt.id).reply) == ["Be brief. count", "Be brief. again"]
    assert [(agent.name, agent.parent) for agent in roost.fleet.agents()] == [("a", None), ("kid", "a")]

    assert say(roost, "recall").reply == "cancelled"

    asked = say(roost, "ask Still there?")
    roost.kill_supervisor()
    roost.fleet.deny(asked.request)
    assert (roost.wait(asked.id).reply, log(roost)) == ("heard None", ["setup"])


def test_task_agents_share_a_loop_and_thread_agents_only_a_process(roost):
    for name, runtime in zip("abcd", ("task", "task", "thread", "thread"), strict=True):
        create(roost, "Async", name, runtime=runtime)
    pids, threads, loops = zip(*(json.loads(say(roost, "where", name).reply) for name in "abcd"), strict=True)
    assert (len(set(pids)), len(set(threads)), loops[0] == loops[1], len(set(loops))) == (1, 3, True, 3)

    hanging, asked = roost.fleet.send("b", "hang"), say(roost, "ask", "c")
    assert say(roost, "nonsense").error.startswith("handle raised KeyError: 'nonsense'")
    assert say(roost, "stray exit").status == "ok"
    roost.fleet.stop("a")
    assert (log(roost), log(roost, "b")) == (["swept"], [])
    doing(roost, "hanging", "b")
    roost.fleet.answer(asked.request, "this")
    assert roost.wait(asked.id).reply == "this"

    kill(pids[0])
    assert roost.wait(hanging.id).status == "interrupted"
    until(lambda: {agent.state for agent in roost.fleet.agents()} == {"exited"})
    assert json.loads(say(roost, "where", "d").reply)[0] != pids[0]


def test_agents_in_one_worker_keep_their_own_modules_and_see_edits(roost):
    def write(folder, word):
        (roost.work / folder).mkdir(exist_ok=True)
        (roost.work / folder / "helpers.py").write_text(f"WORD = {word!r}")
        code = "import helpers, roost\nclass Bot(roost.Agent):\n  def handle(self, _): return helpers.WORD"
        (roost.work / folder / "bot.py").write_bytes(code.replace("\n", "\r\n").encode("utf-16"))

    for name in ("it's one", "two"):
        write(name, name)
        roost.cli("create", name[-3:], "--python", f"{name}/bot.py:Bot", "--runtime", "task")
    assert [say(roost, "hi", name).reply for name in ("one", "two")] == ["it's one", "two"]
    write("two", "second")
    roost.fleet.stop("two")
    assert say(roost, "hi", "two").reply == "second"
    (roost.work / "two/bot.py").write_text("from . import helpers\nfrom roost import Agent\n" + BOT)
    for runtime in ("thread", "process"):
        assert roost.cli("run", "hi", "--python", "two.bot:Bot", "--runtime", runtime).stdout == "second\n"


BOT = "class Bot(Agent):\n  async def handle(self, _): return helpers.WORD"


@pytest.mark.parametrize("runtime", ["task", "process"])
def test_run_asks_spawns_crashes_restarts_and_returns(roost, runtime):
    def order(word):
        (roost.work / "order").write_text(word)

    create(roost, "Watcher", runtime=runtime, restart_policy="on-failure", restart_delay=0.01)
    order("ask")
    (request,) = until(roost.fleet.requests)
    assert (request.message, say(roost, "hi").status) == (None, "failed")
    roost.fleet.answer(request.id, "say done")
    until(lambda: log(roost) == ["run", "kid", "done"])

    order("crash")
    until(lambda: log(roost)[3:] == ["teardown", "run"])
    crash = roost.events("agent.raised")[-1].data
    assert (crash["method"], crash["exception"], crash["text"]) == ("run", "RuntimeError", "the feed is gone")
    assert 'raise RuntimeError("the feed is gone")' in crash["traceback"]

    roost.fleet.update("a", restart_policy="never")
    roost.fleet.down()
    until(lambda: log(roost)[5:] == ["teardown", "run"])
    assert roost.fleet.agent("kid").state == "done"
    order("return")
    until(lambda: (agent := roost.fleet.agent("a")).state == "exited" and not agent.worker_pid)


def test_a_start_that_was_committed_is_made_by_the_next_supervisor(roost):
    roost.env["ROOST_PAUSE_AT"] = "after:agent.started:1"
    create(roost, "Watcher", stopped=True)
    supervisor, caller = roost.fleet.status().pid, roost.popen("start", "a")
    until(lambda: psutil.Process(supervisor).status() == psutil.STATUS_STOPPED)
    kill(caller.pid)
    kill(supervisor)
    del roost.env["ROOST_PAUSE_AT"]
    until(lambda: log(roost) == ["run"])


def test_an_idle_agent_sleeps_and_wakes_and_its_data_goes_with_a_snapshot(roost):
    create(roost, "Probe", runtime="task", idle_timeout=0.05)
    until(lambda: roost.fleet.status().workers == 0)
    assert (roost.fleet.agent("a").state, log(roost)) == ("idle", ["setup", "teardown"])
    until(lambda: not list(roost.home.glob("run/*.worker")), "the shared worker to end")
    assert say(roost, "say hi").reply == "hi"
    roost.fleet.stop("a")
    roost.fleet.snapshot("a", roost.outside / "a.tar")
    roost.fleet.restore(roost.outside / "a.tar", name="copy", runtime="process")
    assert say(roost, "log", "copy").reply.split() == [*log(roost), "setup"]


@pytest.mark.limit("PYTHON_STOP_S")
def test_code_that_will_not_stop_is_killed_if_it_can_be_and_else_reported(roost):
    alone = create(roost, "Stubborn", "alone")
    create(roost, "Stubborn", runtime="task")
    create(roost, "Async", "b", runtime="task")
    with pytest.raises(RoostError, match=r"^a: its code has not stopped \(it is at .*agents.py, line \d+\)"):
        roost.fleet.batch("stop", ["a", "alone"])
    assert not alive(alone.worker_pid)
    assert "had not stopped after 10 s" in roost.fleet.agent("alone").warnings[0]
    roost.kill_supervisor()
    until(lambda: roost.fleet.agent("a").state == "working")
    assert say(roost, "where", "b").status == "ok"
    waiting = say(roost, "hello")
    assert (waiting.reason, len(roost.events("program.started", "a"))) == ("tool_error", 1)
    (roost.work / "go").touch()
    assert roost.wait(waiting.id, finished=True).reply == "here"


@pytest.mark.limit("PYTHON_CANCEL_S")
def test_a_blocked_loop_is_named_and_a_deaf_handler_is_killed(roost):
    for name in "ab":
        create(roost, "Async", name, runtime="task")
    deaf = create(roost, "Probe", "deaf")
    roost.fleet.send("a", "block")
    roost.fleet.send("deaf", "deaf")
    doing(roost, "handling")
    held = roost.fleet.send("b", "where")
    doing(roost, "the loop that all task agents share is blocked at", "b")
    roost.fleet.cancel("deaf")
    until(lambda: not alive(deaf.worker_pid))
    (roost.work / "go").touch()
    assert (roost.wait(held.id).status, say(roost, "say hi", "deaf").reply) == ("ok", "hi")


def test_work_that_was_cut_short_or_never_ran_is_not_ok(roost):
    create(roost, "Probe", runtime="task")
    assert "use return in place of yield" in say(roost, "yield this").error
    assert "SystemExit: 4" in say(roost, "unprintable").error
    heeding = roost.fleet.send("a", "heed")
    doing(roost, "halfway")
    roost.fleet.down()
    assert ((ended := roost.wait(heeding.id)).status, ended.reply) == ("interrupted", "half of it")

    create(roost, "Async", "b", runtime="task")
    roost.fleet.answer((asked := say(roost, "ask unawaited", "b")).request, "this")
    assert roost.wait(asked.id).reply == "this"

    create(roost, "Watcher", "w", runtime="task")
    until(lambda: log(roost, "w"))
    roost.fleet.remove("w")
    roost.fleet.untrash("w")
    until(lambda: log(roost, "w") == ["run", "teardown", "run"])


def test_what_is_given_to_threads_holds_up_no_neighbour_and_ends_before_a_stop_does(roost):
    for name in "ab":
        create(roost, "Async", name, runtime="task")
    roost.fleet.send("a", "offload")
    doing(roost, "offloaded")
    assert say(roost, "quick", "b").reply == "done"
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(roost.fleet.stop, "a")
        until(lambda: log(roost) == ["swept"])
        assert (say(roost, "quick", "b").reply, stopping.done()) == ("done", False)
        (roost.work / "go").touch()
    assert (stopping.result().state, "left" in log(roost)) == ("exited", True)


def test_failed_starts_leave_no_modules_in_the_shared_worker(roost):
    code = "import sys, roost\nclass Bot(roost.Agent):\n  def handle(self, _): return [len(sys.meta_path), N]\n"
    create(roost, "Probe", "keeper", runtime="task")
    replies = []
    for name, ending in zip("abcd", ("N = 1", "1 / 0", "1 // 0", "N = 4444"), strict=True):
        (roost.work / "bot.py").write_text(code + ending)
        replies.append(roost.run(name=name, kind="python", program=f"{roost.work}/bot.py:Bot", runtime="task").reply)
        roost.fleet.stop(name)
    assert json.loads(replies[3]) == [json.loads(replies[0])[0], 4444]


def test_secrets_and_a_budget(roost):
    roost.fleet.set_secret("TOKEN", "a-granted-secret", password="open sesame")
    create(roost, "Probe", runtime="thread", secrets=["TOKEN"], budget_usd=1)
    assert json.loads(say(roost, "self").reply)["secrets"] == ["TOKEN"]
    assert "self.spent()" in say(roost, "spend 0.6").error
    roost.fleet.update("a", budget_usd=1)
    assert [say(roost, "spend 0.6").status for _ in range(3)][::2] == ["ok", "limit"]


def test_bad_classes(roost):
    (roost.work / "broken.py").write_text("import missing_package")
    for program, advice in {"nope.py:Bot": "there is no file", "broken.py": "neither file.py:Class"}.items():
        assert advice in roost.cli("create", "a", "--python", program, code=2).stderr
    assert not roost.fleet.agents()
    for program, cause in {
        "broken.py:Bot": "import raised ModuleNotFoundError: No module named 'missing_package'",
        f"{AGENTS}:Nope": "has no subclass of roost.Agent called Nope",
        f"{AGENTS}:Logging": "give it a handle or a run method",
        f"{AGENTS}:Abstract": "abstract class Abstract",
        f"{AGENTS}:BadStart": "setup raised ValueError: no licence",
    }.items():
        for runtime in ("task", "process"):
            receipt = roost.run(name=None, kind="python", program=str(roost.work / program), runtime=runtime)
            assert (receipt.status, cause in receipt.error) == ("failed", True), receipt.error
            assert len(roost.events("program.started", receipt.agent)) == 1
    until(lambda: roost.fleet.status().workers == 0)


def test_a_worker_that_cannot_host_fails_the_message_instead_of_leaving_it_running(roost):
    (site := roost.outside / "site").mkdir()
    shutil.copy(FAKES / "broken_host_site.py", site / "sitecustomize.py")
    roost.env["PYTHONPATH"] = str(site)
    receipt = roost.run(text="say hello", kind="python", program=f"{AGENTS}:Probe", runtime="task")
    assert receipt.status == "failed"
    assert "did not answer when asked to start it" in receipt.error
    log = roost.home / "agents/shared/worker.log"
    until(lambda: not list(roost.home.glob("run/*.worker")), "the shared worker to end")
    log.unlink()  # it has the traceback that this test asked for
