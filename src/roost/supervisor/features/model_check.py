"""`roost doctor --model`: one small real call, made as an agent's would be, and what it shows."""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from roost.builtin.llm.models import CallObserver, ModelCall, ModelResponse, Models, destination
from roost.core.driver import NO_AGENT, CallLog, OverBudget, Payer
from roost.core.errors import RoostError
from roost.core.events import EpochStarted, UsageReported
from roost.core.failures import Kind
from roost.core.models import Endpoint
from roost.core.resolved_spec import ResolvedSpec
from roost.core.tools import schema_of
from roost.core.views import Finding
from roost.credentials.keys import Keyring
from roost.providers.failure import ModelError
from roost.providers.prices import Prices
from roost.providers.prompt import Prompt
from roost.providers.transport import NO_TLS
from roost.providers.wire import UserEntry
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.specs.rules import unpriced

_PAYER = Payer(NO_AGENT, "", None)
_TOOL = "list_dir"
_MAX_INPUT_TOKENS = 1000
_MAX_OUTPUT_TOKENS = 2048  # a model may reason first
_TIME_LIMIT_S = 120  # a local server may load the model first
_NOT_REACHED: tuple[Kind, ...] = ("network", "unreachable")
_LATER = "the service is in trouble or at a limit, which work waits out; try again later"
_FIXES: dict[Kind, str] = {
    **dict.fromkeys(_NOT_REACHED, "check that the server runs, its base URL, and HTTPS_PROXY if you need a proxy"),
    **dict.fromkeys(("outage", "overload", "broken_reply", "rate_limit", "usage_limit"), _LATER),
    "credit": "add credit to the account, or raise its spending limit",
    "fatal": "take a model that can call tools, or check `api` under its [providers] table",
}
_TOOL_FIX = (
    "an agent can do nothing without tools; take a model that has them, and start vLLM with "
    "--enable-auto-tool-choice and a --tool-call-parser, or llama.cpp with --jinja"
)


class _Once(CallObserver):
    def admit(self) -> bool:
        return True


