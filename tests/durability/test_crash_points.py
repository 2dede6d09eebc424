"""SIGKILL for the supervisor, and separately for the worker, on both sides of every commit of one turn."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import kill, until
from roost.testing import Reply, call

SCRIPT = [
    Reply(calls=[call("read_file", path="notes"), call("list_dir")]),
    call("exec", command="echo asked >> effects"),
    Reply(calls=[call("exec", command="echo allowed >> effects"), call("write_file", path="made", content="new")]),
    "All done.",
]
EVENTS = [
    *("agent.created", "message.queued", "message.started", "epoch.started"),
    *("model.replied", "worker.started", "tool.started", "tool.started", "tool.finished", "tool.finished"),
    *("model.replied", "request.opened", "request.closed", "message.resumed"),
    *("checkpoint.saved", "tool.started", "tool.finished"),
    *("model.replied", "tool.started", "tool.finished", "tool.started", "tool.finished"),
    *("model.replied", "work.due", "message.ended", "checkpoint.saved"),
]
SHARE_A_COMMIT_WITH_THE_NEXT = {"agent.created:1", "tool.started:1", "work.due:1"}


def fault_points():
    seen = Counter()
    for kind in EVENTS:
        seen[kind] += 1
        if (point := f"{kind}:{seen[kind]}") not in SHARE_A_COMMIT_WITH_THE_NEXT:
            for victim in ("supervisor", "worker") if seen["worker.started"] else ("supervisor",):
                for side in ("before", "after"):
                    yield victim, f"{side}:{point}"


def see_it_through(roost):
    (roost.work / "notes").write_text("the notes")
    receipt = roost.spawn(*SCRIPT, approval="ask", allow=["exec(echo allowed >> effects)"])
    while not (receipt := roost.wait(receipt.id)).ended:
        roost.fleet.approve(receipt.request)
    return receipt


def test_the_fault_points_cover_every_event_of_the_turn(roost):
    see_it_through(roost)
    assert [event.type for event in roost.events()] == EVENTS


@pytest.mark.parametrize(("victim", "point"), list(fault_points()))
def test_kill(roost, victim, point):
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": point})["pid"])
    with ThreadPoolExecutor() as pool:
        client = pool.submit(see_it_through, roost)
        until(lambda: supervisor.status() == psutil.STATUS_STOPPED, f"the supervisor to reach {point}")
        if victim == "supervisor":
            kill(supervisor.pid)
        else:
            (worker,) = supervisor.children()
            kill(worker.pid)
            supervisor.resume()
        receipt = client.result()

    assert (receipt.status, receipt.reply) == ("ok", "All done.")
    assert [event.message for event in roost.events("message.ended")] == [receipt.id]
    assert len(roost.events("message.queued")) == len(roost.events("request.opened")) == 1

    # The server refuses any request in which a call lacks its result, so `ok` vouches for all of them.
    read, listing, asked, allowed, written = roost.model.requests[-1].results
    assert read == "the notes"
    assert "notes" in listing
    effects = roost.work / "effects"
    lines = Counter(effects.read_text().split() if effects.exists() else ())
    for result, times in (
        (asked, lines["asked"]),
        (allowed, lines["allowed"]),
        (written, (roost.work / "made").exists()),
    ):
        if "may have taken effect" in result:
            assert victim == "worker"
            assert times <= 1
        else:
            assert times == 1, result
    roost.fleet.rewind("a")
    assert [path.name for path in roost.work.iterdir()] == ["notes"]
