"""spawn, and the tools that go with it."""

import re
import shlex
import threading

import psutil
import pytest

from harness import FAKE_ACP, alive, kill, until
from roost.testing import HttpError, Reply, call


def family(parent, child):
    """A script in which the agent that is told "go" plays `parent`, a list, and each other one calls `child`."""

    def script(request):
        if request.prompt == "go":
            return parent[request.step]
        return "Heard." if request.prompt.startswith("[Your child") else child(request)

    return script


def heard(roost):
    """Every result in the parent's last request."""
    (*_, last) = (request for request in roost.model.requests if request.prompt.startswith("[Your child"))
    said = "".join(message["content"] for message in last.body["messages"] if message["role"] == "user")
    return re.findall(r"\[Your child (\S+) ended (\w+)[^\n]*\]\n?(.*)", said)


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_a_parent_with_more_children_than_slots_hears_from_each_once(roost):
    roost.configure("max_running = 2")
    spawns = Reply(calls=[call("spawn", task=f"task {n}", child=f"kid{n}") for n in range(7)])
    roost.model.script = family(
        [spawns, "Waiting."], lambda r: HttpError(400) if "6" in r.prompt else f"did {r.prompt}"
    )
    receipt = roost.run(group="team", allow=["exec(ls)"])
    assert (receipt.status, receipt.reply) == ("ok", "Heard.")
    assert sorted(heard(roost)) == [*((f"kid{n}", "ok", f"did task {n}") for n in range(6)), ("kid6", "failed", "")]
    parent, child, *_ = roost.json("ls")
    assert (child["parent"], child["group"], child["dir"], child["unread"]) == ("a", "team", parent["dir"], False)
    assert child["spec"]["allow"] == ["exec(ls)"]
    assert [entry.role for entry in roost.fleet.messages("a")].count("child") == 7


def test_the_chat_is_free_while_its_message_waits_and_a_result_goes_ahead_of_the_queue(roost, release):
    busy = threading.Event()
    replies = {"slow": Reply("found it", hold=release), "busy": Reply("At last.", hold=busy)}
    roost.model.script = family(
        [call("spawn", task="slow", child="kid"), "Waiting."], lambda r: replies.get(r.prompt, "Hi.")
    )
    fleet = roost.fleet
    fleet.create("a")
    first = fleet.send("a", "go", chat="side")
    until(lambda: fleet.result(first.id).waiting_on == "its child kid")
    assert (fleet.agent("a").state, fleet.agent("a").reason) == ("blocked", "external_wait")
    assert roost.wait(fleet.send("a", "hello", chat="side").id).reply == "Hi."
    assert fleet.result(first.id).status == "running"

    fleet.send("a", "busy", chat="side")
    queued = fleet.send("a", "queued", chat="side")
    until(lambda: roost.model.requests[-1].prompt == "busy")
    release.set()
    roost.wait("kid")
    busy.set()
    assert roost.wait(queued.id).ended_at > fleet.result(first.id).ended_at
    assert {event.chat for event in roost.events("turn.followed_up")} == {"side"}


@pytest.mark.parametrize("point", ["after:tool.started:1", "before:child.reported:1", "after:turn.followed_up:1"])
def test_a_child_that_finishes_while_the_supervisor_is_down_reports_once(roost, point):
    work = call("exec", command="echo x >> effects")
    roost.model.script = family(
        [call("spawn", task="t", child="kid"), "Waiting."], lambda r: "made" if r.step else work
    )
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": point})["pid"])
    receipt = roost.spawn()
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    kill(supervisor.pid)
    assert roost.wait(receipt.id).reply == "Heard."
    assert heard(roost) == [("kid", "ok", "made")]
    assert len(roost.fleet.agents()) == 2
    assert (roost.work / "effects").read_text() == "x\n"


def test_whoever_waits_for_a_parent_learns_that_its_grandchild_needs_a_person(roost):
    steps = {
        "middle": [call("spawn", task="bottom", child="low"), "Waiting."],
        "bottom": [call("exec", command="ls"), "Ran."],
    }
    roost.model.script = family([call("spawn", task="middle"), "Waiting."], lambda r: steps[r.prompt][r.step])
    blocked = roost.json("run", "go", "--name", "a", code=3)
    assert (blocked["reason"], blocked["waiting_on"][:4]) == ("approval", "low,")
    roost.fleet.approve(blocked["request"])
    assert roost.wait(blocked["id"], finished=True).status == "ok"


