"""`roost import nanobot`, on small folders in nanobot's layout. tests/real has one that nanobot itself made."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

from folder_states import state_of, write_files
from harness import until
from paths import FAKES
from roost import RoostError
from roost.core import limits
from roost.testing import call
from stored_secrets import files_with, use_stand_in_keyring

TOKEN, KEY = "tok_4f9a1c7e20b85d63", "sk-or-0123456789abcdef0123"
VARIABLE = "MCP_ASSISTANT_NOTES_API_TOKEN"
PASSWORD = "open sesame 1"


def job(name, when, **more):
    payload = {"message": name, "deliver": True, "channel": "telegram", "to": "42"}
    return {"id": name, "name": name, "schedule": when, "payload": payload, **more}


@pytest.fixture
def nanobot(tmp_path):
    server = {"command": sys.executable, "args": [str(FAKES / "mcp_server.py")], "env": {"API_TOKEN": TOKEN}}
    config = {
        "agents": {"defaults": {"timezone": "Asia/Tokyo"}},
        "providers": {"openrouter": {"apiKey": KEY}},
        "channels": {"telegram": {"enabled": True, "allowFrom": ["42"]}},
        "gateway": {"heartbeat": {"intervalS": 900}},
        "tools": {"mcpServers": {"notes": server}},
    }
    next_run = {"nextRunAtMs": int(time.time() + 3600) * 1000}
    jobs = [
        job("daily", {"kind": "every", "everyMs": 86_400_000}, state=next_run),
        job(f"use {KEY}", {"kind": "cron", "expr": "0 9 * * *"}, enabled=False),
    ]
    files = {
        "config.json": config,
        "cron/jobs.json": {"jobs": jobs},
        "workspace/SOUL.md": "Be brisk.\n",
        "workspace/USER.md": "I am Ada.\n",
        "workspace/memory/MEMORY.md": f"- Has a cat\n- Her key is {KEY}\n",
        "workspace/memory/HISTORY.md": "[2026-02-01 10:00] Talked about\ntides.\n",
        "workspace/skills/tides/SKILL.md": "---\ndescription: Tide tables\n---\n",
        "workspace/skills/tides/bin/run": "#!/bin/sh\n",
        "workspace/\x1b]0;odd\x07.txt": "",
    }
    write_files(tmp_path / "nanobot", files)
    (tmp_path / "nanobot/workspace/skills/tides/bin/run").chmod(0o755)
    (tmp_path / "nanobot/workspace" / os.fsdecode(b"caf\xe9")).touch()
    return tmp_path / "nanobot"


def schedules(roost):
    return [one for one in roost.fleet.schedules("assistant") if not one.quiet]


def contents(agent):
    top = Path(agent.dir).parent
    return {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}


def test_a_new_assistant(roost, nanobot):
    use_stand_in_keyring(roost)
    before = state_of(nanobot)
    planned = roost.json("import", "nanobot", nanobot, "--dry-run")
    assert roost.fleet.agents() == roost.fleet.secrets() == []
    shown = roost.cli("import", "nanobot", nanobot)
    assert "roost secret set OPENROUTER_API_KEY" in shown.stdout and "roost notify add telegram" in shown.stdout
    assert "stop nanobot" in shown.stderr and "\x1b" not in shown.stdout and KEY not in shown.stdout

    agent = roost.fleet.agent("assistant")
    first, events = contents(agent), len(roost.events())
    assert roost.json("import", "nanobot", nanobot) == planned | {"created": False}
    assert (contents(agent), len(roost.events())) == (first, events)
    assert state_of(nanobot) == before

    assert first["HISTORY.md"] == b"[2026-02-01 10:00] Talked about tides. (nanobot)\n\n"
    assert os.access(f"{agent.dir}/skills/tides/bin/run", os.X_OK)
    daily, paused = sorted(schedules(roost), key=lambda one: one.text)
    next_run = json.loads((nanobot / "cron/jobs.json").read_text())["jobs"][0]["state"]["nextRunAtMs"] / 1000
    assert (daily.chat, daily.next_run, paused.paused) == ("telegram:42", pytest.approx(next_run, abs=0.01), True)

    roost.fleet.update("assistant", approval="auto")
    calls = [call("mcp_notes_echo"), call("mcp_notes_env", name="API_TOKEN"), call("exec", command="env")]
    roost.model.script = [*calls, "Done."]
    assert roost.wait(roost.fleet.send("assistant", "go", chat="telegram:42").id).status == "ok"
    request = roost.model.requests[-1]
    assert request.results[1].startswith("[key hidden] in"), "the server got its credential"
    assert "PATH=" in request.results[2] and VARIABLE not in request.results[2], "and its commands did not"
    assert "Has a cat" in request.system and "I am Ada" in request.system
    assert files_with(TOKEN, roost.home) == files_with(KEY, roost.home) == []


def test_an_assistant_that_is_in_use_keeps_what_it_has(roost, nanobot, tmp_path):
    roost.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    roost.cli("chat", "--heartbeat", "2h", "--env", "A=b")
    agent = roost.fleet.agent("assistant")
    mine = {"MEMORY.md": b"- Likes tea\r\n- has a cat.\r\n", "workspace/SOUL.md": b"Be slow.\n"}
    data = write_files(Path(agent.dir).parent, mine | {"mcp.json": {"mcpServers": {"mine": {"command": "cat"}}}})
    (data / "workspace/skills").symlink_to(roost.outside)

    with pytest.raises(RoostError, match="need a password"):
        roost.fleet.import_nanobot(nanobot)
    left = {item.what: item.detail for item in roost.fleet.import_nanobot(nanobot, password=PASSWORD).left}
    assert {"SOUL.md", "heartbeat", "skills/tides"} <= left.keys() and not (roost.outside / "tides").exists()
    now = contents(agent)
    assert now["MEMORY.md"] == mine["MEMORY.md"] + b"- Her key is [key hidden]\r\n"
    assert (now["workspace/SOUL.md"], now["workspace/USER.md"]) == (b"Be slow.\n", b"I am Ada.\n")
    servers = json.loads(now["mcp.json"])["mcpServers"]
    assert (servers["mine"], servers["notes"]["env"]) == ({"command": "cat"}, {"API_TOKEN": f"${{{VARIABLE}}}"})
    spec = roost.fleet.agent("assistant").spec
    assert (spec["heartbeat"], spec["env"], spec["secrets"]) == (7200, {"A": "b", "TZ": "Asia/Tokyo"}, [])

    roost.fleet.set_secret(VARIABLE, "tok_rotated_0123456789")
    roost.fleet.down()
    sealed = (roost.home / "secrets.json").read_bytes()
    waiting = roost.fleet.send("assistant", "hi")
    until(lambda: roost.fleet.agent("assistant").state == "blocked", "the locked credential to hold it up")
    roost.fleet.import_nanobot(nanobot, password=PASSWORD)
    assert roost.wait(waiting.id).status == "ok"
    assert (roost.home / "secrets.json").read_bytes() == sealed

    roost.fleet.create("coder", dir=nanobot / "workspace")
    assert "--name" in roost.cli("import", "nanobot", nanobot, "--name", "coder", code=2).stderr
    write_files(tmp_path, {"SOUL.md": "x"})
    assert "keep the two apart" in roost.cli("import", "nanobot", tmp_path, "--name", "new", code=2).stderr
    (nanobot / "cron/jobs.json").write_text('{"jobs": [\n')
    assert "jobs.json: line 1" in roost.cli("import", "nanobot", nanobot, "--name", "new", code=2).stderr
    assert len(roost.fleet.agents()) == 2


def test_a_kill_in_the_middle(roost, nanobot):
    use_stand_in_keyring(roost)
    (hung := roost.outside / "hung").touch()
    importing = roost.popen("import", "nanobot", nanobot)
    until(lambda: list(roost.home.glob("agents/*/workspace/skills/tides")), "the files to be written")
    importing.kill()
    roost.kill_supervisor()
    hung.unlink()
    assert schedules(roost) == []
    roost.cli("import", "nanobot", nanobot)
    found = contents(roost.fleet.agent("assistant"))
    assert (found["MEMORY.md"].count(b"cat"), found["HISTORY.md"].count(b"tides"), len(schedules(roost))) == (1, 1, 2)
    assert [one.name for one in roost.fleet.secrets()] == [VARIABLE] and b"notes" in found["mcp.json"]


@pytest.mark.limit("IMPORTED_BYTES", "IMPORTED_FILES")
def test_the_limits(roost, tmp_path):
    def whats(items):
        return {item.what for item in items}

    many = {f"skills/a/{number}": "" for number in range(limits.IMPORTED_FILES - 2)}
    jobs = [job(str(number), {"kind": "cron", "expr": "0 9 * * *"}) for number in range(limits.SCHEDULES + 1)]
    files = {"skills/a/SKILL.md": "A", "skills/b/SKILL.md": "B", "cron/jobs.json": {"jobs": jobs}, "SOUL.md": "Hi"}
    folder = write_files(tmp_path / "nanobot", many | files | {"memory/HISTORY.md": "x".ljust(limits.IMPORTED_BYTES)})
    os.truncate(folder / "skills/a/0", limits.IMPORTED_BYTES - 2)
    found = roost.fleet.import_nanobot(folder, dry_run=True)
    assert {"skills/a", "skills/b", "history"} <= whats(found.brought) and 'schedule "100"' in whats(found.left)

    write_files(folder, {"skills/b/SKILL.md": "BB"})
    for name in ("memory/HISTORY.md", "SOUL.md"):
        os.truncate(folder / name, 64 * limits.GIB)
    left = {item.what: item.detail for item in roost.fleet.import_nanobot(folder, dry_run=True).left}
    assert all("over the limit" in left[name] for name in ("skills/b", "memory/HISTORY.md", "SOUL.md"))
    write_files(folder, {"skills/b/SKILL.md": "B", "skills/b/more": ""})
    assert "skills/b" in whats(roost.fleet.import_nanobot(folder, dry_run=True).left)
