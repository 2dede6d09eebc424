"""[retention] and `roost prune`: what goes, what is spared, and what holds afterwards."""

import os
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import repos
from harness import FAKE_ACP, until
from roost import RoostError
from roost.testing import call

EVERYTHING = {"agents": 0, "trash": 0, "outputs": 0}


def names(agents):
    return [agent.name for agent in agents]


def spared(done):
    return {each.agent: each.reason for each in done.spared}


def test_nothing_live_is_touched_and_a_dry_run_foretells_the_rest(roost):
    fleet = roost.fleet
    script = {"ask": call("ask_user", question="Which?"), "lead": call("spawn", task="go", child="child")}
    script |= {"lead again": call("spawn", task="go", child="busy-child"), "look": call("list_dir", path=".")}
    roost.model.script = lambda request: "Done." if request.step else script.get(request.prompt, "Done.")
    (attachment := roost.outside / "notes.txt").write_text("12345")
    for name in ("done", "scheduled", "awaited", "bot", "queued"):
        roost.run(name=name, attach=[attachment])
    roost.run(name="parent", text="lead")
    roost.run(name="busy-parent", text="lead again")
    roost.wait(fleet.send("busy-parent", "ask").id)
    roost.run(name="awake", text="look")
    fleet.create("unused")
    fleet.pause_schedule(fleet.schedule("scheduled", "report", every="1d").id)
    fleet.send("queued", "go", after=["awaited", "busy-parent"])
    with socket.socket() as deaf:  # bound but not listening, so it refuses every post
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        channel = f'[channels.telegram]\nbase_url = "{url}"\nallow = [1]\nagent = "BOT"\n'
        roost.configure(f'{channel}[notify.ntfy]\nurl = "{url}/topic"\non = ["finished"]\ngroup = "told"\n')
        roost.run(name="untold", group="told")
        until(lambda: fleet.outbox(), "a post")
        before = fleet.up().last_seq
        assert not (young := fleet.prune(agents="1h", trash="1h", outputs="1h")).trashed and not young.files
        foretold = fleet.prune(**EVERYTHING, dry_run=True)
        assert (fleet.up().last_seq, len(list(roost.home.glob("agents/*/outputs/*")))) == (before, 5)
        done = fleet.prune(**EVERYTHING)
    assert (done.trashed, done.erased, done.files, done.bytes) == (["child", "parent", "done"], [], 1, 5)
    assert (foretold.trashed, foretold.files, spared(foretold)) == (done.trashed, 1, spared(done))
    assert spared(done) == {
        "scheduled": "it has a schedule",
        "awaited": "an open message comes after one of its own",
        "bot": "it answers the channel telegram",
        "queued": "it has an open message",
        "busy-parent": "it waits for an answer",
        "busy-child": "its parent busy-parent is at work",
        "awake": "its worker is up",
        "unused": "it has had nothing to do yet",
        "untold": "a post about it has not been delivered",
    }
    assert set(names(fleet.agents())) == spared(done).keys()
    assert len(list(roost.home.glob("agents/*/outputs/*"))) == 4

    fleet.untrash("child")
    done = fleet.prune(trash=0)
    assert (done.erased, spared(done)) == (["done"], {"parent": "its child child stays"})
    fleet.untrash("parent")
    assert roost.wait(fleet.send("parent", "go").id).status == "ok"


def test_work_is_spared_and_an_erasure_that_a_crash_cuts_off_is_finished(roost):
    trap, git = roost.outside / "trap", roost.outside / "git"
    die = f'kill -9 "$(cat {trap})"; rm {trap}; exit 1'
    git.write_text(f'#!/bin/sh\ncase "$*" in *"branch -D"*) [ -e {trap} ] && {{ {die}; }};; esac\n')
    git.write_text(f'{git.read_text()}exec {shutil.which("git")} "$@"\n')
    git.chmod(0o755)
    roost.env["PATH"] = f"{roost.outside}:{roost.env['PATH']}"
    repos.init(roost.work, mine="1")
    fleet, receipts = roost.fleet, {}
    for name in ("merged", "dirty", "committed", "own", "prompted", "in-place"):
        where = {"dir": None} if name == "own" else {"worktree": name in ("merged", "dirty", "committed")}
        receipts[name] = roost.run(name=name, **where)
        if name in ("merged", "dirty", "committed", "own"):
            Path(fleet.agent(name).dir, name).write_text("work")
    roost.run(name="program", kind="acp", program=" ".join(FAKE_ACP))
    fleet.stop("program")
    repos.commit(Path(fleet.agent("committed").dir))
    assert fleet.merge("merged", squash=True).ok
    (data := Path(fleet.agent("prompted").data_dir)).mkdir(exist_ok=True)
    (data / "PROMPT.md").write_text("Be brief.")
    fleet.remove("dirty")

    assert fleet.prune(agents=0).trashed == ["program", "in-place", "merged"]
    trap.write_text(str(fleet.up().pid))
    with pytest.raises(RoostError, match="died"):
        fleet.prune(trash=0)
    assert names(fleet.trash()) == ["dirty"]
    with pytest.raises(RoostError, match="there is no message"):
        fleet.result(receipts["merged"].id)
    until(lambda: "merged" not in {event.agent for event in fleet.events()}, "the erasure to be finished")
    assert "roost/merged" not in repos.git(roost.work, "branch")

    done = fleet.prune(**EVERYTHING)
    assert (done.trashed, done.erased) == ([], [])
    assert {name: why.partition(",")[0] for name, why in spared(done).items()} == {
        "dirty": "its work on roost/dirty has not been merged",
        "committed": "its work on roost/committed has not been merged",
        "own": "erasing would take files of its own",
        "prompted": "erasing would take files of its own",
    }
    assert len(list(roost.home.glob("agents/a_*"))) == 4
    assert [(roost.work / name).read_text() for name in ("merged", "mine")] == ["work", "1"]


