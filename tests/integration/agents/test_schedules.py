"""Schedules: adding and pausing them, missed runs, and runs that keep failing."""

import sqlite3
import threading
import time
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import psutil
import pytest

from harness import kill, until
from roost.testing import HttpError, Reply, call

NEW_YORK = ZoneInfo("America/New_York")


def runs(roost):
    return roost.events("message.queued")


def turn_back(roost, seconds):
    """As if the supervisor had been down for that long."""
    roost.fleet.down()
    with closing(sqlite3.connect(roost.home / "roost.db")) as db, db:
        db.execute("UPDATE schedules SET next_run = next_run - ?", (seconds,))


def test_add_list_pause_run_and_remove(roost):
    roost.fleet.create("a")
    added = roost.cli("cron", "add", "a", "report", "--cron", "0 9 * * *", "--tz", "America/New_York").stdout.strip()
    (listed,) = roost.json("cron", "ls")
    assert datetime.fromtimestamp(listed["next_run"], NEW_YORK).strftime("%H:%M") == "09:00"
    assert 0 < listed["next_run"] - time.time() <= 25 * 3600
    assert roost.json("cron", "pause", added)["next_run"] is None
    assert "paused" in roost.cli("cron").stdout
    assert roost.wait(roost.json("cron", "run", added)["id"]).status == "ok"
    assert roost.model.requests[0].prompt == "report"
    assert roost.fleet.resume_schedule(added).next_run == listed["next_run"]
    roost.cli("cron", "rm", added)

    for flags, cause in (
        (["--cron", "* * * * * *"], "five fields"),
        (["--cron", "0 0 31 2 *"], "not valid"),
        (["--every", "0"], "at least 1 s"),
        (["--at", "2001-01-01T00:00"], "in the past"),
        (["--at", "25:00"], "not a time"),
        (["--every", "1h", "--tz", "../Mars"], "not a time zone"),
        (["--every", "1h", "--at", "1h"], "exactly one"),
    ):
        assert cause in roost.cli("cron", "add", "a", "x", *flags, code=2).stderr
    assert roost.fleet.schedules() == []


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.cold_start  # it finds the supervisor by its command line
def test_missed_runs_merge_into_one_whatever_crashes(roost, side):
    roost.fleet.create("a")
    added = roost.fleet.schedule("a", "tick", every="1h")
    turn_back(roost, 50 * 3600)
    client = roost.popen("up", env={"ROOST_PAUSE_AT": f"{side}:message.queued:1"})
    (supervisor,) = until(lambda: stopped_supervisors(roost))
    kill(client.pid)  # or it would start another like it
    kill(supervisor.pid)
    until(lambda: roost.events("message.ended"))
    assert len(runs(roost)) == 1
    assert roost.fleet.schedules()[0].next_run == pytest.approx(added.next_run, abs=1e-3)


def stopped_supervisors(roost):
    found = psutil.process_iter(["cmdline", "status"])
    return [
        p for p in found if p.info["status"] == psutil.STATUS_STOPPED and str(roost.home) in (p.info["cmdline"] or ())
    ]


def test_runs_do_not_pile_up_behind_a_busy_or_stopped_agent(roost):
    release = threading.Event()
    roost.spawn(Reply("Done.", hold=release))
    roost.fleet.create("stopped")
    roost.fleet.stop("stopped")
    roost.fleet.create("clock")
    for name in ("a", "stopped"):
        roost.fleet.schedule(name, "tick", every=1)
    roost.fleet.schedule("clock", "ring", at="3.5s")
    until(lambda: any(request.prompt == "ring" for request in roost.model.requests))
    assert [(agent.state, agent.queued) for agent in roost.fleet.agents()[:2]] == [("working", 1), ("exited", 1)]
    assert len(roost.fleet.schedules()) == 2
    release.set()
    until(lambda: sum(run.agent == "a" for run in runs(roost)) >= 3, "the schedule to go on")


def test_a_refused_key_pauses_a_schedule_until_a_run_gets_through(roost):
    roost.fleet.create("a")
    roost.model.inject(HttpError(401))
    roost.fleet.schedule("a", "tick", every=1)
    until(lambda: roost.fleet.schedules()[0].paused)
    assert "authentication" in roost.fleet.schedules()[0].reason
    assert len(roost.events("message.blocked")) == len(roost.model.requests) == 1
    roost.fleet.start("a")
    until(lambda: len(runs(roost)) > 1)


def test_a_schedule_that_keeps_failing_is_paused(roost):
    roost.model.script = [HttpError(400, "no such thing")]
    roost.fleet.create("a")
    added = roost.fleet.schedule("a", "tick", every="1d")
    for _ in range(5):
        assert not roost.fleet.schedules()[0].paused
        roost.wait(roost.fleet.run_schedule(added.id).id)
    assert "no such thing" in roost.fleet.schedules()[0].reason


def test_the_cron_tool_asks_first_and_its_runs_come_back_to_the_same_chat(roost):
    roost.fleet.create("other")
    foreign = roost.fleet.schedule("other", "theirs", every="1d")
    script = [
        call("cron", action="add", text="remind me", at="1s"),
        Reply(calls=[call("cron", action="remove", id=foreign.id), call("cron", action="add", text="x", cron="nope")]),
        "Set.",
    ]
    roost.model.script = lambda request: script[request.step] if request.prompt == "go" else "Reminder!"
    roost.fleet.create("a")
    roost.fleet.approve(roost.wait(roost.fleet.send("a", "go", chat="phone").id).request, always=True)
    until(lambda: roost.fleet.messages("a", chat="phone")[-1].text == "Reminder!")
    added, refused, invalid = [request for request in roost.model.requests if request.prompt == "go"][-1].results
    assert added.startswith("Added c_")
    assert "there is no schedule" in refused
    assert "five fields" in invalid
    assert [schedule.id for schedule in roost.fleet.schedules()] == [foreign.id]
