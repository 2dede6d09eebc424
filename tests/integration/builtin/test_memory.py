"""What the model is told, and what becomes of a conversation that outgrows its window or its context."""

import json
import random
import re
import threading

import pytest

from harness import APIS, Roost, until
from roost.testing import HttpError, Reply, ScriptedModel, call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def is_consolidation(request):
    return request.system.startswith("You consolidate")


def notes_on(request):
    """A model that remembers every FACT that it is shown."""
    facts = re.findall(r"FACT \w+", request.prompt.partition("<transcript>")[2])
    return json.dumps({"history": "They talked.", "remember": facts, "forget": [], "summary": "So far, so good."})


def remembering(request):
    return notes_on(request) if is_consolidation(request) else f"Heard {request.prompt[:20]}"


def turns(roost):
    return [request for request in roost.model.requests if not is_consolidation(request)]


def say(roost, text, **options):
    receipt = roost.wait(roost.fleet.send("a", text, **options).id)
    assert receipt.status == "ok", receipt
    return receipt


def consolidations(roost, count=1):
    until(lambda: len(roost.events("memory.consolidated")) >= count, "a consolidation")


@pytest.fixture
def data(roost):
    """The data directory of an agent `a` whose window is four messages."""
    roost.model.script = remembering
    roost.fleet.create("a", dir=roost.work, data_dir=roost.outside / "données", memory_window=4, approval="auto")
    (roost.outside / "données").mkdir()
    return roost.outside / "données"


def test_the_system_prompt_holds_the_project_the_memory_and_the_capabilities_but_no_time(roost, data):
    (roost.work / "AGENTS.md").write_bytes("Use tabs.\r\n".encode("utf-16"))
    (data / "MEMORY.md").write_text("- Likes tea")
    roost.fleet.update("a", system_prompt="Be terse.", tools=["exec", "cron"], env={"STAGE": "x", "TZ": "Asia/Tokyo"})
    roost.fleet.update("a", owner_chats=["telegram:7"])
    say(roost, "hello", chat="telegram:7")
    system, message = (item["content"] for item in roost.model.requests[0].body["messages"])
    assert system.startswith("Be terse.")
    assert all(part in system for part in ("Use tabs.", "Likes tea", "Tools: exec, cron", "STAGE, TZ"))
    assert "telegram" not in system
    assert not re.search(r"\d\d:\d\d", system)
    assert re.fullmatch(r"hello\n\n\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d JST · chat telegram:7\]", message)

    (roost.outside / "private").write_text("not for models")
    (roost.work / "AGENTS.md").unlink()
    (roost.work / "AGENTS.md").symlink_to(roost.outside / "private")
    warned = roost.cli("send", "a", "again", "--wait")
    assert "AGENTS.md: it is a link that leads out" in warned.stderr
    assert "not for models" not in roost.model.requests[-1].system

    (data / "PROMPT.md").write_text("Be wordy.")
    roost.fleet.update("a", system_prompt=None)
    say(roost, "once more")
    assert roost.model.requests[-1].system.startswith("Be wordy.")


def test_an_agent_may_edit_its_memory_and_search_its_history_unasked(roost, data):
    (data / "HISTORY.md").write_text("[2026-01-01 10:00] Chose Postgres.\n")
    roost.fleet.update("a", approval="ask")
    roost.model.script = [
        call("write_file", path=str(data / "MEMORY.md"), content="- Likes tea\n"),
        call("grep", pattern="Postgres", path=str(data / "HISTORY.md")),
        call("write_file", path="planted.py", content=""),
    ]
    (roost.work / "planted.py").touch()
    roost.fleet.update("a", tool_files=[roost.work / "planted.py"])  # so that to edit it is to run code
    assert "planted.py" in roost.wait(roost.fleet.send("a", "go").id).waiting_on
    assert "Chose Postgres" in roost.model.requests[-1].results[1]
    assert (data / "MEMORY.md").read_text() == "- Likes tea\n"
    assert "MEMORY.md" in roost.wait(roost.fleet.send("a", "again", chat="other").id).waiting_on  # now it exists


