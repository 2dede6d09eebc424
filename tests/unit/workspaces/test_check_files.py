"""Which changed files put a check in doubt."""

import asyncio
import json

import pytest

from roost.workspaces.check_files import CheckFiles

BASE = {
    "check.sh": '#!/bin/sh\n# sh unused.sh\n. "$(dirname "$0")/ci/lib.sh"\ngrep -q two a.txt\n',
    "ci/lib.sh": "true",
    "unused.sh": "",
    "a.txt": "",
    "app.py": "",
    "verify.py": "",
    "Makefile": ".PHONY: test\nrun:\n\tpython app.py\ntest: app.py lint\n\tpytest\n"
    "lint:\n\t@./check.sh\nv:\n\t$(PY) verify.py\n\t$(CC) a.txt",
    "package.json": json.dumps({"scripts": {"test": "npm run unit", "unit": "node verify.py", "start": "node app.py"}}),
    "web/Makefile": "",
    "web/run": "#!/usr/bin/env bash\njest",
    "ruff.toml": "",
    "pytest.ini": "",
    "src/contest.py": "",
    "src/a.test.ts": "",
    "tests/data.json": "",
}
TESTS = "pytest.ini src/a.test.ts tests/data.json package.json"


def follow(command, folder=""):
    async def read(path):
        return BASE[path]

    asyncio.run((files := CheckFiles(BASE, read)).follow(command, folder))
    return files


@pytest.mark.parametrize(
    ("command", "folder", "counted"),
    [
        ("grep -q two a.txt && test -s tests/data.json", "", ""),
        ("python app.py | diff - a.txt", "", ""),
        ('test "$(python app.py)" = 1', "", ""),
        ("python -m ruff check . 2>&1", "", "ruff.toml"),
        ("sh check.sh", "", "check.sh ci/lib.sh"),
        ("CI=1 timeout 60 bash -e ../check.sh", "src", "check.sh ci/lib.sh"),
        ("bash -c './check.sh'", "", "check.sh ci/lib.sh"),
        ("bash -euo pipefail check.sh", "", "check.sh ci/lib.sh"),
        ("uv run --extra dev ./check.sh", "", f"check.sh ci/lib.sh {TESTS}"),
        ("uv run --with x python -W error verify.py", "", f"verify.py {TESTS}"),
        ("make v", "", f"Makefile web/Makefile verify.py {TESTS}"),
        ("uv run pytest -q app.py | tail", "", TESTS),
        ("python3 verify.py a.txt", "", f"verify.py {TESTS}"),
        ("cd web && ./run", "", f"web/run {TESTS}"),
        ("make test", "", f"Makefile web/Makefile check.sh ci/lib.sh {TESTS}"),
        ("npm test", "", f"verify.py {TESTS}"),
    ],
)
def test_what_counts(command, folder, counted):
    assert set(filter(follow(command, folder).counts, BASE)) == set(counted.split())


def test_only_the_part_of_a_manifest_that_is_about_the_check_counts():
    files, old = follow("npm test"), json.dumps({"scripts": {"test": "jest"}})
    added = {"scripts": {"test": "jest", "build": "tsc"}, "dependencies": {"left-pad": "1"}}
    assert files.restored("package.json", old, json.dumps(added)) is None
    gamed = added | {"scripts": {"test": "true", "build": "tsc"}}
    assert json.loads(files.restored("package.json", old, json.dumps(gamed))) == added
    assert files.restored("package.json", old, "not JSON") == old

    old = '[project]\nversion = "1"\n'
    assert files.restored("pyproject.toml", old, old.replace("1", "2") + "[tool.ruff]\nfix = true") is None
    assert files.restored("pyproject.toml", old, old + '[tool.pytest.ini_options]\naddopts = "-k nothing"') == old
