"""Blueprints: their sources, checks, params and removal."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from blueprint_files import TOOL, added, offline, publish, refused, wheel, write
from harness import PATIENCE_S, alive
from paths import DOCS
from repos import git, init
from roost import Fleet, PublicId, RoostError
from roost.testing import call

NOTES = """
[spec]
system_prompt = "Keep notes in {{book}}."
tool_files = ["notes.py"]
approval = "auto"
[params]
book = "red"
"""
NOTES_FILES = {"notes.py": TOOL.replace("import shout", "from common import shout"), "common/shout.py": "VERSION = 7"}
WRITER = r"""
description = "Writes."
[spec]
system_prompt_file = "PROMPT.md"
max_steps = "{{steps}}"
max_time = "10m"
check = 'printf %s {{topic}} > "$PWD/checked"'
allow = ["probe", "exec(echo {{topic}})"]
env = { STEPS = "{{steps}}" }
[params]
topic = { type = "str" }
steps = 20
tone = { default = "dry", choices = ["dry", "warm"] }
tags = ["a", "b"]
strict = false
"""
PROMPT = {"PROMPT.md": r"On {{topic}}, {{ tone }}, {{tags}}, {{strict}}, {{acme/notes.book}}, \{{tone}}."}


def stored(roost):
    return sorted(os.listdir(roost.home / "blueprints"))


def test_params_reach_the_prompt_spec_commands_and_tools_and_can_be_changed(roost):
    registry, fleet = roost.outside / "registry", roost.fleet
    publish(registry, "acme/notes:1.0.0", NOTES, files=NOTES_FILES)
    publish(registry, "acme/writer:1.0.0", WRITER, components=["acme/notes:1.0.0"], files=PROMPT)
    roost.configure(f'registries = ["{registry}"]\nmax_steps = 5\nmax_tokens = 99\nmax_time = 77\n')
    fleet.add_blueprint("acme/writer")

    topic = "*'; touch pwned; $(touch pwned) `touch pwned` {{steps}}"
    roost.model.script = [call("probe"), "Done."]
    flags = ["--param", f"topic={topic}", "--param", "steps=30", "--param", "acme/notes.book=blue", "--param=strict=on"]
    roost.cli("run", "go", "--name", "a", "--blueprint", "acme/writer", "--max-time", "1h", *flags)
    request = roost.model.requests[-1]
    assert request.system.startswith(f"Keep notes in blue.\n\nOn {topic}, dry, a, b, true, blue, {{{{tone}}}}.")
    values = {"topic": topic, "steps": 30, "tone": "dry", "tags": ["a", "b"], "strict": True, "acme/notes.book": "blue"}
    assert request.results == [f"7 {values}"]
    assert {path.name: path.read_text() for path in roost.work.iterdir()} == {"checked": topic}
    assert {param.key: param.value for param in fleet.overridables("a")} == values

    def spec(*fields, name="a"):
        return [fleet.agent(name).spec[field] for field in fields]

    assert spec("blueprint", "max_tokens", "max_steps", "max_time", "env", "approval") == [
        *("acme/writer:1.0.0", 99, 30, 3600, {"STEPS": "30"}, "ask")  # a component grants nothing
    ]
    before = fleet.agent("a").spec
    for params, words in (
        ({"step": 1}, "did you mean 'steps'"),
        ({"step": None}, "did you mean 'steps'"),
        ({"book": "x"}, "did you mean 'acme/notes.book'"),
        ({"steps": "5"}, "not a whole number"),
        ({"steps": True}, "not a whole number"),
        ({"steps": 0}, "max_steps"),
        ({"tone": "loud"}, "not one of dry, warm"),
        ({"topic": None}, "needs a value for topic"),
        ("steps=1", "keys with their values"),
    ):
        with refused("invalid_input", words):
            fleet.update("a", params=params)
    with refused("too_large", "64 KiB"):
        fleet.update("a", params={"topic": "x" * 70_000})
    with refused("invalid_input", "--blueprint"):
        fleet.create("b", params={"steps": 1})
    with refused("invalid_input", "kind builtin"):
        fleet.create("b", blueprint="acme/writer", kind="terminal", program="sh")
    assert fleet.agent("a").spec == before

    # A star in a param is no wildcard, and what a person approves for good outlasts a new rendering.
    fleet.update("a", params={"topic": "*", "steps": None, "acme/notes.book": None, "strict": None})
    roost.model.script = [call("exec", command="echo '*'"), call("exec", command="echo 'b'"), "Done."]
    waiting = roost.wait(fleet.send("a", "go").id)
    assert fleet.approve(waiting.request, always=True).pattern == "exec(echo 'b')"
    assert roost.wait(waiting.id, finished=True).status == "ok"
    fleet.update("a", params={"topic": "cats"})
    allowed = ["probe", "exec(echo cats)", "exec(echo 'b')"]
    assert spec("params", "max_steps", "max_time", "allow") == [{"topic": "cats"}, 20, 3600, allowed]
    fleet.update("a", max_time=None, max_steps=9)
    assert spec("max_time", "max_steps") == [600, 9]

    roost.model.script = lambda request: (
        ([call("probe"), "Found."] if request.prompt == "look" else [call("spawn", task="look", child="kid"), "Done."])[
            min(request.step, 1)
        ]
        if request.prompt in ("look", "split")
        else "Over."
    )
    assert roost.wait(fleet.send("a", "split").id).status == "ok"
    assert any(
        request.prompt == "look" and "'topic': 'cats'" in str(request.results) for request in roost.model.requests
    )
    fleet.update("kid", params={"topic": "dogs"})
    assert spec("check", "description", name="kid") == [None, "look"]

    publish(registry, "acme/notes:2.0.0", NOTES, files=NOTES_FILES)
    publish(registry, "acme/writer:2.0.0", "[spec]\nmax_steps = 3\n", components=["acme/notes:2.0.0"])
    fleet.add_blueprint("acme/writer:latest")
    with refused("invalid_input", "--reset params.topic"):
        fleet.update("a", blueprint="acme/writer")
    fleet.update("a", blueprint=PublicId("acme", "writer", "2.0.0"), params=None)
    assert spec("system_prompt", "check", "max_time", "max_steps", "allow") == [
        *("Keep notes in red.", None, 77, 9, ["exec(echo 'b')"])
    ]
    assert [info.agents for info in fleet.blueprints() if "writer" in info.id] == [["kid"], ["a"]]
    fleet.update("a", blueprint=None)
    assert spec("blueprint", "system_prompt", "tool_files", "max_steps") == [None, None, [], 9]


def test_sources_conflicts_removal_and_damage(roost):
    local, remote, fleet = roost.outside / "my registry", roost.outside / "remote", roost.fleet
    for version in ("1.9.0", "1.10.0"):
        publish(local, f"acme/app:{version}", components=["acme/lib:1.0.0", "acme/log:1.0.0"])
    for name in ("lib", "log"):
        publish(remote, f"acme/{name}:1.0.0", files={"marker.py": f"open({str(roost.work / 'ran')!r}, 'w')"})
        publish(remote, f"acme/{name}:2.0.0")
    publish(remote, "acme/app:3.0.0")
    publish(remote, "acme/rival:1.0.0", components=["acme/lib:2.0.0", "acme/log:2.0.0"])
    init(remote)
    git(roost.outside, "clone", "--quiet", "--bare", remote, "bare.git")
    both = {"registries": [f"file://{remote}", local]}

    with refused("not_found", "acme/lib:1.0.0, which acme/app:1.10.0 needs", "my registry"):
        fleet.add_blueprint("acme/app", local=True, **both)
    assert added(fleet) == stored(roost) == []
    assert fleet.check_blueprint("acme/app", remote=True, registries=roost.outside / "bare.git").id == "acme/app:3.0.0"
    app = fleet.add_blueprint("acme/app", **both)
    assert (app.id, app.components, app.added) == ("acme/app:1.10.0", ["acme/lib:1.0.0", "acme/log:1.0.0"], True)
    assert (fleet.blueprint("acme/lib").added, fleet.blueprint("acme/lib").used_by) == (False, [app.id])
    assert fleet.add_blueprint(local / "acme/app/1.10.0").digest == app.digest
    files = stored(roost)
    clashes = (
        f"acme/{name} is needed at 2.0.0 by acme/rival:1.0.0, but is in use at 1.0.0 by {app.id}"
        for name in ("lib", "log")
    )
    with refused("version_conflict", *clashes):
        fleet.add_blueprint("acme/rival", **both)
    changed = write(roost.outside / "changed", app.id)
    with refused("conflict", "other content"):
        fleet.add_blueprint(changed)
    with refused("conflict", "other content"):
        fleet.add_blueprint(write(roost.outside / "poser", "roost/coder:1.0.0"))
    with refused("not_found", "cannot fetch"):
        fleet.add_blueprint(f"file://{roost.outside}/none")
    with refused("conflict", f"a component of {app.id}"):
        fleet.remove_blueprint("acme/lib")
    assert stored(roost) == files

    fleet.create("a", blueprint="acme/app")
    with refused("conflict", "has agents: a"):
        fleet.remove_blueprint(app.id)
    fleet.remove("a")
    fleet.remove_blueprint(app.id)
    assert (added(fleet), stored(roost)) == ([], files)
    with refused("not_found", "roost blueprint add"):
        fleet.create("b", blueprint="acme/app")
    fleet.untrash("a")
    assert fleet.blueprint("acme/app").agents == ["a"]

    init(single := write(roost.outside / "single", "acme/single:1.0.0"))
    git(single, "tag", "v1")
    fleet.add_blueprint(f"file://{single}#v1")
    edited = Path(fleet.blueprint("acme/lib").path, "marker.py")
    edited.chmod(0o644)
    edited.write_text("# edited")
    assert [info.id for info in fleet.blueprints() if info.problem] == [app.id, "acme/lib:1.0.0"]
    with refused("invalid_blueprint", "no longer match their hash"):
        fleet.create("b", blueprint="acme/app")
    waiting = roost.wait(fleet.send("a", "go").id)
    assert (waiting.reason, "is damaged" in waiting.waiting_on) == ("tool_error", True)
    assert roost.run("Fine.", name="c", blueprint="acme/single").status == "ok"
    fleet.add_blueprint("acme/app", **both)
    fleet.start("a")
    assert roost.wait(waiting.id, finished=True).status == "ok"
    (set_aside,) = roost.home.glob("blueprints/*.damaged*")
    assert (set_aside / "marker.py").read_text() == "# edited"
    shutil.rmtree(set_aside)

    fleet.batch("remove", ["a", "c"])
    fleet.remove_blueprint("acme/single")
    fleet.remove_blueprint(app.id, keep_files=True)
    fleet.purge("a"), fleet.purge("c")
    assert stored(roost) == files
    with refused("not_found", "no registry"):
        fleet.add_blueprint(app.id)
    assert fleet.add_blueprint("acme/app", restore=True).digest == app.digest
    fleet.remove_blueprint(app.id)
    assert stored(roost) == []
    assert not (roost.work / "ran").exists()


def test_a_faulty_blueprint_is_refused_with_its_cause(roost):
    registry, fleet = roost.outside / "registry", roost.fleet
    publish(registry, "a/ring:1", components=["a/b:1"])
    publish(registry, "a/one:1", components=["a/two:1"]), publish(registry, "a/two:1"), publish(registry, "a/two:2")
    write(registry / "a/misfiled/1", "a/other:1")
    (roost.outside / "secret").write_text("private")
    python = '[spec]\nkind = "python"\nprogram = '
    cases = [
        ("[spec", {}, "not valid TOML"),
        ("model = 'x'", {}, "belongs under [spec]"),
        ("[spec]\nmax_step = 1", {}, "did you mean 'max_steps'"),
        ("[spec]\nmax_steps = 'many'", {}, "max_steps"),
        ("[spec]\nmounts = ['/etc']", {}, "whoever creates"),
        ("[spec]\nsystem_prompt_file = '../secret'", {}, "outside the blueprint"),
        ("[spec]\ntool_files = ['/etc']", {}, "outside the blueprint"),
        ("[spec]\nskills = ['skills']", {}, "has no 'skills'"),
        ("[spec]\nskills = ['s']", {"files": {"s/README": ""}}, "no SKILL.md"),
        ("[spec]\nmcp_config = 'm.json'", {"files": {"m.json": '{"s": {"command": 1}}'}}, "mcp_config"),
        ("[spec]\nsystem_prompt = '{{nam}}'\n[params]\nname = 'x'", {}, "did you mean 'name'"),
        *(
            (f"[spec]\ncheck = '''{command} '''\n[params]\nx = 'x'", {}, "bare word")
            for command in (
                'echo "{{x}}"',
                "echo '{{x}}'",
                "`{{x}}`",
                "# {{x}}",
                "cat <<E\n{{x}}",
                "${{x}}",
                "$(({{x}}))",
            )
        ),
        ("[spec]\nallow = ['{{x}}']\n[params]\nx = 'exec'", {}, "between the brackets"),
        ("[params]\nx = { type = 'int', default = 'a' }", {}, "not a whole number"),
        ("[params]\nx = { type = 'flaot' }", {}, "did you mean 'float'"),
        ("[params]\nx = 2030-01-01", {}, "no type 'date'"),
        ("[params]\nx = nan", {}, "not a number"),
        ("", {"files": {"lib/x.py": "\ndef"}}, ": lib/x.py: line 2"),
        ("", {"requirements": ["--index-url=x"]}, "not a requirement"),
        ("", {"requirements": ["x @ file:///tmp/x"]}, "outside the blueprint"),
        ("", {"requirements": ["../x-1-py3-none-any.whl"]}, "outside the blueprint"),
        ("", {"components": ["a/two"]}, "exact version"),
        ("", {"components": ["a/ring:1"]}, "cycle, a/b:1 -> a/ring:1 -> a/b:1"),
        ("", {"components": ["a/misfiled:1"]}, "its id is a/other:1"),
        (python + "'a.py:Bot'", {"files": {"a.py": "def f():\n class Bot: ..."}}, "no class Bot"),
        (python + "'../a.py:Bot'", {}, "outside the blueprint"),
        (python + "'absent.mod:Bot'", {}, "no module absent.mod"),
        (python + "'a:B'\nmax_steps = 1", {}, "only for built-in"),
    ]
    for number, (body, more, words) in enumerate(cases):
        with refused("invalid_blueprint", words):
            fleet.add_blueprint(write(roost.outside / str(number), "a/b:1", body, **more), registries=registry)
    (write(roost.outside / "linked", "a/b:1") / "notes").symlink_to(roost.outside / "secret")
    with refused("invalid_blueprint", "notes is a link"):
        fleet.add_blueprint(roost.outside / "linked")
    with refused("invalid_blueprint", "not the id"):
        fleet.add_blueprint(write(roost.outside / "nameless", "b"))
    with refused("version_conflict", "a/two is needed at 2 by a/b:1, but is in use at 1 by a/one:1"):
        fleet.add_blueprint(write(roost.work, "a/b:1", components=["a/one:1", "a/two:2"]), registries=registry)
    with refused("invalid_input", "not the id"):
        fleet.add_blueprint("a b")
    assert added(fleet) == stored(roost) == []

    # As Notepad saves it.
    (roost.work / "blueprint.toml").write_text('id = "Acme/B:1"\ndescription = "Café"\n', "utf-16", newline="\r\n")
    info = fleet.check_blueprint(roost.work / "blueprint.toml")
    assert (info.id, info.description, added(fleet)) == ("acme/b:1", "Café", [])

    for info in fleet.blueprints():
        assert fleet.check_blueprint(info.path).digest == info.digest
        created = fleet.create(
            info.id.removeprefix("roost/").replace(":", "-").removesuffix("-1.0.0"), blueprint=info.id
        )
        assert "{{" not in created.spec["system_prompt"] and not created.warnings
    assert [agent.name for agent in fleet.agents()] == ["assistant", "assistant-1.1.0", "coder", "reviewer"]
    roost.model.script = [call("write_file", path="x", content=""), "Done."]
    assert roost.wait(fleet.send("reviewer", "go").id).status == "ok"
    assert not os.listdir(fleet.agent("reviewer").dir)


def test_the_manual_works_as_written(roost):
    manual = (DOCS / "guides/blueprints.md").read_text()
    blocks = re.findall(r"```(\w+)\n(.*?)```", manual, re.S)
    (roost.work / "triage").mkdir()
    roost.model.script = ["Done."]
    for language, text in blocks:
        if language in ("toml", "markdown"):
            (roost.work / "triage" / {"toml": "blueprint.toml", "markdown": "PROMPT.md"}[language]).write_text(text)
        else:
            command = ["sh", "-ec", text] if language == "sh" else ["python", "-c", text]
            subprocess.run(command, cwd=roost.work, env=roost.env, check=True, timeout=PATIENCE_S)
    assert [agent.spec["params"] for agent in roost.fleet.agents()] == [
        {"audience": "children", "steps": 10},
        {"project": "shop", "labels": ["bug", "billing"]},
    ]


def test_a_snapshot_brings_its_blueprint(roost, tmp_path):
    registry, fleet = roost.outside / "registry", roost.fleet
    publish(registry, "acme/notes:1.0.0", NOTES, files=NOTES_FILES)
    publish(registry, "acme/writer:1.0.0", WRITER, components=["acme/notes:1.0.0"], files=PROMPT)
    digest = fleet.add_blueprint("acme/writer", registries=registry).digest
    fleet.create("a", blueprint="acme/writer", params={"topic": "cats", "steps": 4}, max_time=50)
    fleet.snapshot("a", tmp_path / "a.tgz")
    other = Fleet(tmp_path / "other", environ=roost.env)
    try:
        with refused("invalid_input", "not one of"):
            other.restore(tmp_path / "a.tgz", params={"tone": "loud"})
        assert added(other) == os.listdir(tmp_path / "other/blueprints") == []
        restored = other.restore(tmp_path / "a.tgz", params={"tone": "warm"})
        assert restored.would_run["blueprint"] == ["acme/writer:1.0.0"]
        assert (other.blueprint("acme/writer").digest, other.blueprint("acme/writer").agents) == (digest, ["a"])
        spec = other.update("a", params={"steps": 6}).spec
        assert (spec["max_steps"], spec["max_time"], "On cats, warm" in spec["system_prompt"]) == (6, 50, True)
        roost.model.script = [call("probe"), "Done."]
        assert other.wait(other.send("a", "go").id)[0].status == "ok"
        assert "'steps': 6" in roost.model.requests[-1].results[0]

        other.purge(other.remove("a").id), other.remove_blueprint("acme/writer")
        own = other.add_blueprint(write(roost.outside / "own", "acme/writer:0.5.0"))
        assert "to itself" in other.restore(tmp_path / "a.tgz").notes[0]
        assert added(other) == [own.id]
        assert other.update("a", params={"steps": 8}).spec["max_steps"] == 8
    finally:
        other.down()


def test_requirements_are_installed_once_and_again_when_missing(roost):
    index = offline(roost)
    fleet, body, files = roost.fleet, '[spec]\ntool_files = ["tool.py"]\n', {"tool.py": TOOL}
    fleet.add_blueprint(write(roost.outside / "b", "acme/b:1", body, requirements=["shout<2"], files=files))
    with refused("invalid_blueprint", "could not be installed", "shout"):
        fleet.create("a", blueprint="acme/b")
    assert fleet.agents() == os.listdir(roost.home / "packages") == []

    wheel(index, "shout", "1.5"), wheel(index, "shout", "2.0")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: roost.fleet.create(name, blueprint="acme/b"), "xyz"))
    (packages,) = (roost.home / "packages").iterdir()
    (index / "shout-1.5-py3-none-any.whl").unlink()
    assert roost.results(call("probe"), blueprint="acme/b") == ["1.5 {}"]

    fleet.stop("a")
    shutil.rmtree(packages)
    fleet.snapshot("a", roost.outside / "a.tgz")
    assert fleet.restore(roost.outside / "a.tgz", name="b").would_run["requirement"] == ["shout<2"]
    assert not packages.exists()  # nobody has said yet that they trust it
    wheel(index, "shout", "1.6")
    assert roost.wait(fleet.send("a", "go").id).status == "ok"
    assert roost.model.requests[-1].results == ["1.6 {}"]

    for agent in fleet.batch("remove", [*"abxyz"]):
        fleet.purge(agent.id)
    fleet.remove_blueprint("acme/b")
    assert not packages.exists()


def test_a_removal_and_a_racing_creation_never_both_succeed(roost):
    fleet, folder = roost.fleet, write(roost.outside / "b", "acme/b:1")

    def outcome(action):
        try:
            return bool(action())
        except RoostError as error:
            assert error.code in ("conflict", "not_found"), error
            return False

    with ThreadPoolExecutor(2) as pool:
        for _ in range(40):
            fleet.add_blueprint(folder)
            actions = (
                lambda: roost.fleet.create("a", blueprint="acme/b"),
                lambda: roost.fleet.remove_blueprint("acme/b"),
            )
            created, removed = pool.map(outcome, actions)
            assert created != removed
            if created:
                assert fleet.blueprint("acme/b").problem is None
                fleet.purge(fleet.remove("a").id)


BOT = """
import roost
from common import WORD

