"""MultiAgentManager."""

import asyncio
import json
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from blueprint_files import publish, wheel
from harness import alive, kill, until
from repos import init
from roost import (
    MultiAgentManager,
    ProjectCheckError,
    ProjectNotFoundError,
    ProjectPackageConsistencyCheckError,
    PublicId,
)

BOT = PublicId("acme", "bot", "1.0.0")
SPEC = '[spec]\nkind = "python"\nprogram = "bot.py:Bot"\n[params]\ngreeting = "Hello"\n'
CODE = """
import asyncio, os, roost
from manners import polite

class Jam(Exception):
    pass

class Bot(roost.Agent):
    async def setup(self):
        self.doom = asyncio.Event()
        with open(self.data_dir / "lives", "a") as file:
            file.write("x")

    async def handle(self, message):
        if message.text == "crash":
            return self.doom.set()
        if message.text == "jam":
            raise Jam("paper")
        return polite(self.params["greeting"], self.components["acme/manners"]["marks"])

    async def run(self):
        await self.doom.wait()
        raise KeyError("out of luck")

    async def teardown(self):
        while (self.data_dir / "hold").exists():
            await asyncio.sleep(0.01)
"""
CALLER = """
import sys, time, roost
manager = roost.MultiAgentManager(*sys.argv[1:]).start_manager()
manager.add_agent("acme/bot", "late", {"greeting": "Late"}).start_agent("late")
print("started", flush=True)
time.sleep(600)
"""


@pytest.fixture
def registry(roost):
    folder = roost.outside / "registry"
    manners = {"manners.py": "def polite(word, marks):\n    return word + '!' * marks\n"}
    publish(folder, "acme/manners:1.0.0", "[params]\nmarks = 1\n", files=manners)
    publish(folder, str(BOT), SPEC, components=["acme/manners:1.0.0"], files={"bot.py": CODE})
    return folder


def manager_of(roost, *arguments, **options):
    return MultiAgentManager(roost.home, *arguments, environ=roost.env, **options)


def say(roost, name, text="hi"):
    return roost.wait(roost.fleet.send(name, text).id)


@pytest.mark.parametrize("mode", ["async", "threaded", "multiprocess"])
def test_the_whole_life_of_a_manager(roost, registry, mode):
    init(registry)
    url, failures = f"file://{registry}", []
    manager = manager_of(roost, mode, url).add_error_callback(lambda *failure: failures.append(failure))
    manager.start_manager().add_project(BOT, remote=True).add_agent(BOT)
    manager.add_agent(BOT, "loud", {"greeting": "Hi", "max_time": 60}, [{"public_id": "acme/manners", "marks": 3}])
    assert manager.get_agent_overridables("bot") == (
        {"greeting": "Hello"},
        [{"public_id": "acme/manners:1.0.0", "marks": 1}],
    )
    assert (manager.list_agents(running_only=True), roost.events("program.started")) == ([], [])

    manager.start_all_agents()
    lives = Path(manager.get_data_dir_of_agent("loud"), "lives")
    assert (lives.read_text(), lives.is_relative_to(manager.data_dir)) == ("x", True)
    assert [say(roost, name).reply for name in manager.list_agents()] == ["Hello!", "Hi!!!"]
    assert len({agent.worker_pid for agent in roost.fleet.agents()}) == (2 if mode == "multiprocess" else 1)

    say(roost, "loud", "jam")
    say(roost, "loud", "crash")
    until(lambda: len(failures) == 2 and manager.list_agents(running_only=True) == ["bot"])
    (_, jam), (name, crash) = failures
    assert (type(jam).__name__, str(jam), name, isinstance(crash, KeyError)) == ("Jam", "paper", "loud", True)
    assert 'raise KeyError("out of luck")' in "".join(traceback.format_exception(crash))
    manager.set_agent_overrides("loud", {"greeting": None}, {"acme/manners": {"marks": 2}}).start_agent("loud")
    assert (say(roost, "loud").reply, lives.read_text()) == ("Hello!!", "xx")

    kill(roost.fleet.agent("loud").worker_pid)
    until(lambda: ("loud", ChildProcessError) in [(name, type(error)) for name, error in failures])
    saved = manager.dict_state
    manager.stop_manager(save=True)
    assert (manager.is_running, roost.fleet.status()) == (False, None)

    command = [sys.executable, "-c", CALLER, roost.home, mode]
    with subprocess.Popen(command, env=roost.env, stdout=subprocess.PIPE, text=True) as caller:
        assert caller.stdout.readline() == "started\n"
        caller.kill()
    again = manager_of(roost, mode).start_manager()
    all_loaded, loaded, failed = again.last_start_status
    assert (all_loaded, loaded[BOT][:2], failed) == (True, json.loads(json.dumps(saved["agents"])), [])
    assert [info["is_running"] for info in again.list_agents_info()] == [False, False, True]
    again.add_agent_with_config(BOT, again.get_agent_alias("loud").config, "twin").start_agents(["twin", "loud"])
    assert [say(roost, name).reply for name in ("late", "loud", "twin")] == ["Late!", "Hello!!", "Hello!!"]
    assert roost.fleet.agent("twin").spec["max_time"] == 60

    worker = roost.fleet.agent("late").worker_pid
    again.stop_manager()
    assert not alive(worker)
    assert again.start_manager().dict_state == {"projects": [], "agents": []}
    roost.fleet.untrash("loud")
    assert (say(roost, "loud").reply, lives.read_text()) == ("Hello!!", "xxxx")


