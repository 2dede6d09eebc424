"""Bedrock, against the scripted model, with dummy credentials and the instance metadata service turned off."""

import json

import pytest

from roost.testing import call
from stored_secrets import files_with

ARN = "arn:aws:bedrock:us-east-1:000000000000:inference-profile/us.anthropic.claude-v1:0"
ACCESS_KEYS = {
    "AWS_ACCESS_KEY_ID": "DUMMYFROMTHESHELL",
    "AWS_SECRET_ACCESS_KEY": "dummy/secret+from+the+shell",
    "AWS_SESSION_TOKEN": "dummy-session-token==",
}


@pytest.fixture
def roost(roost):
    roost.env |= roost.model.bedrock_environ
    roost.fleet.up()  # whatever a test sets from here on is the creator's, and not the supervisor's
    return roost


def write_profiles(path, model, **ids):
    model.aws_keys |= {key_id: f"secret-of-{key_id}" for key_id in ids.values()}
    path.parent.mkdir(exist_ok=True)
    rows = (f"[{name}]\naws_access_key_id={one}\naws_secret_access_key=secret-of-{one}\n" for name, one in ids.items())
    path.write_text("".join(rows))


def signed_as(model):
    """The key and the region of the last request."""
    key_id, _, region, *_ = model.requests[-1].headers["authorization"].partition("Credential=")[2].split("/")
    return key_id, region


def say(roost, name="a"):
    return roost.wait(roost.fleet.send(name, "again").id)


def blocked_on(roost, receipt):
    assert receipt.reason == "authentication", receipt
    agent = roost.fleet.agent(receipt.agent)
    assert (agent.state, agent.reason) == ("blocked", "authentication")
    return roost.events("message.blocked")[-1].data["detail"]


def in_the_home(roost, secret):
    return files_with(secret, roost.home)


def test_access_keys_sign_and_are_kept_like_any_key(roost):
    model, plain = roost.model, dict(roost.env)
    model.aws_keys[ACCESS_KEYS["AWS_ACCESS_KEY_ID"]] = ACCESS_KEYS["AWS_SECRET_ACCESS_KEY"]
    write_profiles(roost.outside / ".aws/credentials", model, default="DUMMYOTHERACCOUNT")
    (roost.work / "keys").write_text(" ".join(ACCESS_KEYS.values()))
    roost.env = plain | ACCESS_KEYS
    shown, environment = roost.results(
        call("exec", command="cat keys"), call("exec", command="env"), model=f"bedrock:{ARN}"
    )
    assert shown.startswith("[key hidden] [key hidden] [key hidden]")
    assert "AWS_" not in environment
    assert (model.requests[-1].model, *signed_as(model)) == (ARN, "DUMMYFROMTHESHELL", "us-east-1")
    assert model.requests[-1].headers["x-amz-security-token"] == ACCESS_KEYS["AWS_SESSION_TOKEN"]

    model.script, roost.env = ["Done."], plain
    roost.fleet.restart()
    roost.cli("set", "a", "--aws-region", "eu-west-3")
    assert (say(roost).status, *signed_as(model)) == ("ok", "DUMMYFROMTHESHELL", "eu-west-3")

    # A crash loses the keys. The agent waits for some, rather than turn to the account in the files.
    roost.kill_supervisor()
    receipt = say(roost)
    assert "AWS_BEARER_TOKEN_BEDROCK" in blocked_on(roost, receipt)
    roost.env = plain | {"AWS_BEARER_TOKEN_BEDROCK": model.key}
    assert roost.wait(receipt.id).status == "ok"
    assert model.requests[-1].headers["authorization"] == f"Bearer {model.key}"
    assert [in_the_home(roost, secret) for secret in ACCESS_KEYS.values()] == [[], [], []]


def test_profiles_come_from_the_creators_files(roost):
    model, plain = roost.model, dict(roost.env)
    credentials = roost.work / ".aws/credentials"
    write_profiles(credentials, model, shell="DUMMYSHELL", chosen="DUMMYCHOSEN")
    (config := roost.work / "my config").write_text(
        "[profile shell]\nregion=ap-south-1\n[profile chosen]\nregion=eu-west-1"
    )
    roost.env = plain | {
        "HOME": str(roost.work),
        "AWS_CONFIG_FILE": str(config),
        "AWS_PROFILE": "shell",
        "AWS_REGION": "",
    }
    assert roost.results(call("exec", command="grep of-DUMMYSHELL .aws/credentials")) == [
        "aws_secret_access_key=[key hidden]\n[exit code 0]"
    ]
    assert signed_as(model) == ("DUMMYSHELL", "ap-south-1")

    model.script, roost.env = ["Done."], plain | {"AWS_BEARER_TOKEN_BEDROCK": model.key}
    roost.cli("set", "a", "--aws-profile", "chosen")
    assert (say(roost).status, *signed_as(model)) == ("ok", "DUMMYCHOSEN", "eu-west-1")

    model.aws_keys.clear()
    write_profiles(credentials, model, chosen="DUMMYRENEWED")
    assert (say(roost).status, *signed_as(model)) == ("ok", "DUMMYRENEWED", "eu-west-1")

    model.aws_keys.clear()
    receipt = say(roost)
    assert "HTTP 403" in (why := blocked_on(roost, receipt)) and "'chosen'" in why and "roost start" in why
    write_profiles(credentials, model, chosen="DUMMYMENDED")
    roost.fleet.start("a")
    assert (roost.wait(receipt.id).status, *signed_as(model)) == ("ok", "DUMMYMENDED", "eu-west-1")
    assert not in_the_home(roost, "secret-of-")


def test_missing_credentials_block_and_a_process_is_asked_once(roost):
    first = roost.run(name="a")
    assert "none were found" in blocked_on(roost, first)
    second = roost.run(name="b", aws_profile="absent")
    assert "absent" in blocked_on(roost, second)
    assert not roost.model.requests

    given = {"Version": 1, "AccessKeyId": "DUMMYPROCESS", "SecretAccessKey": "s", "Expiration": "2999-01-01T00:00:00Z"}
    (script := roost.work / "give").write_text(f"echo asked >> {roost.work}/log; echo '{json.dumps(given)}'")
    (roost.outside / ".aws").mkdir()
    (roost.outside / ".aws/config").write_text(f"[default]\ncredential_process = sh {script}\n")
    roost.model.aws_keys["DUMMYPROCESS"] = "s"
    roost.fleet.start("a")
    roost.fleet.update("b", aws_profile=None)
    assert [roost.wait(one.id).status for one in (first, second)] + [say(roost).status] == ["ok"] * 3
    assert (roost.work / "log").read_text() == "asked\n"
