"""Where a model's calls go, and with which key and headers."""

import pytest

from chat_services import leaks
from harness import until
from roost.core.models import PROVIDERS, resolve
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


def test_azure_is_called_once_it_has_an_address(roost):
    assert "AZURE_OPENAI_ENDPOINT" in roost.cli("run", "hi", "--model", "azure:d", code=2).stderr
    roost.env |= {"AZURE_OPENAI_ENDPOINT": roost.model.url, "AZURE_OPENAI_API_KEY": roost.model.key}
    assert (roost.run(model="azure:d").status, roost.model.requests[0].api) == ("ok", "openai-responses")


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
