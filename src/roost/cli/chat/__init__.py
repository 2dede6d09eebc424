"""The `roost chat` command. prompt_toolkit and rich are loaded only once there is a terminal to draw on."""

import os
import sys
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.consent import with_consent
from roost.cli.commands.options import SpecCommand, spec_from
from roost.cli.render.output import remark, warn
from roost.client.blocking import Fleet
from roost.client.environment import is_remote, shell_defaults
from roost.core import kinds
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT, check_label, name_after
from roost.core.views import AgentInfo


@click.command(cls=SpecCommand)
@click.argument("name", required=False, shell_complete=completion.agents)
@click.option("--chat", "chat_name", default=MAIN_CHAT, show_default=True, help="Which of its conversations.")
def chat(name: str | None, chat_name: str, **spec: Any) -> int:
    """Talk with an agent, which is created in this directory if need be.

    With no NAME, this directory has one agent that you come back to. In a pipe, each line is a message.
    """
    check_label("chat", chat_name)
    fleet = Fleet()
    agent = _join_or_create(fleet, _name_for_here() if name is None else name, chat_name, spec_from(spec))
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        from roost.cli.chat.piped import converse

        return converse(fleet, agent.name, chat_name)
    import asyncio

    from roost.cli.chat.session import ChatSession

    return asyncio.run(ChatSession(agent, chat_name).run())


def _join_or_create(fleet: Fleet, name: str, chat_name: str, spec: dict[str, Any]) -> AgentInfo:
    try:
        agent = fleet.agent(name)
    except RoostError as error:
        if error.code != "not_found":
            raise
        _check_chat(name, spec.get("kind", kinds.DEFAULT), chat_name)
        agent = with_consent(fleet, spec, lambda: fleet.create(name, **(shell_defaults() | spec)))
        warn(agent.warnings)
        remark(f"Created {agent.name} in {agent.dir}", dim=True)
        return agent
    if spec:
        raise RoostError(
            "invalid_input", f"{agent.name} exists already; leave out the flags, or change it with `roost set {name}`"
        )
    _check_chat(name, agent.kind, chat_name)
    return agent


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
