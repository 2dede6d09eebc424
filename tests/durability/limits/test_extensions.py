"""Skills, tools, MCP servers and blueprints."""

import json
import sys
from pathlib import Path

import pytest

from blueprint_files import publish, wheel, write
from limit_checks import FAR, many, refused, shrunk, sparse
from paths import FAKES
from roost import RoostError
from roost.core import limits
from roost.testing import call
from tool_turns import create, turn

SERVER = {"command": sys.executable, "args": ["-IS", str(FAKES / "mcp_server.py")]}
CODE = '''
import roost

@roost.tool
def say(size: int) -> str:
    """Say much."""
    return "x" * size

class Bot(roost.Agent):
    def handle(self, message):
        return "x" * int(message.text)

class Lead(roost.Agent):
    def handle(self, message):
        if not message.feedback:
            for size in message.text.split():
                self.spawn(size, program=Bot)
        elif not message.pending:
            return [[len(child.reply or ""), child.error] for child in message.results]
'''


def skill(folder, front):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\n{front}\n---\n")


@pytest.mark.limit("SKILLS", "SKILL_NAME_CHARS", "SKILL_DESCRIPTION_CHARS", "FRONT_MATTER_CHARS")
def test_skills(roost, name):
    folder = roost.work / "skills"
    for more, letter in enumerate("ab"):
        title, description = letter * (limits.SKILL_NAME_CHARS + more), "d" * (limits.SKILL_DESCRIPTION_CHARS + more)
        skill(folder / letter, f"name: {title}\ndescription: {letter}{description[1:]}")
    for number in range(limits.SKILLS - 3):
        skill(folder / f"s{number:03}", "description: One of many")
    skill(folder / "wordy", most := "description: Wordy\n#".ljust(limits.FRONT_MATTER_CHARS - 2, "x"))
    create(roost, name, skills=[folder])
    assert turn(roost, name=name).warnings == []
    system = roost.model.requests[-1].system
    assert system.count("SKILL.md") >= limits.SKILLS
    assert all(words in system for words in ("a" * 64, "b" * 63 + "…", "a" + "d" * 1023, "b" + "d" * 1022 + "…"))

    skill(folder / "wordy", most + "x")
    skill(folder / "zebra", "description: One too many")
    wordy, surplus = turn(roost, name=name).warnings
    assert "limit of 16,384 characters" in wordy and "may have 200 skills; those from zebra on are left out" in surplus


@pytest.mark.limit("SKILL_FOLDERS")
def test_folders_searched_for_skills(roost, name):
    folder = roost.work / "collection"
    skill(folder / "last", "description: Found")
    for number in range(limits.SKILL_FOLDERS - 2):
        (folder / str(number)).mkdir()
    create(roost, name, skills=[folder])
    assert turn(roost, name=name).warnings == [] and "Found" in roost.model.requests[-1].system
    (folder / "another").mkdir()
    (warning,) = turn(roost, name=name).warnings
    assert "only 2,000 folders are searched" in warning


