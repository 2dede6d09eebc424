"""Where a model's calls go, and with which key and headers."""

from datetime import UTC, datetime

import pytest

from chat_services import leaks
from harness import until
from roost import RoostError
from roost.config.config import parse_config
from roost.core.models import PROVIDERS, default_model, resolve
from roost.providers.catalog import _query_for
from roost.providers.listings import listing_for
from roost.testing import HttpError

AZURE = "https://mine.openai.azure.com"
WRITTEN, EXPORTED = "written-out-in-the-config", "exported-in-the-shell"


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://api.openai.com/v1/", "openai-responses"),
        ("https://eu.api.openai.com/v1", "openai-responses"),
        (f"{AZURE}/openai/v1/", "openai-responses"),
        ("https://mine.services.ai.azure.com/openai/v1", "openai-responses"),
        ("https://api.openai.com.example.com/v1", "openai-chat"),
        ("http://localhost:11434/v1", "openai-chat"),
    ],
)
def test_openais_own_hosts_get_the_responses_api(url, api):
    assert resolve("openai:m", PROVIDERS, {"OPENAI_BASE_URL": url}).api == api


@pytest.mark.parametrize("path", ["", "/", "/openai", "/openai/v1/", "/openai/deployments/d/responses?api-version=1"])
def test_an_azure_endpoint_is_taken_as_the_portal_shows_it(path):
    assert resolve("azure:d", PROVIDERS, {"AZURE_OPENAI_ENDPOINT": AZURE + path}).base_url == f"{AZURE}/openai/v1"


def test_azure_is_called_once_it_has_an_address(roost):
    assert "AZURE_OPENAI_ENDPOINT" in roost.cli("run", "hi", "--model", "azure:d", code=2).stderr
    roost.env |= {"AZURE_OPENAI_ENDPOINT": roost.model.url, "AZURE_OPENAI_API_KEY": roost.model.key}
    assert (roost.run(model="azure:d").status, roost.model.requests[0].api) == ("ok", "openai-responses")


def test_a_known_server_keeps_its_quirks_under_another_name():
    endpoint = resolve("openai:m", PROVIDERS, {"OPENAI_BASE_URL": PROVIDERS["openrouter"].base_url})
    assert "reports_cost" in endpoint.quirks


@pytest.mark.parametrize("name", [name for name, row in PROVIDERS.items() if row.default_model and name != "bedrock"])
def test_each_key_alone_chooses_a_model_that_has_a_price(name):
    model = default_model(PROVIDERS, {PROVIDERS[name].api_key_env: "key"})
    url, model_id = _query_for(resolve(model, PROVIDERS, {})).split()
    assert model.startswith(f"{name}:") and not listing_for(url, model_id, datetime.now(UTC)).price.is_free


def test_anthropics_token_stands_in_for_its_key_and_the_workspace_is_named(roost):
    key = roost.model.key
    roost.env = {name: value for name, value in roost.env.items() if not name.endswith(("_KEY", "_MODEL"))}
    roost.env |= {"ANTHROPIC_AUTH_TOKEN": key, "ANTHROPIC_WORKSPACE_ID": "wrkspc_01"}
    assert roost.run(f"It is {key}").reply == "It is [key hidden]"
    headers = roost.model.requests[-1].headers
    assert (headers["authorization"], headers["anthropic-workspace-id"]) == (f"Bearer {key}", "wrkspc_01")
    assert "x-api-key" not in headers

    roost.env |= {"ANTHROPIC_AUTH_TOKEN": "shadowed-by-the-key", "ANTHROPIC_API_KEY": key, "ANTHROPIC_WORKSPACE_ID": ""}
    assert roost.run(name="b").status == "ok"
    assert not roost.model.requests[-1].headers.keys() & {"authorization", "anthropic-workspace-id"}


def test_a_row_with_a_key_of_its_own_is_not_sent_anthropics_token():
    providers = parse_config({"providers": {"anthropic": {"api_key_env": "MINE"}}}).providers
    assert providers["anthropic"].secrets_in("anthropic", {"ANTHROPIC_AUTH_TOKEN": "token"}) == {}


