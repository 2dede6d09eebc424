"""One call of a program through the gateway: reserved, sent with the real key, counted, and tried again if need be."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from aiohttp import web
from msgspec.structs import replace

from roost.core import limits
from roost.core.driver import Allowance, OverBudget, Payer
from roost.core.errors import BlockedError
from roost.core.failures import Cause, Outage, cause_of
from roost.core.models import Endpoint, Price, Usage
from roost.core.names import MAIN_CHAT
from roost.core.text import one_line
from roost.link.tunnel_frames import CallStatus
from roost.providers.adjustments import MIN_CEILING, Adjustments, names_the_limit
from roost.providers.billing import Bill
from roost.providers.failure import ModelError
from roost.providers.passthrough.estimate import Parts
from roost.providers.passthrough.meter import Meter
from roost.providers.passthrough.paths import Target
from roost.providers.passthrough.request import ProgramRequest
from roost.providers.transport import Attempt
from roost.store.rows import AgentRow, MessageRow
from roost.supervisor.features.tunnels.caller import Caller, CallServices
from roost.supervisor.features.tunnels.relay import Incoming, Relay
from roost.supervisor.specs.key_routes import Upstream

_OUTPUT_TOKENS = 32_000  # the limit under a cap, for a request that sets none
_FETCHED_TOKENS, _SEARCHES = 64_000, 8  # reserved for a request to which the provider may add input
_PARSED_AT_ONCE = limits.MIB  # a larger body is parsed on a thread


class Refused(Exception):
    """The gateway answers with an error of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ModelCall:
    """Answers one request, however many attempts that takes."""

    def __init__(self, services: CallServices, caller: Caller, incoming: Incoming) -> None:
        self._services = services
        self._caller = caller
        self._incoming = incoming
        self._relay = Relay(incoming, services.client.transport, services.keyring.redactor.mask, self._tell_of)
        self._model = ""
        self._told: CallStatus | None = None
        self._trouble: Cause | None = None
        self._retries = self._waits = 0
        self._room_for_output = _OUTPUT_TOKENS  # beside this request's input, in the model's context
        self._began = time.monotonic()

    async def answer(self) -> web.StreamResponse:
        """Raises Refused or RoostError."""
        try:
            return await (self._billed_call() if self._incoming.target.is_billed else self._side_call())
        except ModelError as failure:
            if self._relay.response is not None:
                return self._relay.response
            raise Refused(401 if failure.kind == "login" else 502, failure.message) from None

    async def _side_call(self) -> web.StreamResponse:
        agent, _ = await self._look()
        upstream = self._upstream(agent)
        attempt = Attempt(Meter("openai-chat", upstream.endpoint))
        await self._relay.send(upstream, self._incoming.body, attempt, streams=False)
        return await self._relay.finish()

    async def _billed_call(self) -> web.StreamResponse:
        target, body = self._incoming.target, self._incoming.body
        request, parts = (
            await asyncio.to_thread(_parsed, target, body) if len(body) > _PARSED_AT_ONCE else _parsed(target, body)
        )
        if request.uncountable:
            raise Refused(400, f"{request.uncountable}: the cost of such a call could not be counted; leave it out")
        self._model = request.model
        asyncio.get_running_loop().call_soon(self._tell_of, request.model)  # while the store is read
        agent, message = await self._look()
        while True:
            if message and message.cause and self._caller.must_wait(message, (self._incoming.provider, request.model)):
                await self._until_it_runs(message, ModelError(message.cause, message.blocked_on or ""))
            endpoint = None
            try:
                upstream = self._upstream(agent)
                endpoint = replace(upstream.endpoint, model=request.model)
                if await self._attempt(agent, message, upstream._replace(endpoint=endpoint), request, parts):
                    return await self._relay.finish()
            except OverBudget as over:
                await self._caller.stop_at_cap(message, over, self._began)
                raise Refused(400, str(over)) from None
            except BlockedError as blocked:
                await self._wait_after(ModelError("login", blocked.message), agent, message, None)
            except ModelError as failure:
                await self._wait_after(failure, agent, message, endpoint)
            agent, current = await self._look()
            if message and not (current and current.id == message.id):
                raise Refused(400, "the message that this call was made for has ended")
            message = current

    async def _attempt(
        self, agent: AgentRow, message: MessageRow | None, upstream: Upstream, request: ProgramRequest, parts: Parts
    ) -> bool:
        """Returns False if the server refused what Roost had added, so that it is to be sent again at once."""
        services, caller, endpoint = self._services, self._caller, upstream.endpoint
        if delay := services.client.delay_before(endpoint):
            with self._waiting(f"a rate limit at {endpoint.base_url}"):
                await asyncio.sleep(delay)
        adjustments = caller.adjustments.get((endpoint.provider, endpoint.model), Adjustments())
        wanted = request.max_output or min(adjustments.ceiling or _OUTPUT_TOKENS, self._room_for_output)
        input_tokens = caller.estimator.estimate(request, parts)
        price = await services.prices.of_call(agent.resolved.spec.program or "", endpoint)
        resolved = replace(agent.resolved, endpoint=endpoint)
        payer = Payer(agent.id, MAIN_CHAT, message.id if message else None)
        async with services.limiter.reserve(
            agent.id, resolved, *_with_margin(request, price, input_tokens), wanted * request.replies, self._waiting
        ) as allowance:
            limit = _limit_under(allowance, request) if allowance else wanted
            body = request.limited(limit, endpoint, adjustments) if allowance else request.body
            caller.refusals = 0
            meter, most = Meter(request.format, endpoint), Usage(input_tokens, limit * request.replies)
            bill = Bill(
                endpoint, attempt := Attempt(meter), price, most, is_limited=bool(allowance or request.max_output)
            )
            async with bill.counted(services.log, payer):
                try:
                    bill.is_whole = await self._relay.send(upstream, body, attempt, streams=request.streams)
                except ModelError as failure:
                    if allowance and (adjusted := _adjusted(adjustments, failure, request, limit)):
                        caller.adjustments[endpoint.provider, endpoint.model] = adjusted
                        return False
                    if allowance and _is_too_high(limit, failure, request):
                        self._room_for_output = limit // 4
                        return False
                    raise
                finally:
                    if not (request.streams or bill.is_whole):  # the server may write it all, with nobody to read it
                        meter.written = most.output_tokens
        self._trouble = cause_of(meter.failure.kind) if meter.failure else None if bill.is_whole else "broken_reply"
        self._tell_of(request.model)
        if usage := meter.usage():
            caller.estimator.learn(parts, usage)
            if allowance and allowance.short and usage.output_tokens >= limit * request.replies:
                await caller.stop_at_cap(message, allowance.short, self._began)
        return True

    async def _wait_after(
        self, failure: ModelError, agent: AgentRow, message: MessageRow | None, endpoint: Endpoint | None
    ) -> None:
        """Waits until the next try, as the built-in agent would. Raises the failure if there is to be none."""
        services = self._services
        self._trouble = cause = cause_of(failure.kind)
        self._tell_of(self._model)
        if not cause:
            raise failure
        if endpoint and not self._waits and (pause := services.client.delay_after(endpoint, failure, self._retries)):
            self._retries += 1
            with self._waiting(f"a retry after: {failure.message}"):
                await asyncio.sleep(pause)
            return
        if endpoint and cause == "network" and not services.log.has_answered(endpoint.base_url):
            cause = "unreachable"
        self._waits += 1
        outage = Outage(cause, failure.retry_after and time.time() + failure.retry_after)
        error = one_line(f"{endpoint.base_url}: {failure.message}" if endpoint else failure.message, 500)
        if message and await self._caller.block(message, (self._incoming.provider, self._model), outage, error):
            await self._until_it_runs(message, failure)
            return
        is_for_its_user = endpoint and cause in ("login", "credit", "unreachable")  # who may be at its terminal
        if is_for_its_user or time.monotonic() > self._began + agent.resolved.spec.max_wait:
            raise failure
        with self._held():
            await self._caller.wait_alone(agent, outage, error, self._waits)

    async def _until_it_runs(self, message: MessageRow, failure: ModelError) -> None:
        self._waits += 1
        with self._held():
            if not await self._caller.until_it_runs(message):
                raise failure

    async def _look(self) -> tuple[AgentRow, MessageRow | None]:
        agent, message = await self._caller.look()
        if not agent or agent.removed_at:
            raise Refused(401, "this agent has been removed")
        return agent, message

    def _upstream(self, agent: AgentRow) -> Upstream:
        provider, as_bearer = self._incoming.provider, self._incoming.key_header == "authorization"
        if upstream := self._caller.upstream(agent, provider, as_bearer=as_bearer):
            return upstream
        raise Refused(404, f"this agent has no key of a provider {provider[:80]!r}; use the base URL that it was given")

    def _tell_of(self, model: str, *, is_held: bool = False) -> None:
        """Tells the worker how the call stands, and that this model's usage is counted here."""
        status = CallStatus(self._incoming.tunnel, model, is_held, self._trouble)
        if self._model and status != self._told:
            self._caller.handle.send(status)
            self._told = status

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        self._tell_of(self._model, is_held=True)
        yield
        self._tell_of(self._model)

    @contextlib.contextmanager
    def _waiting(self, what: str) -> Iterator[None]:
        with self._held(), self._caller.waiting(what):
            yield


