"""Bedrock, against the scripted model, with dummy credentials and the instance metadata service turned off."""

import json
import struct
import sys
from zlib import crc32

import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from gateway import ask, prompt_for
from roost import RoostError
from roost.core.models import PROVIDERS, resolve
from roost.core.spec import Spec
from roost.credentials.aws import in_region
from roost.providers.eventstream import EventStream
from roost.providers.failure import ModelError
from roost.providers.wire import Said
from roost.testing import Cut, HttpError, RawStream, bedrock, call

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
    return [path for path in roost.home.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_the_scripted_model_checks_signatures_as_botocore_makes_them(model, monkeypatch, tmp_path):
    def invoke(secret):
        keys = {"aws_access_key_id": "DUMMY", "aws_secret_access_key": secret, "aws_session_token": "dummy"}
        client = botocore.session.Session().create_client(
            "bedrock-runtime", "eu-west-1", endpoint_url=model.url, config=Config(proxies={}), **keys
        )
        body = json.dumps({"anthropic_version": "v", "messages": [{"role": "user", "content": "go"}]})
        events = list(client.invoke_model_with_response_stream(modelId=ARN, body=body)["body"])
        client.close()
        return json.loads(events[-1]["chunk"]["bytes"])

    nowhere = dict.fromkeys(("HOME", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(tmp_path / "none"))
    monkeypatch.setattr("os.environ", nowhere | {"AWS_EC2_METADATA_DISABLED": "true"})
    model.aws_keys["DUMMY"] = "right"
    assert invoke("right") == {"type": "message_stop"}
    assert model.requests[0].model == ARN
    with pytest.raises(ClientError, match="AccessDeniedException"):
        invoke("wrong")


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


def test_the_region_and_the_extra_are_checked_at_once(tmp_path, monkeypatch):
    def endpoint(environ, **spec):
        environ = {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "True", **environ}
        return in_region(resolve("bedrock:m", PROVIDERS, environ), Spec(**spec), environ)

    both = {"AWS_REGION": "us-east-2", "AWS_DEFAULT_REGION": "us-west-2"}
    assert endpoint(both, aws_region="EU-west-1").base_url == "https://bedrock-runtime.eu-west-1.amazonaws.com"
    assert [endpoint(one).aws.region for one in (both, both | {"AWS_REGION": ""})] == ["us-east-2", "us-west-2"]
    assert ("AWS_EC2_METADATA_DISABLED", "true") in endpoint(both).aws.environ
    (config := tmp_path / "config").write_text("[default]\r\nregion = us-gov-west-1\r\n", "utf-16")
    assert endpoint({"AWS_CONFIG_FILE": "config", "PWD": str(tmp_path)}).aws.region == "us-gov-west-1"
    config.write_text("no section")
    for environ, problem in [
        ({}, "needs a region; pass --aws-region"),
        ({"AWS_REGION": "example.invalid/"}, "not an AWS region"),
        ({"AWS_CONFIG_FILE": str(config)}, "not a valid AWS file"),
    ]:
        with pytest.raises(RoostError, match=problem):
            endpoint(environ)

    monkeypatch.setitem(sys.modules, "botocore", None)
    assert endpoint(both | {"AWS_BEARER_TOKEN_BEDROCK": "dummy"}).key_id
    with pytest.raises(RoostError, match=r"\[bedrock\]; install it with: .* 'botocore>="):
        endpoint(both | ACCESS_KEYS)


def test_frames_are_checked_and_exceptions_in_them_are_sorted(model):
    frame = bedrock.chunk({"type": "ping"})
    headers = b"\x01a\x00" + b"\x01b\x08" + bytes(8) + b"\x0b:event-type\x07\x00\x05other"
    sizes = struct.pack(">II", len(headers) + 16, len(headers))
    other = sizes + crc32(sizes).to_bytes(4) + headers
    stream, data = EventStream(), other + crc32(other).to_bytes(4) + frame
    assert [event for byte in data for event in stream.feed(bytes([byte]))] == [b"", b'{"type": "ping"}']
    for at in range(len(frame)):
        with pytest.raises(ModelError, match="damaged"):
            EventStream().feed(frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :])

    prompt = prompt_for(model, "bedrock", Said("go"))
    for step, kind, message in [
        (Cut(how="error"), "overload", "HTTP 500: overloaded"),
        (RawStream([bedrock.exception(429, "Too many tokens")]), "rate_limit", "HTTP 429: Too many tokens"),
        (RawStream([frame[:-1]]), "broken_reply", "the stream ended before the reply was complete"),
        (HttpError(503, "busy"), "overload", "HTTP 503: busy"),
    ]:
        model.inject(step)
        with pytest.raises(ModelError) as raised:
            ask(model, prompt)
        assert (raised.value.kind, raised.value.message) == (kind, message)
    assert ask(model, prompt) == "Done."
    model.inject(RawStream([bedrock.exception(400, "Input is too long for requested model.")]))
    with pytest.raises(ModelError) as raised:
        ask(model, prompt)
    assert raised.value.kind == "overflow"
