"""Every model call goes through here, under one retry policy."""

import asyncio
import random
import time
from typing import Protocol

from roost.core.text import one_line
from roost.providers.aws import Signers
from roost.providers.failure import Failure
from roost.providers.keys import Key, Keyring
from roost.providers.prompt import Prompt
from roost.providers.transport import Transport
from roost.providers.wire import Reply

RETRIES = 5
FIRST_DELAY_S = 0.5
LONGEST_SLEEP_S = 10.0  # a longer wait parks the turn, which frees its slot
STUBBORN_LIMIT_S = 30.0  # the wait once a rate limit has outlasted the retries


class Watcher(Protocol):
    def text(self, offset: int, text: str) -> None: ...

    async def retrying(self, error: str, delay: float) -> None:
        """The text so far is void."""


class Gateway:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._transport = Transport()
        self._signers = Signers(keyring)

    async def close(self) -> None:
        await self._signers.close()
        await self._transport.close()

    async def call(self, prompt: Prompt, watcher: Watcher) -> tuple[str, Reply]:
        """A whole reply and its text, or a Failure that retrying here and now cannot cure.

        One of kind `rate_limit` has `retry_after` set, and one of kind `authentication` waits for a key.
        """
        endpoint = prompt.endpoint
        retries = 0
        looked_again = False
        while True:
            if (key := self._keyring.key_for(endpoint)) is None:
                raise Failure("authentication", self._keyring.why_none(endpoint))
            await _respect_limit(key, endpoint.base_url)
            signer = None
            try:
                signer = await self._signers.signer_for(key, endpoint)
                return await self._transport.stream(prompt, signer or key.secret, watcher.text)
            except Failure as raised:
                failure = raised
            message = one_line(self._keyring.mask(failure.message), 500)
            if failure.kind == "authentication":
                if signer and self._signers.forget(key, signer) and not looked_again:
                    looked_again = True  # the files may have been renewed since they were read
                else:
                    key.refuse(endpoint, message)
                continue
            kind = "image" if failure.blames_images and prompt.has_images else failure.kind
            if kind not in ("transient", "rate_limit"):
                raise Failure(
                    kind, f"{endpoint.provider}:{endpoint.model}: {message}", context_size=failure.context_size
                )
            delay = failure.retry_after or FIRST_DELAY_S * 2**retries * random.uniform(0.75, 1)
            if retries < RETRIES:
                retries += 1
            elif failure.kind == "rate_limit":
                delay = max(delay, STUBBORN_LIMIT_S)
            else:
                raise Failure("fatal", f"{endpoint.base_url} failed {RETRIES + 1} times in a row: {message}")
            shared = failure.kind == "rate_limit" or failure.retry_after
            if shared:
                key.not_before = max(key.not_before, time.monotonic() + delay)
            await watcher.retrying(message, delay)
            if not shared:
                await asyncio.sleep(delay)


async def _respect_limit(key: Key, server: str) -> None:
    while (wait := key.not_before - time.monotonic()) > 0:  # another agent may extend it while we sleep
        if wait > LONGEST_SLEEP_S:
            raise Failure("rate_limit", f"a rate limit at {server}", wait)
        await asyncio.sleep(wait)
