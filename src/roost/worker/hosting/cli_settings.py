"""Reads a coding CLI's own settings, which may be missing or malformed. It blocks."""

import contextlib
import json
import os
import stat
import tomllib
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from roost.core import limits

_FILE_BYTES = 16 * limits.MIB  # Claude Code keeps a record of every project in one file


def read_settings(path: str, parse: Callable[[str], object] = json.loads) -> object:
    """Return a file's content, or None if it is missing, too large, malformed or not a regular file."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)) as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode) or found.st_size > _FILE_BYTES:
                return None
            return parse(file.read(found.st_size).decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError):
        return None


def value_at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def claude_settings(env: Mapping[str, str], directory: str | None) -> list[object]:
    """Return the user's settings and then the project's."""
    files = [f"{env.get('CLAUDE_CONFIG_DIR') or env.get('HOME', '/nonexistent') + '/.claude'}/settings.json"]
    files += [f"{directory}/.claude/{name}.json" for name in ("settings", "settings.local") if directory]
    return [read_settings(file) for file in files]


def codex_setting(env: Mapping[str, str], argv: Sequence[str]) -> Callable[..., object]:
    """Return a function that looks a key up as Codex does: on its command line, in its profile, then in its config."""
    folder = env.get("CODEX_HOME") or f"{env.get('HOME', '/nonexistent')}/.codex"
    layers: list[Any] = [config := read_settings(f"{folder}/config.toml", tomllib.loads)]
    words = [part for word in argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    options = list(pairwise(words))
    if profile := next((name for flag, name in options if flag in ("-p", "--profile")), value_at(config, "profile")):
        layers += (
            value_at(config, "profiles", str(profile)),
            read_settings(f"{folder}/{profile}.config.toml", tomllib.loads),
        )
    for key, _, value in (setting.partition("=") for flag, setting in options if flag in ("-c", "--config")):
        for text in (value, json.dumps(value)):  # what is not TOML is a string
            with contextlib.suppress(ValueError):
                layers.append(tomllib.loads(f"{key}={text}"))
                break
    return lambda *keys: next((found for layer in reversed(layers) if (found := value_at(layer, *keys))), None)