def test_bad_input_is_a_value_error_and_changes_nothing(roost, registry):
    publish(registry, "acme/manners:2.0.0")
    publish(registry, "acme/rival:1.0.0", components=["acme/manners:2.0.0"])
    publish(registry, "acme/loop:1.0.0", components=["acme/loop:1.0.0"])
    publish(registry, "acme/thief:1.0.0", '[spec]\nsystem_prompt_file = "../../bot/1.0.0/bot.py"')
    manager = manager_of(roost, "async", registry)
    with pytest.raises(ValueError, match="call start_manager"):
        manager.add_project(BOT)
    assert roost.fleet.status() is None
    manager.start_manager().start_manager().add_project(BOT).add_agent(BOT).add_agent(BOT, "off").start_agent("bot")
    before = manager.dict_state, manager.list_agents_info()
    for kind, words, attempt in [
        (ValueError, "mode", lambda: manager_of(roost, "parallel")),
        (ValueError, "author/name:version", lambda: manager.add_project("bot")),
        (ValueError, "added already", lambda: manager.add_project(BOT)),
        (ProjectNotFoundError, "acme/none", lambda: manager.add_project("acme/none:1")),
        (ProjectNotFoundError, "acme/rival", lambda: manager.add_project("acme/rival", remote=True)),
        (ProjectNotFoundError, "add_project", lambda: manager.add_agent("acme/rival")),
        (ProjectPackageConsistencyCheckError, "2.0.0.*1.0.0", lambda: manager.add_project("acme/rival")),
        (ProjectCheckError, "acme/loop", lambda: manager.add_project("acme/loop")),
        (ProjectCheckError, "outside", lambda: manager.add_project("acme/thief")),
        (ValueError, "did you mean 'greeting'", lambda: manager.add_agent(BOT, "b", {"greting": "x"})),
        (ValueError, "marks", lambda: manager.set_agent_overrides("off", {}, {"acme/manners": {"marks": "3"}})),
        (ValueError, "not among", lambda: manager.add_agent(BOT, "b", None, [{"public_id": "acme/manners:2"}])),
        (ValueError, "already exists", lambda: manager.add_agent(BOT)),
        (ValueError, "already started", lambda: manager.start_agents(["off", "bot"])),
        (ValueError, "no agent", lambda: manager.start_agents(["off", "nobody"])),
        (ValueError, "is a str", lambda: manager.start_agent(None)),
        (ValueError, "list of dicts", lambda: manager.add_agent(BOT, "b", None, 5)),
        (ValueError, "a function", lambda: manager.add_error_callback("print")),
        (ValueError, "not running", lambda: manager.stop_agents(["bot", "off"])),
        (ValueError, "stop it first", lambda: manager.remove_agent("bot")),
        (ValueError, "has agents", lambda: manager.remove_project(BOT)),
    ]:
        with pytest.raises(kind, match=words) as raised:
            attempt()
        assert isinstance(raised.value, ValueError)
        assert kind is not ProjectCheckError or isinstance(raised.value.source_exception, Exception)
    assert (manager.dict_state, manager.list_agents_info()) == before


