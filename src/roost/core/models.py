"""Defines the model providers and prices, and resolves an agent's `provider:model` to an endpoint."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from roost.core import headers
from roost.core.errors import RoostError, suggest
from roost.core.quantities import dollars

Api = Literal["openai-chat", "openai-responses", "anthropic", "bedrock"]
Quirk = Literal[
    "max_completion_tokens",  # the name of the output cap, instead of max_tokens
    "always_reasoning_content",  # every assistant message must carry the field, even empty
    "thought_signatures",  # every tool call must carry a signature
    "no_stream_options",  # the server refuses the field that asks for usage
    "chat_on_other_servers",  # away from OpenAI and Azure, use the one format that compatible servers all speak
    "reports_cost",  # its usage holds what the call cost, in USD
    "claude_cache_control",  # Claude caches only what is marked
    "azure_path",  # the base URL names a resource, whose API is under /openai/v1
]


class Provider(msgspec.Struct, frozen=True, kw_only=True):
    """A model server and how to call it: a built-in one, or a [providers.NAME] table."""

    base_url: str  # required, unless the provider is built in
    api: Api = "openai-chat"  # the wire format; the others are `openai-responses`, `anthropic` and `bedrock`
    api_key_env: str | None = None  # the variable that holds its key; without one, no key is sent
    token_env: str | None = None  # a variable that holds a bearer token, for when the key's is not set
    base_url_env: str | None = None  # a variable that replaces `base_url` when it is set
    workspace_env: str | None = None  # a variable that names the Anthropic workspace, if it is set
    headers: dict[str, str] = {}  # sent with every call; `${VAR}` stands for a variable, which is kept like a key
    default_model: str | None = None  # for when no model is named, and its key is the first that is set
    quirks: tuple[Quirk, ...] = ()  # the ways in which the server differs from its format

    def url_for(self, environ: Mapping[str, str]) -> str:
        url = (environ.get(self.base_url_env or "", "").strip() or self.base_url).rstrip("/")
        # Azure's portal shows the URL both bare and with a deployment's path and query.
        if url and "azure_path" in self.quirks and not url.endswith("/v1"):
            return re.sub(r"(?<!/)/openai(/.*)?$", "", url) + "/openai/v1"
        return url

    @property
    def key_variables(self) -> list[str]:
        return [name for name in (self.api_key_env, self.token_env) if name]

    def key_in(self, environ: Mapping[str, str]) -> str:
        return next((key for name in self.key_variables if (key := environ.get(name, "").strip())), "")

    def headers_in(self, name: str, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the extra headers. If the table names its own server, no other server gets them."""
        has_own_server = name not in PROVIDERS or self.base_url != PROVIDERS[name].base_url
        return {} if has_own_server and self.base_url and self.url_for(environ) != self.url_for({}) else self.headers

    def secrets_in(self, name: str, environ: Mapping[str, str]) -> dict[str, str]:
        """Return, by variable, the values that are sent to this provider's server and must not be stored."""
        extra = self.headers_in(name, environ)
        variables = (*self.key_variables, *headers.variables(extra.values()))
        found = {variable: environ.get(variable, "").strip() for variable in variables}
        found |= headers.credentials(name, extra)
        found[AWS_ACCESS_KEYS] = self.access_keys_in(environ)
        return {variable: value for variable, value in found.items() if value}

    def access_keys_in(self, environ: Mapping[str, str]) -> str:
        """AWS's id, secret and session token are good only together, so they are one key, with a line each."""
        parts = [environ.get(name, "").strip() for name in AWS_ACCESS_KEYS.split()]
        return "\n".join(parts) if self.api == "bedrock" and all(parts[:2]) else ""


# OpenAI's own models: at its global and regional hosts, and on Azure.
_OPENAI_URLS = (
    r"https://(\w+\.)?api\.openai\.com/v1"
    r"|https://[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)/openai/v1"
)
NO_MODEL = "no model is chosen"  # how that error begins
BEDROCK_URL = "https://bedrock-runtime.{region}.amazonaws.com"
AWS_ACCESS_KEYS = "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN"

