"""The parsers of the gateway and the proxy, and the rules for a program's request."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from billing_server import FORMATS, framed, reply_to
from parser_checks import CHECKS, ENDPOINT
from roost.core.models import Endpoint, Usage
from roost.providers.adjustments import Adjustments
from roost.providers.passthrough.estimate import InputEstimator, Parts
from roost.providers.passthrough.meter import Meter
from roost.providers.passthrough.paths import target_of, url_for
from roost.providers.passthrough.request import ProgramRequest
from strategies import CUTS, some, split_at

_PIECES = [b"", b"-", b"0", b"1e999", b"null", b"[]", b'"', b"\r\n", b"\n", b"..", b"/", b"@", b":", b"\xff", b"9" * 30]
EDITS = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 3), st.sampled_from(_PIECES)), max_size=3)


def request(path, **body):
    return ProgramRequest(target_of("POST", path), json.dumps({"model": "m", **body}).encode())


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@given(choice=st.integers(0, 20), edits=EDITS)
def test_damaged_input_is_refused_or_means_one_thing(check, choice, edits):
    data = CHECKS[check][choice % len(CHECKS[check])]
    for at, removed, piece in edits:
        at %= len(data) + 1
        data = data[:at] + piece + data[at + removed :]
    check(data)


@pytest.mark.parametrize("api", FORMATS)
@some
@given(read=st.integers(1, 10**7), written=st.integers(1, 10**6), cuts=CUTS)
def test_usage_is_read_exactly_wherever_a_stream_is_split(api, read, written, cuts):
    events, whole = reply_to(api, {"stream_options": {"include_usage": True}}, read, written)
    streamed, at_once = Meter(api, ENDPOINT), Meter(api, ENDPOINT)
    for piece in split_at(b"".join(map(framed, events)), cuts):
        streamed.feed(piece)
    at_once.feed_whole(json.dumps(whole).encode())
    assert [(meter.usage(), meter.is_whole) for meter in (streamed, at_once)] == [(Usage(read, written), True)] * 2


@pytest.mark.parametrize(
    ("path", "given", "changed"),
    [
        ("/v1/messages", {"max_tokens": 9000}, {"max_tokens": 2000}),
        ("/v1/messages", {"max_tokens": 10}, {}),
        ("/responses", {}, {"max_output_tokens": 2000}),
        ("/chat/completions", {"max_tokens": -1}, {"max_tokens": 2000}),
        ("/chat/completions", {"max_tokens": 10, "max_completion_tokens": 9000}, {"max_completion_tokens": 2000}),
        (
            "/chat/completions",
            {"stream": True, "max_tokens": 10, "stream_options": {"include_usage": False, "x": 1}},
            {"stream_options": {"include_usage": True, "x": 1}},
        ),
        (
            "/models/m:generateContent",
            {"generationConfig": {"topK": 3}},
            {"generationConfig": {"topK": 3, "maxOutputTokens": 2000}},
        ),
    ],
)
def test_only_the_limit_and_the_request_for_usage_change(path, given, changed):
    sent = request(path, other={"é": [1.5, None]}, **given).limited(2000, ENDPOINT, Adjustments())
    assert json.loads(sent) == {"model": "m", "other": {"é": [1.5, None]}, **given, **changed}


@pytest.mark.parametrize(
    ("base", "path", "url"),
    [
        ("https://a.example/v1", "/chat/completions", "https://a.example/v1/chat/completions"),
        ("https://a.example/v1", "/v1/responses", "https://a.example/v1/responses"),
        ("https://a.example/v1beta/openai", "/v1beta/models", "https://a.example/v1beta/models"),
        ("https://openai/v1", "/openai/v1/models", "https://openai/v1/openai/v1/models"),
    ],
)
def test_a_version_is_not_doubled(base, path, url):
    assert url_for(Endpoint(provider="p", model="m", api="openai-chat", base_url=base), path) == url


def test_input_is_bounded_by_the_last_count_and_a_token_for_each_new_byte():
    def estimate(*texts, model="m"):
        asked = request("/v1/messages", model=model, messages=list(texts))
        return estimator.estimate(asked, parts := Parts.of(asked)), parts

    estimator, long = InputEstimator(), "x" * 40_000
    first, parts = estimate(long)
    estimator.learn(parts, Usage(10_000, 5))
    assert first > 40_000 and estimate(long, "y" * 98)[0] == 10_100
    assert estimate("z" * 40_000)[0] == first == estimate(long, model="n")[0]
