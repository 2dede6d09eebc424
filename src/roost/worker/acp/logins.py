"""Answers an agent that asks to be authenticated."""

import re

from acp import RequestError, schema
from acp.core import ClientSideConnection

from roost.link.hosting import Open
from roost.worker.acp.errors import describe
from roost.worker.acp.quirks import check_key_login

_BY_KEY = re.compile(r"api[\W_]?key", re.IGNORECASE)
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN)$")


async def authenticate(
    agent: ClientSideConnection, offer: schema.InitializeResponse, opening: Open, *, restarted: bool
) -> str | None:
    """Authenticate the agent. Return None on success, or else what stood in the way, which may be empty.

    Uses a key from the agent's environment unless its profile names another method, since others may open a browser.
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
        if _BY_KEY.search(method) and (problem := check_key_login(offer, opening, restarted=restarted)):
            hindrance = problem
            continue
        try:
            await agent.authenticate(method_id=method)
            return None
        except RequestError as error:
            hindrance = describe(error)
    return hindrance


def _needs_a_terminal(method: schema.AuthMethodAgent | schema.AuthMethodTerminal) -> bool:
    """Whether the method's type is really `terminal`. The SDK defaults to that, but the protocol to `agent`."""
    return "type" in method.model_fields_set and getattr(method, "type", None) == "terminal"
