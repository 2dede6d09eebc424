"""The command line and environment of one launch. Hooks are added here, never to the user's own configuration."""

import os
import shlex
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from roost.config.profiles import profile_of
from roost.link.hosting import Open
from roost.worker.tags import SOCKET_VARIABLE
from roost.worker.team.command import ServerCommand
from roost.worker.terminal.dialects import load_dialect
from roost.worker.terminal.prompts import without_prompt

_HERE = Path(__file__).parent


class Launch(NamedTuple):
    """The command line and environment with which a terminal's program is started."""

    argv: list[str]
    env: dict[str, str]
    profile: str | None
    session: str | None  # its id, where that is known from the start


def plan(open_frame: Open) -> Launch:
    """Build the launch from the user's command, the profile's arguments and the dialect's hooks."""
    program, *given = open_frame.argv
    name, session = open_frame.profile, None
    if open_frame.resume:
        session = open_frame.resume.id
        resumer, *given = open_frame.resume.argv
        if resumer != os.path.basename(program):
            program, name = resumer, profile_of(resumer, open_frame.profiles)
    env = {"PATH": os.defpath, "LANG": "C.UTF-8", "TERM": "xterm-256color", "COLORTERM": "truecolor", **open_frame.env}
    env[SOCKET_VARIABLE] = open_frame.socket
    if not name:
        return Launch([program, *given], env, None, session)

    profile = open_frame.profiles[name]
    if open_frame.resume and set(rest := given[len(profile.resume_args) :]) <= set(open_frame.argv):
        given[len(profile.resume_args) :] = without_prompt(rest, profile)  # whichever profile it was stored under
    hook = shlex.join([sys.executable, "-I", "-S", str(_HERE / "hook.py"), open_frame.socket])
    ours = list(profile.args)
    if profile.default_args and not _has(given, profile.default_args):
        ours += profile.default_args
    if profile.session_args and not (session or _has(given, profile.session_args) or _has(given, profile.resume_args)):
        session = str(uuid.uuid4())
        ours += profile.session_args
    if open_frame.model:
        ours += profile.model_args
    values = {"{session}": session or "", "{model}": open_frame.model or "", "{hook}": hook}
    if open_frame.team:
        server = ServerCommand.for_socket(open_frame.socket)
        ours += profile.team_args
        values |= {"{server_json}": server.as_json(), "{server_toml}": server.as_toml()}
    for placeholder, value in values.items():
        ours = [word.replace(placeholder, value) for word in ours]
    ours += load_dialect(profile.hooks)().install_hooks(hook, env, given)
    # After the user's own words, which may name a subcommand, but ahead of a `--`.
    cut = given.index("--") if "--" in given else len(given)
    return Launch([program, *given[:cut], *ours, *given[cut:]], env, name, session)


def resume_argv(open_frame: Open, name: str, session: str, submitted: object = None) -> tuple[str, ...]:
    """Return the command that resumes a conversation: the original one, without its first prompt.

    `submitted` is a prompt that the CLI submitted by itself. A CLI that was typed into a shell has no arguments to
    keep.
    """
    profile = open_frame.profiles[name]
    program, *given = open_frame.argv if name == open_frame.profile else profile.programs[:1]
    for option in (profile.resume_args, profile.session_args):
        given = _without(given, option)
    kept = without_prompt(given, profile)
    if kept == given:  # its profile may not know the option that comes before the prompt
        kept = [word for word in given if word != submitted]
    return os.path.basename(program), *(word.replace("{session}", session) for word in profile.resume_args), *kept


def _has(given: list[str], option: Sequence[str]) -> bool:
    return any(word.partition("=")[0] in option[:1] for word in given)


def _without(given: list[str], option: Sequence[str]) -> list[str]:
    """Return the arguments without that option and its value."""
    for at, word in enumerate(given):
        if word.partition("=")[0] in option[:1]:
            has_value = "=" not in word and not "".join(given[at + 1 : at + 2]).startswith("-")
            return [*given[:at], *given[at + 1 + has_value :]]
    return given
