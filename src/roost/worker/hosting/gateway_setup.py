"""Points a CLI at the gateway where its variables alone would not. These functions block."""

import json
import tomllib
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from roost.core.errors import RoostError
from roost.link.hosting import Open
from roost.link.tunnel_frames import KeyRoute
from roost.worker.hosting.cli_settings import read_settings, value_at
from roost.worker.hosting.logins import is_notional
from roost.worker.hosting.saved_login import skip_first_run

_CODEX_CHOICES = ("--oss", "-p", "--profile", "model_provider")  # with these, the command line picks a provider
# Each provider's name in OpenCode and pi, and the version that those expect in its base URL.
_OPENCODE = {"anthropic": ("anthropic", "/v1"), "gemini": ("google", "/v1beta")}
_PI = {"gemini": ("google", "/v1beta")}


def set_up_for_gateway(frame: Open) -> Open:
    """Returns the frame as its CLI needs it. Raises RoostError if the CLI would call another server than its key's."""
    if not frame.routes:
        return frame
    if is_notional(frame):
        return _without_routes(frame)
    skip_first_run(frame)
    set_up = _SET_UPS.get(frame.profile or "")
    return set_up(frame) if set_up else frame


def _without_routes(frame: Open) -> Open:
    """A login of its own goes to its own server. The keys that it would not have used stay outside."""
    env: dict[str, str | None] = dict(frame.env)
    for route in frame.routes.values():
        env |= dict.fromkeys(route.key_variables) | route.url_variables
    return replace(frame, env={name: value for name, value in env.items() if value is not None}, routes={})


def _claude(frame: Open) -> Open:
    """It asks a person about each new API key, but takes a bearer token unasked."""
    env = dict(frame.env)
    if "anthropic" in frame.routes and (token := env.pop("ANTHROPIC_API_KEY", None)):
        env["ANTHROPIC_AUTH_TOKEN"] = token
    return replace(frame, env=env)


def _codex(frame: Open) -> Open:
    """It reads no base URL from a variable. Its own provider would also want a login, and try WebSockets."""
    if any(word.partition("=")[0] in _CODEX_CHOICES for word in frame.argv[1:]):
        return frame
    folder = frame.env.get("CODEX_HOME") or f"{frame.env.get('HOME')}/.codex"
    config = read_settings(f"{folder}/config.toml", tomllib.loads)
    name = value_at(config, "model_provider") or "openai"
    table = value_at(config, "model_providers", str(name))
    variable, url = value_at(table, "env_key"), value_at(table, "base_url")
    route = next((route for route in frame.routes.values() if variable in route.key_variables), None)
    settings: dict[str, Any]
    if name == "openai" and (route := frame.routes.get("openai")):
        url = value_at(config, "openai_base_url")
        own = {"name": "Roost", "base_url": route.url, "env_key": route.key_variables[-1], "wire_api": "responses"}
        settings = {"model_provider": "roost"} | {f"model_providers.roost.{key}": own[key] for key in own}
    elif route:
        settings = {f"model_providers.{name}.base_url": route.url, f"model_providers.{name}.supports_websockets": False}
    else:
        return frame
    _check_server(route, url)
    assert frame.profile
    profile = frame.profiles[frame.profile]
    args = (word for key, value in settings.items() for word in ("-c", f"{key}={json.dumps(value)}"))
    profiles = frame.profiles | {frame.profile: replace(profile, args=(*profile.args, *args))}
    if frame.kind == "terminal":
        return replace(frame, profiles=profiles)
    return _with_json(replace(frame, env=profile.acp_env | frame.env), "CODEX_CONFIG", settings)


def _check_server(route: KeyRoute, url: object) -> None:
    if isinstance(url, str) and url.rstrip("/") != route.upstream:
        key, variable = route.key_variables[0], next(iter(route.url_variables))
        problem = f"Codex's config.toml names {url[:200]}, but {key} is a key for {route.upstream}"
        raise RoostError("invalid_input", f"{problem}; export {variable} with it, and create the agent again")


def _opencode(frame: Open) -> Open:
    urls = _urls(frame, _OPENCODE)
    return _with_json(
        frame, "OPENCODE_CONFIG_CONTENT", {f"provider.{name}.options.baseURL": urls[name] for name in urls}
    )


def _pi(frame: Open) -> Open:
    """Roost's extension registers these."""
    return replace(frame, env=frame.env | {"ROOST_BASE_URLS": json.dumps(_urls(frame, _PI))})


def _urls(frame: Open, spellings: dict[str, tuple[str, str]]) -> dict[str, str]:
    spelled = ((*spellings.get(name, (name, "")), route) for name, route in frame.routes.items())
    return {name: route.url + version for name, version, route in spelled}


def _with_json(frame: Open, variable: str, settings: dict[str, Any]) -> Open:
    """Adds settings, whose keys are dotted paths, to the JSON in a variable."""
    try:
        config = json.loads(frame.env.get(variable) or "{}")
        for path, value in settings.items():
            *tables, key = path.split(".")
            table = config
            for name in tables:
                table = table.setdefault(name, {})
            table[key] = value
    except (ValueError, TypeError, AttributeError):
        raise RoostError("invalid_input", f"{variable} must be plain JSON, so that Roost can add its gateway") from None
    return replace(frame, env=frame.env | {variable: json.dumps(config)})


_SET_UPS: dict[str, Callable[[Open], Open]] = {"claude": _claude, "codex": _codex, "opencode": _opencode, "pi": _pi}