def test_a_broken_project_keeps_no_other_from_loading_and_a_registry_mends_it(roost, registry):
    with manager_of(roost, "async", registry, auto_add_remove_project=True) as manager:
        with pytest.raises(ValueError, match="greeting"):
            manager.add_agent(BOT, "bad", {"greeting": 1})
        assert manager.list_projects() == []
        manager.add_agent(BOT).add_agent(BOT, "second").add_agent("roost/reviewer")
        Path(manager.projects[BOT].path, "bot.py").unlink()
    with manager_of(roost, "threaded") as manager:
        all_loaded, loaded, ((broken, agents, error),) = manager.last_start_status
        assert (all_loaded, len(loaded), broken, len(agents), type(error)) == (False, 1, BOT, 2, ProjectCheckError)
        assert manager.start_all_agents().list_agents(running_only=True) == ["reviewer"]
        assert say(roost, "reviewer").status == "ok"
    with manager_of(roost, "threaded", registry, auto_add_remove_project=True) as manager:
        assert manager.last_start_status.all_loaded
        assert (say(roost, "bot").reply, roost.fleet.agent("bot").worker_runtime) == ("Hello!", "thread")
        assert BOT in manager.stop_all_agents().remove_agent("bot").projects
        assert BOT not in manager.remove_agent("second").projects
        manager.add_agent(BOT).remove_agent("bot", skip_project_auto_remove=True).remove_project(BOT, keep_files=True)
    with manager_of(roost) as manager:
        assert BOT in manager.add_project(BOT, restore=True).projects


def test_callbacks_may_exit_be_async_restart_an_agent_and_stop_the_manager(roost, registry):
    async def react(name, error):
        await asyncio.sleep(0)
        told.append(str(error))
        manager.start_agent(name) if isinstance(error, KeyError) else manager.stop_manager()

    told, manager = [], manager_of(roost, "async", registry, True).start_manager().add_agent(BOT).start_all_agents()
    manager.add_error_callback(lambda *_: sys.exit()).add_error_callback(react)
    data = Path(manager.get_data_dir_of_agent("bot"))
    (data / "hold").touch()
    say(roost, "bot", "crash")
    until(lambda: roost.events("agent.raised") and roost.fleet.agent("bot").activity == "stopping")
    (data / "hold").unlink()
    until(lambda: (data / "lives").read_text() == "xx")
    roost.fleet.send("bot", "jam")
    until(lambda: not manager.is_running)
    assert (roost.fleet.status(), told) == (None, ["'out of luck'", "paper"])
    assert [agent.name for agent in roost.fleet.trash()] == ["bot"]


def test_a_password_and_requirements(roost):
    code = "import roost, shout\nclass Bot(roost.Agent):\n  def handle(self, _): return [shout.VERSION, *self.secrets]"
    for version in ("1.0.0", "2.0.0"):
        file = wheel(roost.outside / f"acme/bot/{version}", "shout", version)
        publish(roost.outside, f"acme/bot:{version}", SPEC, requirements=[f"./{file}"], files={"bot.py": code})
    with manager_of(roost, "multiprocess", roost.outside, True, "open sesame") as manager:
        manager.fleet.set_secret("TOKEN", "a-granted-secret")
        manager.add_agent(BOT, "old", {"secrets": ["TOKEN"]}).add_agent("acme/bot:2.0.0", "new")
    with pytest.raises(ValueError, match="password is wrong"):
        manager_of(roost, "multiprocess", password="open barley").start_manager()
    assert roost.fleet.status() is None
    failures = []
    with manager_of(roost, "multiprocess").add_error_callback(lambda _, error: failures.append(error)) as manager:
        assert manager.start_all_agents().list_agents(running_only=True) == ["new"]
    assert "the secrets are locked" in str(failures)
    with manager_of(roost, "multiprocess", password="open sesame") as manager:
        manager.start_all_agents()
        assert [json.loads(say(roost, name).reply) for name in ("old", "new")] == [["1.0.0", "TOKEN"], ["2.0.0"]]
    with manager_of(roost, "async") as manager:
        assert ["shout" in str(error) for _, _, error in manager.last_start_status.failed] == [True, True]
