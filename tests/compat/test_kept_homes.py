"""The home and the snapshot of every release open whole, and their work goes on. scripts/keep_home.py wrote them."""

import json
import re
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from harness import FAKE_ACP
from roost import Fleet, __version__
from scripts.keep_home import DIRECTORY, KEPT, MODEL, environ_for, listings, script

every_release = pytest.mark.parametrize("kept", sorted(KEPT.glob("*.*.*/")), ids=lambda path: path.name)


def assert_holds(now, then, where="the listings"):
    """A later version may have added fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == then, where


def unpack(kept, roost):
    """Gives what the version that wrote it saw there."""
    directory = roost.home.parent

    def here(data):
        return data.replace(DIRECTORY.encode(), bytes(directory)).replace(MODEL.encode(), roost.model.url.encode())

    with tarfile.open(kept / "files.tar.gz") as archive:
        for entry in archive:
            path = directory / entry.name
            path.mkdir(exist_ok=True) if entry.isdir() else path.write_bytes(here(archive.extractfile(entry).read()))
            path.chmod(entry.mode)
    with closing(sqlite3.connect(roost.home / "roost.db")) as db:
        db.executescript(here((kept / "roost.sql").read_bytes()).decode())
    roost.env = environ_for(directory, roost.model)
    return json.loads(here((kept / "listings.json").read_bytes()))


def say(roost, name, text, **options):
    return roost.wait(roost.fleet.send(name, text, **options).id)


def assert_the_coder_goes_on(roost):
    assert say(roost, "coder", 'read_file {"path": "cakes.txt"}', chat="pets").reply.endswith("scone 4")
    assert "Miso" in roost.model.requests[-1].system
    assert "Bao" in str(roost.model.requests[-1].body)
    assert [bool(schedule.next_run) for schedule in roost.fleet.schedules("coder")] == [True, False]


def test_this_version_has_one():
    assert (KEPT / __version__).is_dir(), "run `.venv/bin/python -m scripts.keep_home`"


@every_release
def test_a_home(roost, kept):
    roost.model.script = script
    seen, fleet = unpack(kept, roost), roost.fleet
    then, now = seen["listings"], listings(fleet)
    del now["events"][len(then["events"]) :]
    assert_holds(now, then)
    assert Fleet(environ=roost.env, token=seen["token"]).whoami().scope == "read"

    approval, question = fleet.requests()
    fleet.approve(approval.id)
    fleet.answer(question.id, "Teal.")
    receipts = [roost.wait(name, finished=True) for name in ("careful", "dependant", "curious")]
    assert [receipt.status for receipt in receipts] == ["ok"] * 3
    assert "Teal." in receipts[-1].reply
    assert Path(fleet.agent("careful").dir, "token.txt").read_text() == "a dummy secret\n"

    assert_the_coder_goes_on(roost)
    first = fleet.send("coder", "My cat is called Miso.", key="first", attach=[roost.home.parent / "shop/prices.txt"])
    assert first.id == then["messages of coder"][0]["message"]
    *old, new = fleet.turns("coder")
    assert [turn.turn for turn in (*old, new)] == list(range(1, len(old) + 2)) and old[0].message == first.id
    assert None in {turn.files for turn in old} and new.files == 0 and fleet.rewind("coder").undone == [new.turn]
    assert fleet.search("Miso", agent="coder").hits[-1].turn == 1
    assert fleet.agent("coder").work == "unmerged" and fleet.merge("coder").status == "merged"
    assert (roost.home.parent / "shop/cakes.txt").read_text() == "scone 4"

    assert say(roost, "greeter", "again").reply == "Salut, again!"
    assert say(roost, "acp", "recall").reply.splitlines() == ["say first", "recall"]
    assert "typed" in say(roost, "shell", "cat *.txt").reply
    assert Path(fleet.untrash("removed").dir, "note.txt").read_text() == "keep me"
    for name in ("lead", "counter", "thread", "sandbox", "docker", "removed"):
        assert say(roost, name, "Still there?").reply == "Noted."


@every_release
def test_a_snapshot(roost, kept):
    roost.model.script = script
    roost.fleet.restore(kept / "coder.roost")
    then = json.loads((kept / "listings.json").read_text())["listings"]["messages of coder"]
    now = roost.fleet.messages("coder", tools=True)
    texts = [re.sub(r"/\S*(?=/home/agents/)", DIRECTORY, entry.text) for entry in now]  # the archive is kept as it was
    assert texts == [entry["text"] for entry in then]
    assert_the_coder_goes_on(roost)


@pytest.mark.parametrize(("release", "schema"), [("0.1.0", 8), ("0.2.0", 9)])
def test_what_was_spent_before_notional_cost_stays_a_bill_and_more_can_be_added(roost, release, schema):
    unpack(KEPT / release, roost)
    with closing(sqlite3.connect(roost.home / "roost.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (schema,)
        (spent,) = db.execute("SELECT total(known_usd) FROM ledger").fetchone()
    assert spent > 0
    for by in ("agent", "day", "message"):
        assert {cost.notional_usd for cost in roost.fleet.costs(by=by)} == {0}
    assert {agent.notional_usd for agent in roost.fleet.agents()} == {0}

    (roost.home / "profiles").mkdir(exist_ok=True)
    (roost.home / "profiles/claude.toml").write_text(f'acp = {json.dumps(FAKE_ACP)}\nacp_mode = "careful"')
    roost.env.pop("ANTHROPIC_API_KEY", None)
    roost.env["CLAUDE_CODE_OAUTH_TOKEN"] = "a-dummy-token-of-a-subscriber"
    assert roost.run(text="say Hello", name="subscriber", kind="acp", program="claude").notional_usd == 0.25
    days = roost.fleet.costs(by="day")
    assert sum(day.known_usd for day in days) == pytest.approx(spent + 0.25)
    assert sum(day.notional_usd for day in days) == 0.25
