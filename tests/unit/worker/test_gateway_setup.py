"""What a CLI is told of the gateway, given its own settings."""

import json

import pytest

from roost import RoostError
from roost.config.profiles import Profile
from roost.link.hosting import Open
from roost.link.tunnel_frames import KeyRoute
from roost.worker.hosting.gateway_setup import set_up_for_gateway
from roost.worker.hosting.logins import is_notional

ROUTES = {
    name: KeyRoute(f"gateway/{name}", f"https://{name}.example", (f"{prefix}_API_KEY",), {f"{prefix}_BASE_URL": None})
    for name, prefix in (("anthropic", "ANTHROPIC"), ("openai", "OPENAI"))
}


def set_up(home, command, files=None, **env):
    for path, content in (files or {}).items():
        (home / path).parent.mkdir(exist_ok=True)
        (home / path).write_text(content if isinstance(content, str) else json.dumps(content))
    for route in ROUTES.values():
        env |= dict.fromkeys(route.key_variables, "token") | dict.fromkeys(route.url_variables, route.url)
    name = (argv := command.split())[0]
    fields = {"id": "", "fingerprint": "", "kind": "terminal", "model": None, "resume": None, "socket": ""}
    env["HOME"] = str(home)
    frame = Open(argv=argv, profile=name, profiles={name: Profile()}, dir=str(home), env=env, routes=ROUTES, **fields)
    return set_up_for_gateway(frame, has_a_subscription=is_notional(frame))


@pytest.mark.parametrize(
    "own",
    [
        {"CLAUDE_CODE_OAUTH_TOKEN": "login"},
        {"files": {".claude/settings.json": {"env": {"ANTHROPIC_AUTH_TOKEN": "own"}}}},
    ],
)
def test_claude_with_a_credential_of_its_own_loses_only_its_providers_route(tmp_path, own):
    env = set_up(tmp_path, "claude", **own).env
    assert env["OPENAI_API_KEY"] == "token" and not any(name.startswith("ANTHROPIC") for name in env)


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("claude", {".claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "https://other.example"}}}),
        ("codex", {".codex/config.toml": 'openai_base_url = "https://other.example"'}),
        ("codex -c openai_base_url=https://other.example", {}),
    ],
)
def test_a_setting_that_would_lead_past_the_gateway_is_named(tmp_path, command, files):
    with pytest.raises(RoostError, match=r"(settings\.json|config\.toml).*export"):
        set_up(tmp_path, command, files)


@pytest.mark.parametrize("arguments", ["-p old", "--profile=new", "-c model_provider=mine"])
def test_codex_keeps_the_provider_that_it_was_told_to_use(tmp_path, arguments):
    config = 'profiles.old.model_provider = "mine"\nmodel_providers.mine.env_key = "OPENAI_API_KEY"'
    files = {".codex/config.toml": config, ".codex/new.config.toml": 'model_provider = "mine"'}
    args = set_up(tmp_path, f"codex {arguments}", files).profiles["codex"].args
    assert 'model_providers.mine.base_url="gateway/openai"' in args
