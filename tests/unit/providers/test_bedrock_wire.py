"""Bedrock's signatures, regions and event frames."""

import json
import struct
import sys
from zlib import crc32

import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from model_calls import ask, prompt_for
from roost import RoostError
from roost.core.models import PROVIDERS, resolve
from roost.core.spec import Spec
from roost.credentials.aws import in_region
from roost.providers.eventstream import EventStream
from roost.providers.failure import ModelError
from roost.providers.wire import UserEntry
from roost.testing import Cut, HttpError, RawStream, bedrock

ARN = "arn:aws:bedrock:us-east-1:000000000000:inference-profile/us.anthropic.claude-v1:0"
ACCESS_KEYS = {
    "AWS_ACCESS_KEY_ID": "DUMMYFROMTHESHELL",
    "AWS_SECRET_ACCESS_KEY": "dummy/secret+from+the+shell",
    "AWS_SESSION_TOKEN": "dummy-session-token==",
}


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

    prompt = prompt_for(model, "bedrock", UserEntry("go"))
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
