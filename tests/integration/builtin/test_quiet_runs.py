"""What a quiet run leaves in its chat, and what it must not take from the person there."""

import threading

from harness import until
from roost.core.quiet import INSTRUCTION, NOTHING
from roost.testing import Reply, call


def quiet_schedule(roost):
    roost.fleet.create("a", dir=roost.work)
    return roost.fleet.schedule("a", "check", every="1d", quiet=True).id


def run(roost, schedule):
    return roost.wait(roost.fleet.run_schedule(schedule).id)


def test_a_run_with_no_news_takes_the_place_of_nothing_that_a_person_has_said(roost):
    hold = threading.Event()
    look = Reply("", [call("list_dir", path=".")], hold=hold)
    roost.model.script = lambda request: [look, NOTHING][request.step] if "check" in request.prompt else "Noted."
    schedule = quiet_schedule(roost)
    first = roost.fleet.run_schedule(schedule)
    until(lambda: roost.model.requests)
    steering = roost.fleet.send("a", "I moved to Oslo", steer=True)
    hold.set()
    assert (roost.wait(first.id).reply, roost.wait(steering.id).reply) == (NOTHING, "Noted.")

    run(roost, schedule)
    assert "Oslo" in str(roost.model.requests[-1].body)
    assert roost.wait("a").id == steering.id
    assert [entry.text for entry in roost.fleet.messages("a")] == ["I moved to Oslo", "Noted."]
    assert NOTHING in [entry.text for entry in roost.fleet.messages("a", tools=True)]
    assert roost.fleet.rewind("a", chat="main").undone == [2, 3]


def test_a_run_is_still_quiet_and_knows_its_task_when_its_child_reports(roost):
    def script(request):
        if request.prompt.startswith("check"):
            return [call("spawn", task="look"), NOTHING][request.step]
        return "All is well." if request.prompt == "look" else ""

    roost.model.script = script
    assert run(roost, quiet_schedule(roost)).status == "ok"
    messages = roost.model.requests[-1].body["messages"]
    assert "All is well." in str(messages[-1]) and INSTRUCTION in str(messages[-1])
    assert str(messages[1]["content"]).startswith("check")
    assert roost.events("message.ended", "a")[-1].data["silent"]


def test_files_with_no_text_are_reply_enough(roost):
    (roost.work / "chart.txt").write_text("x")
    done = roost.run(call("message", text="", files=["chart.txt"]), "", "Nudged.")
    assert (done.status, done.reply, len(roost.model.requests)) == ("ok", "", 2)
