"""A home that an earlier version wrote opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from roost.store.migrations import MIGRATIONS


def test_a_database_of_the_first_schema_carries_on(roost):
    rows = (Path(__file__).parent / "homes/schema-1.sql").read_text()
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
