"""The entry point for every model call."""

import random
import time
from collections.abc import Callable

from roost.core import headers
from roost.core.failures import Kind
from roost.core.models import Endpoint
from roost.core.text import one_line
from roost.credentials.keys import Keyring
from roost.providers.aws import Signers
from roost.providers.failure import ModelError, cut_short
from roost.providers.prompt import Prompt
from roost.providers.transport import Attempt, ModelTransport
from roost.providers.wire import ModelReply, StreamReader

RETRIES = 5
_FIRST_DELAY_S = 0.5
_MAX_DELAY_S = 10.0  # a longer wait suspends the turn, which frees its slot
TRANSIENT_KINDS: tuple[Kind, ...] = ("outage", "overload", "network", "broken_reply", "rate_limit")


class ModelClient:
    """Makes model calls with a key from the keyring, and decides when a failed call is retried."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self.transport = ModelTransport()
        self._signers = Signers(keyring)
        self._gives_finish_reason: set[tuple[str, str, bool]] = set()  # base URL, model, and whether there were calls

    async def close(self) -> None:
        await self._signers.close()
        await self.transport.close()

    async def attempt(
        self, prompt: Prompt, attempt: Attempt[StreamReader], on_text: Callable[[int, str], None]
    ) -> tuple[str, ModelReply]:
        """Return a whole reply and its text. Raises ModelError, of the kind `login` once no key is left to try."""
        endpoint = prompt.endpoint
        reloaded_credentials = False
        while key := self._keyring.key_for(endpoint):
            signer = None
            try:
                extra = {name: headers.filled(template, key.in_headers) for name, template in endpoint.headers}
                signer = await self._signers.signer_for(key, endpoint)
                secret = key.secret
                if key.variable and key.variable == endpoint.token_env:
                    extra, secret = {"authorization": f"Bearer {secret}"} | extra, ""
                text, reply = await self.transport.stream(prompt, signer or secret, extra, attempt, on_text)
                self._check_finish_reason(endpoint, reply)
                return text, reply
            except ModelError as failure:
                failure.message = one_line(self._keyring.redactor.mask(failure.message), 500)
                failure.args = (failure.message,)
                if failure.refusal and not (attempt.reader.written or attempt.reader.usage()):
                    attempt.sent_at = None  # some servers send a refusal as the first event of a stream
                if failure.kind != "login":
                    if failure.blames_images and prompt.has_images:
                        failure.kind = "image"
                    elif failure.kind in ("outage", "overload") and attempt.reader.written:
                        failure.kind = "broken_reply"  # each retry is billed, so it must not go on all day
                    raise failure from None
                if signer and self._signers.forget(key, signer) and not reloaded_credentials:
                    reloaded_credentials = True  # the files may have been renewed since they were read
                else:
                    key.refuse(endpoint, failure.message)
        raise ModelError("login", self._keyring.explain_missing_key(endpoint))

    def _check_finish_reason(self, endpoint: Endpoint, reply: ModelReply) -> None:
        """Treat a reply with no finish reason as cut short, if this model has given one for such replies before."""
        kind = endpoint.base_url, endpoint.model, bool(reply.calls)
        if not reply.stop_is_implied:
            self._gives_finish_reason.add(kind)
        elif kind in self._gives_finish_reason:
            raise cut_short()

    def delay_after(self, endpoint: Endpoint, failure: ModelError, retries: int) -> float | None:
        """Return how long to wait before retrying within the turn, or None if that would not help.

        After a rate limit, every agent on the key waits as long.
        """
        delay = failure.retry_after or _FIRST_DELAY_S * 2**retries * random.uniform(0.75, 1)
        if failure.kind not in TRANSIENT_KINDS or retries >= RETRIES or delay > _MAX_DELAY_S:
            return None
        if (failure.kind == "rate_limit" or failure.retry_after) and (key := self._keyring.key_for(endpoint)):
            key.not_before = max(key.not_before, time.monotonic() + delay)
        return delay

    def delay_before(self, endpoint: Endpoint) -> float:
        """Return what is left of the wait that all agents on the endpoint's key share."""
        key = self._keyring.key_for(endpoint)
        return max(0.0, key.not_before - time.monotonic()) if key else 0.0
