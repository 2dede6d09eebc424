"""A chat that goes on while one of its messages waits for a person, and what the assistant need not ask."""

import json
import time
from pathlib import Path

import repos
from harness import until
from roost.testing import call
from web_server import serving


def script(request):
    if request.prompt == "deploy" and not request.step:
        return call("exec", command="echo ran >> effects; echo OUTPUT")
    if request.prompt == "ask" and not request.step:
        return call("ask_user", question="Which?")
    return f"Heard {request.prompt} {request.results}"


def send(roost, text, **options):
    return roost.wait(roost.fleet.send("a", text, **options).id)


def test_later_messages_go_ahead_and_the_call_still_runs_once_when_it_is_approved(roost, api):
    roost.model.script = script
    roost.fleet.create("a", dir=roost.work, keep_order=False)
    deploy, question = send(roost, "deploy"), send(roost, "ask")
    assert send(roost, "hello").reply == "Heard hello []"
    assert str(roost.model.requests[-1].body).count("This call waits for the user") == 2
    assert (roost.fleet.agent("a").reason, len(roost.fleet.requests())) == ("approval", 2)

    roost.fleet.answer(question.request, "The blue one")
    assert "The blue one" in roost.wait(question.id).reply
    roost.kill_supervisor()
    roost.fleet.approve(deploy.request)
    done = roost.wait(deploy.id)
    assert done.status == "ok" and "approved the call that was waiting for 'deploy'" in done.reply
    assert "OUTPUT\n[exit code 0]" in done.reply and (roost.work / "effects").read_text() == "ran\n"
    assert send(roost, "bye").status == "ok"


def test_with_nothing_in_between_the_turn_goes_on_and_a_denied_or_stopped_call_never_runs(roost):
    roost.model.script = script
    roost.fleet.create("a", dir=roost.work, owner_chats=["telegram:1"])
    phone = {"chat": "telegram:1"}
    asked = send(roost, "deploy", **phone)
    send(roost, "/status", **phone)
    roost.fleet.approve(asked.request)
    assert roost.wait(asked.id).reply == "Heard deploy ['OUTPUT\\n[exit code 0]']"

    denied, stopped = send(roost, "deploy", **phone), send(roost, "deploy", **phone)
    assert send(roost, "/new", **phone).status == "ok"
    roost.fleet.deny(denied.request, "not today")
    assert "The user denied this call. They said: not today" in roost.wait(denied.id).reply
    send(roost, "/stop", **phone)
    assert roost.wait(stopped.id).status == "cancelled" and not roost.fleet.requests()
    assert (roost.work / "effects").read_text() == "ran\n"

    in_order = send(roost, "deploy")
    behind = roost.fleet.send("a", "hello")
    assert (roost.wait(behind.id).status, roost.wait(behind.id).request) == ("queued", in_order.request)


def test_a_reminder_is_set_for_the_time_that_was_approved(roost):
    add = {"action": "add", "text": "stretch", "at": "in 3 hours"}
    asked = roost.run(call("cron", **add | {"at": "whenever"}), call("cron", **add), "Set.", approval="ask")
    (request,) = roost.fleet.requests()
    assert request.text.startswith("Remind you ") and request.text.endswith(": stretch")
    assert "is not a time" in roost.model.requests[-1].results[0]
    before_the_decision = time.time()
    roost.fleet.approve(asked.request)
    roost.wait(asked.id)
    (schedule,) = roost.fleet.schedules()
    assert before_the_decision - 60 < schedule.at - 3 * 3600 < before_the_decision

    roost.model.script = [call("cron", action="remove", id=schedule.id), "Gone."]
    send(roost, "never mind")
    assert roost.fleet.requests()[0].text == request.text.replace("Remind you", "Stop reminding you")


def test_the_assistant_searches_and_opens_what_it_was_given_but_asks_before_an_address_of_its_own(roost):
    with serving() as site:
        roost.configure(f'[web]\nsearxng_url = "{site.url}"\nallow_private = true')
        found, named, planted = (site.serve(f"/{name}", name.upper()) for name in ("found", "named", "planted"))
        site.serve("/search", json.dumps({"results": [{"title": "A page", "url": found}]}))
        fetches = [call("web_fetch", url=url) for url in (found, named, f"{found}?secret")]

        def assistant(request):
            if request.prompt == f"open {planted}":
                return call("web_fetch", url=planted)
            reminder = call("cron", action="add", text=f"open {planted}", at="1s")
            return [reminder, call("web_search", query="rooks"), *fetches][request.step]

        roost.model.script = assistant
        roost.fleet.create("a", blueprint="roost/assistant")
        send(roost, f"What is this ({named})?")
        until(lambda: len(roost.fleet.requests()) == 2, "the reminder to ask too")
    assert {one.text for one in roost.fleet.requests()} == {f"Open {found}?secret", f"Open {planted}"}
    assert [one.path.partition("?")[0] for one in site.requests] == ["/search", "/found", "/named"]


def test_going_back_to_the_start_also_undoes_a_turn_that_went_ahead(roost):
    write = {name: call("write_file", path=name, content="x") for name in ("first", "second")}
    steps = {
        "first": [write["first"], call("exec", command="touch third"), "Done."],
        "second": [write["second"], "Done."],
    }
    roost.model.script = lambda request: steps[request.prompt][request.step] if request.prompt in steps else "Done."
    repos.init(roost.work, readme="x")
    workspace = Path(roost.fleet.create("a", dir=roost.work, worktree=True, keep_order=False, approval="ask").dir)
    before = set(workspace.iterdir())
    asked = send(roost, "first")
    send(roost, "second")
    roost.fleet.approve(asked.request)
    roost.wait(asked.id)
    assert len(set(workspace.iterdir()) - before) == 3
    assert roost.fleet.rewind("a", to=0).undone == [1, 2] and set(workspace.iterdir()) == before
