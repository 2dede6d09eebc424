"""Secrets, against a stand-in keyring, a loopback git server and dummy AWS files."""

import json
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from harness import FAKE_ACP, until
from pseudo_terminal import Screen
from roost import Fleet, RoostError
from roost.testing import ScriptedModel
from stored_secrets import MASK, TOKEN, check_git_with_a_granted_token, files_with, run, use_stand_in_keyring

PASSWORD = "correct horse battery"


@pytest.fixture
def roost(roost):
    use_stand_in_keyring(roost)
    return roost


@pytest.fixture
def no_keyring(roost):
    roost.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"


def held_up(roost, name="a"):
    until(lambda: roost.fleet.agent(name).reason == "authentication", "the agent to be blocked")
    return roost.fleet.agent(name).waiting_on


def states(roost):
    return {secret.name: secret.state for secret in roost.fleet.secrets()}


def test_granted_values_reach_commands_and_nothing_else(roost):
    pem = 'first "line" of the kéy\nsecond-line-of-it\n'
    roost.cli("secret", "set", "PEM", input=pem + "\n")
    assert "not be masked" in roost.cli("secret", "set", "PIN", input="1234\r\n").stderr
    roost.fleet.set_secret("UNGRANTED", "never-granted-value")
    show = 'python -c "import json, os; print(json.dumps(dict(os.environ)))"'
    receipt = roost.spawn(
        run(f'printf %s "$PEM$PIN" > got; echo "$SHORT $PEM"; {show}'),
        run('for i in $(seq 9000); do echo "$i $SHORT"; done'),
        "Done.",
        secrets=["PEM", "PIN", "SHORT"],
    )
    assert "roost secret set SHORT" in held_up(roost)
    roost.fleet.set_secret("SHORT", "hunter-22")
    assert roost.fleet.wait(receipt.id, finished=True, timeout=30)[0].status == "ok"  # sooner than its own retry

    assert (roost.work / "got").read_text() == pem + "1234"
    request = roost.model.requests[-1]
    assert "PEM, PIN, SHORT" in request.system
    assert f'"SHORT": "{MASK}"' in request.results[0] and "UNGRANTED" not in request.results[0]
    assert files_with("4500 *********", roost.home)
    for part in ("hunter-22", "second-line", "of the k", "never-granted"):
        assert part not in json.dumps(request.body) and not files_with(part, roost.home)


def test_another_home_shares_the_keyring_but_no_secret(roost):
    roost.fleet.set_secret("SHORT", "hunter-22")
    other = Fleet(environ=roost.env | {"ROOST_HOME": str(roost.outside / "other")})
    try:
        other.set_secret("SHORT", "another-home")
        other.remove_secret("SHORT")
    finally:
        other.down()
    roost.fleet.down()
    assert states(roost) == {"SHORT": "ready"}
    assert "hunter-22" in (roost.outside / "keyring.json").read_text()


def test_a_removed_secret_leaves_the_keyring_and_the_others_outlast_its_locking(roost):
    for name in ("PEM", "PIN", "SHORT", "UNGRANTED"):
        roost.fleet.set_secret(name, f"the-value-of-{name.lower()}")
    roost.cli("secret", "rm", "PIN")
    assert "PIN" not in (roost.outside / "keyring.json").read_text()
    roost.fleet.down()
    (roost.outside / "locked").touch()
    assert set(states(roost).values()) == {"locked"}
    assert "dismissed" in roost.cli("secret", "unlock", code=1).stderr
    (roost.outside / "locked").unlink()
    assert roost.json("secret", "unlock") == [
        {"name": name, "kept_in": "keyring", "state": "ready", "warnings": []} for name in ("PEM", "SHORT", "UNGRANTED")
    ]


def test_bad_input_is_refused_without_repeating_it(roost):
    for arguments, given, reason in (
        (["A", TOKEN], "", "history"),
        ([f"A={TOKEN}"], "", "history"),
        (["A", f"--{TOKEN}"], "", "history"),
        ([f"{TOKEN}!"], "x", "named like a variable"),
        (["ROOST_PASSWORD"], "x", "cannot be one"),
        (["A"], "\n", "empty"),
    ):
        said = roost.cli("secret", "set", *arguments, input=given, code=2).stderr
        assert reason in said and TOKEN not in said
    with pytest.raises(RoostError, match="NUL"):
        roost.fleet.set_secret("A", "a\0b")
    with pytest.raises(RoostError, match="no secret of that name"):
        roost.fleet.remove_secret("A")
    assert roost.fleet.secrets() == [] and not (roost.home / "secrets.json").exists()