@pytest.mark.limit("LISTED_TOOLS", "LISTED_PAGES", "LISTED_BYTES", "SCHEMA_BYTES", "TOOL_DESCRIPTION_CHARS")
@pytest.mark.limit("TOOLS_OFFERED", "MCP_SERVERS")
def test_what_mcp_servers_list(roost, name):
    def tool(number, size=40, description=""):
        """Its name and schema take `size` bytes."""
        padding = "x" * (size - len('t0000{"title":"","type":"object"}'))
        return {
            "name": f"t{number:04}",
            "description": description,
            "inputSchema": {"title": padding, "type": "object"},
        }

    def offered(**listings):
        for server, pages in listings.items():
            (roost.work / server).write_text("\n".join(map(json.dumps, pages)))
        servers = {server: SERVER | {"env": {"PAGES": str(roost.work / server)}} for server in listings}
        roost.fleet.update(name, mcp_config=servers)
        done = turn(roost, name=name)
        return {key: tool for key, tool in done.tools.items() if key.startswith("mcp_")}, done.warnings

    create(roost, name)
    full = [tool(number, limits.SCHEMA_BYTES) for number in range(limits.LISTED_BYTES // limits.SCHEMA_BYTES)]
    wordy = [tool(0, description="x" * (limits.TOOL_DESCRIPTION_CHARS + 1)), tool(1, limits.SCHEMA_BYTES + 1)]
    small = [tool(number) for number in range(limits.LISTED_TOOLS + 1)]
    rest = small[: limits.TOOLS_OFFERED - len(full) - 1]
    tools, warnings = offered(a=[[*full, tool(99)]], b=[wordy], c=[rest, *[[]] * (limits.LISTED_PAGES - 1)])
    assert len(tools) == limits.TOOLS_OFFERED
    assert tools["mcp_b_t0000"]["description"] == "x" * limits.TOOL_DESCRIPTION_CHARS
    assert [warning.rpartition("too large: ")[2] for warning in warnings] == ["t0099", "t0001"]

    tools, (*lists, surplus) = offered(d=[small[:-1]], e=[small], f=[[]] * (limits.LISTED_PAGES + 1))
    assert ["limit of 1000 tools or 100 pages" in warning for warning in lists] == [True, True]
    assert len(tools) == limits.TOOLS_OFFERED and "may have 108 MCP and Python tools, so 892 are left out" in surplus

    for more in (0, 1):
        servers = {f"s{number}": {"command": "${NOT_SET}"} for number in range(limits.MCP_SERVERS + more)}
        roost.fleet.update(name, mcp_config=servers)
        warnings = turn(roost, name=name).warnings
        assert sum("NOT_SET" in warning for warning in warnings) == limits.MCP_SERVERS
        assert sum("more than 32 MCP servers" in warning for warning in warnings) == more


@pytest.mark.limit("TOOL_FILES", "PARSED_BYTES", "STARTUP_S")
def test_tool_files(roost, name):
    create(roost, name, tool_files=[many(roost.work / "tools", limits.TOOL_FILES, ".py")])
    with refused("more than 200 Python files"):
        create(roost, "refused", tool_files=[many(roost.work / "tools", limits.TOOL_FILES + 1, ".py")])

    (file := roost.work / "broken.py").write_text("def\n".ljust(limits.PARSED_BYTES, "#"))
    with refused("line 1"):
        roost.fleet.update(name, tool_files=[file])
    file.write_text(file.read_text() + "#")
    roost.fleet.update(name, tool_files=[file])
    assert "line 1" in turn(roost, name=name).warnings[0]

    file.write_text("import time; time.sleep(600)")
    with shrunk(roost, STARTUP_S=1):
        assert "1 s" in turn(roost, name=name).warnings[0]


@pytest.mark.limit("PYTHON_RESULT_BYTES")
def test_what_python_returns(roost, name):
    (file := roost.work / "much.py").write_text(CODE)
    sizes = (limits.PYTHON_RESULT_BYTES - 200, limits.PYTHON_RESULT_BYTES)  # a tool's has an envelope
    most, more = roost.results(*(call("say", size=size) for size in sizes), name=name, tool_files=[file])
    assert "the whole output is in" in most and "limit of 15 MiB" in more

    most = limits.PYTHON_RESULT_BYTES - len('""')
    assert len(roost.run(name=f"{name}.2", text=str(most), kind="python", program=f"{file}:Bot").reply) == most
    receipt = roost.wait(roost.fleet.send(f"{name}.2", str(most + 1)).id)
    assert receipt.status == "failed" and "limit of 15 MiB" in receipt.error
    roost.fleet.remove(f"{name}.2")


@pytest.mark.limit("CHILD_RESULTS_BYTES")
@pytest.mark.parametrize("more", [0, 1])
def test_what_a_python_parent_is_handed(roost, name, more):
    (file := roost.work / "much.py").write_text(CODE)
    size = limits.CHILD_RESULTS_BYTES // 4 - len('""')
    sizes = [size] * 3 + [size + more]
    results = json.loads(
        roost.run(
            name=name, text=" ".join(map(str, sizes)), kind="python", program=f"{file}:Lead", runtime="process"
        ).reply
    )
    errors = [error for _, error in results if error]
    assert len(errors) == more and sum(length in sizes for length, _ in results) == 4 - more
    for error in errors:
        assert "over 32 MiB in all" in error and Path(error.rpartition(" is in ")[2]).stat().st_size in sizes
    roost.fleet.batch("remove", [agent.name for agent in roost.fleet.agents() if name in (agent.name, agent.parent)])


@pytest.mark.limit("BLUEPRINT_FILES", "BLUEPRINT_BYTES", "COMPONENTS", "SOURCE_CHARS")
def test_blueprints(roost):
    folder = write(roost.work / "large", "acme/large:1")
    files = many(folder / "files", limits.BLUEPRINT_FILES - 2)
    room = limits.BLUEPRINT_BYTES - (folder / "blueprint.toml").stat().st_size
    sparse(files / "f0000", room)
    roost.fleet.check_blueprint(folder)
    for file, size in (("f0001", 1), ("f0001", FAR), ("more", 0)):
        sparse(files / file, size)
        with refused("2,000 files and folders, 100 MiB"):
            roost.fleet.check_blueprint(folder)
        sparse(files / file, 0)

    parts = [f"acme/part{number}:1" for number in range(limits.COMPONENTS + 1)]
    for part in parts:
        publish(roost.work / "registry", part)
    folder = write(roost.work / "whole", "acme/whole:1", components=parts[1:])
    assert len(roost.fleet.check_blueprint(folder, registries=roost.work / "registry").components) == limits.COMPONENTS
    with refused("more than 64 components"):
        roost.fleet.check_blueprint(write(folder, "acme/whole:1", components=parts), registries=roost.work / "registry")

    for more, words in enumerate(("there is no folder", "limit of 4 KiB")):
        with refused(words):
            roost.fleet.check_blueprint("/" + "x" * (limits.SOURCE_CHARS - 1 + more))


@pytest.mark.limit("INSTALL_S")
def test_installing_requirements(roost, name):
    folder = roost.work / "needy"
    write(folder, "acme/needy:1", requirements=[wheel(folder, "shout", "1.0")])
    with shrunk(roost, INSTALL_S=0.001), pytest.raises(RoostError, match=r"took over 0\.001 s"):
        create(roost, name, blueprint=roost.fleet.add_blueprint(folder).id, runtime="process")
