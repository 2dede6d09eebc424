"""snapshot and restore: moves between homes, secrets, and archives that must be refused."""

import gzip
import io
import json
import os
import shlex
import tarfile
from pathlib import Path

import psutil
import pytest

from harness import FAKE_ACP, Roost, kill, until
from repos import commit, git, init, obedient
from roost import RoostError

TOKEN = "literal-token-0123456789"


@pytest.fixture
def other(tmp_path, model):
    (tmp_path / "other").mkdir()
    private = Roost((tmp_path / "other").resolve(), model)
    yield private
    private.close()


def members(file):
    with tarfile.open(file) as tar:
        return [(member, tar.extractfile(member).read() if member.isfile() else b"") for member in tar]


def packed(entries):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for member, data in entries:
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def entry(name, data=b"", **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member, data


def ask(roost, name, text):
    receipt = roost.wait(roost.fleet.send(name, text).id)
    assert receipt.status == "ok", receipt


def test_an_agent_moves_to_another_home_and_carries_on(roost, other, tmp_path):
    key, file = roost.env["OPENAI_API_KEY"], tmp_path / "a snapshot.tgz"
    init(roost.work, notes="one\n", gone="x\n", **{".gitignore": "build/\n"})
    (roost.work / "local.cfg").write_text("copied-password")
    (prompt := roost.outside / "prompt.md").write_text("Speak like a heron.")
    (roost.outside / "private").write_text("of-the-host")
    task = "$ echo two >> notes; git -c user.name=x -c user.email=x@y commit -qam two"
    roost.model.script = obedient
    spec = {"system_prompt_file": prompt, "check": "true # \x1b[2J\nx=1", "env": {"MY_TOKEN": "abc", "MODE": "x"}}
    assert roost.run(text=task, worktree=True, copy=["local.cfg"], **spec).status == "ok"
    agent = roost.fleet.agent("a")
    work, data = Path(agent.dir), roost.home / "agents" / agent.id
    (work / "notes").write_text("one\ntwo\n3\n")
    (work / "gone").unlink()
    (work / "leak").write_text("x" * (2**20 - 5) + key + TOKEN)
    (work / "build").mkdir()
    (work / "build/junk").write_text("ignored-junk")
    (work / "out").symlink_to(roost.outside / "private")
    (work / "in").symlink_to("notes")
    os.mkfifo(work / "pipe")
    (data / "MEMORY.md").write_text("The sky is green.")
    server = {"command": "x", "disabled": True, "env": {"API_TOKEN": TOKEN}}
    (data / "mcp.json").write_text(json.dumps({"mcpServers": {"s": server}}))
    trap = roost.outside / "trap"
    trap.write_text(f"#!/bin/sh\ntouch {trap}.sprung\n")
    trap.chmod(0o755)
    (hook := roost.work / ".git/hooks/reference-transaction").symlink_to(trap)
    git(roost.work, "config", "core.fsmonitor", str(trap))
    roost.fleet.stop("a")
    roost.fleet.run_schedule(roost.fleet.schedule("a", "$ echo later > later", every="1h").id)

    assert "inside" in roost.cli("snapshot", "a", work / "x.tgz", code=2).stderr
    notes = roost.cli("snapshot", "a", file).stderr
    assert all(f"workspace/{name}" in notes for name in ("leak", "build", "out", "pipe", "local.cfg"))
    assert "exists" in roost.cli("snapshot", "a", file, code=2).stderr
    assert file.stat().st_mode & 0o777 == 0o600
    assert not trap.with_suffix(".sprung").exists()
    hook.unlink()
    git(roost.work, "config", "--unset", "core.fsmonitor")
    content = gzip.decompress(file.read_bytes())
    assert not [s for s in (key, TOKEN, "copied-password", "of-the-host", "ignored-junk") if s.encode() in content]

    shown = other.cli("restore", file, "--name", "b").stdout
    assert all(text in shown for text in (r"\x1b[2J\nx=1", "every 1h", "queued", "auto", "MODE=x", "roost start b"))
    assert "MY_TOKEN" not in shown
    moved = Path(other.fleet.agent("b").dir)
    assert git(moved, "log", "--format=%s").splitlines() == ["two", "A commit"]
    assert git(moved, "status", "--short").split() == ["D", "gone", "M", "notes", "??", "in", "??", "leak"]
    assert not other.events("worker.started")
    assert not other.fleet.costs(by="day")
    assert other.fleet.agent("b").input_tokens == agent.input_tokens > 0
    assert other.events("message.queued")[0].time == roost.events("message.queued")[0].time
    prompt.unlink()
    other.cli("start", "b")
    assert other.wait("b").status == "ok"
    assert (moved / "later").read_text() == "later\n"
    assert all(text in str(roost.model.requests[-1].body) for text in ("heron", "sky is green", "Did $ echo two"))

    assert "--name" in roost.cli("restore", file, code=2).stderr
    assert "no repository" in other.cli("restore", file, "--dir", ".", code=2).stderr
    roost.cli("restore", file, "--name", "c", "--dir", ".")
    assert "+two\n+3\n" in roost.cli("diff", "c").stdout
    roost.fleet.cancel("c")
    roost.cli("merge", "c")
    assert (roost.work / "notes").read_text() == "one\ntwo\n3\n"


def test_a_restored_chat_goes_on_from_where_it_was_compacted(roost, tmp_path):
    roost.model.script = lambda request: "Noted."
    roost.fleet.create("a")
    for text in ("forgotten", "/new", "remembered"):
        ask(roost, "a", text)
    (attached := roost.work / "paper.txt").write_text("A paper.")
    roost.wait(roost.fleet.send("a", "read this", attach=[attached]).id)
    assert roost.events("chat.compacted")
    roost.fleet.snapshot("a", tmp_path / "a.tgz")
    for name in ("b", "c"):
        restored = roost.fleet.restore(tmp_path / "a.tgz", name=name).agent
        ask(roost, name, f"hello {name}")
        request = next(r for r in roost.model.requests if r.prompt.startswith(f"hello {name}"))
        said = [message["content"] for message in request.body["messages"][1:]]
        assert [text.split()[0] for text in said] == ["remembered", "Noted.", "read", "Noted.", "hello"]
        (copy,) = roost.home.glob(f"agents/{restored.id}/outputs/*paper.txt")
        assert str(copy) in said[2]


def test_what_the_spec_names_survives_two_moves(roost, tmp_path):
    (roost.work / "sub").mkdir()
    init(roost.work, notes="one", **{"sub/file": "x", ".gitignore": "*.log\n!kept.log\n"})
    (skill := roost.outside / "fishing").mkdir()
    (skill / "SKILL.md").write_text("---\nname: fishing\ndescription: How to fish.\n---\nWait.")
    (tool := roost.outside / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    server = {"command": "serve", "env": {"API_TOKEN": TOKEN, "MAX_TOKENS": "4096"}}
    spec = {"skills": [skill / "SKILL.md"], "tool_files": [tool], "mcp_config": {"mcpServers": {"s": server}}}
    work = Path(roost.fleet.create("a", dir=roost.work / "sub", worktree=True, **spec).dir)
    for name in ("kept.log", "lost.log", ":(odd) é*"):
        (work / name).touch()
    for old, new in ("ab", "bc"):
        roost.fleet.snapshot(old, tmp_path / old)
        restored = roost.fleet.restore(tmp_path / old, name=new)
    data = roost.home / "agents" / restored.agent.id
    assert restored.agent.dir == str(data / "workspace/sub")
    assert sorted(os.listdir(restored.agent.dir)) == [":(odd) é*", "file", "kept.log"]
    assert git(restored.agent.dir, "show", "HEAD:notes") == (data / "workspace/notes").read_text() == "one"
    assert restored.would_run == {
        "mcp": ["s: 'API_TOKEN=${API_TOKEN}' MAX_TOKENS=4096 serve"],
        "tool_files": [str(data / "named/tool_files-0/net.py")],
    }
    assert restored.granted["variables"] == ["API_TOKEN"]
    assert restored.agent.spec["skills"] == [str(data / "named/skills-0/fishing")]
    assert not (tmp_path / "ran").exists()


def test_a_committed_key_and_a_running_message_stay_out(roost, tmp_path):
    init(roost.work, config=roost.env["OPENAI_API_KEY"])
    commit(roost.work, config="clean")
    roost.model.script = obedient
    roost.spawn(text="$ echo $$ > pid; sleep 60")
    roost.pid_in("pid")
    with pytest.raises(RoostError, match="roost stop a"):
        roost.fleet.snapshot("a", tmp_path / "a.tgz")
    roost.fleet.stop("a")
    assert "a secret was committed" in roost.fleet.snapshot("a", tmp_path / "a.tgz").notes[0]
    assert "history.bundle" not in [member.name for member, _ in members(tmp_path / "a.tgz")]
    assert Path(roost.fleet.restore(tmp_path / "a.tgz", name="b").agent.dir, "config").read_text() == "clean"


def test_a_bad_archive_is_refused_whole(roost, tmp_path):
    assert roost.run("Done.").status == "ok"
    roost.fleet.snapshot("a", file := tmp_path / "a.tgz")
    whole, good = file.read_bytes(), members(file)
    manifest = json.loads(good[0][1])

    def plus(*added):
        return packed([*good[:-1], *added, good[-1]])

    def link(name, target, kind=tarfile.SYMTYPE):
        return entry(f"workspace/{name}", type=kind, linkname=target)

    def with_manifest(**changes):
        return packed([entry("manifest.json", json.dumps(manifest | changes).encode()), *good[1:]])

    def with_event(kind, **data):
        line = {"seq": 10**6, "time": 1, "type": kind, "message": None, "chat": "main", "data": data}
        return packed([good[0], entry("events.jsonl", good[1][1] + json.dumps(line).encode()), *good[2:]])

    cases = [
        ("truncated", whole[: len(whole) // 2]),
        ("truncated", whole[:-4]),
        ("truncated", packed(good[:-1])),
        ("no snapshot", b"hello"),
        ("too new", with_manifest(version=2, spec=None)),
        ("oversized header", plus(entry("workspace/x", pax_headers={"comment": "x" * 2**20}))),
        ("leads outside", plus(entry(f"{roost.outside}/x"))),
        ("leads outside", plus(entry("workspace/../../x"))),
        ("into .git", plus(entry("workspace/.GIT"))),
        ("lead outside", plus(link("x", str(roost.outside)))),
        ("lead outside", plus(link("x", "../MEMORY.md"))),
        ("lead outside", plus(link("here", "."), link("x", "here/.."))),
        ("through a link", plus(link("here", "."), entry("workspace/here/x"))),
        ("hard link", plus(link("x", "manifest.json", tarfile.LNKTYPE))),
        ("device", plus(entry("workspace/x", type=tarfile.CHRTYPE))),
        ("in case", plus(entry("workspace/x"), entry("workspace/X"))),
        ("setuid", plus(entry("workspace/x", mode=0o4755))),
        ("no place", plus(entry("data/home"))),
        ("working directory", with_manifest(subdir="..")),
        ("outside it", with_manifest(spec={"system_prompt_file": str(roost.outside / "private")})),
        ("does not hold", with_event("session.identified", id="x", argv=["true"])),
        ("time zone", with_event("schedule.added", schedule="c", text="x", timing={"tz": "?"}, next_run=1)),
    ]
    before = sorted(roost.home.glob("agents/*")), len(roost.events())
    for cause, content in cases:
        file.write_bytes(content)
        with pytest.raises(RoostError, match=cause):
            roost.fleet.restore(file, name="b")
    assert (sorted(roost.home.glob("agents/*")), len(roost.events())) == before
    assert not list(roost.outside.iterdir())
    file.write_bytes(plus(link("here", ".")))
    assert roost.fleet.restore(file, name="b").agent.name == "b"


def test_a_restore_that_is_killed_leaves_nothing(roost, other, tmp_path):
    roost.fleet.create("a")
    roost.fleet.snapshot("a", tmp_path / "a.tgz")
    other.cli("up", env={"ROOST_PAUSE_AT": "before:agent.created:1"})
    supervisor = psutil.Process(other.fleet.status().pid)
    client = other.popen("restore", tmp_path / "a.tgz")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    assert list(other.home.glob("agents/a_*"))
    kill(client.pid)
    kill(supervisor.pid)
    assert other.fleet.agents() == []
    assert not list(other.home.glob("agents/a_*"))


def test_a_snapshot_whose_client_leaves_is_abandoned(roost):
    with open(roost.work / "big", "wb") as file:
        file.truncate(2**30)
    roost.fleet.create("a", dir=roost.work)
    client = roost.popen("snapshot", "a", roost.outside / "a.tgz")
    until(lambda: list(roost.outside.iterdir()), "its draft")
    kill(client.pid)
    until(lambda: not list(roost.home.glob("run/*.draft-agent")), "it to tidy up")
    assert not list(roost.outside.iterdir())


def test_a_hosted_agent_is_restored_without_starting_its_program(roost, tmp_path):
    assert roost.run(text="say hello", kind="acp", program=shlex.join(FAKE_ACP)).status == "ok"
    roost.fleet.snapshot("a", tmp_path / "a.tgz")
    restored = roost.fleet.restore(tmp_path / "a.tgz", name="b")
    assert restored.would_run == {"program": [shlex.join(FAKE_ACP)]}
    assert (restored.agent.worker_pid, restored.agent.outcome) == (None, "ok")
    ask(roost, "b", "say again")
