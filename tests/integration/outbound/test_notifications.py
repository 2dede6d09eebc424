"""Notifications, against a receiver on loopback and commands of the test's own."""

import contextlib
import json
import shlex
import sqlite3

import psutil
import pytest

from chat_services import DROP, SECRET, leaks, notices
from fake_cli import create, install, say
from harness import FAKE_ACP, kill, until
from paths import DOCS
from roost.core import limits
from roost.home.files import load_config
from roost.home.layout import Home
from roost.testing import HttpError, call

HOSTILE = '--help <b>é</b> \\n "$(touch pwned)" `x`\r\nX-Header: 1'


def test_each_cause_reaches_each_kind_of_target_once_and_history_is_not_told(roost, hook):
    roost.run("Before there was a target.", name="old")
    (desktop := roost.outside / "notify-send").write_text(f"#!/bin/sh\nprintf '%s\\0' \"$@\" >> '{roost.outside}/args'")
    desktop.chmod(0o755)
    (roost.outside / "osascript").symlink_to(desktop)
    roost.configure(f"""{hook.config}
        [notify.ntfy]
        url = "{hook.url}/topic"
        on = ["finished"]
        [notify.desktop]
        path = "{roost.outside}"
        on = ["needs_person"]
        [notify.command]
        command = '''cd {shlex.quote(str(roost.outside))}; cat >> stdin; echo "$ROOST_NOTICE_TEXT" >> variable'''
        group = "night"
        """)
    asked = roost.run(call("exec", command=HOSTILE), "é" * 5000, approval="ask", group="night")
    assert [notice["request"] for notice in notices(roost, hook)] == [asked.request]
    roost.fleet.deny(asked.request)
    roost.wait(asked.id)
    roost.wait(roost.fleet.send("a", "/status").id)
    roost.run(HttpError(400, "no such thing"), name="b")
    roost.run(call("list_dir", path="."), name="c", max_steps=1)
    roost.model.script = lambda request: (
        call("spawn", task="help") if (request.prompt, request.step) == ("go", 0) else "Ok."
    )
    roost.run(name="parent")
    roost.run(HttpError(401), name="d")
    roost.fleet.start("d")  # which is refused again
    until(lambda: len(roost.events("message.blocked", "d")) == 2)

    told = notices(roost, hook)
    assert [(notice["cause"], notice["agent"], notice["status"]) for notice in told] == [
        *(("needs_person", "a", None), ("finished", "a", "ok"), ("failed", "b", "failed")),
        *(("cap", "c", "limit"), ("finished", "parent", "ok"), ("needs_person", "d", None)),
    ]
    assert told[0]["text"] == HOSTILE
    long, short = (json.loads(body) for _, body in hook.taken["/"])
    assert (short["topic"], short["title"]) == ("topic", "parent finished")
    assert len(long["message"].encode()) <= 4096 and "characters left out" in long["message"]
    arguments = (roost.outside / "args").read_text().split("\0")
    title, body = arguments[arguments.index("--") + 1 :][:2]
    assert title == "a needs approval to run:" and "$(touch pwned)" in body
    assert psutil.MACOS or body.startswith("--help &lt;b&gt;é&lt;/b&gt; \\\\n")
    assert [json.loads(line)["text"] for line in (roost.outside / "stdin").open()] == [HOSTILE, "é" * 5000]
    assert "$(touch pwned)" in (roost.outside / "variable").read_text() and not (roost.outside / "pwned").exists()
    assert {outlet.state for outlet in roost.fleet.outlets()} == {"ok"}
    assert leaks(roost, SECRET) == []


@pytest.mark.parametrize("cap", ["budget_usd", "daily_budget_usd"])
def test_a_schedule_that_reaches_a_cap_sends_one_notification(roost, hook, cap):
    priced = '[prices."openai:scripted"]\ninput = 0\noutput = 4000\n'  # $0.08 a call
    roost.configure(f"max_tokens = 20\n{cap} = 1\n{priced}{hook.config}")
    fleet = roost.fleet
    fleet.create("a")
    schedule = fleet.schedule("a", "report", every="1d")
    statuses = [roost.wait(fleet.run_schedule(schedule.id).id).status for _ in range(13)]
    assert statuses == ["ok"] * 12 + ["limit"]
    roost.model.script = [HttpError(401)]
    assert roost.wait(fleet.run_schedule(schedule.id).id).status == "limit"
    assert len(roost.model.requests) == 12
    (notice,) = notices(roost, hook)
    assert notice["cause"] == "cap"
    assert fleet.schedules()[0].paused == ("schedule is paused" in notice["text"]) == (cap == "budget_usd")


