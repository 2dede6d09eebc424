"""python -m benchmarks.gateway.provider: streams Chat Completions and Messages, and prints its port.

The last message of a request gives the number of pieces and the seconds between them. Each piece is the time at which
it was sent, by the monotonic clock.
"""

import asyncio
import sys
import time

import msgspec
from aiohttp import web

KEY = "sk-benchmark-dummy-key"
INPUT_TOKENS = 12_000


def chat(pieces: int):
    def chunk(choices: list, **more: object) -> bytes:
        fields = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": choices}
        return b"data: %s\n\n" % msgspec.json.encode(fields | more)

    for _ in range(pieces):
        yield chunk([{"index": 0, "delta": {"content": f"<{time.monotonic()}>"}}])
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": pieces, "total_tokens": INPUT_TOKENS + pieces}
    yield chunk([{"index": 0, "delta": {}, "finish_reason": "stop"}]) + chunk([], usage=usage) + b"data: [DONE]\n\n"


def messages(pieces: int):
    def event(kind: str, **fields: object) -> bytes:
        return b"event: %s\ndata: %s\n\n" % (kind.encode(), msgspec.json.encode({"type": kind, **fields}))

    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    start = event("message_start", message=message)
    start += event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for _ in range(pieces):
        yield start + event(
            "content_block_delta", index=0, delta={"type": "text_delta", "text": f"<{time.monotonic()}>"}
        )
        start = b""
    last = event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": pieces})
    yield event("content_block_stop", index=0) + last + event("message_stop")


async def answer(request: web.Request) -> web.StreamResponse:
    if KEY not in (request.headers.get("x-api-key"), request.headers.get("authorization", "").removeprefix("Bearer ")):
        raise web.HTTPUnauthorized
    content = msgspec.json.decode(await request.read())["messages"][-1]["content"]
    pieces, pause = (content if isinstance(content, str) else content[0]["text"]).split()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for data in (messages if request.path.endswith("/messages") else chat)(int(pieces)):
        await response.write(data)
        if float(pause):
            await asyncio.sleep(float(pause))
    return response


async def main() -> None:
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", answer), web.post("/v1/messages", answer)])
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
