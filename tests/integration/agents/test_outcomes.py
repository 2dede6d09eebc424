"""A failure stays an agent's outcome until a person acts on it; `retry`; and results that are not cut silently."""

import shutil
import threading

import pytest

from chat_services import notices
from harness import until
from repos import git, init
from roost import RoostError
from roost.testing import HttpError, Reply, call


@pytest.fixture
def failing(roost):
    """The model refuses the tasks that are in this set, once `go` is set."""

    class Failing(set):
        go = threading.Event()

    def script(request):
        task = request.prompt.split()[0]
        tasks.go.wait(60)
        return HttpError(400, f"no {task}") if task in tasks else f"Did {task}."

    tasks = Failing()
    roost.model.script = script
    yield tasks
    tasks.go.set()


def statuses(roost, *messages):
    return [receipt.status for receipt in roost.fleet.wait(*(message.id for message in messages), timeout=60)]


def test_a_later_success_that_was_already_queued_hides_no_failure(roost, failing, hook):
    failing.add("task")
    roost.configure(hook.config)
    task, follow_up = roost.spawn(text="task"), roost.fleet.send("a", "changelog")
    dependant = roost.spawn(name="b", after=["a"])
    failing.go.set()
    assert statuses(roost, task, follow_up, dependant) == ["failed", "ok", "cancelled"]
    told = [notice for notice in notices(roost, hook) if notice["agent"] == "a"]
    assert [notice["status"] for notice in told] == ["failed", "failed"] and "still failed" in told[1]["title"]

    roost.kill_supervisor()
    assert [(agent["outcome"], agent["failure"]) for agent in roost.json("ls")] == [
        ("failed", task.id),
        ("cancelled", dependant.id),
    ]
    assert "no task" in roost.cli("ls").stdout and "roost retry a" in roost.cli("show", "a").stdout
    assert "no task" in roost.cli("wait", "a", code=1).stderr

    roost.cli("send", "a", "never mind", "--wait")
    assert (roost.fleet.agent("a").outcome, roost.fleet.agent("a").failure) == ("ok", None)


def test_a_slash_command_a_schedule_s_run_or_another_chat_is_no_answer_to_a_failure(roost, failing):
    failing.add("task")
    failing.go.set()
    task = roost.run(text="task")
    schedule = roost.fleet.schedule("a", "report", every="1d")
    assert statuses(roost, roost.fleet.send("a", "/status"), roost.fleet.run_schedule(schedule.id)) == ["ok", "ok"]
    assert statuses(roost, roost.fleet.send("a", "hello", chat="side")) == ["ok"]
    assert roost.fleet.agent("a").failure == task.id


def test_retry_runs_a_failure_again_and_then_all_that_it_cancelled(roost, failing):
    failing.add("schema")
    first = [roost.spawn(name="schema", text="schema"), roost.spawn(name="fine", text="fine")]
    first += [roost.spawn(name="api", text="api", after=["schema", "fine"])]
    first += [roost.spawn(name="docs", text="docs", after=["api"])]
    dropped = roost.spawn(name="dropped", text="dropped", after=["schema"])
    roost.fleet.cancel(dropped.id)
    failing.go.set()
    assert statuses(roost, *first) == ["failed", "ok", "cancelled", "cancelled"]
    assert f"`roost retry {first[0].id}` runs both again" in roost.cli("retry", "api", code=2).stderr

    failing.clear()
    again = roost.json("retry", "schema")
    assert [receipt["agent"] for receipt in again] == ["schema", "api", "docs"]
    assert [receipt.reply for receipt in roost.fleet.wait("schema", "api", "docs")] == [
        "Did schema.",
        "Did api.",
        "Did docs.",
    ]
    assert "Did schema." in next(r.prompt for r in roost.model.requests if r.prompt.startswith("api"))
    old = roost.fleet.result(first[0].id)
    assert (old.status, old.retry) == ("failed", again[0]["id"])
    assert "which ended ok" in roost.cli("retry", old.id, code=2).stderr
    assert "nothing to retry" in roost.cli("retry", "fine", code=2).stderr


def test_a_dependant_of_two_failures_comes_back_with_the_second_of_them(roost, failing):
    failing.update(["x", "y"])
    first = [roost.spawn(name=name, text=name) for name in "xy"] + [roost.spawn(name="z", after=["x", "y"])]
    failing.go.set()
    assert statuses(roost, *first) == ["failed", "failed", "cancelled"]
    failing.clear()
    assert [[receipt.agent for receipt in roost.fleet.retry(name)] for name in "xy"] == [["x"], ["y", "z"]]
    assert roost.wait("z").status == "ok"