def test_headers_are_sent_and_their_secrets_are_kept_like_keys(roost):
    headers = f'X-Team = "crows", Proxy-Auth = "Bearer {WRITTEN}", X-Gate = "v1 ${{GATE}}", Anthropic-Version = "1"'
    roost.configure(f"[providers.anthropic]\nheaders = {{ {headers} }}\n")
    receipt = roost.run(f"{WRITTEN} {EXPORTED}", model="anthropic:m")
    assert receipt.needs_a_person and "needs GATE" in roost.cli("why", "a").stdout

    roost.cli("up", env={"GATE": EXPORTED})
    until(lambda: roost.model.requests)
    assert roost.wait(receipt.id).reply == "[key hidden] [key hidden]"
    expected = {"x-team": "crows", "proxy-auth": f"Bearer {WRITTEN}", "x-gate": f"v1 {EXPORTED}"}
    assert roost.model.requests[0].headers.items() >= (expected | {"anthropic-version": "1"}).items()

    roost.fleet.restart()
    assert roost.wait(roost.fleet.send("a", "again").id).status == "ok"
    roost.configure("")
    assert leaks(roost, WRITTEN, EXPORTED) == []


def test_headers_stay_with_the_server_that_their_row_names():
    row = {"base_url": "https://gateway.example/v1", "headers": {"X-Auth": WRITTEN}}
    providers = parse_config({"providers": {"openai": row}}).providers
    elsewhere = {"OPENAI_BASE_URL": "https://other.example", "OPENAI_API_KEY": "key"}
    endpoint = resolve("openai:m", providers, elsewhere)
    assert (endpoint.base_url, endpoint.headers) == ("https://other.example", ())
    assert providers["openai"].secrets_in("openai", elsewhere) == {"OPENAI_API_KEY": "key"}


def test_each_agent_keeps_its_own_header_secret_and_a_wrong_one_holds_up_nobody(roost):
    def gate(request):
        return HttpError(401) if request.headers["x-key"] == "mistyped" else request.headers["x-key"]

    place = f'base_url = "{roost.model.url}/v1"\napi_key_env = "OPENAI_API_KEY"'
    rows = {"one": "first", "two": "second", "three": "${GATE}"}
    roost.configure("".join(f'[providers.{name}]\n{place}\nheaders.X-Key = "{key}"\n' for name, key in rows.items()))
    roost.model.script = gate
    assert [roost.run(name=name, model=f"{name}:m").reply for name in ("one", "two")] == ["first", "second"]

    roost.env["GATE"] = "mistyped"
    stuck = roost.run(name="stuck", model="three:m")
    assert stuck.needs_a_person and "check GATE" in roost.cli("why", "stuck").stdout
    for name in ("mine", "yours"):
        roost.env["GATE"] = name
        assert roost.run(name=name, model="three:m").reply == name
    assert roost.wait(roost.fleet.send("mine", "again").id).reply == "mine"
    until(lambda: roost.fleet.result(stuck.id).status == "ok")


def test_a_gateway_on_loopback_whose_key_is_in_a_header_is_not_free():
    row = {"base_url": "http://127.0.0.1:4000/v1", "headers": {"Authorization": "Bearer ${KEY}"}}
    assert not resolve("mine:m", parse_config({"providers": {"mine": row}}).providers, {}).is_local


def test_a_row_named_azure_may_lead_to_a_compatible_server():
    providers = parse_config({"providers": {"azure": {"base_url": "https://proxy.example/v1"}}}).providers
    endpoint = resolve("azure:m", providers, {})
    assert (endpoint.base_url, endpoint.api) == ("https://proxy.example/v1", "openai-chat")


@pytest.mark.parametrize(
    "headers", [{f"Auth: {WRITTEN}": ""}, {"Content-Length": "1"}, {"X": f"{WRITTEN}\r\nY: z"}, {"X": 1}]
)
def test_a_bad_header_is_refused_without_its_value(headers):
    with pytest.raises(RoostError, match="headers") as refusal:
        parse_config({"providers": {"openai": {"headers": headers}}})
    assert WRITTEN not in str(refusal.value)
