"""What the gateway's and the proxy's parsers must do with any bytes. Property tests and `scripts/fuzz` share these."""

import json
import math
from ipaddress import ip_address

from yarl import URL

from billing_server import FORMATS, framed, limit_in, reply_to, request_for
from roost import RoostError
from roost.core.models import Endpoint, Price, Usage
from roost.providers.adjustments import Adjustments
from roost.providers.billing import Bill
from roost.providers.passthrough.estimate import InputEstimator, Parts
from roost.providers.passthrough.meter import Meter
from roost.providers.passthrough.paths import Target, target_of, url_for
from roost.providers.passthrough.request import ProgramRequest
from roost.providers.transport import Attempt
from roost.supervisor.features.tunnels.proxy_request import parse

ENDPOINT = Endpoint(
    provider="p", model="m", api="openai-chat", base_url="https://example.com/v1", quirks=("reports_cost",)
)
LIMIT = 1500


def proxy_head(data):
    """What is passed on is one request, for the host that was judged."""
    try:
        request = parse(data)
    except ValueError as error:
        assert str(error).isascii() and str(error).isprintable()
        return
    if ":" in request.host or request.host.replace(".", "").isdigit():
        assert str(ip_address(request.host)) == request.host
    lines = (head := request.head(for_a_proxy=True)).removesuffix(b"\r\n").split(b"\r\n")
    assert all(line and b"\n" not in line and b"\r" not in line for line in lines)
    assert sum(line.lower().startswith(b"host:") for line in lines) == 1
    assert parse(head.removesuffix(b"\r\n")) == request


def path(data):
    """An open route stays on the key's server, and reaches it as it was spelled."""
    text = data.decode("latin-1")
    if target_of("POST", text) or target_of("GET", text):
        url = URL(url_for(ENDPOINT, text))
        assert (url.host, url.query_string, url.fragment) == ("example.com", "", "") and url.path.endswith(text)


def request_body(data):
    """A body is refused in words, or goes out with its limit, as another parser reads it."""
    for api in FORMATS:
        try:
            request = ProgramRequest(Target(api, True, "m" if api == "gemini" else None, False), data)
        except RoostError as error:
            assert error.is_bad_input
            continue
        assert InputEstimator().estimate(request, Parts.of(request)) >= 0
        limited = request.limited(LIMIT, ENDPOINT, Adjustments())
        try:
            sent = json.loads(limited.decode(errors="replace"), parse_int=float)
        except RecursionError:
            continue
        settings = sent["generationConfig"] if api == "gemini" else sent
        names = {"gemini": ("maxOutputTokens", "max_output_tokens"), "openai-responses": ("max_output_tokens",)}
        usual = ("max_tokens", "max_completion_tokens")[: 1 + (api == "openai-chat")]
        limits = [settings[name] for name in names.get(api, usual) if settings.get(name) is not None]
        assert limits and all(0 < limit <= LIMIT for limit in limits)


def reply(data):
    """The cost is a sum of money, and is the same wherever the stream is split."""
    for api in FORMATS:
        at_once, in_pieces, whole = (Meter(api, ENDPOINT) for _ in range(3))
        at_once.feed(data)
        for start in range(0, len(data), 7):
            in_pieces.feed(data[start : start + 7])
        whole.feed_whole(data)
        assert (at_once.usage(), at_once.is_whole) == (in_pieces.usage(), in_pieces.is_whole)
        for meter in (at_once, whole):
            attempt = Attempt(meter)
            attempt.sent_at = 0.0
            bill = Bill(ENDPOINT, attempt, Price(3, 15, 0.3, 3.75), Usage(1000, LIMIT), is_limited=True)
            bill.is_whole = meter.is_whole
            assert math.isfinite(usd := bill.spent().cost_usd) and usd > -1e-9


def _replies():
    for api in FORMATS:
        events, whole = reply_to(api, {"stream_options": {"include_usage": True}}, 100, 20)
        yield from (b"".join(map(framed, events)), json.dumps(whole).encode())
    yield b'data: {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.25}}\n\n'


def _bodies():
    bodies = [request_for(api, limit=limit)[3] for api in FORMATS for limit in (None, 9000)]
    assert all(limit_in(body) for body in bodies[1::2])
    more = {"n": 2, "stream_options": {}, "thinking": {"budget_tokens": 1024}, "generation_config": {}}
    return [json.dumps(body).encode() for body in (*bodies, bodies[0] | more)]


# Each check, with well-formed input to start from.
CHECKS = {
    proxy_head: [
        b"CONNECT example.com:443 HTTP/1.1\r\nHost: example.com",
        b"CONNECT [::ffff:127.0.0.1]:1 HTTP/1.0",
        b"POST http://0x7f.1:81/a?b HTTP/1.1\r\nHost: other\r\nContent-Length: 5\r\nUpgrade: x\r\nConnection: x",
    ],
    path: [b"/v1/messages", b"/openai/deployments/m/chat/completions", b"/v1beta/models/m:countTokens", b"/models/m"],
    request_body: _bodies(),
    reply: list(_replies()),
}