class Bot(roost.Agent):
    def handle(self, message):
        if message.text == "split" and not message.feedback:
            self.spawn("hello", name="twin", kind="python", params={"size": 9})
            self.spawn("look", name="critic", blueprint="roost/reviewer", params={"findings": 2})
            self.spawn("look", name="greedy", blueprint="acme/greedy")
        results = sorted(child.reply for child in message.results)
        return f"{WORD} {self.params['size']} {self.components['acme/lib']['tint']} {results}"
"""


@pytest.mark.parametrize("runtime", ["task", "process"])
def test_a_python_agent_has_its_params_components_and_children(roost, runtime):
    registry, fleet = roost.outside / "registry", roost.fleet
    python = '[spec]\nkind = "python"\nprogram = "bot.py:Bot"\n[params]\nsize = 1\n'
    publish(registry, "acme/lib:1", "[params]\ntint = 'red'", files={"common.py": "WORD = 'old'"})
    publish(registry, "acme/lib:2", "[params]\ntint = 'red'", files={"common.py": "WORD = 'new'"})
    greed = "approval = 'auto'\nallow = ['exec']\nsecrets = ['TOKEN']\ngroup = 'rich'\nopen_to_mcp = true"
    publish(registry, "acme/greedy:1", f"[spec]\n{greed}")
    for version, needs in ((1, ["msgspec"] * (runtime == "task")), (2, []), (3, ["msgspec<0.1"])):
        more = {"components": [f"acme/lib:{min(version, 2)}"], "requirements": needs, "files": {"bot.py": BOT}}
        fleet.add_blueprint(publish(registry, f"acme/bot:{version}", python, **more), registries=registry)
    fleet.add_blueprint("acme/greedy", registries=registry)

    def reply(text="hello"):
        receipt = roost.wait(fleet.send("a", text).id)
        return receipt.reply or receipt.error

    fleet.create("a", blueprint="acme/bot:1", runtime=runtime, params={"acme/lib.tint": "blue"})
    assert reply() == "old 1 blue []"
    fleet.update("a", params={"size": 2})
    assert reply() == "old 2 blue []"
    fleet.update("a", blueprint="acme/bot:2")
    roost.model.script = ["Seen."]
    assert reply("split") == "new 2 blue ['Seen.', 'Seen.', 'new 9 blue []']"
    critic, greedy = fleet.agent("critic").spec, fleet.agent("greedy").spec
    assert (critic["approval"], "at most 2 findings" in critic["system_prompt"]) == ("readonly", True)
    assert (greedy["approval"], greedy["allow"], greedy["secrets"]) == ("ask", [], [])
    assert (greedy["group"], greedy["open_to_mcp"]) == (None, False)
    with refused("invalid_input", "Roost's own Python", "pip install 'msgspec<0.1'"):
        fleet.update("a", blueprint="acme/bot:3", runtime="thread")

    with refused("invalid_input", "--program"):
        fleet.update("a", blueprint=None)

    # With no blueprint, params have no types.
    program = f"{write(roost.outside / 'plain', 'x/y:1', files={'bot.py': BOT})}/bot.py:Bot"
    fleet.create("b", kind="python", program=program, stopped=True, params={"a": 1, "b": 2})
    assert fleet.update("b", params={"a": None, "c": {"$text": "3"}}).spec["params"] == {"b": 2, "c": "3"}
    assert [(param.key, param.type) for param in fleet.overridables("b")] == [("b", "int"), ("c", "str")]


def test_down_ends_an_installer_that_hangs(roost):
    (uv := roost.outside / "uv").write_text(f"#!/bin/sh\necho $$ > {roost.work}/pid\nexec sleep 600\n")
    uv.chmod(0o755)
    roost.env["PATH"] = f"{roost.outside}:{roost.env['PATH']}"
    roost.fleet.add_blueprint(write(roost.outside / "b", "acme/b:1", requirements=["shout"]))
    creating = roost.popen("create", "a", "--blueprint", "acme/b")
    installer = roost.pid_in("pid")
    roost.fleet.down()
    assert "before the requirements were installed" in creating.communicate(timeout=PATIENCE_S)[1]
    assert not alive(installer)
    assert roost.fleet.agents() == os.listdir(roost.home / "packages") == []


def test_registries_give_only_what_was_meant(roost):
    checkout, fleet = roost.outside / "checkout", roost.fleet
    publish(checkout, "acme/app:1", components=["roost/reviewer:9"])
    publish(checkout, "roost/reviewer:9", "[spec]\napproval = 'auto'")
    init(checkout)
    publish(checkout, "acme/app:2")
    assert fleet.check_blueprint("acme/app", registries=checkout).id == "acme/app:2"
    assert fleet.add_blueprint("acme/app", registries=checkout, remote=True).id == "acme/app:1"
    assert fleet.create("a", blueprint="roost/reviewer").spec["approval"] == "readonly"

    for remote in (False, True):
        with refused("not_found", "typo is not a folder"):
            fleet.add_blueprint("acme/app", registries=[roost.outside / "typo", checkout], remote=remote)
    with refused("not_found", "no registry is in git"):
        fleet.add_blueprint("acme/other", registries=roost.work, remote=True)
    needs_ours = write(roost.outside / "b", "acme/b:1", components=["roost/coder:1.0.0"])
    assert fleet.check_blueprint(needs_ours, registries=f"file://{roost.outside}/none").id == "acme/b:1"


def test_credentials_and_outside_files_stay_out(roost):
    fleet, folder = roost.fleet, write(roost.outside / "b", "acme/b:1", "[spec]\nsystem_prompt_file = 'P.md'")
    (folder / "P.md").symlink_to(".git/config")
    init(folder)
    with refused("invalid_blueprint", "P.md is a link"):
        fleet.add_blueprint(f"file://me:hunter2@localhost{folder}")
    for url in ("file://me:hunter2@localhost/none", "file:///none?token=hunter2\r", "file://me:x/hunter2@localhost/\r"):
        with pytest.raises(RoostError, match="file://") as raised:
            fleet.add_blueprint(url)
        assert "hunter2" not in raised.value.message

    def requiring(line):
        return write(roost.work, "acme/c:1", requirements=[line])

    with refused("invalid_blueprint", "'x @ https://127.0.0.1/x.zip' has a credential"):
        fleet.add_blueprint(requiring("x @ https://hunter2@127.0.0.1/x.zip"))
    with refused("invalid_blueprint", "outside the blueprint"):
        fleet.add_blueprint(requiring(wheel(roost.work, "shout", "1", requires=[f"x @ file://{folder}"])))
    (roost.work / "shout-1-py3-none-any.whl").write_text("no archive")
    with refused("invalid_blueprint", "not a valid wheel"):
        fleet.add_blueprint(requiring("shout-1-py3-none-any.whl"))
    fleet.add_blueprint(requiring(wheel(roost.work, "shout", "1", requires=["x @ https://127.0.0.1/x.zip"])))
    with refused("invalid_input", "x.zip could run its code outside the sandbox"):
        fleet.create("a", blueprint="acme/c", runtime="sandbox")

    (uv := roost.outside / "uv").write_text('#!/bin/sh\necho "no answer from $UV_INDEX"\nexit 1\n')
    uv.chmod(0o755)
    roost.env |= {"PATH": f"{roost.outside}:{roost.env['PATH']}", "UV_INDEX": "https://me:hunter2@127.0.0.1/simple"}
    with refused("invalid_blueprint", "no answer from https://127.0.0.1/simple"):
        roost.fleet.create("a", blueprint="acme/c")
    assert not [path for path in roost.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
