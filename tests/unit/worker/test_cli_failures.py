"""What a coding CLI's words, log and command line mean: whose a failure is, what it cost, and how to go on."""

import json
import shlex
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from roost.core.events import SessionIdentified
from roost.core.failures import classify, is_free
from roost.core.models import Usage
from roost.home.profiles import shipped_profiles
from roost.link.hosting import Open
from roost.worker.hosting.resets import reset_time, zone_of
from roost.worker.terminal.hooks import Hook
from roost.worker.terminal.launch import plan
from roost.worker.terminal.logs import Log
from roost.worker.terminal.prompts import without_prompt
from roost.worker.terminal.turn_signals import TurnSignals

FREE, BILLED = True, False
# As Claude Code 2.1.358 and Codex 0.177.3 gave them, with their own name for the error on a second line.
SEEN = [
    ("API Error: Request rejected (429) · Slow down\nrate_limit", "rate_limit", FREE),
    ("API Error: Server is temporarily limiting requests (not your usage limit)\nrate_limit", "rate_limit", FREE),
    ("You've hit your 5-hour limit · resets 2:22am (UTC)\nrate_limit", "usage_limit", FREE),
    ("API Error: 529 Overloaded. This is a server-side issue\nserver_error", "overload", FREE),
    ("API Error: 500 Internal server error. This is a server-side issue\nserver_error", "outage", FREE),
    ("API Error: Connection refused — a firewall may be blocking it (ECONNREFUSED)\nserver_error", "network", FREE),
    ("API Error: Connection lost mid-response.\nserver_error", "broken_reply", BILLED),
    ("API Error: Server error mid-response.\nserver_error", "broken_reply", BILLED),
    ("Credit balance is too low\nbilling_error", "credit", FREE),
    ("Please run /login · API Error: 401 the key was revoked\nauthentication_failed", "login", FREE),
    ("API Error: 400 the connection timed out, said the tool\nunknown", "fatal", FREE),
    ("API Error: Claude's response exceeded the 128000 output token maximum.", "output_limit", BILLED),
    ("API Error: Opus 5.6's safeguards flagged this message", "fatal", BILLED),
    ("exceeded retry limit, last status: 429 Too Many Requests", "rate_limit", FREE),
    ("unexpected status 529 <unknown status code>: Overloaded, url: http://127.0.0.1:401/v1", "overload", FREE),
    ("unexpected status 401 Unauthorized: the key was revoked", "login", FREE),
    ("We\u2019re currently experiencing high demand, which may cause temporary errors.", "overload", FREE),
    ("Selected model is at capacity. Please try a different model.", "overload", FREE),
    ("Quota exceeded. Check your plan and billing details.\nusage_limit_exceeded", "credit", FREE),
    ("You\u2019ve hit your usage limit. Purchase more credits or try again at 2:22 AM.", "usage_limit", FREE),
    ("Connection failed: error sending request", "network", FREE),
    ("stream disconnected before completion: stream closed before response.completed", "broken_reply", BILLED),
    ("stream disconnected before completion: Incomplete response returned, reason: content_filter", "fatal", BILLED),
    ("Incomplete response returned, reason: max_output_tokens", "output_limit", BILLED),
    ('{"error": {"type": "invalid_request_error", "message": "the request was malformed"}}', "fatal", FREE),
]
OTHERS = [
    ("Failed to get response from the AI model; retried 5 times Last error: 429 slow down", "rate_limit", FREE),
    ("Internal error: 401 the key was revoked", "login", FREE),
    ("You've hit your monthly spend limit.", "credit", FREE),
    ("Your workspace is out of credits. Add credits to continue.", "credit", FREE),
    ("Your access token could not be refreshed. Please log out and sign in again.", "login", FREE),
    ("[API Error: You have exhausted your daily quota on this model.]", "usage_limit", FREE),
    ('[API Error: {"error":{"code":503,"message":"Try later"}}]', "overload", FREE),
    ("Response truncated due to token limits.", "output_limit", BILLED),
    ("429 Request too large for gpt-5 on tokens per min", "too_large", FREE),
    ("API Error: 400 prompt is too long: 500 tokens > 400 maximum", "overflow", FREE),
    ("Request timed out", "network", BILLED),
    ("could not read 503 files", None, BILLED),
    ("out of cheese", None, BILLED),
]


