"""Drafts a roost.toml from the files at the top of a repository."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from roost.config.toml_file import as_toml
from roost.home.files import read_text

_Read = Callable[[str], str | None]  # the text of a file, "" for a folder, or None if it is missing

_HEADING = """\
# Settings for the agents that work in this repository. Any spec field may stand here, and flags win.
# It can run commands, so run `roost trust` after each change.
"""
_SUGGESTIONS = {
    "setup": '# setup = "…"  # makes a new worktree ready for work',
    "check": '# check = "…"  # has to pass for a task to end ok',
    "copy": '# copy = [".env"]  # ignored files that a worktree needs',
    "runtime": '# runtime = "sandbox"  # isolated, so that it needs no approvals; add network = true for downloads',
    "approval": '# approval = "auto"  # or else: no approvals, and all of your own rights',
}
_TABLES = "[merge]\n# squash = true  # one commit for each task\n"


class _Commands(NamedTuple):
    setup: str | None
    check: str | None


def draft(top: str, given: Mapping[str, Any]) -> str:
    """Return the text of the file. The fields that are `given` win over what is found. Blocks."""

    def read(name: str) -> str | None:
        try:
            return read_text(os.path.join(top, name))
        except ValueError:
            return "" if os.path.exists(os.path.join(top, name)) else None

    found = [commands for detect in (_python, _node, _rust, _go) if (commands := detect(read))]
    checks = [commands.check for commands in found if commands.check]
    # A Makefile knows best, but would not find what is installed in a virtual environment.
    if (target := re.search(r"(?m)^(test|check) *:(?!=)", read("Makefile") or "")) and not (checks and _python(read)):
        checks = [f"make {target[1]}"]
    setup = " && ".join(commands.setup for commands in found if commands.setup)
    fields: dict[str, Any] = {"setup": setup, "check": " && ".join(checks), **given}
    if checks and "check" not in given:
        fields.setdefault("allow", [f"exec({check} *)" for check in checks])
    lines = [f"{name} = {as_toml(value)}" for name, value in fields.items() if value != ""]
    lines += [line for name, line in _SUGGESTIONS.items() if not fields.get(name)]
    return "\n".join([_HEADING, *lines, "", _TABLES])


def _python(read: _Read) -> _Commands | None:
    project = read("pyproject.toml")
    lists = [name for name in ("requirements.txt", "requirements-dev.txt") if read(name) is not None]
    is_package = "[project]" in (project or "") or "[build-system]" in (project or "") or read("setup.py") is not None
    if project is None and not (lists or is_package):
        return None
    names_pytest = any("pytest" in (read(name) or "") for name in ("pyproject.toml", *lists))
    has_tests = names_pytest or any(read(name) is not None for name in ("tests", "test", "pytest.ini", "conftest.py"))
    if read("uv.lock") is not None:
        is_locked = 'name = "pytest"' in (read("uv.lock") or "") or names_pytest
        check = f"uv run --frozen {'' if is_locked else '--with pytest '}pytest"
        return _Commands("uv sync --frozen --all-extras", check if has_tests else None)
    extra = re.search(r"(?ms)^\[project\.optional-dependencies\](?:(?!^\[).)*?^(tests?|dev) *=", project or "")
    wanted = [f"-r {name}" for name in lists]
    if is_package:
        wanted.append(f"-e '.[{extra[1]}]'" if extra else "-e .")
    if has_tests:
        wanted.append("pytest")
    setup = f"python3 -m venv .venv && .venv/bin/pip install -q {' '.join(wanted)}" if wanted else None
    return _Commands(setup, ".venv/bin/python -m pytest" if has_tests else None)


def _node(read: _Read) -> _Commands | None:
    if (package := read("package.json")) is None:
        return None
    installers = {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "package-lock.json": "npm ci",
    }
    setup = next((line for name, line in installers.items() if read(name) is not None), "npm install --no-package-lock")
    has_tests = re.search(r'"test"\s*:\s*"(?!echo \\"Error: no test)', package)
    return _Commands(setup, f"{setup.split()[0]} test" if has_tests else None)


def _rust(read: _Read) -> _Commands | None:
    return None if read("Cargo.toml") is None else _Commands("cargo fetch", "cargo test")


def _go(read: _Read) -> _Commands | None:
    return None if read("go.mod") is None else _Commands("go mod download", "go test ./...")
