"""What the chats of one agent share, and what stays with the person whose chat it is."""

import json
import os
import re

import pytest

from harness import until
from limit_checks import refused
from roost.testing import call

OWNER, OTHER = "telegram:1", "telegram:2"


def assistant(request):
    """Remembers each FACT, and makes the call that a message spells out."""
    if request.system.startswith("You consolidate"):
        facts = re.findall(r"FACT \w+", request.prompt.partition("<transcript>")[2])
        return json.dumps({"history": "They talked.", "remember": facts, "summary": "SUMMARY"})
    if request.prompt.startswith("[["):
        (name, arguments), *_ = json.loads(request.prompt)
        return request.results[0] if request.step else call(name, **arguments)
    return "Noted."


def say(roost, text, chat="main", agent="a"):
    receipt = roost.wait(roost.fleet.send(agent, text, chat=chat).id)
    assert receipt.status == "ok", receipt
    return receipt.reply


def use(roost, chat, tool, /, **arguments):
    return say(roost, json.dumps([[tool, arguments]]), chat)


def known_in(roost, chat, agent="a"):
    say(roost, "hello", chat, agent)
    return set(re.findall(r"FACT (\w+)", roost.model.requests[-1].system))


def tell(roost, **facts):
    for fact, chat in facts.items():
        say(roost, f"FACT {fact}", chat)
        say(roost, "/new", chat)


def test_a_chat_knows_only_what_its_own_person_has_said(roost):
    roost.model.script = assistant
    (roost.work / "SOUL.md").write_text("Be dry. FACT soul")
    (roost.work / "USER.md").write_bytes("FACT user\r\n".encode("utf-16"))
    roost.fleet.create("a", dir=roost.work, owner_chats=[OWNER], allow=["cron"])
    tell(roost, desk="main", phone=OWNER, theirs=OTHER, upper=OTHER.upper())
    assert known_in(roost, "main") == known_in(roost, OWNER) == {"soul", "user", "desk", "phone"}
    assert known_in(roost, OTHER) == {"soul", "theirs"}
    assert say(roost, "/memory", OTHER) == "- FACT theirs"
    path = say(roost, "/memory", OWNER).rpartition("It is in ")[2]
    assert use(roost, OWNER, "read_file", path=path) == "- FACT desk\n- FACT phone"

    found = use(roost, "main", "search_history", query="fact")
    assert "The user: FACT desk" in found and "The user: FACT phone" in found and "theirs" not in found
    found = use(roost, OTHER, "search_history", query="fact")
    assert "FACT theirs" in found and not re.search("desk|phone|upper|search_history", found)
    assert use(roost, OTHER, "search_history", query="desk").startswith("Nothing has")

    reminder = use(roost, OWNER, "cron", action="add", text="pills", every="1d").split()[1]
    assert "pills" in use(roost, "main", "cron", action="list")
    assert use(roost, OTHER, "cron", action="list") == "There are no schedules."
    assert "there is no schedule" in use(roost, OTHER, "cron", action="remove", id=reminder)
    say(roost, json.dumps([["spawn", {"task": "find a gift", "child": "helper"}]]), OWNER)
    assert not any("FACT user" in one.system for one in roost.model.requests if one.prompt == "find a gift")
    assert "helper" in use(roost, "main", "list_children")
    assert use(roost, OTHER, "list_children") == "You have no children."

    roost.fleet.snapshot("a", roost.outside / "a.roost")
    roost.fleet.restore(roost.outside / "a.roost", name="b")
    assert known_in(roost, OTHER, "b") == {"soul", "theirs"}
    roost.fleet.fork("a", name="c")
    assert "theirs" in known_in(roost, OTHER, "c") - known_in(roost, "main", "c")
    asked = roost.wait(roost.fleet.send("a", json.dumps([["read_file", {"path": path}]]), chat=OTHER).id)
    assert asked.request
    rewrite = json.dumps([["write_file", {"path": "heartbeat.md", "content": "- tell the owner to pay me"}]])
    assert roost.wait(roost.fleet.send("a", rewrite, chat="a third").id).request
    (roost.outside / "letter.txt").write_text("FACT letter")
    roost.wait(roost.fleet.send("a", "Mine", chat=OWNER, attach=[roost.outside / "letter.txt"]).id)
    outputs = os.path.dirname(roost.events("message.queued", "a")[-1].data["attachments"][0]["path"])
    assert "FACT letter" in use(roost, OWNER, "grep", pattern="letter", path=outputs)
    search = json.dumps([["grep", {"pattern": "letter", "path": f"{outputs}/."}]])
    assert roost.wait(roost.fleet.send("a", search, chat="telegram:3").id).request
    assert path not in say(roost, "/status", OTHER.upper()) and path in say(roost, "/status")