def test_a_locked_file_holds_a_result_back_until_it_can_be_masked(roost, no_keyring):
    assert "ROOST_PASSWORD" in roost.cli("secret", "set", "TOKEN", input=TOKEN, code=2).stderr
    screen = Screen(roost, "secret", "set", "TOKEN")
    for prompt, answer in (("Value of TOKEN", TOKEN), ("New password", PASSWORD), ("again", PASSWORD)):
        screen.expect(prompt)
        screen.type(answer + "\n")
    assert screen.finish() == 0
    assert TOKEN.encode() not in screen.text and PASSWORD.encode() not in screen.text
    file = roost.home / "secrets.json"
    assert file.stat().st_mode & 0o777 == 0o600
    roost.fleet.restart()
    assert states(roost) == {"TOKEN": "ready"}

    (roost.work / "note").write_text(PASSWORD)
    command = "echo $$ > pid; until [ -e go ]; do sleep 0.05; done; echo $TOKEN; cat note"
    receipt = roost.spawn(run(command), "Done.", secrets=["TOKEN"])
    roost.pid_in("pid")
    roost.kill_supervisor()
    (roost.work / "go").touch()
    assert "roost secret unlock" in held_up(roost)
    assert states(roost) == {"TOKEN": "locked"} and not roost.events("tool.finished")
    before = file.read_bytes()
    with pytest.raises(RoostError, match="password is wrong"):
        roost.fleet.set_secret("TOKEN", "another-value", password="wrong")
    assert file.read_bytes() == before

    roost.cli("up", env={"ROOST_PASSWORD": PASSWORD})
    assert roost.fleet.wait(receipt.id, finished=True, timeout=30)[0].status == "ok"
    assert f"{MASK}\n{MASK}" in roost.model.requests[-1].results[0]
    assert not files_with(TOKEN, roost.home) and not files_with(PASSWORD, roost.home)

    config = roost.work / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {"s": {"command": "touch", "args": ["got-${ROOST_PASSWORD}"]}}}))
    refusal = roost.cli("create", "b", "--mcp-config", config, env={"ROOST_PASSWORD": PASSWORD}, code=2)
    assert "never given to an MCP server" in refusal.stderr
    roost.run("Done.", name="c", mcp_config=str(config))  # its creator has none, but an earlier client had
    assert not list(roost.work.glob("got-*"))

    for damaged in (before[:40], before.replace(b'["TOKEN"]', b'["OTHER"]')):
        file.write_bytes(damaged)
        with pytest.raises(RoostError, match="damaged"):
            roost.fleet.set_secret("NEW", "another-value", password=PASSWORD)
        assert file.read_bytes() == damaged


def test_a_stored_key_outlasts_a_reboot_and_goes_only_to_its_server(roost):
    key = roost.env.pop("OPENAI_API_KEY")
    roost.fleet.set_secret("OPENAI_API_KEY", "sk-a-key-that-is-refused")
    receipt = roost.spawn("Done.")
    assert "refused the key" in held_up(roost)
    roost.fleet.set_secret("OPENAI_API_KEY", key)
    assert roost.wait(receipt.id, finished=True).status == "ok"
    roost.fleet.down()
    assert roost.wait(roost.fleet.send("a", "again").id).status == "ok"

    with ScriptedModel() as elsewhere:
        moved = Fleet(environ=roost.env | {"OPENAI_BASE_URL": f"{elsewhere.url}/v1"})
        moved.spawn("go", name="b", dir=roost.work)
        assert "no key" in held_up(roost, "b") and not elsewhere.requests

    roost.fleet.restart()
    roost.fleet.remove_secret("OPENAI_API_KEY")
    roost.fleet.send("a", "once more")
    assert "no key" in held_up(roost)