def test_cancelling_a_parent_stops_its_children(roost):
    hang = call("exec", command="echo $$ > pid; sleep 600")
    roost.model.script = family([call("spawn", task="t", child="kid"), "Waiting."], lambda _: hang)
    roost.spawn()
    pid = roost.pid_in("pid")
    roost.cli("cancel", "a")
    assert not alive(pid)
    assert [agent.outcome for agent in roost.fleet.agents()] == ["cancelled", "cancelled"]


def test_a_parent_lists_messages_and_cancels_only_its_own_children(roost):
    def child(request):
        return call("exec", command="echo $$ > pid; sleep 600") if request.prompt == "hang" else request.prompt.upper()

    roost.fleet.create("stranger")
    script = [
        Reply(calls=[call("spawn", task="hang", child="slow"), call("spawn", task="one", child="stranger")]),
        call("exec", command="until [ -s pid ]; do sleep 0.02; done"),
        call("list_children"),
        call("cancel_child", child="slow"),
        call("message_child", child="slow", text="two"),
        call("message_child", child="stranger", text="hello"),
        "Waiting.",
    ]
    roost.model.script = family(script, child)
    assert roost.run().status == "ok"
    *_, listed, cancelled, _, refused = [r for r in roost.model.requests if r.prompt == "go"][-1].results
    assert "slow: running" in listed
    assert cancelled == "Cancelled the work of slow."
    assert "you have no child 'stranger'" in refused
    assert sorted(reply for *_, reply in heard(roost)) == ["ONE", "TWO"]
    assert not alive(roost.pid_in("pid"))


@pytest.mark.limit("CHILD_DEPTH")
def test_children_go_four_deep_and_share_their_parents_clock(roost):
    roost.model.script = lambda r: call("spawn", task="deeper") if not r.step and "[Your" not in r.prompt else "Done."
    assert roost.run().status == "ok"
    assert len(roost.fleet.agents()) == 5
    assert any("at most 4 deep" in result for request in roost.model.requests for result in request.results)

    roost.model.script = family([call("spawn", task="t"), "Waiting."], lambda _: call("exec", command="sleep 600"))
    assert "max_time" in roost.run(name="b", max_time=1.5).error


def test_a_child_of_another_kind_needs_approval_and_no_more_rights_than_its_parent(roost):
    program = shlex.join(FAKE_ACP)
    roost.model.script = family(
        [call("spawn", task="say hello", child="kid", kind="acp", program=program), "Waiting."], None
    )
    receipt = roost.run(approval="ask")
    assert program in roost.fleet.requests()[0].text
    roost.fleet.approve(receipt.request)
    assert roost.wait(receipt.id).reply == "Heard."
    assert heard(roost) == [("kid", "ok", "hello")]
    assert (roost.fleet.agent("kid").kind, roost.fleet.agent("kid").spec["approval"]) == ("acp", "ask")

    for name, spec in {"b": {"approval": "readonly"}, "c": {"tools": ["spawn"]}}.items():
        assert roost.run(name=name, **spec).reply == "Waiting."
    assert len(roost.fleet.agents()) == 4


def test_every_message_that_waits_for_a_cancelled_child_is_told(roost):
    scripts = {
        "go": [call("spawn", task="work", child="kid"), "Waiting."],
        "steer": [call("message_child", child="kid", text="faster", steer=True), "Waiting too."],
        "work": [call("exec", command="echo $$ > pid; until [ -e go ]; do sleep 0.02; done")],
        "faster": [call("exec", command="sleep 600")],
        "enough": [call("cancel_child", child="kid"), "Cancelled."],
    }
    roost.model.script = lambda request: scripts.get(request.prompt, ["Heard."])[request.step]
    first = roost.spawn()
    roost.pid_in("pid")
    second = roost.fleet.send("a", "steer")
    until(lambda: roost.fleet.result(second.id).waiting_on == "its child kid")
    (roost.work / "go").touch()
    until(lambda: roost.events("message.joined"))
    roost.fleet.send("a", "enough")
    assert [roost.wait(message.id).reply for message in (first, second)] == ["Heard.", "Heard."]


def test_a_child_is_no_way_round_what_its_parent_is_denied(roost):
    (roost.home / "mcp.json").write_text('{"mcpServers": {"prod": {"command": "false"}}}')
    (roost.outside / "mcp.json").write_text('{"mcpServers": {"prod": {"disabled": true}}}')
    roost.model.script = family([call("spawn", task="t", child="kid"), "Waiting."], lambda _: "Done.")
    roost.run(data_dir=roost.outside)
    assert not roost.fleet.agent("kid").warnings  # it did not try that server

    roost.fleet.update("a", approval="readonly")
    roost.model.script = [call("message_child", child="kid", text="write for me"), "No luck."]
    roost.wait(roost.fleet.send("a", "again").id)
    assert "may do more than you" in roost.model.requests[-1].results[0]