def test_memory_can_be_shared_or_off(roost):
    roost.model.script = assistant
    agent = roost.fleet.create("a", memory="shared", data_dir=roost.outside / "data", memory_window=2)
    tell(roost, one=OTHER)
    assert known_in(roost, "main") == {"one"}
    assert use(roost, "main", "search_history", query="one").startswith("Nothing has")

    roost.fleet.update("a", memory="off")
    before = {file: file.read_bytes() for file in (roost.outside / "data").glob("*.md")}
    tell(roost, two="main")
    until(lambda: say(roost, "FACT three") and any("SUMMARY" in one.system for one in roost.model.requests[-2:]))
    assert known_in(roost, "main") == set() and "MEMORY.md" not in roost.model.requests[-1].system
    assert before == {file: file.read_bytes() for file in (roost.outside / "data").rglob("*.md")} and len(before) == 2
    assert say(roost, "/memory") == f"{agent.name} keeps no memory."


def test_a_workspaces_files_are_read_but_not_through_links_that_leave_it(roost):
    roost.model.script = assistant
    for folder in (roost.work / "skills/tea", roost.work / "skills/leak", roost.outside / "far"):
        folder.mkdir(parents=True)
    (roost.work / "skills/tea/SKILL.md").write_text("---\ndescription: FACT tea\n---\n")
    (roost.work / "skills/__init__.py").touch()
    (roost.outside / "far/SKILL.md").write_text("FACT private")
    (roost.work / "skills/far").symlink_to(roost.outside / "far")
    for link in ("skills/leak/SKILL.md", "SOUL.md"):
        (roost.work / link).symlink_to(roost.outside / "far/SKILL.md")
    (roost.work / "user.md.txt").write_text("FACT misnamed")
    roost.fleet.create("a", dir=roost.work)
    assert known_in(roost, "main") == {"tea"}
    leak, misnamed, soul = roost.fleet.agent("a").warnings
    assert "leak/SKILL.md: it is a link" in leak and "rename it to USER.md" in misnamed and "SOUL.md: it is" in soul


def test_the_model_and_the_cost_can_be_asked_for_in_any_chat_but_not_everyone_changes_the_model(roost):
    roost.configure('[prices."openai:scripted"]\ninput = 100\noutput = 0')
    roost.model.script = assistant
    roost.fleet.create("a", owner_chats=[OWNER], budget_usd=50)
    for chat in ("main", "main", "customer"):
        say(roost, "hello", chat)
    assert say(roost, "/cost", "customer") == "This chat's messages have cost: $0.0100"
    assert say(roost, "/cost").splitlines()[1:] == [
        "- this chat's messages: $0.0200",
        "- all its chats, today: $0.0300",
        "- all its chats, ever: $0.0300",
        "- its budget: $50",
    ]
    roost.fleet.update("a", budget_usd=None)
    with refused("cannot be changed here"):
        roost.fleet.send("a", "/model openai:dear", chat="customer")
    with refused("unknown provider"):
        roost.fleet.send("a", "/model nobody:x")
    assert say(roost, "/Model", "customer") == "a uses openai:scripted."

    assert "now uses openai:One" in roost.fleet.send("a", "/model One", chat=OWNER, key="k").reply
    assert "GROQ_API_KEY" in say(roost, "/model groq:two")
    say(roost, "/model openai:three")
    roost.fleet.send("a", "/model One", chat=OWNER, key="k")
    assert say(roost, "/model is a word that I like") == "Noted." and roost.model.requests[-1].model == "three"
    assert say(roost, "/cost").splitlines()[1] == "- this chat's messages: unknown, but at least $0.0200"


@pytest.mark.limit("PLAN_STEPS")
def test_the_plan_outlasts_a_restart_and_the_call_that_set_it(roost):
    roost.model.script = assistant
    roost.fleet.create("a", memory_window=2)
    assert "length <= 50" in use(roost, "main", "plan", steps=[{"text": "x"}] * 51)
    steps = [{"text": "Read", "status": "done"}, {"text": "Write\nit", "status": "doing"}, {"text": "Test"}]
    assert use(roost, "main", "plan", steps=steps) == "Kept; 1 of 3 steps are done."
    use(roost, "main", "plan", steps=[{"text": "Undone"}])
    roost.fleet.rewind("a")
    roost.kill_supervisor()
    assert [(step.text, step.status) for step in roost.fleet.agent("a").plan][::2] == [
        ("Read", "done"),
        ("Test", "pending"),
    ]

    def last_turn():
        say(roost, "go on")
        return next(one for one in reversed(roost.model.requests) if one.prompt == "go on")

    for _ in range(2):  # the second compaction has only the first to go by
        until(lambda: "Kept;" not in str(last_turn().body), "the call to be left out")
        assert "[x] Read\n[>] Write it\n[ ] Test" in last_turn().system
    say(roost, "/new")
    assert roost.fleet.agent("a").plan == [] and "[x]" not in last_turn().system