def test_with_a_rule_the_database_stops_growing_and_caps_and_seq_hold(roost):
    priced = 'max_tokens = 20\nprices."openai:scripted" = {input = 0, output = 50000}\n'  # $1 a call
    roost.configure(capped := f"{priced}groups.night.budget_usd = 12.5\n")
    fleet, pages, seq = roost.fleet, [], 0
    roost.model.script = ["long" * 10_000]
    for _ in range(3):
        receipts = [roost.spawn(name=None, group="night") for _ in range(4)]
        assert receipts[0].seq > seq
        seq = receipts[-1].seq
        assert {receipt.status for receipt in fleet.wait(*(receipt.id for receipt in receipts))} == {"ok"}
        if pages:
            fleet.prune(agents=0)
            fleet.prune(trash=0)
        else:  # left to the timer
            roost.configure(f'{capped}[retention]\nagents = "0.1s"\ntrash = "0.1s"\n')
            roost.fleet.up()
        until(lambda: names(fleet.costs()) == ["(erased)"], "all to be erased")
        assert list(fleet.events()) == []
        roost.configure(capped)
        with closing(sqlite3.connect(roost.home / "roost.db")) as db:
            pages.append(db.execute("PRAGMA page_count").fetchone()[0])
    assert pages[-1] < 1.1 * pages[0], pages
    fleet.restart()
    assert [(cost.name, cost.cost_usd) for cost in fleet.costs("group")] == [("night", pytest.approx(12))]
    refused = roost.run(group="night", max_tokens=None)
    assert (refused.status, refused.seq > seq) == ("limit", True)
    assert "the budget of the group night" in refused.error


def test_the_command_needs_a_rule_and_consent_and_follows_no_link(roost):
    assert "there is no rule" in roost.cli("prune", code=2).stderr
    assert "a unit, as in 30d" in roost.cli("prune", "--trash", "30", "--yes", code=2).stderr
    for table, problem in (("agent = 5", "did you mean 'agents'"), ("trash = 0", "write an age")):
        roost.configure(f"[retention]\n{table}\n")
        with pytest.raises(RoostError, match=problem):
            roost.fleet.prune(outputs=0)
    roost.configure("")
    name = f"{'0' * 16}-tool.py"
    files = [roost.outside / "outputs" / name, *(roost.home / "given" / (digit * 32) / name for digit in "12")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
        os.utime(file, (0, 0))
    roost.fleet.create("has-a-copy", tool_files=[files[1]])
    roost.run(attach=[files[1]])
    (private := Path(roost.fleet.agent("a").data_dir, "home")).mkdir()
    (private / ".roost").symlink_to(roost.outside)
    assert "add --yes" in roost.cli("prune", "--outputs", "0", code=2).stderr
    assert roost.json("prune", "--outputs", "0", "--trash", "1d", "--yes")["files"] == 2
    assert [file.parent.exists() and file.exists() for file in files] == [True, True, False]


def test_memory_that_another_agent_shares_is_not_erased(roost):
    fleet = roost.fleet
    (data := Path(fleet.create("old").data_dir)).mkdir(exist_ok=True)
    (data / "MEMORY.md").write_text("Likes tea.")
    fleet.create("heir", dir=roost.work, data_dir=data)
    fleet.remove("old")
    assert spared(fleet.prune(trash=0)) == {"old": "heir works in its directory"}
    with pytest.raises(RoostError, match="heir works in the directory of old"):
        fleet.purge("old")
    assert (data / "MEMORY.md").read_text() == "Likes tea."
    fleet.update("heir", data_dir=roost.outside)
    assert spared(fleet.prune(trash=0)) == {"old": "erasing would take its memory (MEMORY.md)"}
    assert fleet.purge("old").only_copies == ["its memory (MEMORY.md)"]
