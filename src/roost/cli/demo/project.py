"""The scratch repository of plain `roost demo`, and the script that stands in for its model."""

import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from roost.config.toml_file import as_toml
from roost.testing import ModelRequest, Reply, call

_PYTHON = shlex.quote(sys.executable)
TEST_COMMAND = f"{_PYTHON} run_tests.py"
CHECK = f"{_PYTHON} -B -c 'import prices, pages, slugs'"
RUN_LOG = "runs.log"
FIRST_TAG = "evening"
SCRIPTED_CONFIG = '[prices."{model}"]\ninput = 30\noutput = 15\n'

_CHANGELOG, _HEADING = "CHANGELOG.md", "# Changes\n"
_FOR_GIT = ("PATH", "GIT_CONFIG_GLOBAL")
_RUNNER = '''\
"""A slow test suite that notes each time that it is run: run_tests.py MODULE..."""
import doctest, importlib, sys, time

with open({log!r}, "a") as log:
    print(*sys.argv[1:], file=log)
time.sleep(1)
sys.dont_write_bytecode = True
failed = sum(doctest.testmod(importlib.import_module(name)).failed for name in sys.argv[1:])
sys.exit("FAILED" if failed else 0)
'''


class Bug(NamedTuple):
    """A one-line function with a bug, its doctest, and the fix."""

    signature: str
    example: str
    expected: str
    wrong: str
    right: str
    explanation: str


BUGS = {
    "prices": Bug(
        "discounted(price, percent)", "discounted(200, 25)", "150.0",
        "price * percent / 100", "price * (100 - percent) / 100", "It returned the discount instead of the price.",
    ),
    "pages": Bug(
        "page_count(items, per_page)", "page_count(21, 10)", "3",
        "items // per_page", "-(-items // per_page)", "It dropped the last, partly filled page.",
    ),
    "slugs": Bug(
        "slug(title)", "slug('Hello  World')", "'hello-world'",
        'title.lower().replace(" ", "-")', '"-".join(title.lower().split())', "It made a dash of every space.",
    ),
}  # fmt: skip


def create(directory: Path, environ: Mapping[str, str]) -> None:
    directory.mkdir()
    (directory / "run_tests.py").write_text(_RUNNER.format(log=str(directory.parent / RUN_LOG)))
    (directory / ".gitignore").write_text("__pycache__/\n")
    (directory / _CHANGELOG).write_text(_HEADING)
    for module, bug in BUGS.items():
        doc = f'    """\n    >>> {bug.example}\n    {bug.expected}\n    """\n'
        (directory / f"{module}.py").write_text(f"def {bug.signature}:\n{doc}    return {bug.wrong}\n")
    commit = ("-c", "user.name=Roost demo", "-c", "user.email=demo@example.invalid", "commit", "-m", "Open the shop")
    for arguments in (("init", "--initial-branch=main"), ("add", "."), commit, ("tag", FIRST_TAG)):
        git(directory, *arguments, environ={name: value for name, value in environ.items() if name in _FOR_GIT})


def git(directory: Path, *arguments: str, environ: Mapping[str, str] | None = None) -> str:
    return subprocess.run(
        ["git", *arguments], cwd=directory, env=environ, check=True, capture_output=True, text=True
    ).stdout


def backlog(*, is_capped: bool) -> str:
    """Return night.toml. Every task adds a line at the same place, so that merging them takes fixes."""
    lines = ["run_budget_usd = 2"] if is_capped else []
    for module in BUGS:
        check = f"{_PYTHON} -B -m doctest {module}.py"
        lines += [f"[tasks.{module}]", f"task = {as_toml(_task_for(module))}", f"check = {as_toml(check)}"]
    return "\n".join(lines)


def _task_for(module: str) -> str:
    return (
        f"Fix {module}.py so that `{TEST_COMMAND} {module}` passes, and add a line about it to {_CHANGELOG}. "
        "Run no other command."
    )


def script(request: ModelRequest) -> Reply:
    if request.prompt.startswith("Call list_dir"):
        return Reply(calls=[call("list_dir", path=".")])
    if not (module := next((module for module in BUGS if request.prompt == _task_for(module)), None)):
        return _resolve_the_conflict(request)
    bug = BUGS[module]
    test = call("exec", command=f"{TEST_COMMAND} {module}")
    calls = [call("read_file", path=f"{module}.py"), test]
    calls += [call("edit_file", path=f"{module}.py", old_text=bug.wrong, new_text=bug.right)]
    calls += [call("edit_file", path=_CHANGELOG, old_text=_HEADING, new_text=f"{_HEADING}- Fix {module}.\n"), test]
    if request.step < len(calls):
        return Reply(calls=[calls[request.step]])
    return Reply(
        f"{bug.explanation} The test {'passes now' if '[exit code 0]' in request.results[-1] else 'still fails'}."
    )


def _resolve_the_conflict(request: ModelRequest) -> Reply:
    if request.step == 0:
        return Reply(calls=[call("read_file", path=_CHANGELOG)])
    if request.step == 1:
        entries = re.findall(r"- Fix \w+\.", request.results[-1])
        return Reply(calls=[call("write_file", path=_CHANGELOG, content=_HEADING + "\n".join(entries) + "\n")])
    return Reply("Kept the lines of both sides.")
