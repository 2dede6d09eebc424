"""The examples in the manual, run as they stand."""

import re
import shutil
import subprocess
import sys

import pytest

from harness import PATIENCE_S
from paths import ROOT
from roost import Fleet


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def run(roost, *command):
    done = subprocess.run(command, cwd=roost.work, env=roost.env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run_python(roost, page):
    """A block that begins with a file's name is that file."""
    scripts = []
    for block in (*blocks(page, "toml"), *blocks(page, "python")):
        if named := re.match(r"# (\S+\.(py|toml))\n", block):
            (roost.work / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (roost.work / named[1]).write_text(block)
        else:
            scripts.append(block)
    for manifest in roost.work.glob("packages/**/blueprint.toml"):
        shutil.copy(roost.work / "greeter.py", manifest.parent)
    return [run(roost, sys.executable, "-c", script) for script in scripts]


@pytest.mark.parametrize(("page", "count"), [("README.md", 1), ("docs/reference/python.md", 3)])
def test_the_clients_examples(roost, page, count):
    assert len(run_python(roost, page)) == count


def test_python_agents(roost):
    page = "docs/guides/python-agents.md"
    roost.configure(
        f'env = {{ OPENAI_BASE_URL = "{roost.env["OPENAI_BASE_URL"]}", PYDANTIC_AI_NO_VERSION_CHECK = "1" }}'
    )
    roost.env["ROOST_PASSWORD"] = "open sesame"
    roost.model.script = ["The moon."]
    try:
        assert len(run_python(roost, page)) == 2
    finally:
        Fleet(roost.work / "state", environ=roost.env).down()
    greetings, research = (run(roost, "sh", "-ec", script).splitlines() for script in blocks(page, "sh"))
    assert (greetings, research[-1]) == (["Hi, world!", "greeter", "Hello, again!"], "The moon.")
    assert (roost.model.requests[-1].system, roost.model.requests[-1].prompt) == ("Be brief.", "Why tides?")
