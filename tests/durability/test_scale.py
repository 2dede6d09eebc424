"""Everyday work costs the same however many agents and events a home has."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

from benchmarks.homes import lay_out
from harness import PATIENCE_S, until
from paths import FAKES
from roost import Fleet
from roost.testing import call

FEW, MANY = 100, 200
MAY_GROW = "SELECT count(*) FROM agents WHERE removed_at IS NULL"  # the length of a listing, counted in an index


def everyday_work(fleet, roost):
    (roost.work / "notes").write_text("x")
    script = {
        "read": [call("read_file", path="notes")],
        "lead": [call("spawn", task="help")],
        "ask": [call("ask_user", question="Which?")],
    }
    roost.model.script = lambda request: [*script.get(request.prompt, ()), "Done."][request.step]
    for name in ("veteran", "agent-12"):  # the longest chat, and one in a capped group
        fleet.update(name, dir=roost.work, model="openai:scripted")
        assert fleet.wait(fleet.send(name, "read").id, timeout=PATIENCE_S)[0].status == "ok"
        assert len(fleet.messages(fleet.agent(name, prefix=True).name, last=3)) == 3
    fleet.spawn("lead", name="new", dir=roost.work, after="agent-12")
    assert fleet.wait("new", timeout=PATIENCE_S)[0].status == "ok"
    fleet.answer(fleet.wait(fleet.send("new", "ask").id, timeout=PATIENCE_S)[0].request, "This.")
    assert fleet.wait("new", finished=True, timeout=PATIENCE_S)[0].status == "ok"
    assert len(fleet.agents(limit=5, offset=5)) == len(fleet.agents(group="team-3", limit=5)) == 5
    assert fleet.agent("vet", prefix=True) and fleet.blueprints()
    assert fleet.why("veteran") and fleet.requests() and fleet.schedules("agent-8") and list(fleet.events("new"))
    assert fleet.costs(agent="new") and fleet.costs("message", agent="new")
    fleet.stop("veteran")
    fleet.start("veteran")
    fleet.purge(fleet.remove("agent-12").id)


def steps_with(agents, roost):
    home = roost.outside / f"home-{agents}"
    lay_out(agents, home, roost.outside)
    with closing(sqlite3.connect(home / "roost.db")) as db, db:  # what is open does count, so each keeps just one
        db.execute("DELETE FROM requests WHERE rowid > 1")
        db.execute("DELETE FROM messages WHERE ended_at IS NULL AND id NOT IN (SELECT message_id FROM requests)")
    env = roost.env | {"ROOST_HOME": str(home)}
    command, fleet = [sys.executable, FAKES / "counting_supervisor.py"], Fleet(environ=env)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as supervisor:
        try:
            until(fleet.status, "the supervisor")
            everyday_work(fleet, roost)
        finally:
            fleet.down()
        return json.load(supervisor.stdout)


def test_no_statement_takes_more_steps_in_a_larger_home(roost):
    few, many = steps_with(FEW, roost), steps_with(MANY, roost)
    grown = {sql: many[sql] - few[sql] for sql in few.keys() & many.keys() if many[sql] - few[sql] > (MANY - FEW) / 2}
    assert any(sql.startswith(MAY_GROW) for sql in grown), "growth would not be noticed"
    assert {sql: steps for sql, steps in grown.items() if not sql.startswith(MAY_GROW)} == {}


def test_ls_gives_a_page_or_all(roost):
    for name in "abcde":
        roost.fleet.create(name, group="odd" if name in "ace" else None)
    roost.fleet.remove("b")
    assert [agent["name"] for agent in roost.json("ls", "--offset", 1)] == ["c", "d", "e"]
    page = roost.cli("ls", "--group", "odd", "-n", 1, "--offset", 1)
    assert [line.split()[0] for line in page.stdout.splitlines()] == ["NAME", "c"]
    assert "--offset 2" in page.stderr
    assert roost.fleet.agents(limit=2, offset=4) == []
