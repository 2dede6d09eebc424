"""The tokens that an agent counts in its answer to a prompt. Since 1.2 the SDK drops them, so they are read here."""

from typing import Annotated, Any

import acp
import msgspec

from roost.worker.program import Program

_Count = Annotated[int, msgspec.Meta(ge=0)]


class Tokens(msgspec.Struct, rename="camel"):
    """The token counts in an agent's answer to a prompt."""

    total_tokens: _Count
    input_tokens: _Count
    output_tokens: _Count
    thought_tokens: _Count | None = None
    cached_read_tokens: _Count | None = None
    cached_write_tokens: _Count | None = None


class CountingProgram(Program):
    """A program that keeps the token counts of its latest answer, which the SDK has dropped since 1.2.

    The SDK's own observers would copy every message, and end the connection at one that nests too deep.
    """

    tokens: Tokens | None = None  # in the answer to the latest prompt
    _prompt_id: object = None

    async def send(self, message: dict[str, Any]) -> None:
        if message.get("method") == acp.AGENT_METHODS["session_prompt"]:
            self._prompt_id, self.tokens = message["id"], None
        await super().send(message)

    async def receive(self) -> dict[str, Any] | None:
        message = await super().receive()
        if message and message.get("id") == self._prompt_id and isinstance(result := message.get("result"), dict):
            try:
                self.tokens = msgspec.convert(result.get("usage"), Tokens, strict=False)
            except msgspec.ValidationError:
                self.tokens = None
        return message
