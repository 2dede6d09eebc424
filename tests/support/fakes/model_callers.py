"""A Python agent that calls a model as an SDK would, by the variables that it was given, and ignores errors."""

import asyncio
import contextlib
import json
import urllib.request
from http.client import HTTPException

import roost


def call(env, text="hello"):
    body = {"model": "m", "stream": True, "max_tokens": 2000, "messages": [{"role": "user", "content": text}]}
    request = urllib.request.Request(
        f"{env['ANTHROPIC_BASE_URL']}/v1/messages", json.dumps(body).encode(), {"x-api-key": env["ANTHROPIC_API_KEY"]}
    )
    with contextlib.suppress(OSError, HTTPException), urllib.request.urlopen(request) as response:
        response.read()


class Caller(roost.Agent):
    async def handle(self, message):
        word, _, rest = message.text.partition(" ")
        if word == "env":
            if "ANTHROPIC_BASE_URL" not in self.env:
                self.spent(0)
            return dict(self.env)
        while word == "idle" and not (self.dir / "go").exists():  # while a test makes the calls
            (self.dir / "idle").touch()
            await asyncio.sleep(0.01)
        if word == "call":
            for _ in range(int(rest)):
                await asyncio.to_thread(call, self.env)
            self.spent(model="anthropic:m", input_tokens=10**6, output_tokens=10**6)
        if word == "buy":
            await asyncio.to_thread(call, self.env)
            self.spent(float(rest))
        if word == "crash":
            await asyncio.to_thread(call, self.env)
            raise KeyError(rest)
        while word == "loop":
            await asyncio.to_thread(call, self.env)
        return "Done."


class Stubborn(roost.Agent):
    async def run(self):
        if "ANTHROPIC_BASE_URL" not in self.env:
            await asyncio.Event().wait()
        while True:
            await asyncio.to_thread(call, self.env)