def test_a_notification_outlives_a_crash_an_outage_and_a_rate_limit(roost, hook):
    roost.configure(hook.config)
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": "after:message.ended:1"})["pid"])
    roost.spawn("Done.")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    assert hook.calls == []
    hook.faults["/hook"] += [DROP, 429, 307]
    kill(supervisor.pid)
    until(lambda: "HTTP 429" in (roost.fleet.outlets()[0].error or ""))
    roost.kill_supervisor()
    assert [notice["text"] for notice in notices(roost, hook)] == ["Done."]
    _, limited, after, _ = hook.times_of("/hook")
    assert after - limited >= 2
    assert len({body for _, body, _ in hook.calls}) == 1
    assert hook.times_of("/elsewhere") == []


@pytest.mark.limit("OUTBOX_POSTS")
def test_a_failing_target_is_visible_holds_up_no_other_and_stays_bounded(roost, hook):
    assert "no targets" in roost.cli("notify").stderr
    assert "roost notify add" in roost.cli("notify", "test", code=2).stderr
    ntfy = f'[notify.ntfy]\nurl = "{hook.url}/topic"\ntoken_env = "NTFY_TOKEN"\n'
    roost.configure(ntfy + "[notify.command]\ncommand = 'true'\non = ['needs_person']")
    assert "roost secret set NTFY_TOKEN" in roost.cli("notify", "test", code=1).stderr
    roost.env["NTFY_TOKEN"], hook.status = "tk_dummy0123456789", 403
    assert "HTTP 403: no, Bearer [key hidden]" in roost.cli("notify", "test", "ntfy", code=1).stderr

    asked = roost.run(call("ask_user", question="Which?"), name="asker")
    fleet, roost.model.script = roost.fleet, ["Done."]
    fleet.create("a")
    for number in range(limits.OUTBOX_POSTS + 4):
        last = fleet.send("a", "go", chat=str(number // 10))
    roost.wait(last.id)
    roost.wait("a")
    failing, other = roost.json("notify")
    assert (failing["state"], failing["waiting"], failing["failed"]) == ("failing", limits.OUTBOX_POSTS, 2 + 5)
    assert (other["state"], other["waiting"]) == ("ok", 0)
    assert "waiting" in roost.cli("notify", "outbox").stdout

    hook.status = 200
    roost.cli("notify", "test")
    until(lambda: any(asked.request.encode() in body for _, body in hook.taken["/"]), "the request, which was kept")
    roost.configure("")
    until(lambda: fleet.outlets() == [] and fleet.outbox(last=1)[0].state != "waiting")
    assert leaks(roost, roost.env["NTFY_TOKEN"]) == []


def test_programs_are_told_of_and_neither_a_restore_nor_a_decided_request_is(roost, hook):
    roost.configure(hook.config)
    roost.run("Done.")
    roost.fleet.snapshot("a", roost.outside / "a.tar")
    roost.fleet.restore(roost.outside / "a.tar", name="copy")
    roost.fleet.create("looping", kind="terminal", program="false", restart_policy="always", max_restarts=0)
    until(lambda: len(notices(roost, hook)) == 2)
    roost.fleet.create("cli", kind="terminal", program="cat")
    report = {"target": "cli", "source": "custom:test", "state": "blocked", "blocked_reason": "authentication"}
    roost.fleet.report(report | {"agent": "cat", "ttl_ms": 60000})
    until(lambda: len(notices(roost, hook)) == 3)
    (roost.work / "loop.py").write_text("import roost\nclass Loop(roost.Agent):\n    def run(self): 1 / 0")
    roost.fleet.create("class", kind="python", program=f"{roost.work}/loop.py:Loop")
    until(lambda: len(notices(roost, hook)) == 4)
    (roost.work / "idle.py").write_text(
        "import roost\nclass Idle(roost.Agent):\n    def run(self): self.stopping.wait()"
    )
    kill(roost.fleet.create("killed", kind="python", program=f"{roost.work}/idle.py:Idle").worker_pid)
    until(lambda: len(notices(roost, hook)) == 5)
    (roost.work / "bad.py").write_text("import roost\nclass Bad(roost.Agent):\n    def handle(self, _): 1 / 0")
    roost.run(name="bad", kind="python", program=f"{roost.work}/bad.py:Bad")
    until(lambda: len(notices(roost, hook)) == 6)
    roost.fleet.restart()
    hook.status = 503
    asked = roost.run(name="acp", text="exec true", kind="acp", program=shlex.join(FAKE_ACP), approval="ask")
    roost.fleet.approve(asked.request)
    roost.wait(asked.id)
    hook.status = 200
    assert [notice["title"] for notice in notices(roost, hook)] == [
        *("a finished", "looping was given up", "cli needs you (authentication)"),
        *("class crashed", "killed crashed", "bad ended failed", "acp finished"),
    ]


def test_a_cli_that_waits_for_a_key_or_shows_a_dialog_needs_a_person(roost, hook):
    roost.configure(hook.config)
    install(roost, profile=True)
    roost.env["TUI_API_KEY"] = key = "dummy-key-of-the-cli"
    create(roost, "tui", stopped=True)
    del roost.env["TUI_API_KEY"]
    roost.fleet.down()
    for _ in range(2):
        assert say(roost, "confuse").reason == "authentication"
        roost.fleet.restart()
    roost.env["TUI_API_KEY"] = key
    until(lambda: roost.fleet.requests())
    blocked, asking = notices(roost, hook)
    assert blocked["title"] == "a is blocked on authentication" and "TUI_API_KEY" in blocked["text"]
    assert "may not be all" in asking["title"]


def edit_database(roost, statement):
    roost.fleet.down()
    with contextlib.closing(sqlite3.connect(roost.home / "roost.db")) as db, db:
        db.execute(statement)


def test_a_bug_in_posting_costs_neither_the_agents_commit_nor_later_posts(roost, hook):
    roost.configure(hook.config)
    hook.status = 503
    roost.run("Garbled.")
    edit_database(roost, "UPDATE outbox SET body = '{}'")
    refusal = "WHEN new.body LIKE '%Refused.%' BEGIN SELECT raise(ABORT, 'a constraint'); END"
    edit_database(roost, f"CREATE TRIGGER bug BEFORE INSERT ON outbox {refusal}")
    hook.status = 200
    assert roost.run("Refused.", name="b").status == "ok"
    roost.run("Done.", name="c")
    assert [notice["text"] for notice in notices(roost, hook)] == ["Done."]
    assert "a bug in Roost" in roost.fleet.outbox()[0].error
    roost.fleet.down()
    log = roost.home / "roost.log"
    assert log.read_text().count("Traceback") == 2
    log.write_text("")  # any other test fails on one


@pytest.mark.limit("OUTBOX_S")
def test_status_and_doctor_name_a_failing_target_and_a_day_asleep_costs_no_post(roost, hook):
    roost.configure(f'{hook.config}[channels.telegram]\nbase_url = "{hook.url}"')
    hook.status = 503
    roost.run("Done.")
    until(lambda: roost.fleet.outbox()[0].error)
    for said in (roost.cli("status").stderr, roost.cli("doctor").stdout):
        assert "notify.webhook and channels.telegram are failing; `roost notify` says why" in said

    a_day_later = f"UPDATE outbox SET created_at = created_at - {limits.OUTBOX_S}"
    edit_database(roost, a_day_later)
    hook.status = 200
    roost.configure(hook.config)
    assert [notice["text"] for notice in notices(roost, hook)] == ["Done."]
    assert roost.fleet.status().warnings == []

    hook.status = 503
    roost.run("Too late.", name="b")
    edit_database(roost, a_day_later)
    until(lambda: roost.fleet.outbox()[-1].state == "failed")
    assert "for a day: HTTP 503" in roost.fleet.outbox()[-1].error


def test_the_daily_budget_is_told_once_for_the_whole_fleet(roost, hook):
    roost.configure(f'daily_budget_usd = 0.01\n[prices."openai:scripted"]\ninput = 0\noutput = 4000\n{hook.config}')
    roost.model.script = lambda _: call("list_dir", path=".")
    assert [roost.run(name=name).status for name in "ab"] == ["limit"] * 2
    assert [notice["cause"] for notice in notices(roost, hook)] == ["cap"]


def test_the_demo_takes_the_users_config_but_tells_no_one(roost, hook):
    (roost.home / "prompt.md").write_text("Be brief, café.")
    roost.env["TELEGRAM_BOT_TOKEN"] = "1:a-dummy-token"
    roost.configure(f"""system_prompt_file = "prompt.md"
        channels.telegram = {{ base_url = "{hook.url}" }}
        env = {{ ODD = "😀\\u007f\\n\\"" }}
        [providers.mine]
        api = "openai-chat"
        base_url = "{roost.env["OPENAI_BASE_URL"]}"
        api_key_env = "OPENAI_API_KEY"
        [prices."mine:lazy"]
        input = 1e-7
        output = 2
        {hook.config}""")
    roost.cli("demo", "--model", "mine:lazy", code=1)
    assert hook.calls == [] and "Be brief, café." in str(roost.model.requests[-1].body)


def test_the_manuals_examples_load(tmp_path):
    blocks = (DOCS / "guides/notifications.md").read_text().split("```toml")[1:]
    (tmp_path / "config.toml").write_text("".join(block.partition("```")[0] for block in blocks))
    config = load_config(Home(tmp_path))
    assert ([*config.notify], [*config.channels]) == (["night"], ["slack"])