def test_a_hosted_program_gets_its_grants_and_its_profiles_stored_key(roost):
    (roost.home / "profiles").mkdir()
    (roost.home / "profiles/fake.toml").write_text(f'acp = {json.dumps(FAKE_ACP)}\nenv = ["FAKE_KEY"]\n')
    creator = Fleet(environ=roost.env | {"FAKE_KEY": "the-exported-key"})
    receipt = creator.spawn("settings", name="a", dir=roost.work, kind="acp", program="fake", secrets=["FROM_PROFILE"])
    assert "roost secret set FROM_PROFILE" in held_up(roost)
    roost.fleet.set_secret("FROM_PROFILE", TOKEN)
    assert json.loads(roost.wait(receipt.id, finished=True).reply) == {"env": MASK}

    roost.fleet.set_secret("FAKE_KEY", "the-stored-key")
    roost.fleet.down()
    assert roost.wait(roost.fleet.send("a", "settings").id).status == "ok"
    program = psutil.Process(roost.events("program.started")[-1].data["pid"])
    assert program.environ()["FAKE_KEY"] == "the-stored-key"


@pytest.mark.parametrize("runtime", ["process"])
def test_git_clones_and_pushes_with_a_granted_token(roost, tmp_path, runtime):
    check_git_with_a_granted_token(roost, tmp_path, runtime)


def test_an_aws_grant_is_one_profiles_credentials(roost):
    aws = roost.outside / ".aws"
    aws.mkdir()
    (aws / "credentials").write_text(
        "".join(
            f"[{n}]\naws_access_key_id=AKIADUMMY{n}\naws_secret_access_key=dummy-secret-{n}\n" for n in ("dev", "prod")
        )
    )
    (aws / "config").write_text("[profile dev]\nregion=eu-west-1\n")
    roost.env["AWS_PROFILE"] = "prod"
    (shown,) = roost.results(run("env | grep ^AWS_ | sort | tee got"), secrets=["aws:dev"])
    assert (roost.work / "got").read_text().split() == [
        "AWS_ACCESS_KEY_ID=AKIADUMMYdev",
        "AWS_DEFAULT_REGION=eu-west-1",
        "AWS_REGION=eu-west-1",
        "AWS_SECRET_ACCESS_KEY=dummy-secret-dev",
    ]
    assert f"AWS_SECRET_ACCESS_KEY={MASK}" in shown and not files_with("dummy-secret", roost.home)
    roost.spawn(name="b", secrets=["aws:absent"])
    assert "aws:absent" in held_up(roost, "b")


def test_aws_credentials_that_expire_are_looked_up_again(roost):
    def issue(number):
        expires = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        keys = {
            "AccessKeyId": "ASIADUMMY",
            "SecretAccessKey": "dummy-secret",
            "SessionToken": f"dummy-session-{number}",
        }
        (roost.outside / "issued").write_text(json.dumps({"Version": 1, "Expiration": expires, **keys}))

    (roost.outside / ".aws").mkdir()
    (roost.outside / ".aws/config").write_text(f"[profile dev]\ncredential_process=cat {roost.outside}/issued\n")
    issue(1)
    roost.results(run("echo $AWS_SESSION_TOKEN >> got; sleep 1"), secrets=["aws:dev"])
    issue(2)
    got = roost.work / "got"
    until(lambda: roost.wait(roost.fleet.send("a", "again").id) and "session-2" in got.read_text(), "new credentials")
    assert got.read_text().startswith("dummy-session-1")


def test_a_keyring_that_hangs_is_given_up_on(roost):
    (roost.outside / "hung").touch()
    assert "took more than" in roost.cli("secret", "set", "A", input=TOKEN, code=1).stderr
    assert roost.fleet.secrets() == []


def test_a_hosted_programs_notes_wait_for_a_locked_file(roost, no_keyring):
    roost.fleet.set_secret("FROM_PROFILE", TOKEN, password=PASSWORD)
    text = "touch begun\nawait go\nsettings\ntouch said"
    receipt = roost.spawn(text=text, kind="acp", program=" ".join(FAKE_ACP), secrets=["FROM_PROFILE"])
    until((roost.work / "begun").exists)
    roost.kill_supervisor()
    (roost.work / "go").touch()
    until((roost.work / "said").exists)
    assert not roost.wait(receipt.id).reply
    assert "roost secret unlock" in held_up(roost)
    roost.fleet.unlock(PASSWORD)
    assert json.loads(roost.wait(receipt.id, finished=True).reply) == {"env": MASK}
    assert not files_with(TOKEN, roost.home)


def test_a_stored_key_chooses_the_default_model(roost):
    for name in ("ROOST_MODEL", "ANTHROPIC_API_KEY"):
        del roost.env[name]
    roost.fleet.set_secret("OPENAI_API_KEY", roost.env.pop("OPENAI_API_KEY"))
    assert roost.run("Done.").status == "ok"
    assert roost.fleet.agent("a").model.startswith("openai:")
