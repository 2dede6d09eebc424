"""Files as people really save them read the same as clean ones, or earn a message that names the cause.

One supervisor serves all of these. It runs under LANG=C, and every path has spaces and accents in it.
"""

import json
import shutil
import sys

import pytest

from harness import Roost, until
from paths import FAKES
from roost import RoostError
from roost.testing import ScriptedModel, call
from tool_turns import turn

SAVED = {
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "latin-1-cr": lambda text: text.replace("\n", "\r").encode("latin-1"),
}
SKILL = "---\nName: {}\nDescription: Make café.\n---\nGrind it.\n"
TOOL = 'import roost\n\n@roost.tool\ndef greet() -> str:\n    """Greet."""\n    return """Olá\nZoë"""\n'
AGENT = 'import roost\n\nclass Bot(roost.Agent):\n    def handle(self, message):\n        return """Olá\nZoë"""\n'
SERVER = {
    "Command": sys.executable,
    "ARGS": ["-IS", str(FAKES / "mcp_server.py")],
    "Env": {"SETTING": "café"},
    "cwd": "~",
}
MCP = json.dumps({"MCPServers": {"s": SERVER, "off": SERVER | {"Disabled": True}}}, indent=1, ensure_ascii=False)
BLUEPRINT = 'id = "Acme/{}:1"\n[spec]\nsystem_prompt_file = "my prompt.md"\nskills = "s"\n[params]\nwho = "Zoë"\n'


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with ScriptedModel() as model:
        private = Roost(tmp_path_factory.mktemp("files").resolve(), model)
        private.home, private.work, private.outside = (
            place.rename(f"{place} de Zoë (cafe\u0301)") for place in (private.home, private.work, private.outside)
        )
        private.env |= {"HOME": str(private.outside), "ROOST_HOME": str(private.home), "LANG": "C"}
        private.cli("up")
        yield private
        private.close()


@pytest.fixture
def roost(shared):
    shared.model.script = ["Done."]
    yield shared
    for place in (shared.home, shared.work, shared.outside):
        for path in place.iterdir():
            if place != shared.home or path.name.lower().startswith(("config", "profiles", "skills", "tools", "mcp")):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def write(folder, files, save=str.encode):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(save(text))


def with_blank_lines(way):
    return lambda text: SAVED[way](f"\n \n{text}\n\n")


@pytest.mark.parametrize("way", SAVED)
def test_every_kind_of_file_reads_the_same(roost, way):
    fleet, data, blueprint = roost.fleet, roost.outside / "my data", roost.outside / "my blueprint"
    save = with_blank_lines(way)
    config = 'description = """café\nnoir"""\nmax_time = "10 Minutes"\nruntime = "task"\n'
    write(roost.home, {"config.toml": config, "mcp.json": MCP}, save)
    write(roost.work, {"agents.md": "Use tabs,\nnot façades.\n", "my bot.py": AGENT}, save)
    own = {"PROMPT.md": "You are\nZoë.\n", "MEMORY.md": "- Lives in\n- Zürich\n", "tools/Greet.PY": TOOL}
    write(data, {**own, "skills/Café/skill.md": SKILL.format("brew")}, save)
    packed = {"my prompt.md": "Olá,\n{{who}}.\n", "s/Skill.MD": SKILL.format("pour")}
    write(blueprint, {"Blueprint.toml": BLUEPRINT.format(way), **packed}, save)

    spec = fleet.create(way, dir=roost.work, data_dir=data, approval="auto").spec
    assert (spec["description"], spec["max_time"]) == ("café\nnoir", 600)
    done = turn(roost, call("greet"), call("mcp_s_env", name="SETTING"), name=way)
    assert (done.results, done.warnings) == (["Olá\nZoë", f"café in {roost.outside}"], [])
    assert "mcp_off_env" not in done.tools
    for words in ("You are\nZoë.", "Use tabs,\nnot façades.", "- Lives in\n- Zürich", "brew", "Make café."):
        assert words in roost.model.requests[-1].system

    (roost.home / "mcp.json").unlink()
    roost.run(name=f"{way}.1", blueprint=fleet.add_blueprint(blueprint).id)
    assert all(words in roost.model.requests[-1].system for words in ("Olá,\nZoë.", "pour"))
    assert roost.run(name=f"{way}.2", kind="python", program=f"{roost.work}/my bot.py:Bot").reply == "Olá\nZoë"
    fleet.stop(way)


def test_a_profile_reads_the_same(roost):
    profile = 'programs = ["sh"]\nargs = ["-c", "echo café; cat"]\n'
    write(roost.home, {"profiles/Mine.TOML": profile}, with_blank_lines("utf-16"))
    roost.fleet.create("cli", kind="terminal", program="Mine", dir=roost.work)
    until(lambda: "café" in roost.fleet.screen("cli").text, "the profile's command to run")


@pytest.mark.parametrize("way", ["utf-16", "latin-1-cr"])
def test_standard_input_reads_the_same(roost, way):
    for command, prompts in (["send", "in", "-", "--create", "--wait"], ["un\ncafé"]), (["chat", "in"], ["un", "café"]):
        (roost.work / "input").write_bytes(SAVED[way]("un\ncafé"))
        with open(roost.work / "input", "rb") as given:
            assert roost.popen(*command, stdin=given).wait() == 0
        assert [request.prompt for request in roost.model.requests[-len(prompts) :]] == prompts


