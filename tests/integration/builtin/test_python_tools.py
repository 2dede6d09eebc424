"""Functions marked with @roost.tool."""

import pytest

from harness import alive, kill
from paths import DOCS
from roost import RoostError
from roost.testing import call
from tool_turns import create, finish, turn, worker_pid

TOOLS = '''\
from __future__ import annotations
import asyncio, dataclasses, os, sys, time
from pathlib import Path
from typing import Literal
import roost
from _words import GREETING
calls = []

@roost.tool
def fail():
    raise KeyError("lost")

@dataclasses.dataclass
class Point:
    x: int

@roost.tool
def plot(points: list[Point], file: Path, style: Literal["dots", "lines"] = "dots", tags: list[str] = ["a"]):
    """Plot some points.

    Args:
        points: Where they are,
            in order.
        style (str): How they look.

    Returns:
        A summary.
    """
    return {"last": points[-1], "kind": file.suffix, "style": style, "tags": tags}

@roost.tool(name="greet")
async def anything() -> str:
    await asyncio.sleep(0)
    print('{"jsonrpc": "2.0"}', sys.stdin.read())
    calls.append(1)
    return f"{GREETING} {len(calls)} from {os.getcwd()}"

@roost.tool
def picture() -> bytes:
    return b"GIF89a..."

@roost.tool
def leave(hard: bool):
    print("last words")
    (os._exit if hard else sys.exit)(3)

@roost.tool(timeout=0.2)
def slow():
    time.sleep(600)

@roost.tool
def hang():
    Path("hanging").write_text(str(os.getpid()))
    time.sleep(600)

@roost.tool
def grep(): ...
'''


def tool_file(path, name, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"import roost\nfrom helpers import WORD\n@roost.tool\ndef {name}(): return {value}\n")
    if not (helpers := path.with_name("helpers.py")).exists():
        helpers.write_text(f"WORD = {path.parent.name!r}")
    return path


def test_functions_are_described_checked_and_contained(roost):
    file = roost.outside / "my tools.py"
    file.write_text(TOOLS, "utf-16", newline="\r\n")
    (roost.outside / "_words.py").write_text("GREETING = 'hello'")
    create(roost, tool_files=[file])
    done = turn(
        roost,
        call("plot", points=[{"x": 1}], file="a.svg"),
        call("plot", points=[{"x": "1"}], file="a.svg"),
        call("fail"),
        call("picture"),
        call("greet"),
        call("leave", hard=False),
    )
    plot, invalid, fail, _, greeting, leave = done.results
    assert plot == '{"last":{"x":1},"kind":".svg","style":"dots","tags":["a"]}'
    assert invalid == "Invalid arguments for plot: Expected `int`, got `str` - at `$.points[0].x`"
    assert fail == f"{file}: line 11: KeyError: 'lost'" and leave.endswith("SystemExit: 3")
    assert greeting == f"hello 1 from {roost.work}" and done.images == [b"GIF89a..."]
    assert done.warnings == [f"{file}: line 56: grep is the name of a built-in tool, so it is left out; rename it"]
    described = done.tools["plot"]
    schema = described["parameters"]
    assert described["description"] == "Plot some points.\n\nReturns:\n    A summary."
    assert schema["required"] == ["points", "file"] and list(schema["$defs"]) == ["Point"]
    assert schema["properties"]["points"]["description"] == "Where they are, in order."
    style = schema["properties"]["style"]
    assert (style["enum"], style["description"], style["default"]) == (["dots", "lines"], "How they look.", "dots")

    results = turn(roost, call("greet"), call("slow"), call("greet"), call("leave", hard=True)).results
    assert results[0].startswith("hello 2") and results[2].startswith("hello 1")
    assert "timed out after 0.2 s" in results[1] and "code 3" in results[3] and results[3].endswith("last words")

    roost.model.script = [call("hang")]
    hanging = roost.fleet.send("a", "go")
    pid = roost.pid_in("hanging")
    assert "greet" in turn(roost, chat="other").tools and alive(pid)
    roost.fleet.cancel(hanging.id)
    assert turn(roost, call("greet")).results[0].startswith("hello 1") and not alive(pid)


