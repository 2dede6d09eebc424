"""Answers an agent that asks to be authenticated."""

import asyncio
import contextlib
import fcntl
import json
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path

from acp import RequestError, schema
from acp.core import ClientSideConnection

from roost.link.hosting import Open
from roost.worker.acp.errors import describe

_BY_KEY = re.compile(r"api[\W_]?key", re.IGNORECASE)
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN)$")


async def authenticate(agent: ClientSideConnection, offer: schema.InitializeResponse, opening: Open) -> str | None:
    """With a key from its environment, unless its profile names another way: those may open a browser.

    Gives what stood in the way, if anything did.
    """
    offered = {each.id: each.name for each in offer.auth_methods or () if not _needs_a_terminal(each)}
    named = opening.profiles[opening.profile].acp_auth if opening.profile else None
    if named is not None:
        methods = [named] if named in offered else []
    else:  # never without a key, since a program may drop its saved login before it finds that out
        has_key = any(value and _KEY_VARIABLE.search(name) for name, value in opening.env.items())
        methods = [method for method, name in offered.items() if has_key and _BY_KEY.search(f"{method} {name}")]
    advice = f"give it a key, or set acp_auth in its profile to one of {', '.join(offered)}"
    hindrance = advice if offered and named != "" else ""
    for method in methods:
        try:
            async with _leaving_no_key(opening):
                await agent.authenticate(method_id=method)
            return None
        except RequestError as error:
            hindrance = describe(error)
    return hindrance


def _needs_a_terminal(method: schema.AuthMethodAgent | schema.AuthMethodTerminal) -> bool:
    """The SDK fills in `terminal` where no type is given, though the protocol's default is `agent`."""
    return "type" in method.model_fields_set and getattr(method, "type", None) == "terminal"


@contextlib.asynccontextmanager
async def _leaving_no_key(opening: Open) -> AsyncIterator[None]:
    """Codex saves the key as the user's login, which from then on would outrank the key of every agent.

    It reads the file back once, so agents that start together take turns, and then has the key in memory.
    """
    folder = Path(opening.env.get("CODEX_HOME") or f"{opening.env.get('HOME')}/.codex")
    if opening.profile != "codex" or not await asyncio.to_thread(folder.is_dir):
        yield
        return
    lock = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # not every file system has locks
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        yield
    finally:
        _remove_if_given(folder / "auth.json", {value.strip() for value in opening.env.values()})
        os.close(lock)


def _remove_if_given(login: Path, given: set[str]) -> None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if (key := json.loads(login.read_bytes())["OPENAI_API_KEY"]) and key in given:
            login.unlink()