def test_a_dependant_of_a_message_that_was_queued_behind_a_failure_waits_for_the_retry(roost):
    go, hold = threading.Event(), threading.Event()
    roost.model.script = lambda request: (
        go.wait(60) and HttpError(400) if request.prompt == "task" else Reply("Done.", hold=hold)
    )
    task, _, dependant = roost.spawn(text="task"), roost.fleet.send("a", "more"), roost.spawn(name="b", after=["a"])
    go.set()
    assert statuses(roost, task) == ["failed"]
    again = roost.fleet.retry(task.id)
    hold.set()
    assert statuses(roost, *again, dependant) == ["failed", "cancelled", "cancelled"]


def test_what_is_not_retried_to_its_end_stays_a_failure_and_what_was_stopped_stays_so(roost, failing):
    failing.update(["one", "two"])
    one, dependant, two = roost.spawn(text="one"), roost.spawn(name="b", after=["a"]), roost.fleet.send("a", "two")
    failing.go.set()
    assert statuses(roost, one, dependant, two) == ["failed", "cancelled", "failed"]
    failing.go.clear()
    roost.fleet.stop("b")
    again, _ = roost.fleet.retry(one.id)
    assert roost.fleet.agent("a").failure == two.id and roost.fleet.agent("b").stopped
    roost.fleet.cancel(roost.fleet.retry(two.id)[0].id)
    roost.fleet.cancel(again.id)
    assert roost.fleet.agent("a").failure == again.id


def test_retry_of_a_group_takes_its_failures_alone_and_once(roost, failing):
    failing.update(["bad", "outsider"])
    first = [roost.spawn(name=name, text=name, group="night") for name in ("bad", "good")]
    first += [roost.spawn(name="next", after=["bad"], group="night"), roost.spawn(name="outsider", text="outsider")]
    failing.go.set()
    statuses(roost, *first)
    failing.clear()
    failing.go.clear()
    assert [receipt["agent"] for receipt in roost.json("retry", "--group", "night")] == ["bad", "next"]
    assert roost.fleet.retry(group="night") == []
    failing.go.set()
    roost.cli("wait", "--group", "night")
    assert roost.fleet.agent("outsider").outcome == "failed"
    for arguments in [{}, {"group": "nowhere"}]:
        with pytest.raises(RoostError):
            roost.fleet.retry(**arguments)


def test_merge_refuses_the_work_of_a_failure_unless_told_anyway(roost):
    base = init(roost.work)
    roost.run(call("exec", command="echo half > file"), HttpError(400, "no such thing"), worktree=True)
    said = roost.cli("merge", "a", code=1).stderr
    assert "no such thing" in said and "--anyway" in said and git(roost.work, "rev-parse", "HEAD") == base
    roost.cli("merge", "a", "--anyway")
    assert (roost.work / "file").read_text() == "half\n"


def test_a_turn_whose_workspace_has_gone_is_not_ok(roost):
    (doomed := roost.work / "doomed").mkdir()
    receipt = roost.spawn(call("list_dir"), Reply("Done.", hold=(hold := threading.Event())), dir=doomed)
    until(lambda: len(roost.model.requests) == 2)
    shutil.rmtree(doomed)
    hold.set()
    receipt = roost.wait(receipt.id)
    assert receipt.status == "failed" and str(doomed) in receipt.error


def test_a_model_gets_the_ends_of_a_long_result_and_can_read_the_rest(roost):
    long = "".join(f"line {number}\n" for number in range(20_000))

    def script(request):
        if request.prompt == "write":
            return long
        if request.prompt == "go":
            return [call("spawn", task="write", child="writer"), "Waiting."][request.step]
        if request.step:
            return request.results[0]
        assert "line 0\n" in request.prompt and "line 19999" in request.prompt and "line 9999\n" not in request.prompt
        path = request.prompt.split("the whole is in ")[1].split("]")[0]
        return call("read_file", path=path, offset=10_000, limit=1)

    roost.model.script = script
    assert "line 9999" in roost.run(approval="ask").reply
    assert "line 9999" in roost.run(name="b", text="next", after=[roost.fleet.agents()[1].name], approval="ask").reply
