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
    """The SDK fills in `terminal` where no type is given, though the protocol's default is `agent`."""
    return "type" in method.model_fields_set and getattr(method, "type", None) == "terminal"