def _parsed(target: Target, body: bytes) -> tuple[ProgramRequest, Parts]:
    request = ProgramRequest(target, body)
    return request, Parts.of(request)


def _with_margin(request: ProgramRequest, price: Price | None, input_tokens: int) -> tuple[Price | None, int]:
    """Returns the price and the input to reserve."""
    if not (request.fetches_input and price) or price.is_free:
        return price, input_tokens
    return replace(price, per_call=price.per_call + _SEARCHES * price.per_search), input_tokens + _FETCHED_TOKENS


def _is_too_high(limit: int, failure: ModelError, request: ProgramRequest) -> bool:
    """Whether it may be Roost's own limit that does not fit in the model's context."""
    is_blamed = failure.kind == "overflow" and names_the_limit(failure.refusal)
    return is_blamed and not request.max_output and limit // 4 >= MIN_CEILING


def _limit_under(allowance: Allowance, request: ProgramRequest) -> int:
    """Returns the output limit of each reply. Raises OverBudget if the provider would refuse one so low."""
    limit = allowance.max_tokens // request.replies
    if allowance.short and limit < (request.min_output if request.min_output <= (request.max_output or 0) else 1):
        raise allowance.short
    return limit


def _adjusted(before: Adjustments, failure: ModelError, request: ProgramRequest, limit: int) -> Adjustments | None:
    """Returns how to do without what the server refused, if it was Roost that had put that in."""
    own_limit = None if request.max_output else limit
    tries = before.after(failure.refusal, own_limit, needs_limit=True) if failure.kind == "fatal" else ()
    return next((each for each in tries if each.without <= {"stream_options"}), None)
