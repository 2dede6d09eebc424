"""`roost import nanobot`, on a home that the real nanobot has made and used."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from clis import loopback_only
from components import component
from folder_states import state_of
from harness import PATIENCE_S
from paths import FAKES
from roost.testing import Reply, ScriptedModel, call
from stored_secrets import files_with, use_stand_in_keyring

TOKEN = "tok_4f9a1c7e20b85d63"


@pytest.fixture
def model():
    """nanobot may look for updates."""
    with loopback_only(), ScriptedModel() as server:
        yield server


def edit(path, old, new):
    return call("apply_patch", edits=[{"path": path, "action": "replace", "old_text": old, "new_text": new}])


def test_moving_in(roost, tmp_path):
    use_stand_in_keyring(roost)
    (user := tmp_path / "user").mkdir()
    home = user / ".nanobot"

    def nanobot(*arguments, typed=""):
        env = {"HOME": str(user), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        env["TIKTOKEN_CACHE_DIR"] = str(component("nanobot", "tiktoken"))
        command = [component("nanobot", "bin/nanobot"), *arguments]
        done = subprocess.run(command, env=env, input=typed, capture_output=True, text=True, timeout=PATIENCE_S)
        assert done.returncode == 0, done.stdout + done.stderr[:3000]

    def say(session, text, *calls):
        def script(request):
            return Reply(calls=calls) if calls and not request.step else "- The user is planning a trip to Lisbon."

        roost.model.script = script
        nanobot("agent", "--classic", "--session", session, typed=f"{text}\n")

    nanobot("onboard")
    fresh = roost.fleet.import_nanobot(home, dry_run=True)
    assert [item.what for item in fresh.brought] == ["heartbeat"], "every line of its templates is known"

    config = json.loads((home / "config.json").read_text())
    config["agents"]["defaults"] |= {"provider": "custom", "model": "scripted"}
    config["agents"]["defaults"] |= {"timezone": "Asia/Tokyo", "timezoneMode": "manual"}
    config["providers"]["custom"] |= {"apiBase": f"{roost.model.url}/v1", "apiKey": roost.model.key}
    config["gateway"]["heartbeat"]["intervalS"] = 3600
    config["channels"]["telegram"] |= {"enabled": True, "token": "1:AAdummy0123456789", "allowFrom": ["4242"]}
    (home / "config.json").write_text(json.dumps(config))

    soon = (datetime.now(UTC) + timedelta(days=2)).replace(microsecond=0)
    say(
        "telegram:4242",
        "Set things up",
        call("cron", action="add", message="Plan the day", cron_expr="0 9 * * 1-5", tz="Europe/Paris"),
        call("cron", action="add", message="Call the dentist", at=soon.isoformat()),
        edit("USER.md", "(your name)", "Ada"),
        edit("SOUL.md", "## Core", "I speak like a pirate.\n\n## Core"),
        edit("HEARTBEAT.md", "## Active Tasks", "## Active Tasks\n- Check the tide"),
        edit("memory/MEMORY.md", "(Things to remember)", "- Her cat is Miso"),
        call("write_file", path="skills/tides/SKILL.md", content="---\nname: tides\ndescription: Tide tables\n---\n"),
    )
    say("cli:direct", "And this", call("cron", action="add", message="Drink water", every_seconds=7200))
    server = {"command": sys.executable, "args": [str(FAKES / "mcp_server.py")], "env": {"API_TOKEN": TOKEN}}
    config["tools"]["mcpServers"]["notes"] = server
    (home / "config.json").write_text(json.dumps(config))
    say("cli:direct", "/new")

    before = state_of(home)
    imported = roost.json("import", "nanobot", home)
    assert roost.json("import", "nanobot", home / "workspace") == imported | {"created": False}
    assert state_of(home) == before

    agent = roost.fleet.agent("assistant")
    assert agent.spec["blueprint"].startswith("roost/assistant")
    assert (agent.spec["heartbeat"], agent.spec["env"]) == (3600, {"TZ": "Asia/Tokyo"})
    assert agent.spec["owner_chats"] == ["telegram:4242"]
    schedules = {one.text: one for one in roost.fleet.schedules("assistant")}
    plan, dentist, water = schedules["Plan the day"], schedules["Call the dentist"], schedules["Drink water"]
    assert (plan.cron, plan.tz, plan.chat) == ("0 9 * * 1-5", "Europe/Paris", "telegram:4242")
    assert (dentist.at, water.every, water.chat) == (soon.timestamp(), 7200, "main")

    workspace = Path(agent.dir)
    assert sorted(path.name for path in workspace.iterdir()) == ["HEARTBEAT.md", "SOUL.md", "USER.md", "skills"]
    for name in ("SOUL.md", "USER.md", "skills/tides/SKILL.md"):
        assert (workspace / name).read_text().strip() == (home / "workspace" / name).read_text().strip()
    assert (workspace / "HEARTBEAT.md").read_text() == "# Heartbeat Tasks\n\n## Active Tasks\n- Check the tide\n"
    assert "trip to Lisbon" in (workspace.parent / "HISTORY.md").read_text()
    assert {"provider custom", "channel telegram", "sessions", "AGENTS.md"} <= {one["what"] for one in imported["left"]}

    roost.model.script = ["Ahoy."]
    assert roost.cli("chat", input="hello\n").stdout == "Ahoy.\n"
    request = roost.model.requests[-1]
    for words in ("Her cat is Miso", "like a pirate", "Ada", "Tide tables"):
        assert words in request.system
    assert "(Important facts" not in request.system
    assert any("notes" in tool["function"]["name"] for tool in request.body["tools"])
    assert files_with(TOKEN, roost.home) == files_with(roost.model.key, roost.home) == []
