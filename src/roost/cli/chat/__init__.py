"""The `roost chat` command. prompt_toolkit and rich are loaded only once there is a terminal to draw on."""

import os
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.consent import with_consent
from roost.cli.commands.first_model import at_a_terminal, offer_to_unlock, with_a_model
from roost.cli.commands.options import SpecCommand, spec_from
from roost.cli.render.output import remark, warn
from roost.client.blocking import Fleet
from roost.client.environment import is_remote, shell_defaults
from roost.core import kinds
from roost.core.assistant import ASSISTANT, ASSISTANT_BLUEPRINT
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT, check_label, name_after
from roost.core.spec import fields_where
from roost.core.views import AgentInfo

# With one of these, a chat that has no NAME is about this directory, and not with the one assistant.
_OWN_AGENT_FIELDS = frozenset({"kind", "program", "blueprint", "dir", "worktree", *fields_where(needs="worktree")})


@click.command(cls=SpecCommand)
@click.argument("name", required=False, shell_complete=completion.agents)
@click.option("--chat", "chat_name", default=MAIN_CHAT, show_default=True, help="Which of its conversations.")
def chat(name: str | None, chat_name: str, **flags: Any) -> int:
    """Talk with your assistant, or with the agent NAME.

    A new NAME becomes an assistant in this directory. With no NAME, a directory that has its own agent returns to it; a
    flag for the kind, program, blueprint, directory or worktree makes one. In a pipe, each line is a message.
    """
    check_label("chat", chat_name)
    fleet, spec = Fleet(), spec_from(flags)
    defaults = shell_defaults()
    if name is None and spec.keys() & _OWN_AGENT_FIELDS:
        name = _name_for_here()
    elif name is None:
        name, defaults = _name_if_here(fleet) or ASSISTANT, defaults | {"dir": None, "worktree": False}
    if not spec.keys() & {"kind", "program", "blueprint"}:
        defaults["blueprint"] = ASSISTANT_BLUEPRINT
        if (defaults | spec).get("dir"):  # a HEARTBEAT.md there may be a stranger's, as in a cloned repository
            defaults["heartbeat"] = 0
    agent = _join_or_create(fleet, name, chat_name, spec, defaults)
    if not at_a_terminal():
        from roost.cli.chat.piped import converse

        return converse(fleet, agent.name, chat_name)
    offer_to_unlock(fleet)
    import asyncio

    from roost.cli.chat.session import ChatSession

    return asyncio.run(ChatSession(agent, chat_name).run())


def _join_or_create(
    fleet: Fleet, name: str, chat_name: str, spec: dict[str, Any], defaults: dict[str, Any]
) -> AgentInfo:
    if not (agent := _find(fleet, name)):
        _check_chat(name, spec.get("kind", kinds.DEFAULT), chat_name)
        agent = with_a_model(fleet, lambda: with_consent(fleet, spec, lambda: fleet.create(name, **(defaults | spec))))
        warn(agent.warnings)
        remark(f"Created {agent.name} in {agent.dir}", dim=True)
        return agent
    if spec:
        raise RoostError(
            "invalid_input", f"{agent.name} exists already; leave out the flags, or change it with `roost set {name}`"
        )
    _check_chat(name, agent.kind, chat_name)
    return agent


def _find(fleet: Fleet, name: str) -> AgentInfo | None:
    try:
        return fleet.agent(name)
    except RoostError as error:
        if error.code != "not_found":
            raise
        return None


def _name_if_here(fleet: Fleet) -> str | None:
    """Return the name of this directory's own agent, if it has one."""
    try:
        name = _name_for_here()
    except RoostError:
        return None
    return name if _find(fleet, name) else None


def _check_chat(name: str, kind: str, chat_name: str) -> None:
    if kinds.traits_of(kind).runs_in_worker and chat_name != MAIN_CHAT:
        raise RoostError("invalid_input", f"{name} has one conversation, its program's; leave out --chat")


def _name_for_here() -> str:
    """Derive a stable agent name from the current directory."""
    from hashlib import sha256

    if is_remote():
        raise RoostError("invalid_input", "this directory has no agent on another machine; give a NAME")
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        raise RoostError("invalid_input", "the current directory no longer exists; change to another") from None
    slug = name_after(os.path.basename(directory)).rpartition("-")[0]
    return f"{slug}-{sha256(os.fsencode(directory)).hexdigest()[:6]}"
