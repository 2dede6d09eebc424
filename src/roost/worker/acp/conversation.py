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
from roost.worker.team.command import SERVER_NAME, ServerCommand

_BY_KEY = re.compile(r"api[\W_]?key", re.IGNORECASE)
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN)$")


class UnusableAgent(Exception):
    """The agent cannot be used. The message completes a sentence that begins with the program's name."""


@dataclass
class AcpConversation:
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
        raise UnusableAgent(
            f"speaks version {answer.protocol_version} of ACP, and Roost version {acp.PROTOCOL_VERSION}"
        )
    return answer


async def open_conversation(
    agent: ClientSideConnection, init_response: schema.InitializeResponse, open_frame: Open, *, restarted: bool
) -> AcpConversation:
    """Resume or create the conversation, authenticating if the agent asks, and set the profile's mode."""
    abilities = init_response.agent_capabilities or schema.AgentCapabilities()
    try:
        conversation = await _resume_or_create(agent, abilities, open_frame)
    except RequestError as error:
        if not is_authentication(error):
            raise
        if (problem := await authenticate(agent, init_response, open_frame, restarted=restarted)) is not None:
            raise RequestError(error.code, describe(error), problem) from None
        conversation = await _resume_or_create(agent, abilities, open_frame)
    if open_frame.profile and (mode := open_frame.profiles[open_frame.profile].acp_mode):
        try:
            await agent.set_session_mode(session_id=conversation.id, mode_id=mode)
        except RequestError as error:  # in the mode that it chose, it might approve its own commands
            raise UnusableAgent(
                f"refused the mode {mode!r} ({describe(error)}); change the profile's acp_mode"
            ) from None
    return conversation


async def _resume_or_create(
    agent: ClientSideConnection, abilities: schema.AgentCapabilities, open_frame: Open
) -> AcpConversation:
    can_resume = abilities.session_capabilities and abilities.session_capabilities.resume is not None
    resumable, lost = bool(abilities.load_session or can_resume), None
    if resumable and (earlier := open_frame.resume and open_frame.resume.id):
        try:
            reopen = agent.load_session if abilities.load_session else agent.resume_session
            await reopen(cwd=open_frame.dir, session_id=earlier, mcp_servers=_servers(open_frame))
            return AcpConversation(earlier, resumable, begun=True)
        except RequestError as error:
            if is_authentication(error):
                raise
            lost = f"could not resume its conversation {earlier} ({describe(error)})"
    elif open_frame.resume and open_frame.resume.id:
        lost = "cannot resume conversations"
    created = await agent.new_session(cwd=open_frame.dir, mcp_servers=_servers(open_frame))
    return AcpConversation(created.session_id, resumable, lost=lost, greeting=greeting_of(created))


def _servers(open_frame: Open) -> list[Any]:
    if not open_frame.team:
        return []
    command, args, env = ServerCommand.for_socket(open_frame.socket)
    variables = [schema.EnvVariable(name=name, value=value) for name, value in env.items()]
    return [schema.McpServerStdio(name=SERVER_NAME, command=command, args=args, env=variables)]


async def authenticate(
    agent: ClientSideConnection, init_response: schema.InitializeResponse, open_frame: Open, *, restarted: bool
) -> str | None:
    """Authenticate the agent. Return None on success, or else what stood in the way, which may be empty.

    Uses a key from the agent's environment unless its profile names another method, since others may open a browser.
    """
    offered = {each.id: each.name for each in init_response.auth_methods or () if not _needs_a_terminal(each)}
    named = open_frame.profiles[open_frame.profile].acp_auth if open_frame.profile else None
    if named is not None:
        methods = [named] if named in offered else []
    else:  # never without a key, since a program may drop its saved login before it finds that out
        has_key = any(value and _KEY_VARIABLE.search(name) for name, value in open_frame.env.items())
        methods = [method for method, name in offered.items() if has_key and _BY_KEY.search(f"{method} {name}")]
    advice = f"give it a key, or set acp_auth in its profile to one of {', '.join(offered)}"
    problem = advice if offered and named != "" else ""
    for method in methods:
        if _BY_KEY.search(method) and (refusal := check_key_login(init_response, open_frame, restarted=restarted)):
            problem = refusal
            continue
        try:
            await agent.authenticate(method_id=method)
            return None
        except RequestError as error:
            problem = describe(error)
    return problem


def _needs_a_terminal(method: schema.AuthMethodAgent | schema.AuthMethodTerminal) -> bool:
    """Whether the method's type is really `terminal`. The SDK defaults to that, but the protocol to `agent`."""
    return "type" in method.model_fields_set and getattr(method, "type", None) == "terminal"