def test_a_tilde_is_the_users_home_in_every_path(roost):
    files = {"p.md": "Olá.", "m.json": "{}", "t.py": TOOL, "s/SKILL.md": SKILL.format("brew"), "bot.py": AGENT}
    write(roost.outside, {**files, "project/a": "", "notes/n": "A note."})
    paths = {"system_prompt_file": "p.md", "mcp_config": "m.json", "tool_files": ["t.py"], "skills": ["s"]}

    def below(home):
        return {key: [f"{home}/{at[0]}"] if isinstance(at, list) else f"{home}/{at}" for key, at in paths.items()}

    flags = [f"--{key.replace('_', '-')}={at[0] if isinstance(at, list) else at}" for key, at in below("~").items()]
    roost.cli("create", "flags", *flags, "--dir=~/project", "--data-dir=~/data", "--allow=read_file(~/notes/*)")
    roost.configure("".join(f"{key} = {json.dumps(at)}\n" for key, at in below("~").items()))
    for spec in (roost.fleet.agent("flags").spec, roost.fleet.create("config").spec):
        assert {key: spec[key] for key in paths} == below(roost.outside)
    roost.model.script = [call("read_file", path="~/notes/n"), "Done."]
    roost.cli("send", "flags", "go", "--attach=~/p.md", "--wait")
    assert roost.model.requests[-1].results == ["A note."]

    roost.cli("snapshot", "flags", "~/saved.tar.gz")
    roost.cli("restore", "~/saved.tar.gz", "--name=restored")
    roost.cli("blueprint", "new", "acme/tilde", "~/registry/acme/tilde/0.1.0")
    roost.configure('registries = ["~/registry"]\nkind = "python"\nprogram = "~/bot.py:Bot"')
    assert roost.fleet.add_blueprint("acme/tilde").id == "acme/tilde:0.1.0"
    assert roost.fleet.create("class").spec["program"] == f"{roost.outside}/bot.py:Bot"
    assert not (roost.work / "~").exists()


def test_a_file_that_is_not_read_for_its_name_earns_a_warning(roost):
    if (roost.work.parent / roost.work.name.upper()).exists():
        pytest.skip("this disk ignores case, so they are read")
    write(roost.home, {"MCP.json": "{}", "Skills/s/SKILL.md": SKILL.format("brew")})
    write(roost.outside, {"prompt.md": "Olá.", "Memory.md": "- a", "MEMORY.md": "- b", "Tools/t.py": TOOL})
    write(roost.work, {"AGENTS.md.txt": "Use tabs."})
    roost.fleet.create("misnamed", dir=roost.work, data_dir=roost.outside)
    assert [warning.rpartition("/")[2] for warning in turn(roost, name="misnamed").warnings] == [
        f"{name} is not read; rename it to {proper}"
        for name, proper in (
            *(("AGENTS.md.txt", "AGENTS.md"), ("MCP.json", "mcp.json"), ("Skills", "skills")),
            *(("Memory.md", "MEMORY.md"), ("Tools", "tools"), ("prompt.md", "PROMPT.md")),
        )
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.toml.txt", b"max_running = 1", "config.toml.txt is not read; rename it to config.toml"),
        ("config.toml", b"Max_Running = 1", "did you mean 'max_running'"),
        ("config.toml", b'approval = "Auto"', "'Auto' is not one of ask, auto"),
        ("config.toml", b'[providers.OpenAI]\nbase_url = "http://127.0.0.1"', "write 'openai' in lower case"),
        ("config.toml", b'[prices."OpenAI:x"]\ninput = 1\noutput = 1', "write 'openai' in lower case"),
        ("config.toml", "max_running = 1".encode("utf-16-le"), "save it as UTF-8"),
        ("config.toml", "\nmax_running =\xa01".encode(), "line 2 has a no-break space"),
        ("config.toml", b"```toml\nmax_running = 1\n```", "remove the lines with ```"),
        ("profiles/mine.toml", b'Programs = ["sh"]', "did you mean 'programs'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(roost, name, content, cause):
    write(roost.home, {name: content}, bytes)
    with pytest.raises(RoostError) as refusal:
        roost.fleet.create("refused")
    assert str(roost.home / name) in refusal.value.message and cause in refusal.value.message


@pytest.mark.parametrize(
    ("before", "fact", "after"),
    [
        *((way, "Likes café", way) for way in ("bom-crlf", "utf-16")),
        ("windows", "Likes café", "windows"),
        ("windows", "Likes чай", "crlf"),
    ],
)
def test_memory_loses_nothing_when_it_is_rewritten(roost, before, fact, after):
    ways = SAVED | {"windows": lambda text: text.replace("\n", "\r\n").encode("cp1252")}
    ways |= {"crlf": lambda text: text.replace("\n", "\r\n").encode()}
    kept = "# Me\n\n" + "- plain  \n" * 8000 + "\t- “Zürich” costs €\n"  # its first accent comes late
    write(roost.outside, {"MEMORY.md": f"- Old café\n{kept}"}, ways[before])
    notes = json.dumps({"history": "They talked.", "remember": [fact], "forget": ["Old cafe\u0301"]})
    roost.model.script = lambda request: notes if "You consolidate" in request.system else "Done."
    name = roost.fleet.create(f"memory.{before}.{after}", data_dir=roost.outside).name
    for text in ("Hello", "/new"):
        roost.wait(roost.fleet.send(name, text).id)
    until(lambda: roost.events("memory.consolidated", name), "a consolidation")
    assert (roost.outside / "MEMORY.md").read_bytes() == ways[after](f"{kept}- {fact}\n")
