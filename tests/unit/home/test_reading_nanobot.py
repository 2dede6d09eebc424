"""What is read from a nanobot's folder, in its layouts and with its mistakes."""

import json
import os
import time

import pytest

from folder_states import write_files
from roost.config.mcp import parse_servers
from roost.config.mcp_variables import expand
from roost.core.errors import RoostError
from roost.credentials.redactor import Redactor
from roost.supervisor.features.nanobot import documents
from roost.supervisor.features.nanobot.importer import read_contents
from roost.supervisor.features.nanobot.source import Report

SOON_MS = int(time.time() + 86400) * 1000
DAILY = {"kind": "cron", "expr": "0 9 * * *"}
TOKEN = "4f9a1c7e20b85d63"


@pytest.fixture
def read(tmp_path):
    """Writes files into a home, and gives the contents and what was left."""

    def read(files, at=""):
        write_files(tmp_path / "home", {"workspace/SOUL.md": "Hi"} | files)
        report, environ = Report(), {"HOME": str(tmp_path), "TZ": "Europe/Rome"}
        contents = read_contents(str(tmp_path / "home" / at), "a", environ, Redactor(), report)
        return contents, {item.what: item.detail for item in report.left} | {"warnings": report.warnings}

    return read


def jobs_file(*jobs):
    return {
        "jobs": [{"id": str(n), "schedule": DAILY, "payload": {"message": "m"}} | job for n, job in enumerate(jobs)]
    }


def test_templates_stay_behind(read, monkeypatch):
    template = "# Rules\n\n## Tools\n\nUse our tool.\n\n## Notes\n\n(none yet)\n\n---\n\n*A footer.*\n"
    monkeypatch.setattr(documents, "_template_digests", lambda: {*map(documents.digest_of, template.split("\n")[::2])})
    edited = template.replace("(none yet)", "(none yet)\n### Mine\n```\n- a\n- a\n```")
    names = ("SOUL.md", "AGENTS.md")
    files = {f"workspace/{name}": edited for name in names} | {"workspace/USER.md": template.replace("\n", " \r\n")}
    contents, left = read(files)
    own = "# Rules\n\n## Notes\n\n### Mine\n```\n- a\n- a\n```\n"
    assert contents.documents == {"SOUL.md": edited, "AGENTS.md": own}
    assert "template" in left["USER.md"]


def test_only_active_tasks_of_the_heartbeat_come(read):
    text = "Be brief.\n## Active Tasks\n- rain\n<!--\n- parked\n-->\n### More\n- tide\n## Completed\n- pay the bill\n"
    contents, left = read({"workspace/HEARTBEAT.md": text})
    assert contents.documents["HEARTBEAT.md"] == "Be brief.\n## Active Tasks\n- rain\n\n### More\n- tide\n"
    assert "HEARTBEAT.md, under Completed" in left


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(read, encoding):
    files = {
        "config.json": json.dumps({"agents": {"defaults": {"timezone": "Asia/Tokyo"}}}, indent=1),
        "workspace/USER.md": "Zoë\nlikes tea\n",
        "workspace/cron/jobs.json": json.dumps(jobs_file({}), indent=1),
        "workspace/memory/history.jsonl": '{"timestamp": "t", "content": "a\\nb\u2028c"}\n\n{"cut\n{"content": ""}\n',
    }
    contents, left = read({name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()})
    assert (contents.documents["USER.md"], contents.history) == ("Zoë\nlikes tea\n", ["[t] a b c (nanobot)"])
    assert (contents.settings.zone, len(contents.jobs)) == ("Asia/Tokyo", 1)
    assert "line 3" in left["memory/history.jsonl, 1 of its lines"]


@pytest.mark.parametrize("name", ["config.json", "workspace/cron/jobs.json"])
@pytest.mark.parametrize("content", ['{"a": }', "[]", b"\0\1", "[" * 100_000, '{"a": "\\ud800"}'], ids=range(5))
def test_broken_json_stops_the_import(read, name, content):
    for at in ("", "workspace"):
        with pytest.raises(RoostError, match=f"{name}: .*nothing was imported"):
            read({name: content}, at)


def test_what_is_not_a_nanobot(read, tmp_path):
    write_files(tmp_path, {"project/AGENTS.md": "x", "project/config.json": {}})
    for path in (tmp_path / "project", tmp_path / "missing", tmp_path / "project/AGENTS.md", "relative", "/\0"):
        with pytest.raises(RoostError, match=r"is not a (directory|folder of nanobot)"):
            read_contents(str(path), "a", {}, Redactor(), Report())


