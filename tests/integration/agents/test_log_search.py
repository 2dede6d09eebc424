"""`roost search`: what it finds, for whom, and how its index follows the log."""

import shlex
import shutil
import sqlite3
import stat
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import fake_cli
import python_agents
from harness import FAKE_ACP, until
from mcp_editor import editor_of
from remote_api import Http, listen
from repos import say, work
from roost import Fleet, RoostError
from roost.core import events as e
from roost.core import limits
from roost.home.layout import Home
from roost.store import database
from roost.store.search.index import Index
from roost.store.transaction import Subject, Transaction
from roost.testing import Reply, call

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")


def hits(roost, text="", **options):
    found = roost.fleet.search(text, **options)
    assert not found.indexing
    return [(hit.agent, hit.turn, hit.kind, hit.excerpt) for hit in found.hits]


def index_of(roost):
    return Path(Home(roost.home).search_index)


def index_has(roost, word):
    word = word[1:] if word[0] in "abcdef" else word  # FTS5 leaves out a start that it shares with a hash before it
    for file in roost.home.glob(f"{index_of(roost).name}*"):
        with suppress(FileNotFoundError):  # a journal comes and goes
            if word.encode() in file.read_bytes():
                return True
    return False


@contextmanager
def log_of(roost):
    """A transaction on the log, while no supervisor runs."""
    roost.fleet.down()
    with closing(database.open_for_writing(Home(roost.home).database)) as db, db:
        db.execute("BEGIN")
        yield Transaction(db)


@contextmanager
def full_disk(roost):
    supervisor = psutil.Process(roost.fleet.up().pid)
    usual = supervisor.rlimit(psutil.RLIMIT_FSIZE)
    supervisor.rlimit(psutil.RLIMIT_FSIZE, (1, usual[1]))
    try:
        yield
    finally:
        supervisor.rlimit(psutil.RLIMIT_FSIZE, usual)


def add_replies(roost, count):
    with log_of(roost) as db:
        message = Subject.of(db.first_message(db.agent_named("a").id))
        for number in range(count):
            db.emit(message, e.MessageTold(f"filler number{number}"))


def test_messages_replies_and_commands_are_found_once_each_with_their_turns(roost):
    roost.run(call("exec", command="echo walrus_cmd.py"), "The walrus is fed.", text="Feed the Walrus")
    assert len(hits(roost, "walrus")) == 3
    roost.model.script = ["海象\x1b[31m很好, walrus."]
    roost.wait(roost.fleet.send("a", "And now?").id)
    roost.fleet.create("b", dir=roost.work)
    roost.fleet.stop("b")
    assert hits(roost, "walrus") == [
        ("a", 2, "reply", "海象\\x1b[31m很好, walrus."),
        ("a", 1, "reply", "The walrus is fed."),
        ("a", 1, "command", "echo walrus_cmd.py"),
        ("a", 1, "message", "Feed the Walrus"),
    ]
    assert hits(roost, "walrus", agent="b") == hits(roost, "") == []
    assert hits(roost, "fed", agent="a") == [("a", 1, "reply", "The walrus is fed.")]
    assert stat.S_IMODE(index_of(roost).stat().st_mode) == 0o600

    listed = roost.cli("search", "walrus", "-n", 2)
    assert [line.split()[0] for line in listed.stdout.splitlines()] == ["TURN", "a@2", "a@1"]
    assert "more hits" in listed.stderr and "\x1b" not in listed.stdout
    (hit,) = roost.json("search", "象")["hits"]
    assert (hit["agent"], hit["turn"], hit["chat"]) == ("a", 2, "main")
    assert "nothing was found" in roost.cli("search", "--", '-"NEAR(* AND').stderr
    assert "--file PATH" in roost.cli("search", code=2).stderr
    assert "leave one" in roost.cli("search", "x", "--file", "y", code=2).stderr
    assert "no agent 'zed'" in roost.cli("search", "x", "--agent", "zed", code=2).stderr

    roost.fleet.remove("a")
    assert "a@2 (in the trash)" in roost.cli("search", "海象", "--agent", "a").stdout