def test_past_the_window_the_older_half_goes_to_files_that_chats_can_share(roost, data):
    roost.fleet.update("a", memory="shared")
    for text in ("FACT one", "two", "three"):
        say(roost, text)
    consolidations(roost)
    assert (data / "MEMORY.md").read_text() == "- FACT one\n"
    assert re.match(r"\[\d{4}-\d\d-\d\d \d\d:\d\d\] They talked\. \(chat main", (data / "HISTORY.md").read_text())

    say(roost, "four")
    request = turns(roost)[-1]
    assert [m["content"].split("\n")[0] for m in request.body["messages"][1:]] == ["three", "Heard three", "four"]
    assert "FACT one" in request.system
    assert "So far, so good." in request.system
    say(roost, "elsewhere", chat="other")
    assert "FACT one" in turns(roost)[-1].system
    assert "So far" not in turns(roost)[-1].system
    assert len(roost.fleet.messages("a", chat="main")) == 8  # nothing stored is lost


def test_what_arrives_or_is_edited_during_a_consolidation_is_kept(roost, data):
    memory, release = data / "MEMORY.md", threading.Event()
    memory.write_bytes("\ufeff# Me\r\n- Lives in Zürich\r\n- Has a cat\r\n- Old job".encode("utf-16-le"))

    def script(request):
        if not is_consolidation(request) or release.is_set():
            return remembering(request)
        notes = {"history": "x", "remember": ["FACT one", "Has a cat"], "forget": ["Old job", "Lives in Zürich"]}
        return Reply(json.dumps(notes), hold=release)

    roost.model.script = script
    for text in ("FACT one", "two", "three"):
        say(roost, text)
    until(lambda: any(map(is_consolidation, roost.model.requests)))
    memory.write_bytes("\ufeff# Me\r\n- Lives in Bern\r\n- Old job".encode("utf-16-le"))
    for text in ("FACT meanwhile", "five", "six"):
        say(roost, text)
    assert sum(map(is_consolidation, roost.model.requests)) == 1
    release.set()
    consolidations(roost)
    say(roost, "seven")
    consolidations(roost, 2)
    assert memory.read_bytes().decode("utf-16") == "# Me\r\n- Lives in Bern\r\n- FACT one\r\n- FACT meanwhile\r\n"
    assert "Forgotten: Old job" in (data / "HISTORY.md").read_text()


def test_loose_answers_are_repaired_and_failed_ones_lose_nothing(roost, data):
    answers = [
        HttpError(400),
        "I would rather not.",
        Reply('{"history": "cut", "remember": ["FACT o', stop="length"),
        "Sure!\n```json\n{history: {topic: 'tea', cups: 3}, 'memory_update': {'drinks': ['FACT one', 2,],},}\n```",
    ]
    roost.model.script = lambda request: (
        (answers.pop(0) if answers else notes_on(request)) if is_consolidation(request) else "Fine."
    )
    for text in ("FACT one", "two", "three"):
        say(roost, text)
    until(lambda: roost.fleet.agent("a").warnings, "the failure to show")
    assert not list(data.iterdir())
    for _ in range(2):
        assert "could not be updated yet" in say(roost, "/new").reply
        assert "FACT one" in (data / "HISTORY.md").read_text()  # an excerpt stands in meanwhile
        say(roost, "more")
    assert say(roost, "/new").reply == "Started afresh."
    assert len(roost.events("memory.failed")) == 3
    assert (data / "MEMORY.md").read_text() == "- drinks: FACT one; 2\n"
    assert "topic: tea cups: 3" in (data / "HISTORY.md").read_text()