# With no model named anywhere, the first of these whose key is set supplies its default.
PROVIDERS = {
    "anthropic": Provider(
        api="anthropic",
        base_url="https://api.anthropic.com",
        api_key_env="ANTHROPIC_API_KEY",
        token_env="ANTHROPIC_AUTH_TOKEN",
        base_url_env="ANTHROPIC_BASE_URL",
        workspace_env="ANTHROPIC_WORKSPACE_ID",
        default_model="claude-sonnet-5-5",
    ),
    "openai": Provider(
        api="openai-responses",
        base_url="https://api.openai.com/v1",
        api_key_env="OPENAI_API_KEY",
        base_url_env="OPENAI_BASE_URL",
        default_model="gpt-6.2-sol",
        quirks=("chat_on_other_servers",),
    ),
    "gemini": Provider(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        api_key_env="GEMINI_API_KEY",
        default_model="gemini-3.8-flash",
        quirks=("thought_signatures",),
    ),
    "deepseek": Provider(
        base_url="https://api.deepseek.com",
        api_key_env="DEEPSEEK_API_KEY",
        default_model="deepseek-v4-pro",
        quirks=("always_reasoning_content",),
    ),
    "openrouter": Provider(
        base_url="https://openrouter.ai/api/v1",
        api_key_env="OPENROUTER_API_KEY",
        default_model="anthropic/claude-sonnet-5.5",
        quirks=("reports_cost", "claude_cache_control"),
    ),
    "bedrock": Provider(
        api="bedrock",
        base_url=BEDROCK_URL,
        api_key_env="AWS_BEARER_TOKEN_BEDROCK",
        base_url_env="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        default_model="global.anthropic.claude-sonnet-5-5",
    ),
    "groq": Provider(
        base_url="https://api.groq.com/openai/v1", api_key_env="GROQ_API_KEY", default_model="openai/gpt-oss-120b"
    ),
    "mistral": Provider(
        base_url="https://api.mistral.ai/v1",
        api_key_env="MISTRAL_API_KEY",
        default_model="mistral-medium-latest",
        quirks=("no_stream_options",),
    ),
    "xai": Provider(base_url="https://api.x.ai/v1", api_key_env="XAI_API_KEY", default_model="grok-4.7"),
    "azure": Provider(
        api="openai-responses",
        base_url="",
        api_key_env="AZURE_OPENAI_API_KEY",
        base_url_env="AZURE_OPENAI_ENDPOINT",
        quirks=("azure_path",),
    ),
    "lmstudio": Provider(base_url="http://127.0.0.1:1234/v1"),
    "ollama": Provider(base_url="http://127.0.0.1:11434/v1"),
    "llamacpp": Provider(base_url="http://127.0.0.1:8080/v1"),
    "vllm": Provider(base_url="http://127.0.0.1:8000/v1"),
}


class Aws(msgspec.Struct, frozen=True, kw_only=True):
    """How an agent reaches Bedrock."""

    region: str
    profile: str | None  # the spec's, which rules out every other source of credentials
    scope: str  # the base URL before the region is put in; keys are bound to this, as they are good in any region
    environ: tuple[tuple[str, str], ...]  # the creator's variables that say where credentials are


class Endpoint(msgspec.Struct, frozen=True, kw_only=True):
    """Where one agent's model calls go. It is fixed by the agent's creator, and never holds a key."""

    provider: str
    model: str
    api: Api
    base_url: str
    url_from_env: bool = False
    key_env: str | None = None
    token_env: str | None = None
    headers: tuple[tuple[str, str], ...] = ()  # with `${VAR}` in place of each secret
    header_ids: tuple[str, ...] = ()  # of the creator's values for those, as `key_id` is of its key
    key_id: str | None = None  # tells the creator's key from other keys for the same server
    quirks: tuple[Quirk, ...] = ()
    aws: Aws | None = None
    lacked_key: bool = False  # of a fallback: the supervisor had no key for it when it was chosen

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def service(self) -> str:
        """An id that is equal for endpoints that call the same model, at the same server, on the same account."""
        return service_id(self.base_url, self.model, self.key_id, self.aws)

    @property
    def is_local(self) -> bool:
        """Whether it is on this machine and takes no key, so that nobody could send a bill."""
        return not self.has_credentials and self.is_on_loopback

    @property
    def header_variables(self) -> list[str]:
        return headers.variables(template for _, template in self.headers)

    @property
    def has_credentials(self) -> bool:
        return bool(self.key_env or self.aws or self.header_variables)

    @property
    def is_on_loopback(self) -> bool:
        from ipaddress import ip_address
        from urllib.parse import urlsplit

        host = urlsplit(self.base_url).hostname or ""
        try:
            return ip_address(host).is_loopback or ip_address(host).is_unspecified
        except ValueError:
            return host == "localhost" or host.endswith(".localhost")


class Usage(msgspec.Struct, frozen=True):
    """The tokens that a model call used."""

    input_tokens: int  # cached ones included
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


Dollars = Annotated[float, dollars, Meta(ge=0, le=10**6, extra_json_schema={"type": ["number", "string"]})]


class _Rates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """USD per million tokens. Cached tokens cost as much as other input unless priced apart."""

    input: Dollars  # USD per million input tokens; required
    output: Dollars  # USD per million output tokens; required
    cache_read: Dollars | None = None  # for input that is read from a cache; by default as `input`
    cache_write: Dollars | None = None  # for input that is written to a cache; by default as `input`


class Tier(_Rates, frozen=True, kw_only=True):
    """The rates for all of a call's tokens, once it has more than `above` of input."""

    above: Annotated[int, Meta(ge=0)]


