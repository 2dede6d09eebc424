"""Initializes and authenticates an ACP agent, and resumes or creates its conversation."""

import re
from dataclasses import dataclass
from typing import Any

import acp
from acp import RequestError, schema
from acp.core import ClientSideConnection

from roost import __version__
from roost.link.hosting import Open
from roost.worker.acp.errors import describe, is_authentication
from roost.worker.acp.quirks import check_key_login, greeting_of
from roost.worker.team.command import SERVER_NAME, Command

_BY_KEY = re.compile(r"api[\W_]?key", re.IGNORECASE)
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN)$")


class Unusable(Exception):
    """The agent cannot be used. The message completes a sentence that begins with the program's name."""


@dataclass
class Conversation:
    """An ACP session that is ready for prompts."""

    id: str
    resumable: bool
    begun: bool = False  # it holds something, which would be lost if it could not be resumed
    lost: str | None = None  # why this is not the conversation that was to be resumed, until a message has said so
    greeting: object = None  # text that is no part of a reply


async def initialize(agent: ClientSideConnection) -> schema.InitializeResponse:
    client = schema.Implementation(name="roost", version=__version__)
    answer = await agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_info=client)
    if answer.protocol_version != acp.PROTOCOL_VERSION:
        raise Unusable(f"speaks version {answer.protocol_version} of ACP, and Roost version {acp.PROTOCOL_VERSION}")
    return answer


async def begin(
    agent: ClientSideConnection, offer: schema.InitializeResponse, opening: Open, *, restarted: bool
) -> Conversation:
    """Resume or create the conversation, authenticating if the agent asks, and set the profile's mode."""
    abilities = offer.agent_capabilities or schema.AgentCapabilities()
    try:
        conversation = await _resume_or_create(agent, abilities, opening)
    except RequestError as error:
        if not is_authentication(error):
            raise
        if (hindrance := await authenticate(agent, offer, opening, restarted=restarted)) is not None:
            raise RequestError(error.code, describe(error), hindrance) from None
        conversation = await _resume_or_create(agent, abilities, opening)
    if opening.profile and (mode := opening.profiles[opening.profile].acp_mode):
        try:
            await agent.set_session_mode(session_id=conversation.id, mode_id=mode)
        except RequestError as error:  # in the mode that it chose, it might approve its own commands
            raise Unusable(f"refused the mode {mode!r} ({describe(error)}); change the profile's acp_mode") from None
    return conversation


async def _resume_or_create(
    agent: ClientSideConnection, abilities: schema.AgentCapabilities, opening: Open
) -> Conversation:
    can_resume = abilities.session_capabilities and abilities.session_capabilities.resume is not None
    resumable, lost = bool(abilities.load_session or can_resume), None
    if resumable and (earlier := opening.resume and opening.resume.id):
        try:
            reopen = agent.load_session if abilities.load_session else agent.resume_session
            await reopen(cwd=opening.dir, session_id=earlier, mcp_servers=_servers(opening))
            return Conversation(earlier, resumable, begun=True)
        except RequestError as error:
            if is_authentication(error):
                raise
            lost = f"could not resume its conversation {earlier} ({describe(error)})"
    elif opening.resume and opening.resume.id:
        lost = "cannot resume conversations"
    created = await agent.new_session(cwd=opening.dir, mcp_servers=_servers(opening))
    return Conversation(created.session_id, resumable, lost=lost, greeting=greeting_of(created))


def _servers(opening: Open) -> list[Any]:
    if not opening.team:
        return []
    command, args, env = Command.for_socket(opening.socket)
    variables = [schema.EnvVariable(name=name, value=value) for name, value in env.items()]
    return [schema.McpServerStdio(name=SERVER_NAME, command=command, args=args, env=variables)]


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