def test_a_passage_that_the_model_refuses_is_set_aside_and_the_rest_is_remembered(roost, data):
    roost.model.script = lambda r: (
        Reply(stop="refusal") if is_consolidation(r) and "POISON" in r.prompt else remembering(r)
    )
    for text in ("FACT one", "This is just POISON for a filter".rjust(60), "FACT two"):
        say(roost, text)
    until(lambda: say(roost, "/new").reply == "Started afresh." and (data / "MEMORY.md").exists())
    assert (data / "MEMORY.md").read_text() == "- FACT one\n- FACT two\n"
    assert re.search("Not consolidated: .*POISON", (data / "HISTORY.md").read_text())


def test_new_archives_the_chat_and_starts_afresh(roost, data):
    say(roost, "FACT one")
    assert roost.cli("send", "a", "/NEW ", "--wait").stdout == "Started afresh.\n"
    roost.kill_supervisor()
    say(roost, "hello")
    request = turns(roost)[-1]
    assert len(request.body["messages"]) == 2
    assert "FACT one" in request.system
    assert "So far" not in request.system


def test_within_an_epoch_each_request_begins_with_the_last_byte_for_byte(roost, api, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    steps = [Reply("Hm.", [call("list_dir")], thinking="let me look"), call("message", text="Nearly."), "Done."]
    roost.model.script = lambda request: notes_on(request) if is_consolidation(request) else steps[request.step]
    roost.fleet.create("a", dir=roost.work, memory_window=6)
    for number in range(4):
        say(roost, f"message {number}", attach=[tmp_path / "a.png"] * (number == 1))
        if number == 1:
            roost.kill_supervisor()
    consolidations(roost)
    say(roost, "last")

    def begins_with(later, earlier):
        field = "input" if api == "openai-responses" else "messages"
        same_envelope = {**later.body, field: None} == {**earlier.body, field: None}
        return same_envelope and json.dumps(later.body[field]).startswith(json.dumps(earlier.body[field])[:-1])

    requests = turns(roost)
    breaks = [n for n in range(1, len(requests)) if not begins_with(requests[n], requests[n - 1])]
    assert breaks == [12]
    assert len(roost.events("epoch.started")) == 2
    assert requests[3].images == [PNG]


def test_attachments(roost, tmp_path):
    (tmp_path / "shot.jpg").write_bytes(PNG)
    (tmp_path / "my notes.txt").write_text(f"key: {roost.model.key}")

    def script(request):
        return "Seen." if request.step else call("read_file", path=re.findall(r"Attached: (.*)\]", request.prompt)[1])

    roost.model.script = script
    roost.cli("run", "look", "--name", "a", "--attach", tmp_path / "shot.jpg", "--attach", tmp_path / "my notes.txt")
    assert roost.model.requests[-1].images == [PNG]
    assert roost.model.requests[-1].results == ["key: [key hidden]"]

    roost.model.script = lambda request: HttpError(400, "image input is not supported") if request.images else "Blind."
    assert "refused an image" in say(roost, "again").warnings[0]
    assert not say(roost, "and again").warnings

    for name, cause in (("missing", "No such file"), (".", "not a regular file")):
        assert cause in roost.cli("send", "a", "x", "--attach", tmp_path / name, code=2).stderr


@pytest.fixture
def small(tmp_path):
    """A Roost whose model refuses more than 6,000 tokens, and any call with no result."""
    with ScriptedModel(remembering, context_size=6000) as model:
        private = Roost(tmp_path.resolve(), model)
        yield private
        private.close()


@pytest.mark.parametrize("consolidation", ["works", "fails"])
def test_one_long_turn_is_compacted(small, consolidation):
    made = []

    def script(request):
        if is_consolidation(request):
            return notes_on(request) if consolidation == "works" else "No."
        assert request.prompt.endswith("Read it all.")
        made.append(request)
        return "Done." if len(made) > 25 else call("read_file", path="book", offset=len(made), limit=1)

    (small.work / "book").write_text("".join(f"FACT n{line} {'word ' * 400}\n" for line in range(1, 26)))
    small.model.script = script
    receipt = small.run(text="Read it all.")
    assert (receipt.status, receipt.steps) == ("ok", 26)
    assert "FACT n25" in made[-1].results[-1]
    assert ("FACT n1\n" if consolidation == "works" else "read_file") in made[-1].system.partition("# Memory")[2]
    assert 1 <= len(small.model.refused) <= 8


def test_nothing_that_is_too_large_leaves_an_agent_stuck(small):
    agent = small.fleet.create("a", dir=small.work, approval="auto")
    receipt = say(small, f"Begin {'é' * 100_000} end")
    assert "does not fit" in receipt.warnings[0]
    with open(re.search(r"the whole is in (.*)\]", turns(small)[-1].prompt)[1]) as original:
        assert "é" * 100_000 in original.read()

    big = [call("write_file", path="f", content="x" * 90_000), call("exec", command="cat f"), "Done."]
    small.model.script = lambda r: "No." if is_consolidation(r) else big.pop(0)
    say(small, "go")

    small.model.script = remembering
    with open(f"{agent.data_dir}/MEMORY.md", "a") as memory:
        memory.write("- a fact\n" * 20_000)
    say(small, "with a huge memory")

    small.fleet.update("a", system_prompt="word " * 10_000)
    assert "shorten the system prompt" in small.wait(small.fleet.send("a", "hopeless").id).error
    small.fleet.update("a", system_prompt=None)
    say(small, "back again")


def test_a_refusal_teaches_nothing_false(small, tmp_path):
    agent = small.fleet.create("a", dir=small.work)
    say(small, "FACT one")
    (tmp_path / "big.png").write_bytes(PNG)
    small.model.inject(HttpError(413, "Request Entity Too Large"))
    assert "without its images" in say(small, "look", attach=tmp_path / "big.png").warnings[0]
    small.fleet.update("a", max_tokens=9000)
    small.model.inject(HttpError(400, "This model's maximum context length is 6000 tokens"))
    assert "max_tokens (9000)" in small.wait(small.fleet.send("a", "hi").id).error
    assert not small.events("memory.consolidated")

    with open(f"{agent.data_dir}/MEMORY.md", "w") as memory:
        memory.write("- a fact\n" * 3000)
    small.fleet.update("a", max_tokens=None, system_prompt="word " * 2750)  # which leaves next to no room
    assert "MEMORY.md; shorten it" in "".join(say(small, "hi").warnings + say(small, "again").warnings)


def test_a_stated_context_window_is_kept_to_without_a_refusal(small):
    small.fleet.create("a", context_window=6000)
    small.model.script = lambda request: "No." if is_consolidation(request) else "word " * 500
    for number in range(12):
        say(small, f"message {number}")
    assert not small.model.refused


@pytest.mark.parametrize("api", APIS)
def test_five_hundred_messages_with_restarts_and_failing_consolidations(small, api):
    chance = random.Random(4)
    failures = [HttpError(400), "Not JSON.", Reply('{"history": "cu', stop="length")]

    def script(request):
        if is_consolidation(request):
            return chance.choice(failures) if chance.random() < 0.4 else notes_on(request)
        number = int(request.prompt.rpartition("message ")[2].split()[0])
        return call("list_dir") if number % 3 == 0 and not request.step else f"answer {number}"

    small.speak(api)
    small.model.script = script
    fleet = small.fleet
    fleet.create("a", dir=small.work)
    texts = [f"{'FACT quince. ' * (n == 2)}{'padding ' * (n % 7 * 20)}message {n} " for n in range(500)]
    receipts = [fleet.send("a", text) for text in texts[:20]]
    for start in range(20, 500, 60):
        receipts += [fleet.send("a", text) for text in texts[start : start + 60]]
        small.wait(receipts[start + 7].id)
        small.kill_supervisor() if start % 120 == 20 else fleet.restart()
    small.wait("a")
    assert [fleet.result(receipt.id).reply for receipt in receipts] == [f"answer {n}" for n in range(500)]
    assert len(small.events("memory.failed")) > 3
    assert "FACT quince" in turns(small)[-1].system
    assert "message 499" in turns(small)[-1].prompt
