"""`roost login`, and how its login reaches agents in the sandbox, with a fake CLI."""

import json
import stat
import tomllib

import pytest

import fake_cli
from harness import until
from login_cli import PROGRAM, install, log_in
from pseudo_terminal import Screen


@pytest.fixture
def skeleton(roost):
    return install(roost)


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()}


def spawn(roost, text="say hello", kind="terminal", **spec):
    return roost.spawn(text=text, kind=kind, program="cli", **{"runtime": "sandbox", **spec}).id


def home_of(roost, name="a"):
    return roost.home / "agents" / roost.fleet.agent(name).id / "home"


def test_it_saves_the_login_and_the_settings_and_gives_the_cli_nothing_of_the_users_own(roost, skeleton):
    skeleton.mkdir(parents=True)
    (skeleton / "state.json").write_text('\ufeff{"theme": "dark", "folders": {"/other": "no"}}')
    (skeleton / "config.toml").write_text('# mine\nmodel = "big"')
    own = {"XDG_CONFIG_HOME": "/own", "CODEX_HOME": "/own", "TUI_KEY": "own"}
    done = log_in(roost, "one", "--json", "--", "--device", env=own)
    assert json.loads(done.stdout) == {"profile": "cli", "skeleton": str(skeleton), "agents": []}
    assert f"login --device in {skeleton.parent}/.draft-" in done.stderr
    assert not any(word in done.stderr for word in (*own, roost.model.key, f"HOME={roost.outside}"))
    assert not roost.fleet.status(), "it needs no supervisor"

    log_in(roost, "two")
    saved = files_in(skeleton)
    assert saved.keys() == {".cli/token", "state.json", "config.toml", ".roost-login"}
    assert saved[".cli/token"] == "two\n" and stat.S_IMODE((skeleton / ".cli/token").stat().st_mode) == 0o600
    assert json.loads(saved["state.json"]) == {"theme": "dark", "folders": {"/other": "no", "{workspace}": "trusted"}}
    assert tomllib.loads(saved["config.toml"]) == {"model": "big", "folders": {"{workspace}": {}}}
    assert saved["config.toml"].startswith("# mine\n")


def test_a_login_that_fails_or_is_interrupted_leaves_the_last_one(roost, skeleton):
    log_in(roost, "one")
    before = files_in(skeleton.parent)
    assert "cli exited with code 4, so nothing was saved" in log_in(roost, "wrong", code=1).stderr
    assert "cli left no login in .cli/token" in log_in(roost, "", code=1).stderr
    screen = Screen(roost, "login", "cli")
    screen.expect("Token: ")
    screen.interrupt()
    assert screen.finish() == 130 and b"Traceback" not in screen.text
    assert files_in(skeleton.parent) == before and list(skeleton.parent.iterdir()) == [skeleton]


def test_bad_input_is_refused_with_the_fix_before_the_cli_runs(roost, skeleton):
    def refusal(name, **options):
        said = roost.cli("login", name, **{"code": 2, **options}).stderr
        assert "Token" not in said
        return said

    assert "did you mean" in refusal("cluade").lower()
    assert "there is no profile" in refusal("../cli")
    assert "run this there" in refusal("cli", env={"ROOST_URL": "http://127.0.0.1:9"})
    assert "cli is not on your PATH; install it" in refusal("cli", env={"PATH": str(roost.outside)})
    skeleton.mkdir(parents=True)
    (skeleton / "state.json").write_text("{")
    assert f"{skeleton}/state.json" in refusal("cli")
    for text, problem in [
        ("", "add a [login] table"),
        ('login.files = ["../x"]', "not a relative path"),
        ('login.files = ["/x"]', "not a relative path"),
        ('login.settings."x.ini" = ""', "only in .json and .toml"),
        ('login.dies_with = "("', "not a regular expression"),
        ('login.file = ["x"]', "unknown key 'file'"),
    ]:
        (roost.home / "profiles/other.toml").write_text(text)
        assert problem in refusal("other")


@pytest.mark.parametrize(("kind", "reply"), [("terminal", "re: hello"), ("acp", "hello")])
def test_a_cli_that_exits_for_lack_of_a_login_says_so_and_its_message_waits_for_one(roost, skeleton, kind, reply):
    message = spawn(roost, kind=kind)
    waiting = roost.wait(message)
    assert (waiting.ended, waiting.needs_a_person, waiting.cause, waiting.cost_usd) == (False, True, "login", 0)
    assert 'cli has no login, and exited with "No account"' in waiting.waiting_on
    assert "`roost login cli`" in waiting.waiting_on
    until(lambda: any("`roost login cli`" in request.text for request in roost.fleet.requests()), "a person to be told")

    roost.kill_supervisor()
    log_in(roost, "one")
    assert roost.wait(message, finished=True).reply == reply
    assert json.loads((home_of(roost) / "state.json").read_text()) == {"folders": {str(roost.work): "trusted"}}


def test_a_cli_that_asks_for_a_login_is_started_again_with_it_and_no_other_agent_is_disturbed(roost, skeleton):
    asks = "echo 'Sign in:'; [ -e \"$HOME/.cli/token\" ] || exec sleep 300\n[ -e"
    (roost.work / "bin/cli").write_text(PROGRAM.replace("[ -e", asks))
    with (roost.home / "profiles/cli.toml").open("a") as profile:
        profile.write("[[rules]]\nstate = 'blocked'\nreason = 'authentication'\nbottom = 'Sign in:\\Z'\n")
    message, outside = spawn(roost), spawn(roost, name="outside", runtime="process")
    assert "`roost login cli`" in roost.wait(message).waiting_on
    assert "roost login" not in roost.wait(outside).waiting_on
    roost.wait(spawn(roost, name="stopped"))
    roost.fleet.stop("stopped")
    pid = roost.fleet.agent("outside").worker_pid

    assert json.loads(log_in(roost, "one", "--json").stdout)["agents"] == ["a"]
    assert roost.wait(message, finished=True).reply == "re: hello"
    assert [turn["text"] for turn in fake_cli.turns(roost)] == ["say hello"]
    assert roost.fleet.agent("outside").worker_pid == pid and roost.fleet.agent("stopped").stopped
    assert roost.fleet.apply_login("cli") == []


def test_a_renewed_token_is_kept_until_the_next_login_which_waits_for_the_turn_to_end(roost, skeleton):
    log_in(roost, "one")
    assert roost.wait(spawn(roost, "shell echo renewed > ~/.cli/token")).status == "ok"
    roost.fleet.stop("a")
    message = roost.fleet.send("a", "wait go").id
    until(lambda: len(fake_cli.turns(roost)) == 2, "the turn to begin")
    log_in(roost, "two")
    (roost.work / "go").touch()
    assert roost.wait(message).reply == "re: go"
    assert (home_of(roost) / ".cli/token").read_text() == "renewed\n"

    assert fake_cli.say(roost, "say again").status == "ok"
    assert (home_of(roost) / ".cli/token").read_text() == "two\n"


def test_a_link_in_the_private_home_does_not_lead_a_login_outside(roost, skeleton):
    log_in(roost, "one")
    assert roost.wait(spawn(roost, f"shell rm -r ~/.cli && ln -s {roost.outside} ~/.cli")).status == "ok"
    log_in(roost, "two")
    refused = fake_cli.say(roost, "say again")
    assert refused.status == "failed" and "its login cannot be written" in refused.error
    assert not list(roost.outside.iterdir())