def test_steering_has_the_turn_that_it_joined_and_a_queued_message_has_none(roost):
    release = threading.Event()
    first = roost.spawn(Reply(calls=[call("list_dir", path=".")], hold=release), "Steered, otter.")
    until(lambda: roost.model.requests)
    roost.fleet.send("a", "mind the otter", steer=True)
    assert hits(roost, "otter") == [("a", None, "message", "mind the otter")]
    roost.model.script = lambda request: "Steered, otter."
    release.set()
    roost.wait(first.id)
    roost.wait("a")
    assert hits(roost, "otter") == [("a", 1, "reply", "Steered, otter."), ("a", 1, "message", "mind the otter")]


def test_hosted_agents_replies_and_commands_are_found(roost):
    fake_cli.install(roost, profile=True)
    fake_cli.create(roost, "tui", name="term")
    python_agents.create(roost, "Probe", name="py")
    roost.run(name="acp", text="exec make heron\nsay a heron flew", kind="acp", program=shlex.join(FAKE_ACP))
    python_agents.say(roost, "say heron one", name="py")
    fake_cli.say(roost, "say heron two", name="term")
    report = {"target": "term", "source": "custom:x", "agent": "tui", "state": "idle"}
    roost.fleet.report(report | {"activity": {"command": "rm heron", "ok": True}})
    until(lambda: roost.events("tool.finished", "term"))
    assert [hit for hit in hits(roost, "heron") if hit[2] != "message"] == [
        ("term", None, "command", "rm heron"),
        ("term", 1, "reply", "re: heron two"),
        ("py", 1, "reply", "heron one"),
        ("acp", 1, "reply", "allow_oncea heron flew"),
        ("acp", 1, "command", "make heron"),
    ]


def test_a_file_is_found_by_any_path_that_a_person_would_type(roost, repo):
    (repo / "src").mkdir()
    (roost.outside / "link").symlink_to(repo)
    worktree = work(roost, "true")
    roost.run("Done.", name="b", dir=roost.outside)
    with log_of(roost) as db:
        for name, root, paths in (("a", worktree, ("src/new.py", "notes")), ("b", roost.outside, ("src/new.py",))):
            message = db.first_message(db.agent_named(name).id)
            db.emit(message, e.CheckpointSaved("before", "0" * 40, str(root), paths=("untouched",)))
            for _ in range(2):
                db.emit(message, e.CheckpointSaved("after", "1" * 40, str(root), paths=paths))

    def changed(path):
        return [(hit["agent"], hit["turn"], hit["excerpt"]) for hit in roost.json("search", "--file", path)["hits"]]

    of_a = [("a", 1, "src/new.py")]
    for path in ("src/new.py", "src/", repo / "src/new.py", worktree / "src", roost.outside / "link/src/new.py"):
        assert changed(path) == of_a, path
    assert changed(".") == [("a", 1, "src/new.py, notes")]
    assert changed("src/new") == changed("untouched") == changed("SRC") == []
    roost.work = repo / "src"
    assert changed("new.py") == changed("src/new.py") == changed("../src") == of_a
    roost.work = repo.parent  # in no checkout
    assert changed("src/new.py") == [("b", 1, "src/new.py"), *of_a]
    assert hits(roost, file="./notes") == [("a", 1, "file", "notes")]


def test_limited_callers_find_only_what_they_may_read(roost):
    url = listen(roost)
    long = f"echo ibis {'x' * 80} tailword"
    roost.run(call("exec", command=long), "Done.")
    roost.run("The ibis left.", name="removed")
    roost.fleet.remove("removed")
    tokens = {scope: roost.fleet.add_token(scope, scope).token for scope in ("read", "mcp", "send")}
    reader, caller, sender = (Fleet(url=url, token=token, environ={}) for token in tokens.values())
    assert [hit.excerpt for hit in reader.search("ibis").hits] == ["The ibis left.", long]
    assert len(reader.search("tailword").hits) == 1
    (hit,) = caller.search("ibis").hits
    assert [f'exec("{hit.excerpt}")'] == [entry.tool for entry in caller.messages("a", tools=True) if entry.tool]
    assert caller.search("tailword").hits == []
    for refused, code in ((caller, "not_found"), (sender, "forbidden")):
        with pytest.raises(RoostError) as refusal:
            refused.search("ibis", agent="removed")
        assert refusal.value.code == code

    anything = {"text": "\0 IBIS\n\u3000" + "ibis " * 5000}
    for scope, count in (("read", 2), ("mcp", 1)):
        status, found = Http(url, tokens[scope])("POST", "/api/search", anything, {"Content-Type": "application/json"})
        assert (status, len(found["hits"])) == (200, count)
    with editor_of(roost) as editor:  # which has the owner's socket, and only a caller's rights
        (found,) = editor.ok("search", text="ibis")["hits"]
        assert (found["agent_id"], found["turn"], found["excerpt"]) == ("a", 1, hit.excerpt)