@pytest.mark.parametrize(("said", "kind", "free"), SEEN + OTHERS)
def test_a_failure_is_sorted_by_its_words(said, kind, free):
    assert (classify(said), is_free(said)) == (kind, free)


@pytest.mark.parametrize("said", ["please run /login", "the server error field is missing", "status 429"])
def test_the_wording_of_a_cli_does_not_overrule_the_status_of_a_response(said):
    assert classify(said) not in (None, "fatal")
    assert classify(said, 400) == "fatal"


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("resets 3am (UTC)", "2026-12-31 03:00"),
        ("resets 11pm (UTC)", "2026-12-30 23:00"),
        ("resets 12am (UTC)", "2026-12-31 00:00"),
        ("resets 12:30pm (UTC)", "2026-12-31 12:30"),
        ("resets Jan 3, 4:30pm (Europe/Paris)", "2027-01-03 15:30"),
        ("resets Jan 3 at 4pm (America/Argentina/Buenos_Aires)", "2027-01-03 19:00"),
        ("resets 3pm (No/Such_Zone)", "2026-12-31 06:00"),
        ("or try again at 3:05 PM.", "2026-12-31 06:05"),
        ("Access resets at 3:05\u202fPM GMT+9.", "2026-12-31 06:05"),
        ("try again at 15:05", "2026-12-31 06:05"),
        ("try again at Jan 4th, 2027 11:45 AM.", "2027-01-04 02:45"),
        ("try again in 2 hours 5 minutes.", "2026-12-31 00:05"),
        ("try again in 4 days, 1 hour and 1 minute", "2027-01-03 23:01"),
        ("Your quota will reset after 1h30m0s.", "2026-12-30 23:30"),
        ("Please retry in 60000ms.", "2026-12-30 22:01"),
        ("Claude AI usage limit reached|1798761600", "2027-01-01 00:00"),
        ("resets 10pm (UTC)", None),
        ("resets 9:58pm (UTC)", None),
        ("resets Dec 29, 4pm (UTC)", None),
        ("limit reached|1700000000", None),
        ("resets 25:61", None),
        ("resets Feb 30, 4pm", None),
        ("try again in a moment, or retry 3 times", None),
    ],
)
def test_the_end_of_a_limit_is_read_in_the_zone_of_the_cli(said, expected):
    now = datetime(2026, 12, 30, 22, tzinfo=UTC).timestamp()
    found = reset_time(said, now, zone_of({"TZ": "Asia/Tokyo"}))
    assert found == (expected and datetime.fromisoformat(f"{expected}Z").timestamp())


def test_the_end_of_a_limit_across_midnight_a_change_of_clocks_and_an_unknown_zone():
    paris = ZoneInfo("Europe/Paris")
    assert reset_time("resets 11:59pm", datetime(2027, 1, 1, 0, 1, tzinfo=paris).timestamp(), paris) is None
    eve = datetime(2027, 3, 27, 23, tzinfo=paris).timestamp()
    assert reset_time("resets 4am", eve, paris) == eve + 4 * 3600
    assert reset_time("resets 4am", eve, zone_of({"TZ": "XYZ-9"})) is None


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("claude 'fix the bug'", ""),
        ("claude --verbose fix --model opus", "--verbose --model opus"),
        ("claude --append-system-prompt 'be brief' fix", "--append-system-prompt 'be brief'"),
        ("claude --add-dir a b -- fix", "--add-dir a b"),
        ("claude --model=opus -c fix", "--model=opus"),
        ("codex -i a.png b.png --search fix -c x=1", "--search -c x=1"),
        ("codex fork --last fix", ""),
        ("gemini -y -i fix -m pro", "-y -m pro"),
        ("gemini --prompt-interactive=fix --yolo fix", "--yolo"),
        ("opencode project --prompt fix --agent plan", "project --agent plan"),
        ("pi --approve @notes.md fix 'then test' -xt bash", "--approve -xt bash"),
    ],
)
def test_a_resume_keeps_the_settings_of_a_command_line_and_not_its_prompt(given, kept):
    name, *words = shlex.split(given)
    assert without_prompt(words, shipped_profiles()[name]) == shlex.split(kept)


