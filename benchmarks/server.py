"""An instant streaming Chat Completions server that plays announced turns and checks every request.

It prints its port, and serves until its standard input closes.
"""

import asyncio
import re
import socket
import sys
from collections import Counter
from typing import Any

import msgspec
from aiohttp import web

from benchmarks.workload import MODEL, PROSE, Invalid, Turn, message


class Part(msgspec.Struct):
    text: str = ""


class Message(msgspec.Struct, gc=False):
    role: str
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content or ())


class Completion(msgspec.Struct):
    messages: list[Message]
    stream: bool = False


class Referee:
    def __init__(self) -> None:
        self._turns: dict[int, Turn] = {}
        self._requests: Counter[int] = Counter()
        self._faults: list[str] = []

    async def announce(self, request: web.Request) -> web.Response:
        turn = msgspec.json.decode(await request.read(), type=Turn)
        self._turns[turn.id] = turn
        return web.json_response(None)

    async def settle(self, _: web.Request) -> web.Response:
        """Give all that went wrong since the last time."""
        faults = self._faults + [
            f"turn {turn.id} made {self._requests[turn.id]} requests, not {len(turn.calls) + 1}"
            for turn in self._turns.values()
            if self._requests[turn.id] != len(turn.calls) + 1
        ]
        self._turns, self._requests, self._faults = {}, Counter(), []
        return web.json_response(faults)

    async def complete(self, request: web.Request) -> web.Response:
        body = await request.read()
        try:
            turn, step = self._check(msgspec.json.decode(body, type=Completion))
        except (Invalid, msgspec.DecodeError) as fault:
            self._faults.append(str(fault))
            return web.json_response({"error": {"message": str(fault)}}, status=400)
        return web.Response(body=stream(turn, step, len(body) // 4), content_type="text/event-stream")

    def _check(self, completion: Completion) -> tuple[Turn, int]:
        if not completion.stream:
            raise Invalid("a request did not ask for a stream")
        messages = [each for each in completion.messages if each.role not in ("system", "developer")]
        prompt = next((each.text for each in reversed(messages) if each.role == "user"), "")
        named = re.search(r"\[turn (\d+)]", prompt)
        if not named or not (turn := self._turns.get(int(named[1]))):
            raise Invalid(f"a request belongs to no turn: {prompt[:80]!r}")
        step = self._requests[turn.id]
        self._requests[turn.id] += 1
        if step > len(turn.calls):
            raise Invalid("a request came after the reply")
        if len(messages) != (wanted := turn.history + 1 + 2 * step):
            raise Invalid(f"step {step} sent {len(messages)} messages, not {wanted}")
        if not all(PROSE in each.text for each in messages if each.role != "tool"):
            raise Invalid(f"step {step} sent a message that was cut or summarised")
        for call, result in zip(turn.calls, messages[turn.history + 2 :: 2], strict=False):
            if result.role != "tool" or call.expected not in result.text:
                raise Invalid(f"step {step} sent {result.text[:200]!r} as the result of {call.tool} {call.arguments}")
        return turn, step


def stream(turn: Turn, step: int, prompt_tokens: int) -> bytes:
    """As few chunks as the format allows: the SDK that the peers use pays far more for each than Roost does."""
    delta: dict[str, Any] = {"role": "assistant", "content": turn.reply}
    finish = "stop"
    if step < len(turn.calls):
        call = turn.calls[step]
        function = {"name": call.tool, "arguments": msgspec.json.encode(call.arguments).decode()}
        delta["content"] = message(f"step {step}")
        delta["tool_calls"] = [{"index": 0, "id": f"call_{turn.id}_{step}", "type": "function", "function": function}]
        finish = "tool_calls"
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 60, "total_tokens": prompt_tokens + 60}
    head = {"id": f"chatcmpl-{turn.id}-{step}", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    chunks = (
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage},
    )
    return b"".join(b"data: %s\n\n" % msgspec.json.encode(head | chunk) for chunk in chunks) + b"data: [DONE]\n\n"


async def serve() -> None:
    referee = Referee()
    app = web.Application(client_max_size=32 * 2**20)
    app.router.add_post("/announce", referee.announce)
    app.router.add_post("/settle", referee.settle)
    app.router.add_post("/v1/chat/completions", referee.complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    print(listener.getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