def test_hits_are_sorted_by_time_and_say_what_is_undone_and_a_fork_adds_no_output(roost, repo):
    (roost.outside / "data").write_text("zebra\n")
    work(roost, f"cat {roost.outside}/data; touch otter")
    say(roost, "touch otter2")
    roost.fleet.fork("a", name="f", kind="terminal", program="sh")
    roost.cli("rewind", "a")
    assert any("zebra" in event.data["output"] for event in roost.events("tool.finished", "f"))
    assert hits(roost, "zebra") == []

    found = roost.fleet.search("touch").hits
    assert [hit.turn for hit in found] == sorted((hit.turn for hit in found), reverse=True)
    assert {(hit.agent, hit.turn) for hit in found if hit.undone} == {("a", 2)}
    assert "a@2 (undone)" in roost.cli("search", "--file", "otter2").stdout
    with editor_of(roost) as editor:
        shown = {(hit["agent_id"], hit.get("undone")) for hit in editor.ok("search", text="otter2")["hits"]}
    assert shown == {("a", True), ("f", None)}
    roost.cli("rewind", "a", "--to", 0, "--conversation")
    assert all(hit.undone for hit in roost.fleet.search("touch", agent="a").hits)
    assert not any(hit.undone for hit in roost.fleet.search(file="otter", agent="a").hits)


def test_an_excerpt_hides_a_key_that_was_learnt_after_it_was_logged(roost):
    key = "sk-only-known-later-0123456789"
    roost.run(f"{'word ' * 100}{key} is the puffin's")
    roost.env["OPENAI_API_KEY"] = key
    roost.run("Done.", name="b")
    assert key in roost.events("model.replied", "a")[0].data["text"]
    ((*_, excerpt),) = hits(roost, "puffin")
    assert excerpt.endswith("word [key hidden] is the puffin's")


def test_erasing_takes_an_agents_text_out_of_the_file_even_after_a_kill(roost):
    for name in ("kept", "cut", "purged"):
        roost.run(f"{name}secret", name=name, text="shared")
    assert len(hits(roost, "shared")) == 3 and index_has(roost, "purgedsecret")
    roost.fleet.purge(roost.fleet.remove("purged").id)
    assert not index_has(roost, "purgedsecret") and index_has(roost, "cutsecret")

    roost.fleet.remove("cut")
    roost.kill_supervisor()
    with closing(sqlite3.connect(roost.home / "roost.db")) as db, db:  # the commit that begins an erasure
        db.execute("UPDATE agents SET erasing = 1 WHERE name = 'cut'")
    assert hits(roost, "shared") == [("kept", 1, "message", "shared")]
    until(lambda: {event.agent for event in roost.events()} == {"kept"}, "the erasure to finish")
    assert not index_has(roost, "cutsecret") and index_has(roost, "keptsecret")
    assert "built again" not in (roost.home / "roost.log").read_text()


def test_erasing_many_leaves_no_trace_even_if_a_kill_comes_before_the_scrub(roost):
    names = ("pruned", "emptied", "cut")
    for name in names:
        roost.run(f"{name}secret", name=name, text="shared")
    assert len(hits(roost, "shared")) == 3
    for name, command in (("pruned", ("prune", "--trash", 0, "--yes")), ("emptied", ("trash", "empty", "--yes"))):
        roost.fleet.remove(name)
        roost.cli(*command)
        assert not index_has(roost, f"{name}secret")

    agent_id = roost.fleet.agent("cut").id
    roost.kill_supervisor()
    with closing(Index(str(index_of(roost)))) as index:
        index.erase(agent_id, index.mark())
    assert index_has(roost, "cutsecret")
    roost.fleet.up()
    until(lambda: not index_has(roost, "cutsecret"), "the scrub")


