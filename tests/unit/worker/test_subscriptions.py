"""Whether a CLI pays by a subscription, for each arrangement of its variables and files."""

import json
import os
import sys

import pytest

from roost.worker.hosting.logins import uses_subscription

CREDENTIALS = {"claudeAiOauth": {"accessToken": "dummy", "scopes": ["user:inference"]}}
CLAUDE = {".claude/.credentials.json": CREDENTIALS}
CONSOLE = {".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "dummy", "scopes": ["org:create_api_key"]}}}
APPROVED = {".claude.json": {"customApiKeyResponses": {"approved": ["another-key"]}}}
REJECTED = {".claude.json": {"customApiKeyResponses": {"approved": [], "rejected": ["dummy"]}}}
KEY, TOKEN = {"ANTHROPIC_API_KEY": "dummy"}, {"CLAUDE_CODE_OAUTH_TOKEN": "dummy"}
TOKENS = {"tokens": {"access_token": "dummy"}}
CODEX = {".codex/auth.json": TOKENS}
PROVIDER = 'model_provider = "own"\n[model_providers.own]\n'
GEMINI = {".gemini/settings.json": {"security": {"auth": {"selectedType": "oauth-personal"}}}}
GEMINI_KEY = {".gemini/settings.json": {"security": {"auth": {"selectedType": "gemini-api-key"}}}}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("profile", "files", "env", "expected"),
    [
        ("claude", {}, {}, False),
        ("claude", {}, KEY, False),
        ("claude", {}, TOKEN, True),
        ("claude", CLAUDE, {}, True),
        ("claude", CONSOLE, {}, False),
        ("claude", CLAUDE | APPROVED, {}, True),
        ("claude", CLAUDE | APPROVED, KEY, False),
        ("claude", APPROVED, KEY | TOKEN, False),
        ("claude", CLAUDE | REJECTED, KEY, True),
        ("claude", CLAUDE, {"ANTHROPIC_AUTH_TOKEN": "dummy"}, False),
        ("claude", CLAUDE, {"CLAUDE_CODE_USE_BEDROCK": "1"}, False),
        ("claude", CLAUDE, {"CLAUDE_CODE_USE_BEDROCK": "0", "CLAUDE_CODE_USE_POWERSHELL_TOOL": "1"}, True),
        ("claude", CLAUDE | {".claude/settings.json": {"apiKeyHelper": "echo dummy"}}, {}, False),
        ("claude", CLAUDE | {".claude/settings.json": {"env": {"ANTHROPIC_AUTH_TOKEN": "dummy"}}}, {}, False),
        ("codex", {}, {"OPENAI_API_KEY": "dummy"}, False),
        ("codex", CODEX, {"OPENAI_API_KEY": "dummy"}, True),
        ("codex", {".codex/auth.json": TOKENS | {"OPENAI_API_KEY": "dummy"}}, {}, False),
        ("codex", {".codex/auth.json": TOKENS | {"OPENAI_API_KEY": "dummy", "auth_mode": "chatgpt"}}, {}, True),
        ("codex", {".codex/auth.json": TOKENS | {"auth_mode": "apikey"}}, {}, False),
        ("codex", CODEX | {".codex/config.toml": PROVIDER + 'env_key = "OWN_KEY"'}, {}, False),
        ("codex", CODEX | {".codex/config.toml": PROVIDER + "requires_openai_auth = true"}, {}, True),
        ("gemini", GEMINI, {"GEMINI_API_KEY": "dummy"}, True),
        ("gemini", GEMINI_KEY, {"GOOGLE_GENAI_USE_GCA": "true"}, False),
        ("gemini", {}, {"GOOGLE_GENAI_USE_GCA": "true"}, True),
        ("pi", CLAUDE, TOKEN, False),
        (None, CLAUDE, TOKEN, False),
    ],
)
def test_what_takes_precedence(tmp_path, profile, files, env, expected):
    write(tmp_path, files)
    assert uses_subscription(profile, {"HOME": str(tmp_path), **env}) is expected


@pytest.mark.parametrize(
    ("profile", "variable", "files"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", {".credentials.json": CREDENTIALS}),
        ("codex", "CODEX_HOME", {"auth.json": TOKENS}),
        ("gemini", "GEMINI_CLI_HOME", GEMINI),
    ],
)
def test_a_variable_moves_the_files(tmp_path, profile, variable, files):
    write(tmp_path / "moved", files)
    assert uses_subscription(profile, {"HOME": str(tmp_path), variable: str(tmp_path / "moved")})
    write(tmp_path, CLAUDE | CODEX | GEMINI)
    assert not uses_subscription(profile, {"HOME": str(tmp_path), variable: str(tmp_path / "empty")})


def test_claude_uses_any_key_where_it_cannot_ask(tmp_path):
    write(tmp_path, CLAUDE | REJECTED)
    assert not uses_subscription("claude", {"HOME": str(tmp_path), **KEY}, has_screen=False)
    assert uses_subscription("claude", {"HOME": str(tmp_path)}, has_screen=False)


def test_a_project_can_give_claude_a_key(tmp_path):
    write(tmp_path, CLAUDE | {"project/.claude/settings.local.json": {"apiKeyHelper": "echo dummy"}})
    assert not uses_subscription("claude", {"HOME": str(tmp_path)}, directory=str(tmp_path / "project"))


@pytest.mark.parametrize(("platform", "expected"), [("darwin", True), ("linux", False)])
def test_only_macos_has_a_login_outside_the_files(tmp_path, monkeypatch, platform, expected):
    write(tmp_path, {".claude.json": {"oauthAccount": {"billingType": "stripe_subscription"}}})
    monkeypatch.setattr(sys, "platform", platform)
    assert uses_subscription("claude", {"HOME": str(tmp_path)}) is expected


ODD_FILES = {
    "pipe": os.mkfifo,
    "folder": os.mkdir,
    "endless": lambda path: path.symlink_to("/dev/zero"),
    "loop": lambda path: path.symlink_to(path),
    "binary": lambda path: path.write_bytes(b"\xff\x00\xfe"),
    "deep": lambda path: path.write_text("a = " * (path.suffix == ".toml") + "[" * 100_000),
    "huge": lambda path: (path.touch(), os.truncate(path, 2**36)),
    "list": lambda path: path.write_text("[1]"),
    "wrong types": lambda path: path.write_text('{"env": 1, "claudeAiOauth": 1, "tokens": [], "security": "x"}'),
}


@pytest.mark.parametrize("odd", ODD_FILES)
def test_odd_files_are_no_login(tmp_path, odd):
    for name in (*CLAUDE, *APPROVED, *CODEX, *GEMINI, ".claude/settings.json", ".codex/config.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        ODD_FILES[odd](tmp_path / name)
    for env in ({"HOME": str(tmp_path)}, {"HOME": "a\0b"}, {}):
        assert not any(uses_subscription(profile, env) for profile in ("claude", "codex", "gemini"))
