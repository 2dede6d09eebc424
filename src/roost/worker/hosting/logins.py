"""Tells whether a coding CLI pays by a subscription, from its variables and files. These functions block.

In doubt the answer is no, since a bill must not be shown as notional.
"""

import os
import re
import sys
import tomllib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from roost.core import kinds
from roost.link.hosting import Open
from roost.worker.hosting.cli_settings import claude_settings, read_settings, value_at

_CLAUDE_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
# Arguments that may make a CLI pay in another way than its files say.
_OVERRIDES = {"claude": r"--(bare|settings)(=|$)", "codex": r"(-p|--profile|--oss)(=|$)|.*\bmodel_providers?[.=]"}


class _Start(NamedTuple):
    """How a CLI is started."""

    env: Mapping[str, str]
    has_screen: bool
    directory: str | None

    def folder(self, variable: str, in_home: str = "") -> str:
        """Return the folder that a variable names, or else the one in the home."""
        return self.env.get(variable) or os.path.join(self.env.get("HOME") or "/nonexistent", in_home)


def uses_subscription(
    profile_name: str | None, env: Mapping[str, str], *, has_screen: bool = True, directory: str | None = None
) -> bool:
    """Whether the CLI, started with these variables, pays by a subscription's login and not by a key. Never raises.

    `has_screen` is false over ACP, where a CLI cannot ask which to use. `directory` may hold a project's settings.
    """
    judge = _JUDGES.get(profile_name or "")
    return bool(judge and judge(_Start(env, has_screen, directory)))


def is_notional(open_frame: Open) -> bool:
    """Whether a subscription pays for what this program spends. The answer changes when someone logs in or out."""
    overrides = _OVERRIDES.get(open_frame.profile or "")
    if overrides and any(re.match(overrides, word) for word in open_frame.argv):
        return False
    has_screen = kinds.traits_of(open_frame.kind).has_screen
    return uses_subscription(open_frame.profile, open_frame.env, has_screen=has_screen, directory=open_frame.dir)


def _claude(start: _Start) -> bool:
    folder = start.folder("CLAUDE_CONFIG_DIR", ".claude")
    state = read_settings(f"{start.folder('CLAUDE_CONFIG_DIR')}/.claude.json")
    env: dict[str, Any] = dict(start.env)
    for settings in claude_settings(start.env, start.directory):
        if value_at(settings, "apiKeyHelper"):
            return False
        env |= variables if isinstance(variables := value_at(settings, "env"), dict) else {}
    if env.get("ANTHROPIC_AUTH_TOKEN") or any(_is_on(env.get(f"CLAUDE_CODE_USE_{name}")) for name in _CLAUDE_CLOUDS):
        return False
    # Any approval counts, since the variable may hold a token in place of the key that was approved.
    if env.get("ANTHROPIC_API_KEY") and (not start.has_screen or value_at(state, "customApiKeyResponses", "approved")):
        return False
    if env.get("CLAUDE_CODE_OAUTH_TOKEN"):
        return True
    if login := value_at(read_settings(f"{folder}/.credentials.json"), "claudeAiOauth"):
        scopes = value_at(login, "scopes")  # a login to the Console lacks this one, and pays by a key
        return bool(value_at(login, "accessToken")) and isinstance(scopes, list) and "user:inference" in scopes
    billing = value_at(state, "oauthAccount", "billingType")  # on macOS, the login itself is in the Keychain
    return sys.platform == "darwin" and isinstance(billing, str) and "subscription" in billing


def _codex(start: _Start) -> bool:
    folder = start.folder("CODEX_HOME", ".codex")
    config, login = read_settings(f"{folder}/config.toml", tomllib.loads), read_settings(f"{folder}/auth.json")
    if isinstance(name := value_at(config, "model_provider"), str) and name != "openai":
        provider = value_at(config, "model_providers", name)
        if value_at(provider, "env_key") or not value_at(provider, "requires_openai_auth"):
            return False
    mode = value_at(login, "auth_mode") or ("apikey" if value_at(login, "OPENAI_API_KEY") else "chatgpt")
    return mode == "chatgpt" and bool(value_at(login, "tokens", "access_token"))


def _gemini(start: _Start) -> bool:
    settings = read_settings(f"{start.folder('GEMINI_CLI_HOME')}/.gemini/settings.json")
    if chosen := value_at(settings, "security", "auth", "selectedType"):
        return chosen == "oauth-personal"
    return start.env.get("GOOGLE_GENAI_USE_GCA") == "true"


_JUDGES: dict[str, Callable[[_Start], bool]] = {"claude": _claude, "codex": _codex, "gemini": _gemini}


def _is_on(value: object) -> bool:
    return isinstance(value, str | int) and str(value).strip().lower() in ("1", "true", "yes", "on")