class Price(_Rates, frozen=True):
    """What a model costs: its rates per million tokens, and any fee per call."""

    tiers: tuple[Tier, ...] = ()  # rates that replace these for a call with more input tokens than their `above`
    per_call: Dollars = 0.0  # USD added to each call
    per_search: Dollars = 0.01  # USD for each web search by the provider's own tool, unless the model is free

    def of(self, usage: Usage) -> float:
        rates = self._rates_for(usage.input_tokens)
        total = usage.input_tokens * rates.input + usage.output_tokens * rates.output
        if rates.cache_read is not None:
            total += usage.cache_read_tokens * (rates.cache_read - rates.input)
        if rates.cache_write is not None:
            total += usage.cache_write_tokens * (rates.cache_write - rates.input)
        return total / 1e6 + self.per_call

    @property
    def is_free(self) -> bool:
        return self.most_for(10**9, 10**9) == 0

    def cost_of(self, usage: Usage | None) -> float | None:
        if usage:
            return self.of(usage)
        return 0.0 if self.is_free else None

    def most_for(self, input_tokens: int, output_tokens: int) -> float:
        """The most that a call of up to this size can cost, however its input is cached."""
        # A higher tier may be the cheaper one.
        sizes = (input_tokens, *(tier.above for tier in self.tiers if tier.above < input_tokens))
        return max(
            self.of(Usage(size, output_tokens, *cached)) for size in sizes for cached in ((0, 0), (size, 0), (0, size))
        )

    def _rates_for(self, input_tokens: int) -> _Rates:
        reached = [tier for tier in self.tiers if input_tokens > tier.above]
        return max(reached, key=lambda tier: tier.above) if reached else self


class Listing(msgspec.Struct, frozen=True):
    """What the catalog knows of a model."""

    context_window: int | None = None
    price: Price | None = None


def key_id(key: str) -> str:
    from hashlib import sha256

    return sha256(key.encode()).hexdigest()[:8]


def service_id(*parts: object) -> str:
    from hashlib import sha256

    return sha256(repr(parts).encode()).hexdigest()[:16]


def default_model(providers: Mapping[str, Provider], environ: Mapping[str, str]) -> str:
    for name, provider in providers.items():
        if provider.default_model and provider.key_in(environ):
            return f"{name}:{provider.default_model}"
    raise RoostError(
        "unknown_model",
        f"{NO_MODEL}; export a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY, or pass --model PROVIDER:MODEL",
    )


def resolve(
    model: str, providers: Mapping[str, Provider], environ: Mapping[str, str], previous: Endpoint | None = None
) -> Endpoint:
    name, _, model_id = model.partition(":")
    known = f"write PROVIDER:MODEL, where PROVIDER is one of {', '.join(providers)}"
    if not model_id.strip() or not model.isprintable():
        raise RoostError("unknown_model", f"unknown model {model[:80]!r}; {known}")
    if name not in providers:
        raise RoostError("unknown_model", f"unknown provider in {model[:80]!r}; {suggest(name, providers, known)}")
    provider = providers[name]
    url = provider.url_for(environ)
    url_from_env = url != provider.url_for({})
    if previous and previous.provider == name and previous.url_from_env and not url_from_env:
        # A change of model from some other shell must not move the conversation to another server.
        return msgspec.structs.replace(previous, model=model_id)
    if not url:
        fix = f"export {provider.base_url_env}, or set base_url under [providers.{name}]"
        raise RoostError("unknown_model", f"{name} has no address; {fix}")
    check_url(url, provider.base_url_env if url_from_env else "base_url")
    api, quirks = provider.api, provider.quirks
    # A known server is the same under any name.
    quirks += next((row.quirks for other, row in PROVIDERS.items() if other != name and row.base_url == url), ())
    if re.fullmatch(_OPENAI_URLS, url):
        quirks += ("max_completion_tokens",)
    elif "chat_on_other_servers" in quirks or ("azure_path" in quirks and not url.endswith("/openai/v1")):
        api = "openai-chat"
    key = provider.key_in(environ) or provider.access_keys_in(environ)
    extra, secrets = _headers_for(name, provider, environ), provider.secrets_in(name, environ)
    in_headers = [secrets[variable] for variable in headers.variables(extra.values()) if variable in secrets]
    return Endpoint(
        provider=name,
        model=model_id,
        api=api,
        base_url=url,
        url_from_env=url_from_env,
        key_env=next(iter(provider.key_variables), None),
        token_env=provider.token_env or None,
        headers=tuple(extra.items()),
        header_ids=tuple(key_id(value) for value in in_headers),
        key_id=key_id(key) if key else None,
        quirks=quirks,
    )


def _headers_for(name: str, provider: Provider, environ: Mapping[str, str]) -> dict[str, str]:
    workspace = environ.get(provider.workspace_env or "", "").strip()
    if not re.fullmatch(r"[\w-]*", workspace, re.ASCII):
        raise RoostError("invalid_input", f"{provider.workspace_env} must be an id such as wrkspc_01AB")
    extra = headers.templates(name, provider.headers_in(name, environ))
    return {"anthropic-workspace-id": workspace} | extra if workspace else extra


def check_url(url: str, what: str | None) -> None:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    # The URL is stored and shown, so it is not repeated here and must not carry a credential.
    if not usable or "@" in parts.netloc or parts.query:
        raise RoostError("invalid_input", f"{what} must be an http:// or https:// URL with no password or query in it")