def test_a_stored_command_that_still_holds_its_prompt_resumes_without_it():
    opening = Open(
        **dict.fromkeys(("id", "fingerprint", "dir", "socket"), "x"),
        kind="terminal",
        argv=["claude", "--verbose", "fix it"],
        model=None,
        resume=SessionIdentified("s1", ("claude", "--resume", "s1", "--verbose", "fix it")),
        profile="claude",
        profiles=shipped_profiles(),
        env={},
    )
    assert plan(opening).argv[:5] == ["claude", "--resume", "s1", "--verbose", "--permission-mode"]


def signs_of(path, dialect, rows, earlier=()):
    path.write_text("".join(json.dumps(row) + "\n" for row in earlier))
    log, signs = Log(dialect, str(path), skip_old=True), TurnSignals()
    path.write_text("".join(json.dumps(row) + "\n" for row in (*earlier, *rows)))
    assert log.read(signs)
    return signs


def claude(*stops):
    replies = [{"type": "assistant", "message": {"content": stop, "stop_reason": stop}} for stop in stops]
    return [{"type": "user", "message": {"content": "go"}}, *replies, {"type": "system", "subtype": "turn_duration"}]


def gemini(kind, text):
    rows = [("user", "go"), (kind, text), ("gemini", "Half")]
    return [{"id": kind, "type": kind, "content": text} for kind, text in rows]


@pytest.mark.parametrize(
    ("dialect", "rows", "status", "cause"),
    [
        ("claude", claude("max_tokens"), "limit", None),
        ("claude", claude("tool_use", "refusal"), "failed", None),
        ("gemini", gemini("info", "⚠️  Response truncated due to token limits."), "limit", None),
        ("gemini", gemini("info", "⚠️  Response stopped due to safety reasons."), "failed", None),
        ("gemini", gemini("error", "[API Error: The model is overloaded.]"), "failed", "overload"),
        ("gemini", gemini("error", "An MCP server failed: connection refused"), "failed", None),
    ],
)
def test_a_failure_in_the_log_stands_though_a_stop_hook_fires(tmp_path, dialect, rows, status, cause):
    signs = signs_of(tmp_path / "log", dialect, rows)
    Hook("Stop", last_assistant_message="Half").mark(signs, set())
    ending = signs.failure.ending(None, {})
    assert (ending.status, ending.outage and ending.outage.cause) == (status, cause)


def test_a_reply_that_claude_continued_past_its_limit_is_whole(tmp_path):
    signs = signs_of(tmp_path / "log", "claude", claude("max_tokens", "end_turn"))
    assert (signs.finished, signs.failure, signs.reply_before + signs.reply) == (True, None, "max_tokensend_turn")


def test_codex_s_tokens_are_counted_once_and_those_of_a_cut_call_too(tmp_path):
    def count(last, total):
        counts = {"last_token_usage": last, "total_token_usage": total}
        info = {key: {"input_tokens": tokens, "output_tokens": tokens // 10} for key, tokens in counts.items()}
        return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}

    started, earlier = {"type": "event_msg", "payload": {"type": "task_started"}}, [count(100, 300)]
    assert not signs_of(tmp_path / "log", "codex", [started, count(100, 300)], earlier).usage
    cut = signs_of(tmp_path / "log", "codex", [started, count(0, 350)], earlier)
    assert [report.usage for report in cut.unreported] == [Usage(50, 5)]
