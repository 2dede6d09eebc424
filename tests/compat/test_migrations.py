"""A home that an earlier version wrote opens whole."""

import sqlite3
from contextlib import closing

import pytest

from paths import ROOT
from roost.store.migrations import MIGRATIONS


def test_a_database_of_the_first_schema_carries_on(roost):
    rows = (ROOT / "tests/homes/schema-1.sql").read_text()
    with closing(sqlite3.connect(roost.home / "roost.db")) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA application_id = {int.from_bytes(b'Rost')}")
        db.executescript(f"{MIGRATIONS[0]}; PRAGMA user_version = 1")
        db.executescript(rows.replace("@DIRECTORY@", str(roost.home.parent)).replace("@MODEL@", roost.model.url))
    assert roost.fleet.costs()[0].family_usd == pytest.approx(0.2)
    (request,) = roost.fleet.requests()
    roost.fleet.approve(request.id)
    assert roost.wait("a", finished=True).status == "ok"
    assert (roost.work / "effects").read_text() == "x\n"
    assert [request.prompt for request in roost.model.requests] == ["run it", "and then this"]
    assert "Miso" in str(roost.model.requests[-1].body)


@pytest.mark.parametrize(("answer", "stays"), [({}, False), ({"is_command": 1}, True), ({"schedule_id": "s"}, True)])
def test_a_failure_of_an_earlier_version_stays_unless_a_message_was_sent_after_it(answer, stays):
    def insert(table, **row):
        db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])

    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(";".join(MIGRATIONS[:8]))
        insert("agents", id="a", name="a", setup="{}", created_at=0, active_at=0, last_ended="m_1", outcome="failed")
        common = {"agent_id": "a", "chat": "main", "created_at": 0}
        insert("messages", seq=1, id="m_1", status="failed", ended_at=1, ended_seq=2, **common)
        insert("messages", seq=3, id="m_2", **common, **answer)
        db.executescript(MIGRATIONS[8])
        assert db.execute("SELECT failure FROM messages ORDER BY seq").fetchall() == [(stays,), (False,)]