def test_files_are_reloaded_and_a_broken_one_takes_nothing_away(roost):
    tool_file(roost.home / "tools/email.py", "shared", "WORD")
    tool_file(roost.home / "tools/clash.py", "mine", "'global'")
    own = tool_file(roost.outside / "own/a.py", "mine", "WORD")
    helpers = own.with_name("helpers.py")
    create(roost, tool_files=[own])
    assert turn(roost, call("shared"), call("mine")).results == ["tools", "own"]
    helpers.write_text("WORD = 'new'")
    assert turn(roost, call("mine")).results == ["new"]

    for file, text, problem in [
        (helpers, "RENAMED = 1", "line 2: ImportError"),
        (helpers, "\n\n1 / 0", f"line 3 of {helpers}: ZeroDivisionError"),
        (own, "import roost\n@roost.tool\ndef mine(x: complex): ...", "line 2: mine cannot be a tool"),
        (own, "import os\nos._exit(9)", "its Python process exited with code 9"),
        (own, "\ndef mine(:", "line 2: SyntaxError"),
    ]:
        file.write_text(text)
        done = turn(roost, call("mine"))
        (warning,) = done.warnings
        assert done.results == ["new"] and warning.startswith(f"{own}: {problem}")
    for bad, cause in ((own, f"{own}: line 2"), (own.parent, f"{own}: line 2"), (roost.work / "no.py", "No such")):
        with pytest.raises(RoostError, match=cause):
            create(roost, "b", tool_files=[bad])

    (successor := roost.outside / "next/b.py").parent.mkdir()
    successor.write_text("\nimport not_installed")
    roost.fleet.update("a", tool_files=[successor])
    for _ in range(2):
        done = turn(roost, call("mine"))
        assert done.results == ["new"] and any(each.startswith(f"{successor}: line 2") for each in done.warnings)
    tool_file(successor, "theirs", "WORD")
    done = turn(roost, call("theirs"), call("mine"))
    assert (done.results, done.warnings) == (["next", "global"], [])


def test_an_approved_call_runs_the_version_that_its_turn_began_with(roost):
    file = tool_file(roost.outside / "own/a.py", "mine", "WORD")
    create(roost, tool_files=[file.parent], approval="ask")
    roost.model.script = [call("mine"), "Done."]
    parked = roost.wait(roost.fleet.send("a", "go").id)
    file.unlink()
    file.with_name("helpers.py").unlink()
    kill(worker_pid(roost))
    roost.fleet.restart()
    roost.fleet.approve(parked.request)
    assert finish(roost, parked.id).results == ["own"]
    assert "mine" not in turn(roost).tools


def test_a_call_runs_once_though_its_supervisor_dies(roost):
    (roost.outside / "once.py").write_text(
        "import os, time, roost\n@roost.tool\ndef once():\n"
        "    with open('runs', 'a') as file: print(os.getpid(), file=file)\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    return 'finished'"
    )
    sent = roost.spawn(call("once"), "Done.", tool_files=[roost.outside])
    pid = roost.pid_in("runs")
    roost.kill_supervisor()
    (roost.work / "go").touch()
    assert finish(roost, sent.id).results == ["finished"] and roost.pid_in("runs") == pid


def test_the_examples_in_the_manual_work(roost):
    page = (DOCS / "guides/extensions.md").read_text()
    config, source = (page.split(f"```{kind}")[1].split("```")[0] for kind in ("jsonc", "python"))
    (roost.work / "tools.py").write_text(source)
    (roost.work / "notes.txt").write_text("a b a")
    create(roost, "b", mcp_config=config)
    create(roost, tool_files=[roost.work / "tools.py"])
    assert turn(roost, call("count_words", path="notes.txt", distinct=True)).results == ["2"]