def test_an_erasure_deletes_an_index_that_it_cannot_write(roost):
    for name in ("kept", "purged"):
        roost.run(f"{name}secret", name=name, text="shared")
    assert len(hits(roost, "shared")) == 2
    with closing(sqlite3.connect(index_of(roost))) as other:
        other.execute("BEGIN IMMEDIATE")
        roost.fleet.purge(roost.fleet.remove("purged").id)
    assert not index_has(roost, "purgedsecret")
    assert hits(roost, "shared") == [("kept", 1, "message", "shared")]


def test_an_index_that_is_of_no_use_is_built_again(roost):
    def of_another_version():
        with closing(sqlite3.connect(index)) as db:
            db.executescript("DELETE FROM part_0; PRAGMA user_version = 999")

    def damaged_within():
        index.write_bytes((whole := index.read_bytes())[:16384].ljust(len(whole), b"\xff"))

    roost.run("A stork.")
    index, expected = index_of(roost), hits(roost, "stork")
    assert len(expected) == 1
    for spoil in (index.unlink, lambda: index.write_text("junk" * 100), damaged_within, of_another_version):
        spoil()
        assert hits(roost, "stork") == expected and index_has(roost, "stork")

    roost.run("Done.", name="b")
    roost.fleet.down()
    with closing(sqlite3.connect(roost.home / "roost.db")) as db:
        db.execute("VACUUM INTO ?", (str(backup := roost.outside / "backup"),))
    roost.fleet.purge(roost.fleet.remove("a").id)
    assert hits(roost, "nothing") == []

    for earlier_log, reply, storks in ((backup, None, expected), (None, "A crane.", [])):
        roost.fleet.down()
        for file in {*roost.home.glob("roost.db*")} - {index}:
            file.unlink()
        if earlier_log:
            shutil.copy(earlier_log, roost.home / "roost.db")
        else:
            roost.run(reply)
        assert hits(roost, "stork") == storks
    assert len(hits(roost, "crane")) == 1 and not index_has(roost, "stork")


def test_a_restored_snapshot_is_found(roost):
    roost.run("A plover.")
    assert len(hits(roost, "plover")) == 1
    roost.fleet.snapshot("a", archive := roost.outside / "a.tar.gz")
    roost.fleet.restore(archive, name="copy")
    assert hits(roost, "plover") == [("copy", 1, "reply", "A plover."), ("a", 1, "reply", "A plover.")]


@only_linux
def test_a_search_is_complete_while_nothing_can_be_written(roost):
    for count in (1, 2):  # with no index, and then with one that is behind
        roost.run("A tern.", name=f"agent-{count}")
        with full_disk(roost):
            assert len(hits(roost, "tern")) == count
        assert len(hits(roost, "tern")) == count and index_has(roost, "tern")


@pytest.mark.limit("SEARCH_HITS")
def test_an_old_home_is_indexed_in_the_background_and_a_search_has_a_limit(roost):
    roost.run("Done.")
    add_replies(roost, 3000)
    roost.fleet.up()
    until(lambda: index_of(roost).exists() and b"number2999" in index_of(roost).read_bytes(), "the index")

    found = roost.fleet.search("filler", limit=limits.SEARCH_HITS)
    assert (len(found.hits), found.more, found.hits[0].excerpt) == (limits.SEARCH_HITS, True, "filler number2999")
    with pytest.raises(RoostError, match=str(limits.SEARCH_HITS)):
        roost.fleet.search("filler", limit=limits.SEARCH_HITS + 1)


@only_linux
def test_a_search_says_when_a_large_backlog_has_yet_to_be_indexed(roost):
    roost.run("Done.")
    add_replies(roost, 21_000)
    with full_disk(roost):  # which holds the backlog up
        index_of(roost).unlink(missing_ok=True)
        assert "yet to be indexed" in roost.cli("search", "number20999").stderr
    until(lambda: not roost.fleet.search("filler").indexing, "the backlog")
    assert hits(roost, "number20999") == [("a", 1, "reply", "filler number20999")]


def test_the_index_follows_a_growing_log_without_being_asked(roost):
    roost.run("Done.")
    add_replies(roost, 1995 - roost.fleet.status().last_seq)
    roost.fleet.up()
    assert not index_of(roost).exists()
    roost.run("Done.", name="b")
    roost.wait(roost.fleet.send("b", "again").id)
    until(lambda: index_of(roost).exists() and b"number1900" in index_of(roost).read_bytes(), "the index")
