"""The command line and environment of one launch. Hooks are added here, never to the user's own configuration."""

import hashlib
import json
import os
import shlex
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from roost.config.profiles import Profile, profile_of
from roost.link.hosting import Open
from roost.worker.tags import SOCKET_VARIABLE
from roost.worker.team.command import Command
from roost.worker.terminal.prompts import without_prompt

_HERE = Path(__file__).parent
_CLAUDE_EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PermissionRequest"),
    *("PostToolUse", "PostToolUseFailure", "Stop", "StopFailure"),
)
_CODEX_EVENTS = {
    "UserPromptSubmit": "user_prompt_submit",
    "PermissionRequest": "permission_request",
    "Stop": "stop",
    "Interrupt": "interrupt",
}


class Launch(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    profile: str | None
    session: str | None  # its id, where that is known from the start


def plan(opening: Open) -> Launch:
    program, *given = opening.argv
    name, session = opening.profile, None
    if opening.resume:
        session = opening.resume.id
        resumer, *given = opening.resume.argv
        if resumer != os.path.basename(program):
            program, name = resumer, profile_of(resumer, opening.profiles)
    env = {"PATH": os.defpath, "LANG": "C.UTF-8", "TERM": "xterm-256color", "COLORTERM": "truecolor", **opening.env}
    env[SOCKET_VARIABLE] = opening.socket
    if not name:
        return Launch([program, *given], env, None, session)

    profile = opening.profiles[name]
    if opening.resume and set(rest := given[len(profile.resume_args) :]) <= set(opening.argv):
        given[len(profile.resume_args) :] = without_prompt(rest, profile)  # whichever profile it was stored under
    hook = shlex.join([sys.executable, "-I", "-S", str(_HERE / "hook.py"), opening.socket])
    ours = list(profile.args)
    if profile.default_args and not _has(given, profile.default_args):
        ours += profile.default_args
    if profile.session_args and not (session or _has(given, profile.session_args) or _has(given, profile.resume_args)):
        session = str(uuid.uuid4())
        ours += profile.session_args
    ours += profile.model_args if opening.model else ()
    values = {"{session}": session or "", "{model}": opening.model or "", "{hook}": hook}
    if opening.team:
        server = Command.for_socket(opening.socket)
        ours += profile.team_args
        values |= {"{server_json}": server.as_json(), "{server_toml}": server.as_toml()}
    for placeholder, value in values.items():
        ours = [word.replace(placeholder, value) for word in ours]
    ours += _wire_hooks(profile, hook, env, given)
    # After the user's own words, which may name a subcommand, but ahead of a `--`.
    cut = given.index("--") if "--" in given else len(given)
    return Launch([program, *given[:cut], *ours, *given[cut:]], env, name, session)


def resume_argv(opening: Open, name: str, session: str, submitted: object = None) -> tuple[str, ...]:
    """The same command as before, on that conversation, less its prompt. `submitted` is one that nobody has typed.

    A CLI that was typed into a shell has no arguments to keep.
    """
    profile = opening.profiles[name]
    program, *given = opening.argv if name == opening.profile else profile.programs[:1]
    for option in (profile.resume_args, profile.session_args):
        given = _without(given, option)
    kept = without_prompt(given, profile)
    if kept == given:  # its profile may not know the option that comes before the prompt
        kept = [word for word in given if word != submitted]
    return os.path.basename(program), *(word.replace("{session}", session) for word in profile.resume_args), *kept


def _has(given: list[str], option: Sequence[str]) -> bool:
    return any(word.partition("=")[0] in option[:1] for word in given)


def _without(given: list[str], option: Sequence[str]) -> list[str]:
    """Less that option and its value."""
    for at, word in enumerate(given):
        if word.partition("=")[0] in option[:1]:
            has_value = "=" not in word and not "".join(given[at + 1 : at + 2]).startswith("-")
            return [*given[:at], *given[at + 1 + has_value :]]
    return given


def _wire_hooks(profile: Profile, hook: str, env: dict[str, str], given: list[str]) -> list[str]:
    match profile.hooks:
        case "claude" if _has(given, ["--settings"]):  # it reads only the last, so ours would replace the user's
            env["ROOST_HOOK"] = hook
            return ["--plugin-dir", str(_HERE / "claude_plugin")]
        case "claude":
            handlers = [{"hooks": [{"type": "command", "command": hook}]}]
            return ["--settings", json.dumps({"hooks": dict.fromkeys(_CLAUDE_EVENTS, handlers)})]
        case "codex":
            return _codex_hooks(hook)
        case "pi":
            return ["-e", str(_HERE / "pi_extension.js")]
        case "opencode":
            try:
                config = json.loads(env.get("OPENCODE_CONFIG_CONTENT") or "{}")
                config["plugin"] = [*config.get("plugin", ()), (_HERE / "opencode_plugin.js").as_uri()]
            except (ValueError, TypeError, AttributeError):
                return []  # the user's own is not plain JSON, and matters more than our plugin
            env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    return []


def _codex_hooks(hook: str) -> list[str]:
    """Codex runs only hooks whose hash is trusted. These are trusted for this launch, and no others with them."""
    arguments, trusted = [], []
    for event, key in _CODEX_EVENTS.items():
        arguments += [
            "-c",
            f'hooks.{event}=[{{hooks=[{{type="command",command={json.dumps(hook, ensure_ascii=False)}}}]}}]',
        ]
        handler = {"async": False, "command": hook, "timeout": 1 if key == "interrupt" else 600, "type": "command"}
        canonical = json.dumps({"event_name": key, "hooks": [handler]}, separators=(",", ":"), ensure_ascii=False)
        digest = hashlib.sha256(canonical.encode()).hexdigest()
        trusted.append(f'"/<session-flags>/config.toml:{key}:0:0"={{trusted_hash="sha256:{digest}"}}')
    return [*arguments, "-c", f"hooks.state={{{','.join(trusted)}}}"]
