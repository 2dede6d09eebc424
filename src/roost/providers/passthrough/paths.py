"""The routes of a provider that the gateway opens, and the shape of each format's errors."""

import re
from typing import Literal, NamedTuple

import msgspec

from roost.core.models import Endpoint

Format = Literal["anthropic", "openai-responses", "openai-chat", "gemini"]

_PREFIX = r"(/(v\d[a-z\d]*|openai|anthropic|api)){0,3}"
_MODEL = r"(?P<model>\w[\w.@-]{0,199})"
_ANTHROPIC_ERRORS = {401: "authentication", 404: "not_found", 429: "rate_limit", 502: "api", 503: "api"}
_GEMINI_ERRORS = {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


class ApiRoute(NamedTuple):
    """One route of a model API."""

    method: str
    pattern: str
    format: Format | None  # None if it is in every format
    is_billed: bool = False


ROUTES = (
    ApiRoute("POST", "/messages", "anthropic", is_billed=True),
    ApiRoute("POST", "/messages/count_tokens", "anthropic"),
    ApiRoute("POST", "/responses", "openai-responses", is_billed=True),
    ApiRoute("POST", "/responses/input_tokens", "openai-responses"),
    ApiRoute("POST", f"(/deployments/{_MODEL})?/chat/completions", "openai-chat", is_billed=True),
    ApiRoute("POST", f"/models/{_MODEL}:(generateContent|(?P<stream>streamGenerateContent))", "gemini", is_billed=True),
    ApiRoute("POST", f"/models/{_MODEL}:countTokens", "gemini"),
    ApiRoute("GET", r"/models(/\w[\w.@-]{0,199})?", None),
)
_COMPILED = [(route, re.compile(_PREFIX + route.pattern, re.ASCII)) for route in ROUTES]
# Other parameters are dropped: some carry a key, and Google's can change the method or hide the usage.
QUERY_NAMES = frozenset(
    ("beta", "alt", "api-version", "client_version", "limit", "after_id", "before_id", "pageSize", "pageToken")
)


class Target(NamedTuple):
    """What a request's method and path ask for."""

    format: Format | None
    is_billed: bool
    model: str | None  # if the path names it
    streams: bool  # by its path; otherwise the body says


def target_of(method: str, path: str) -> Target | None:
    """Returns None for a route that stays closed. The path is below the base URL, and not yet decoded."""
    for route, pattern in _COMPILED:
        if method == route.method and (found := pattern.fullmatch(path)):
            named = found.groupdict()
            return Target(route.format, route.is_billed, named.get("model"), bool(named.get("stream")))
    return None


def url_for(endpoint: Endpoint, path: str) -> str:
    """Joins a path to the base URL. SDKs differ on whether /v1 or /openai is part of that, so neither is doubled."""
    first = path.split("/")[1]
    doubled = None if endpoint.api == "anthropic" else re.search(rf"(?<!/)/{first}(/\w+)?$", endpoint.base_url)
    return endpoint.base_url[: doubled.start() if doubled else None] + path


def error_body(api: Format, status: int, message: str) -> bytes:
    """Returns an error as the provider itself would write it."""
    error: dict[str, object]
    if api == "gemini":
        name = _GEMINI_ERRORS.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
        error = {"error": {"code": status, "message": message, "status": name}}
    elif api == "anthropic":
        kind = "request_too_large" if status == 413 else f"{_ANTHROPIC_ERRORS.get(status, 'invalid_request')}_error"
        error = {"type": "error", "error": {"type": kind, "message": message}}
    else:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
        error = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    return msgspec.json.encode(error)