@pytest.mark.parametrize("odd", [None, 1, "x", [1], {"a": 1}, True])
def test_values_of_the_wrong_type(read, odd):
    keys = ("type", "command", "args", "env", "url", "headers", "enabledTools", "toolTimeout", "cwd")
    config = {
        "agents": {"defaults": dict.fromkeys(("workspace", "timezone", "disabledSkills", "model", "modelPreset"), odd)},
        "providers": {"openai": odd},
        "channels": {"telegram": {"enabled": True, "allowFrom": odd}, "slack": odd},
        "gateway": {"heartbeat": {"intervalS": odd}},
        "tools": {"mcpServers": {key: {"command": "c", key: odd} for key in keys} | {"whole": odd}},
    }
    jobs = [{"schedule": odd}, {"payload": odd}, {"schedule": {"kind": "every", "everyMs": odd}, "state": odd}]
    jobs += [{"schedule": DAILY | {"tz": odd}}, {"payload": {"message": "m", "channel": odd, "to": odd}}]
    contents, left = read({"config.json": config, "cron/jobs.json": jobs_file(*jobs)})
    assert len(contents.jobs) + sum(what.startswith("schedule") for what in left) == len(jobs)
    assert len(contents.servers) + sum(what.startswith("MCP") for what in left) == len(keys) + 1


def test_where_the_workspace_is(read, tmp_path):
    write_files(tmp_path, {".nanobot/workspace/SOUL.md": "Original", "notes/SOUL.md": "Elsewhere"})
    for named, soul in (("~/.nanobot/workspace", "Hi\n"), ("/gone", "Hi\n"), ("~/notes", "Elsewhere\n")):
        contents, left = read({"config.json": {"agents": {"defaults": {"workspace": named}}}})
        assert (contents.documents["SOUL.md"], bool(left["warnings"])) == (soul, named == "~/notes")
    assert "config.json" in read({}, "workspace")[1], "the config above it is another workspace's"


def test_links_out_and_special_files_are_listed_and_not_read(read, tmp_path):
    outside = write_files(tmp_path / "outside", {"SKILL.md": "Private", "MEMORY.md": "Private"})
    skills = {f"skills/{name}/SKILL.md": "A skill" for name in ("good", "linking", "looping", "off", "keyed")}
    workspace = write_files(tmp_path / "home/workspace", skills | {"skills/keyed/run": TOKEN, "mine.md": "Mine"})
    links = {"memory": outside, "USER.md": outside / "MEMORY.md", "skills/out": outside, "AGENTS.md": "mine.md"}
    for name, target in (links | {"skills/linking/x": outside / "SKILL.md", "skills/looping/x": "."}).items():
        (workspace / name).symlink_to(target)
    os.mkfifo(workspace / "HEARTBEAT.md")
    config = {"agents": {"defaults": {"disabled_skills": ["off"]}}, "providers": {"groq": {"apiKey": TOKEN}}}
    contents, left = read({"config.json": config})
    assert (contents.documents, list(contents.skills)) == ({"SOUL.md": "Hi\n", "AGENTS.md": "Mine\n"}, ["skills/good"])
    assert all("leads out" in left[name] for name in ("memory/MEMORY.md", "USER.md", "skills/out", "skills/linking"))
    assert "regular file" in left["HEARTBEAT.md"] and "holds a key" in left["skills/keyed"]


def test_jobs(read):
    def to(channel, chat):
        return {"payload": {"message": "m", "originChannel": channel, "originChatId": chat}}

    stored = jobs_file(
        to("slack", "D01") | {"schedule": {"kind": "at", "atMs": SOON_MS}},
        to("websocket", "abc") | {"schedule": DAILY | {"tz": "Asia/Tokyo"}},
        to("discord", "7"),
        {"name": "past", "schedule": {"kind": "at", "atMs": 1000}},
        {"name": "dream", "payload": {"kind": "system_event"}},
        {"name": "seconds", "schedule": {"kind": "cron", "expr": "0 9 * * * 30"}},
        {"name": "far", "schedule": {"kind": "at", "atMs": 10**17}},
        {"id": "deleted"},
        {"id": "disabled"},
    )
    update = {"id": "disabled", "enabled": False, "schedule": {"kind": "every", "every_ms": 60000}} | to("telegram", -5)
    changes = [{"action": "del", "params": {"job_id": "deleted"}}, {"action": "update", "params": update}]
    files = {"workspace/cron/jobs.json": stored, "workspace/cron/action.jsonl": "\n".join(map(json.dumps, changes))}
    contents, left = read(files | {"cron/jobs.json": jobs_file({"name": "stale"})})
    assert [(job.chat, job.timing.tz, job.is_paused) for job in contents.jobs] == [
        ("slack:D01", "Europe/Rome", False),
        ("main", "Asia/Tokyo", False),
        ("discord:7", "Europe/Rome", False),
        ("telegram:-5", "Europe/Rome", True),
    ]
    assert (contents.jobs[0].timing.at, contents.jobs[3].timing.every) == (SOON_MS / 1000, 60)
    assert {what.split('"')[1] for what in left if what.startswith("schedule")} == {"past", "dream", "seconds", "far"}


