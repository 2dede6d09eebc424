"""From a provider's row and the environment to an endpoint."""

from datetime import UTC, datetime

import pytest

from roost import RoostError
from roost.config.config import parse_config
from roost.core.models import PROVIDERS, default_model, resolve
from roost.providers.catalog import _query_for
from roost.providers.listings import listing_for

AZURE = "https://mine.openai.azure.com"
WRITTEN, EXPORTED = "written-out-in-the-config", "exported-in-the-shell"


@pytest.mark.parametrize("path", ["", "/", "/openai", "/openai/v1/", "/openai/deployments/d/responses?api-version=1"])
def test_an_azure_endpoint_is_taken_as_the_portal_shows_it(path):
    assert resolve("azure:d", PROVIDERS, {"AZURE_OPENAI_ENDPOINT": AZURE + path}).base_url == f"{AZURE}/openai/v1"


def test_a_known_server_keeps_its_quirks_under_another_name():
    endpoint = resolve("openai:m", PROVIDERS, {"OPENAI_BASE_URL": PROVIDERS["openrouter"].base_url})
    assert "reports_cost" in endpoint.quirks


@pytest.mark.parametrize("name", [name for name, row in PROVIDERS.items() if row.default_model and name != "bedrock"])
def test_each_key_alone_chooses_a_model_that_has_a_price(name):
    model = default_model(PROVIDERS, {PROVIDERS[name].api_key_env: "key"})
    url, model_id = _query_for(resolve(model, PROVIDERS, {})).split()
    assert model.startswith(f"{name}:") and not listing_for(url, model_id, datetime.now(UTC)).price.is_free


def test_a_row_with_a_key_of_its_own_is_not_sent_anthropics_token():
    providers = parse_config({"providers": {"anthropic": {"api_key_env": "MINE"}}}).providers
    assert providers["anthropic"].secrets_in("anthropic", {"ANTHROPIC_AUTH_TOKEN": "token"}) == {}


def test_headers_stay_with_the_server_that_their_row_names():
    row = {"base_url": "https://gateway.example/v1", "headers": {"X-Auth": WRITTEN}}
    providers = parse_config({"providers": {"openai": row}}).providers
    elsewhere = {"OPENAI_BASE_URL": "https://other.example", "OPENAI_API_KEY": "key"}
    endpoint = resolve("openai:m", providers, elsewhere)
    assert (endpoint.base_url, endpoint.headers) == ("https://other.example", ())
    assert providers["openai"].secrets_in("openai", elsewhere) == {"OPENAI_API_KEY": "key"}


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