class ModelCheck:
    """Calls a model once, and reports on its key, TLS, tool use, price and context window."""

    def __init__(
        self,
        source: ConfigSource,
        environments: ClientEnvironments,
        resolver: SpecResolver,
        prices: Prices,
        keyring: Keyring,
        models: Models,
        calls: CallLog,
    ) -> None:
        self._source = source
        self._environments = environments
        self._resolver = resolver
        self._prices = prices
        self._keyring = keyring
        self._models = models
        self._calls = calls

    async def run(self, model: str | None, environ: Mapping[str, str] | None) -> list[Finding]:
        await self._source.reload()
        await self._environments.offer(environ := environ or self._environments.default)
        defaults = self._source.config.defaults
        return await self.run_at(*await asyncio.to_thread(self._resolver.endpoint_for, model, defaults, environ))

    async def run_at(self, model: str, endpoint: Endpoint) -> list[Finding]:
        spec = replace(self._source.config.defaults, max_tokens=_MAX_OUTPUT_TOKENS)
        self._keyring.clear_refusals(endpoint)
        resolved = ResolvedSpec(replace(spec, model=model), endpoint, {})
        if self._source.config.daily_budget_usd is not None and not await self._prices.of(endpoint):
            return [Finding("price", "problem", f"the model was not called: {unpriced(resolved).message}")]
        try:
            result: ModelResponse | ModelError = await self._call(resolved)
        except ModelError as failure:
            result = failure
        return [
            self._check_key(endpoint, result),
            _check_tls(endpoint, result),
            *_check_model(model, endpoint, result),
            await self._check_price(model, endpoint, result),
            await self._check_context(endpoint, spec.context_window),
        ]

    async def _call(self, resolved: ResolvedSpec) -> ModelResponse:
        assert resolved.endpoint
        epoch = EpochStarted(*destination(resolved.endpoint), "Use your tool.", (schema_of(_TOOL),))
        prompt = Prompt(resolved.endpoint, resolved.spec, epoch, "doctor")
        prompt.append(UserEntry(f'Call {_TOOL} with the path ".".'))
        try:
            async with (
                asyncio.timeout(_TIME_LIMIT_S),
                self._models.call(ModelCall(_PAYER, resolved, prompt, _MAX_INPUT_TOKENS), _Once()) as response,
            ):
                await self._calls.settle(_PAYER, UsageReported(resolved.spec.model, **response.spent))
                return response
        except TimeoutError:
            raise ModelError("outage", f"no whole reply within {_TIME_LIMIT_S} s") from None
        except OverBudget as error:
            raise RoostError("invalid_input", f"the model was not called: {error}") from None

    def _check_key(self, endpoint: Endpoint, result: ModelResponse | ModelError) -> Finding:
        if isinstance(result, ModelError) and result.kind == "login":
            return Finding("key", "problem", result.message)
        if not endpoint.has_credentials:
            return Finding("key", "ok", "none is sent")
        key = self._keyring.key_for(endpoint)
        name = "the AWS login" if endpoint.aws else (key and key.variable) or ", ".join(endpoint.header_variables)
        if refusal := self._keyring.refusal_of_creators_key(endpoint):
            problem = f"the key that is set here was refused ({refusal}), so one that Roost already held was used"
            return Finding("key", "problem", f"{problem}; export a working {endpoint.key_env}")
        if key and key.secret and not endpoint.key_id:
            name = f"the {name} that Roost holds"
        if isinstance(result, ModelError):
            return Finding("key", "warning", f"{name} is set, but the call did not get far enough to prove it")
        return Finding("key", "ok", f"{name} is accepted")

    async def _check_price(self, model: str, endpoint: Endpoint, result: ModelResponse | ModelError) -> Finding:
        price = await self._prices.of(endpoint)
        cost = None if isinstance(result, ModelError) else result.spent["cost_usd"]
        this_call = f"; this call cost ${cost:.6f}" if cost else ""
        if not price:
            fix = f'set input and output under [prices."{model}"] in config.toml'
            return Finding("price", "warning", f"none is known, so no spending cap can be used{this_call}; {fix}")
        rates = "free" if price.is_free else f"${price.input:g} in and ${price.output:g} out for a million tokens"
        return Finding("price", "ok", rates + this_call)

    async def _check_context(self, endpoint: Endpoint, stated: int | None) -> Finding:
        if stated:
            return Finding("context", "ok", f"{stated:,} tokens, from context_window in config.toml")
        if listed := (await self._prices.catalog.lookup(endpoint)).context_window:
            return Finding("context", "ok", f"{listed:,} tokens")
        fix = "set context_window in config.toml to the size that the server gives this model"
        return Finding("context", "warning", f"not known, so Roost learns it when a request is too long; {fix}")


def _check_tls(endpoint: Endpoint, result: ModelResponse | ModelError) -> Finding:
    if not endpoint.base_url.startswith("https://"):
        if endpoint.is_on_loopback or not endpoint.has_credentials:
            return Finding("tls", "ok", f"not used by {endpoint.base_url}")
        return Finding("tls", "warning", f"the key goes to {endpoint.base_url} unencrypted; use https:// if it can")
    if isinstance(result, ModelError) and result.message.startswith(NO_TLS):
        fix = "add its authority to the system's trust store, or export SSL_CERT_FILE; then `roost down` and try again"
        return Finding("tls", "problem", f"{result.message}; {fix}")
    if isinstance(result, ModelError) and result.kind in (*_NOT_REACHED, "login", "outage"):
        return Finding("tls", "warning", "not proved, since the call failed")
    return Finding("tls", "ok", "the server's certificate is trusted")


def _check_model(model: str, endpoint: Endpoint, result: ModelResponse | ModelError) -> list[Finding]:
    where = f"{model} at {endpoint.base_url}"
    if isinstance(result, ModelError):
        if result.kind == "login" or result.message.startswith(NO_TLS):
            return [Finding("model", "warning", f"{where} was not tried; mend the problem above first")]
        problem = "; ".join(filter(None, (f"{where}: {result.message}", _FIXES.get(result.kind))))
        return [Finding("model", "problem", problem)]
    summary = "; ".join([f"{where} answers", *result.warnings])
    answers = Finding("model", "warning" if result.warnings else "ok", summary)
    if any(call.name == _TOOL for call in result.reply.calls):
        return [answers, Finding("tools", "ok", "it called the tool that it was asked to")]
    if result.reply.stop == "length":
        return [answers, Finding("tools", "warning", "not proved, since its reply was cut; lower reasoning_effort")]
    return [answers, Finding("tools", "problem", f"it did not call the tool that it was asked to; {_TOOL_FIX}")]