@pytest.mark.parametrize(
    ("server", "secret"),
    [
        ({"command": "c", "env": {"API_KEY": "hunter-two"}}, "hunter-two"),
        ({"command": "c", "env": {"DB_PASSWORD": 4711}}, "4711"),
        ({"command": "c", "env": {"NOTION": f"ntn_{TOKEN}"}}, TOKEN),
        ({"command": "c", "env": {"A-KEY": f"1{TOKEN}", "A_KEY": f"2{TOKEN}"}}, TOKEN),
        ({"command": "c", "env": {"HEADERS": f'{{"Authorization": "Bearer {TOKEN}", "V": "${{V}}"}}'}}, TOKEN),
        ({"command": "c", "args": ["--api-key", TOKEN, "--port", 80]}, TOKEN),
        ({"command": "c", "args": [f"--token={TOKEN}"]}, TOKEN),
        ({"command": "c", "args": ["-k", TOKEN * 2]}, TOKEN),
        ({"command": "c", "args": ["--header", f"Authorization: Bearer {TOKEN}"]}, TOKEN),
        ({"command": "c", "args": ["postgres://me:swordfish@db/x"]}, "swordfish"),
        ({"url": f"https://a.test/mcp?apiKey={TOKEN}"}, TOKEN),
        ({"url": "https://a.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}, TOKEN),
        ({"url": "https://a.test/mcp", "headers": {"Cookie": f"a=b; session={TOKEN}"}}, TOKEN),
    ],
)
def test_a_credential_becomes_a_variable_that_gives_the_same_server(read, server, secret):
    found = read({"config.json": {"tools": {"mcp_servers": {"s": server}}}})[0].servers["s"]
    assert secret not in json.dumps(found.entry)

    def expanded(entry):
        return expand(parse_servers({"s": entry}).servers["s"], found.secrets | {"V": "v"}, "/w", "/h")

    assert expanded(found.entry) == expanded(server)


def test_the_settings_of_servers(read):
    env = {"TZ": "Europe/Paris", "KEY_FILE": "/etc/key", "MAX_TOKENS": "900", "TOKEN": "${MINE}", "USE_AUTH": "true"}
    env |= {"IMAP_USER": "ada.lovelace1815@example.com", "DB": "production2024db"}  # a secret is masked in every chat
    servers = {
        "a": {"command": "c", "url": "", "env": env, "toolTimeout": 7200, "enabledTools": ["mcp_a_one", "two"]},
        "b": {"type": None, "command": "", "url": "https://a.test/sse/", "enabledTools": ["*"]},
        "c": {"command": "c", "enabledTools": []},
    }
    contents, left = read({"config.json": {"tools": {"mcpServers": servers}}})
    a, b = contents.servers.values()
    assert (a.entry, a.secrets) == (
        {"command": "c", "env": env, "timeout": "7200s", "includeTools": ["one", "two"]},
        {},
    )
    assert "MINE" in a.advice[0] and b.entry == {"type": "sse", "url": "https://a.test/sse/"} and "MCP server c" in left


@pytest.mark.parametrize(
    ("channels", "paired", "owner"),
    [
        ({"telegram": ["42"]}, {}, "telegram:42"),
        ({"telegram": []}, {"telegram": ["42|ada"]}, "telegram:42"),
        ({"telegram": ["42"]}, {"telegram": ["43"]}, None),
        ({"telegram": ["42"], "slack": []}, {}, None),
        ({"telegram": ["42", "*"]}, {}, None),
        ({"telegram": ["ada"]}, {}, None),
        ({"slack": ["U1"]}, {}, None),
    ],
)
def test_only_a_sole_user_becomes_the_owner(read, channels, paired, owner):
    config = {"channels": {name: {"enabled": True, "allowFrom": people} for name, people in channels.items()}}
    contents, left = read({"config.json": config, "pairing.json": {"approved": paired}})
    assert (contents.settings.owner_chat, "memory in chat apps" in left) == (owner, owner is None)


def test_a_zone_that_follows_the_machine_and_a_heartbeat_that_is_off(read):
    defaults = {"timezone": "UTC", "timezoneMode": "auto"}
    contents, _ = read(
        {"config.json": {"agents": {"defaults": defaults}, "gateway": {"heartbeat": {"enabled": False}}}}
    )
    assert contents.settings == (0, None, None)


@pytest.mark.parametrize(("given", "interval"), [({"intervalS": "900"}, 900), ({"enabled": "false"}, 0)])
def test_a_heartbeat_with_values_in_quotes(read, given, interval):
    assert read({"config.json": {"gateway": {"heartbeat": given}}})[0].settings.heartbeat == interval
