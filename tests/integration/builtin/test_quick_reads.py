"""Reads by a worker that is already up, which share a commit with the reply that asks for them."""

from pathlib import Path

import psutil

from harness import kill, until
from roost.testing import Reply, call

WAKE = call("list_dir")


def test_they_get_no_further_than_any_other_read(roost):
    (roost.outside / "deep").mkdir()
    for directory, text in ((roost.work, "ours"), (roost.outside, "private")):
        (directory / "notes").write_text(text)
    (roost.work / "link").symlink_to(roost.outside / "deep")
    (roost.work / "alias").symlink_to("notes")
    (roost.work / "leak").symlink_to(roost.outside / "notes")
    (roost.work / "key").write_text(roost.env["OPENAI_API_KEY"])
    paths = ["./notes", "alias", "key", "missing", "leak", "link/../notes", "~/notes", str(roost.outside / "notes")]
    receipt = roost.spawn(WAKE, *(call("read_file", path=path) for path in paths), "Done.", approval="ask")
    while not (receipt := roost.wait(receipt.id)).ended:
        roost.fleet.deny(receipt.request)

    _, plain, alias, key, missing, *outside = roost.model.requests[-1].results
    assert (plain, alias, key) == ("ours", "ours", "[key hidden]")
    assert "No such file" in missing
    assert outside == ["The user denied this call."] * 4


def test_a_reply_that_cannot_be_followed_is_kept_and_reads_nothing(roost):
    refused = Reply(calls=[call("read_file", path="notes")], stop="refusal")
    (roost.work / "notes").write_text("the notes")
    receipt = roost.run(WAKE, call("read_file", path="notes", offset=2**64), refused)
    assert (receipt.status, receipt.steps) == ("failed", 3)
    assert "Invalid arguments" in roost.model.requests[-1].results[-1]
    assert len(roost.events("tool.started")) == 1


def test_a_crash_before_their_commit_leaves_no_stale_result(roost):
    for name in ("first", "second"):
        (roost.work / name).write_text(f"the {name}")
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": "before:tool.finished:2"})["pid"])
    assert roost.run(WAKE, "Awake.").status == "ok"
    roost.model.script = [call("read_file", path="first"), "Done."]
    receipt = roost.fleet.send("a", "read")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED, "the read to be about to commit")
    kill(supervisor.pid)

    roost.model.script = [call("read_file", path="second"), "Done."]
    assert roost.wait(receipt.id).status == "ok"
    # It is the second, unless the machine was too busy for the short cut and the first reply was kept.
    _, started = roost.events("tool.started")
    assert roost.model.requests[-1].results == [Path(started.data["arguments"]["path"]).read_text()]


def test_a_slow_worker_does_not_keep_the_reply_off_the_disk(roost):
    (roost.work / "notes").write_text("the notes")
    assert roost.run(WAKE, "Awake.").status == "ok"
    worker = psutil.Process(roost.fleet.agent("a").worker_pid)
    worker.suspend()
    try:
        roost.model.script = [call("read_file", path="notes"), "Done."]
        receipt = roost.fleet.send("a", "read")
        until(lambda: len(roost.events("tool.started")) == 2, "the call to be logged")
    finally:
        worker.resume()
    assert roost.wait(receipt.id).status == "ok"
    assert roost.model.requests[-1].results[-1] == "the notes"
