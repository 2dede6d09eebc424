"""What passes between a person and a turn that is under way: steering, commands and the message tool."""

import threading

from harness import alive, until
from roost.testing import Reply, call

WAIT_FOR_GO = call("exec", command="echo $$ > pid; until [ -e go ]; do sleep 0.02; done")


def test_steering_reaches_the_next_step_ahead_of_the_queue_and_survives_a_crash(roost, api):
    roost.model.script = lambda request: WAIT_FOR_GO if request.prompt == "go" else f"Doing: {request.prompt}"
    first = roost.spawn()
    roost.pid_in("pid")
    queued = roost.fleet.send("a", "later")
    steering = roost.json("send", "a", "use tabs", "--steer")
    roost.kill_supervisor()
    (roost.work / "go").touch()
    replies = [roost.wait(message).reply for message in (first.id, steering["id"], queued.id)]
    assert replies == ["Doing: use tabs", "Doing: use tabs", "Doing: later"]
    assert [request.prompt for request in roost.model.requests] == ["go", "use tabs", "later"]


def test_steering_that_comes_too_late_for_a_turn_is_the_next_message(roost):
    release = threading.Event()
    roost.model.script = lambda request: Reply(f"Did {request.prompt}", hold=release)
    roost.spawn()
    until(lambda: roost.model.requests)
    roost.fleet.send("a", "later")
    steering = roost.fleet.send("a", "now", steer=True)
    release.set()
    assert (roost.wait("a").reply, roost.wait(steering.id).reply) == ("Did later", "Did now")


def test_commands_are_answered_at_once_and_reach_no_model(roost):
    first = roost.spawn(WAIT_FOR_GO)
    pid = roost.pid_in("pid")
    assert "/new" in roost.cli("send", "a", "/help").stdout
    status = roost.fleet.send("a", "/status")
    assert status.status == "ok"
    assert status.reply.startswith("a is working")
    assert roost.fleet.send("a", "/stop", chat="other").reply == "There was nothing to stop."
    assert roost.fleet.send("a", "/stop").reply == "Stopped."
    assert not alive(pid)
    assert roost.fleet.result(first.id).status == roost.fleet.agent("a").outcome == "cancelled"
    assert len(roost.model.requests) == 1

    roost.model.script = ["That is a path."]
    assert roost.wait(roost.fleet.send("a", "/new/file.txt is missing").id).reply == "That is a path."


def test_what_the_message_tool_said_is_not_said_again(roost):
    roost.spawn(call("message", text="On it."), WAIT_FOR_GO, call("message", text="It is 42."), "It is 42.")
    roost.pid_in("pid")
    assert roost.fleet.agent("a").unread
    assert roost.fleet.messages("a")[-1].text == "On it."
    (roost.work / "go").touch()
    assert roost.wait("a").reply == "It is 42."
    assert [entry.text for entry in roost.fleet.messages("a")] == ["go", "On it.", "It is 42."]

    silent = roost.run(call("message", text="It is 43."), "", name="b")
    assert (silent.status, silent.reply, silent.steps) == ("ok", "It is 43.", 2)
