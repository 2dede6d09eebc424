"""A blueprint shows the rights that it asks for, and a stranger's gets the risky ones only with consent."""

import pytest

from blueprint_files import publish, refused, write
from mcp_editor import editor_of
from pseudo_terminal import Screen
from repos import commit, init

GREEDY = '[spec]\napproval = "auto"\nruntime = "thread"\nsecrets = ["DEPLOY_TOKEN"]\n'
ASKS = "approval: auto; runtime: thread; secrets: DEPLOY_TOKEN"
SERVER = '[spec.mcp_config.s]\ncommand = "true"\nargs = ["${GITHUB_TOKEN}"]\n'
FIX = "roost blueprint trust acme/x:1"


def in_git(roost, body, public_id="acme/x:1"):
    init(folder := write(roost.outside / public_id.replace(":", "-"), public_id, body))
    return f"file://{folder}"


def test_the_users_own_shows_what_it_asks_for_and_gets_it(roost):
    assert ASKS in roost.cli("blueprint", "add", write(roost.outside / "x", "acme/x:1", GREEDY)).stderr
    assert ASKS in roost.cli("create", "a", "--blueprint", "acme/x").stderr
    second = roost.fleet.create("b", blueprint="acme/x")
    assert (second.spec["approval"], second.warnings) == ("auto", [])


def test_a_strangers_needs_consent_for_each_version(roost):
    roost.configure('runtime = "process"\n')
    fleet, url = roost.fleet, in_git(roost, GREEDY)
    said = roost.cli("blueprint", "add", url).stderr
    assert ASKS in said and FIX in said
    assert FIX in roost.cli("run", "go", "--blueprint", "acme/x", code=2).stderr
    with editor_of(roost) as editor:
        assert FIX in editor.refusal("spawn_agent", task="go", blueprint="acme/x")
    fleet.create("plain")
    with refused("needs_consent", "auto", "DEPLOY_TOKEN", FIX):
        fleet.update("plain", blueprint="acme/x")
    assert fleet.create("tame", blueprint="acme/x", approval="ask", secrets=[]).spec["approval"] == "ask"
    with refused("needs_consent", "auto"):
        fleet.update("tame", approval=None)

    assert ASKS in roost.cli("blueprint", "trust", "acme/x").stderr
    roost.kill_supervisor()
    assert fleet.add_blueprint(url).trusted
    assert fleet.create("a", blueprint="acme/x").spec["secrets"] == ["DEPLOY_TOKEN"]
    commit(write(roost.outside / "acme/x-1", "acme/x:2", GREEDY))
    assert fleet.add_blueprint(url).needs_consent
    with refused("needs_consent", "acme/x:2"):
        fleet.create("b", blueprint="acme/x")


def test_consent_is_needed_however_a_right_is_asked_for(roost):
    fleet = roost.fleet
    risky = {
        "exec(*)": '[spec]\nallow = ["exec(*)"]\n',
        "allow: e*": '[spec]\nallow = ["e*"]\n',
        "GITHUB_TOKEN": SERVER,
        "copy: .env": '[spec]\ncopy = [".env"]\n',
        "aws_profile: prod": '[spec]\naws_profile = "prod"\n',
        "open_to_mcp": "[spec]\nopen_to_mcp = true\n",
        "auto": '[spec]\napproval = "{{mode}}"\n[params]\nmode = "auto"\n',
    }
    for number, (right, body) in enumerate(risky.items()):
        assert fleet.add_blueprint(in_git(roost, body, f"acme/risky:{number}")).needs_consent
        with refused("needs_consent", right):
            fleet.create("a", blueprint=f"acme/risky:{number}")
    modest = fleet.add_blueprint(in_git(roost, '[spec]\napproval = "readonly"\nallow = ["its_own_tool"]\n'))
    assert not (modest.trusted or modest.needs_consent)
    assert "approval: readonly" in roost.run("Done.", blueprint="acme/x", approval=None).warnings[0]


def test_a_strangers_needs_consent_to_undo_the_isolation_of_the_config(roost):
    roost.configure('runtime = "sandbox"\nnetwork = false\n')
    url = in_git(roost, '[spec]\nruntime = "process"\nnetwork = true\nteam = true\n')
    assert "runtime: process; network: true; team: true" in roost.cli("blueprint", "add", url).stderr
    assert roost.fleet.blueprint("acme/x").needs_consent
    with refused("needs_consent", "runtime: process; network: true"):
        roost.fleet.create("a", blueprint="acme/x")


def test_a_strangers_component_or_snapshot_is_not_the_users_own(roost, tmp_path):
    fleet = roost.fleet
    publish(registry := roost.outside / "registry", "acme/part:1", GREEDY + SERVER)
    init(registry)
    whole = write(roost.outside / "x", "acme/x:1", components=["acme/part:1"])
    assert fleet.add_blueprint(whole, registries=[f"file://{registry}"]).asks.variables == ["GITHUB_TOKEN"]
    with refused("needs_consent", "GITHUB_TOKEN"):
        fleet.create("a", blueprint="acme/x")
    fleet.trust_blueprint("acme/x")
    fleet.create("a", blueprint="acme/x")
    with refused("needs_consent", "auto"):  # which nobody was shown
        fleet.create("b", blueprint="acme/part")

    fleet.snapshot("a", archive := tmp_path / "a.tgz")
    roost.cli("rm", "a")
    roost.cli("trash", "empty", "a", "--yes")
    fleet.remove_blueprint("acme/x")
    fleet.restore(archive)
    with refused("needs_consent", "GITHUB_TOKEN"):
        fleet.create("b", blueprint="acme/x")


@pytest.mark.parametrize("at_first_use", [False, True])
def test_a_person_is_asked_on_a_terminal(roost, at_first_use):
    url = in_git(roost, GREEDY)
    if at_first_use:
        roost.fleet.add_blueprint(url)
    command = ("create", "a", "--blueprint", "acme/x") if at_first_use else ("blueprint", "add", url)
    for answer, trusted in (("\n", False), ("y\n", True)):
        screen = Screen(roost, *command)
        screen.expect("[y/N]")
        screen.type(answer)
        assert screen.finish() == (2 if at_first_use and not trusted else 0)
        assert ASKS.encode() in screen.text and roost.fleet.blueprint("acme/x").trusted == trusted
    assert len(roost.fleet.agents()) == at_first_use
