"""The scratch repository of plain `roost demo`, and the script that stands in for its model."""

import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from roost.testing import ModelRequest, Reply, call

TEST_COMMAND = f"{shlex.quote(sys.executable)} run_tests.py"
RUN_LOG = "runs.log"

_RUNNER = f'''\
"""A slow test suite that notes each time that it is run: run_tests.py MODULE..."""
import doctest, importlib, sys, time

with open("{RUN_LOG}", "a") as log:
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


def create(directory: Path) -> None:
    directory.mkdir()
    (directory / "run_tests.py").write_text(_RUNNER)
    (directory / ".gitignore").write_text(f"{RUN_LOG}\n__pycache__/\n")
    for module, bug in BUGS.items():
        doc = f'    """\n    >>> {bug.example}\n    {bug.expected}\n    """\n'
        (directory / f"{module}.py").write_text(f"def {bug.signature}:\n{doc}    return {bug.wrong}\n")
    git(directory, "init")
    git(directory, "add", ".")


def git(directory: Path, *arguments: str, environ: Mapping[str, str] | None = None) -> str:
    return subprocess.run(
        ["git", *arguments], cwd=directory, env=environ, check=True, capture_output=True, text=True
    ).stdout


def task_for(module: str) -> str:
    return f"Fix {module}.py so that `{TEST_COMMAND} {module}` passes. Run no other command, and change no other file."


def script(request: ModelRequest) -> Reply:
    module = next(module for module in BUGS if request.prompt == task_for(module))
    bug = BUGS[module]
    test = call("exec", command=f"{TEST_COMMAND} {module}")
    calls = [call("read_file", path=f"{module}.py"), test]
    calls += [call("edit_file", path=f"{module}.py", old_text=bug.wrong, new_text=bug.right), test]
    if request.step < len(calls):
        return Reply(calls=[calls[request.step]])
    return Reply(
        f"{bug.explanation} The test {'passes now' if '[exit code 0]' in request.results[-1] else 'still fails'}."
    )
