"""Points a CLI at the gateway where its variables alone would not. These functions block."""

import json
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from roost.core.errors import RoostError
from roost.link.hosting import Open
from roost.link.tunnel_frames import KeyRoute
from roost.worker.hosting.cli_settings import claude_settings, codex_setting, value_at
from roost.worker.hosting.saved_login import skip_first_run

_OWN_PROVIDERS = {"claude": "anthropic", "codex": "openai", "gemini": "gemini"}  # whose subscription each has
# Each provider's name in OpenCode and pi, and the version that those expect in its base URL.
_OPENCODE = {"anthropic": ("anthropic", "/v1"), "gemini": ("google", "/v1beta")}
_PI = {"gemini": ("google", "/v1beta")}


def set_up_for_gateway(frame: Open, *, has_a_subscription: bool) -> Open:
    """Returns the frame as its CLI needs it. Raises RoostError if the CLI would call another server than its key's."""
    if not frame.routes:
        return frame
    if has_a_subscription:
        return _without_route(frame, _OWN_PROVIDERS.get(frame.profile or ""))
    skip_first_run(frame)
    set_up = _SET_UPS.get(frame.profile or "")
    return set_up(frame) if set_up else frame


def _without_route(frame: Open, provider: str | None) -> Open:
    """A credential of its own goes to its own server. The key that it would not have used stays outside."""
    if not (route := frame.routes.get(provider or "")):
        return frame
    env = {**frame.env, **dict.fromkeys(route.key_variables), **route.url_variables}
    routes = {name: other for name, other in frame.routes.items() if name != provider}
    return replace(frame, env={name: value for name, value in env.items() if value is not None}, routes=routes)


def _claude(frame: Open) -> Open:
    """It asks a person about each new API key, but takes a bearer token unasked. Its settings outrank variables."""
    if "anthropic" not in frame.routes:
        return frame
    settings, env = claude_settings(frame.env, frame.dir), dict(frame.env)
    if any(value_at(each, "env", name) for each in settings for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")):
        return _without_route(frame, "anthropic")
    if any(value_at(each, "env", "ANTHROPIC_BASE_URL") for each in settings):
        problem = "ANTHROPIC_BASE_URL in Claude Code's settings.json would lead it past Roost's gateway"
        raise RoostError("invalid_input", f"{problem}; export it with the key instead, and create the agent again")
    if token := env.pop("ANTHROPIC_API_KEY", None):
        env["ANTHROPIC_AUTH_TOKEN"] = token
    return replace(frame, env=env)


def _codex(frame: Open) -> Open:
    """It reads no base URL from a variable. Its own provider would also want a login, and try WebSockets."""
    if "--oss" in frame.argv:
        return frame
    setting = codex_setting(frame.env, frame.argv)
    name = str(setting("model_provider") or "openai")
    variable, url = (setting("model_providers", name, key) for key in ("env_key", "base_url"))
    route = next((route for route in frame.routes.values() if variable in route.key_variables), None)
    settings: dict[str, Any]
    if name == "openai" and (route := frame.routes.get("openai")):
        url = setting("openai_base_url")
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
