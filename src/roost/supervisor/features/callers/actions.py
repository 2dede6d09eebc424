"""What a caller can change: it sends, spawns, stops, starts, cancels and retries."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from roost.blueprints.manifest import read_blueprint
from roost.blueprints.placeholders import names_in
from roost.config.profiles import command_for
from roost.core.classes import ClassName
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.pinned import Pinned
from roost.core.spec import Spec, change
from roost.core.views import Action, Dispatch, Receipt
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.features.callers import rights
from roost.supervisor.features.callers.isolation import Isolation
from roost.supervisor.features.callers.paths import AllowedPaths
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.inbox import Inbox, IncomingMessage
from roost.supervisor.log import lookup
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.defaults import Origin
from roost.supervisor.specs.templates import Templates

Fields = dict[str, Any]

_BY = "a caller of MCP"
_UPDATED = ("description", "mcp_config", "tool_files")
_PROMPTS = ("system_prompt", "system_prompt_file")


class Caller(NamedTuple):
    """The rights of one caller. All of it comes from the person's own `roost mcp`, not from the model."""

    environ: Environ
    offered: tuple[str, ...]  # directories
    only_sends: bool = False


class CallerActions:
    """Runs a caller's operations on the fleet, after checking that they are within its rights."""

    def __init__(
        self, home: Home, store: Store, source: ConfigSource, templates: Templates, agents: Agents, inbox: Inbox
    ) -> None:
        self._home = home
        self._store = store
        self._source = source
        self._templates = templates
        self._agents = agents
        self._inbox = inbox
        self._isolation = Isolation()

    async def send(self, caller: Caller, name: str, incoming: IncomingMessage, fields: Mapping[str, Any]) -> Dispatch:
        """Queue a message. The fields create a missing agent, and some of them update one that exists."""
        incoming.check()
        given = _given(fields)

        def read(db: Queries) -> tuple[AgentRow | None, bool, bool]:
            if not (agent := db.agent_named(name)):
                return None, False, False
            return agent, bool(db.first_message(agent.id)), bool(db.message_keyed(agent.id, incoming.key or ""))

        agent, has_history, is_repeat = await self._store.read(read)
        if caller.only_sends and (given or not agent):
            raise RoostError("forbidden", "to create or change an agent, a token needs the scope mcp")
        if not agent:
            new = await self._fields_for_new_agent(caller, given)
            admitted = self._creating(incoming, caller, new)
            return await self._dispatched(await self._inbox.send(name, admitted, new, caller.environ), [])
        await self._check_access(caller, agent)
        notices = [] if is_repeat else await self._update(caller, agent, given, has_history=has_history)
        admitted = incoming._replace(admit=lambda _, found: _check_same(agent, found), may_change=False)
        return await self._dispatched(await self._inbox.send(name, admitted, None, caller.environ), notices)

    async def spawn(
        self, caller: Caller, name: str | None, incoming: IncomingMessage, fields: Mapping[str, Any]
    ) -> Dispatch:
        incoming.check()
        project = await asyncio.to_thread(lambda: self._paths(caller).project)
        new = await self._fields_for_new_agent(caller, ({"dir": project} if project else {}) | _given(fields))
        admitted = self._creating(incoming, caller, new)
        return await self._dispatched(await self._inbox.spawn(admitted, name, new, caller.environ), [])

    async def act(self, caller: Caller, action: Action, target: str) -> list[Receipt]:
        """Stop, start, cancel or retry. The last two also take a message's id, and return their messages."""

        def find(db: Queries) -> tuple[AgentRow, bool]:
            is_message = action in ("cancel", "retry") and lookup.is_message_id(db, target)
            agent = db.agent(lookup.message(db, target).agent_id) if is_message else lookup.agent(db, target)
            assert agent
            return agent, is_message

        agent, is_message = await self._store.read(find)
        await self._check_access(caller, agent)
        if action == "retry":  # only a person can make a dependant, and it may be out of the caller's reach
            return await self._inbox.retry([target], None, dependants=False)
        if is_message:
            return [await self._inbox.cancel_message(target, _BY)]
        if action == "cancel":
            return await self._inbox.cancel_agent(target, queued_too=True, by=_BY)
        if action == "stop":
            await self._agents.stop(lambda db: [lookup.agent(db, target)])
        else:
            await self._agents.start(lambda db: [lookup.agent(db, target)])
        return []

    async def _fields_for_new_agent(self, caller: Caller, given: Fields) -> Fields:
        """Check the fields of a new agent, and return them with the isolation and caps that a caller gets."""
        await self._source.refresh()
        config = self._source.config
        defaults = config.defaults
        change(defaults, given)
        fields, pinned = await self._templates.apply(None, given)
        wanted = change(defaults, fields)
        imposed = await self._isolation.fields(config, caller.environ, wanted) | rights.caps(wanted, defaults)
        asked = change(wanted, imposed)
        rights.check_not_raised(asked, defaults)
        rights.check_commands(asked, defaults)
        if pinned:
            imposed["blueprint"] = pinned.id  # the version that was checked
            await asyncio.to_thread(self._check_params, caller, asked, pinned)
        in_a_worktree = {"worktree": "auto"} if "dir" in given else {}
        checked = await self._checked_paths(caller, given, asked, defaults.tool_files)
        return checked | imposed | in_a_worktree | {"open_to_mcp": True}

    def _check_params(self, caller: Caller, spec: Spec, pinned: Pinned) -> None:
        """Refuse params that would fill in a field that a caller cannot set. Blocks."""
        written = read_blueprint(pinned.folders[0], "").template
        filled_in = [name for name, value in written.items() if names_in(value) & spec.params.keys()]
        rights.check_params(spec, filled_in)
        if "program" in filled_in:
            self._check_program(self._paths(caller), spec, pinned.folders)

    def _check_program(self, paths: AllowedPaths, spec: Spec, blueprint_folders: tuple[str, ...] = ()) -> None:
        """Refuse a program at a path that is neither allowed nor in the blueprint's folders. Blocks."""
        (program, *_), _ = command_for(spec.program or "", spec.kind, self._source.profiles)
        if "/" in program and not any(holds(folder, os.path.normpath(program)) for folder in blueprint_folders):
            paths.check_program(program)

    async def _update(self, caller: Caller, agent: AgentRow, given: Fields, *, has_history: bool) -> list[str]:
        """Apply the fields that a caller may change in an existing agent. Returns notices about the rest."""
        spec, notices = agent.resolved.spec, []
        change(spec, given)
        updatable = (*_UPDATED, *(() if has_history else _PROMPTS))
        now = {"data_dir": self._home.data_of(agent.id, spec)}
        for name in sorted(given.keys() - updatable):
            if name in _PROMPTS:
                notices.append(f"{name} is ignored, since the agent has history")
            elif given[name] != now.get(name, getattr(spec, name)):
                notices.append(f"{name} is ignored, since the agent exists")
        checked = await self._checked_paths(
            caller, {name: given[name] for name in given.keys() & updatable}, spec, spec.tool_files
        )
        if changes := {name: value for name, value in checked.items() if value != getattr(spec, name)}:
            if not spec.open_to_mcp:
                raise _forbidden(agent, "a caller of MCP cannot change it")
            await self._agents.change(agent.name, changes, caller.environ)
        return notices

    async def _checked_paths(self, caller: Caller, given: Fields, spec: Spec, tool_files: tuple[str, ...]) -> Fields:
        """Check each path, and read or copy each file. `tool_files` are those that the agent has already."""
        fields = dict(given)

        def check() -> None:
            paths = self._paths(caller)
            if "dir" in fields:
                fields["dir"] = paths.directory(fields["dir"])
            if "data_dir" in fields:
                fields["data_dir"] = paths.data_dir(fields["data_dir"])
            if "program" in fields and spec.kind_traits.program == "command":
                self._check_program(paths, spec)
            if "program" in fields and spec.kind_traits.program == "class" and spec.isolated:
                wanted = ClassName.parse(fields["program"])
                if wanted.is_file:  # copied, since the path would be mounted wherever it leads by then
                    fields["program"] = str(wanted._replace(source=paths.copy("program", wanted.source)))
            if "system_prompt_file" in fields:
                fields["system_prompt"] = paths.read("system_prompt_file", fields["system_prompt_file"]).strip()
                if not fields["system_prompt"]:
                    raise RoostError("invalid_input", "system_prompt_file: it is empty; write the prompt in it")
            if "system_prompt" in fields:
                fields["system_prompt_file"] = None
            if "mcp_config" in fields:
                fields["mcp_config"] = paths.copy_mcp_config(fields["mcp_config"])
            if "tool_files" in fields:
                fields["tool_files"] = tuple(paths.copy_tools(fields["tool_files"], tool_files))

        if fields.keys() - {"description"}:
            await asyncio.to_thread(check)
        return fields

    def _paths(self, caller: Caller) -> AllowedPaths:
        """Resolve the paths that a caller may name. Blocks."""
        return AllowedPaths(self._home, caller.environ, caller.offered)

    def _creating(self, incoming: IncomingMessage, caller: Caller, fields: Fields) -> IncomingMessage:
        return incoming._replace(
            admit=lambda db, made: self._admit(db, made, caller, fields), origin=Origin(is_a_caller=True)
        )

    def _admit(self, db: Queries, agent: AgentRow, caller: Caller, fields: Fields) -> None:
        """Check a new agent once more, in the commit that creates it."""
        resolved = agent.resolved
        if not resolved.spec.open_to_mcp:
            raise _forbidden(agent, "it was made just now by someone else")
        rights.check_not_raised(resolved.spec, self._source.config.defaults)
        if resolved.tree and holds(resolved.tree.checkout or resolved.tree.repo, caller.environ.get("HOME", "")):
            raise RoostError("invalid_input", "dir: its repository is the user's whole home; name another")
        if "data_dir" in fields or ("dir" in fields and not resolved.tree):
            rights.check_no_overlap(db, agent)

    async def _check_access(self, caller: Caller, agent: AgentRow) -> None:
        """Refuse a person's agent that has more rights than the caller, unless it is open to MCP."""
        resolved = agent.resolved
        if resolved.spec.open_to_mcp:
            return
        await self._source.refresh()
        config = self._source.config
        isolated = bool(await self._isolation.fields(config, caller.environ, config.defaults))
        beyond = rights.fields_beyond_a_caller(resolved, config.defaults, isolated=isolated)
        if resolved.tree:
            directory = resolved.tree.checkout or resolved.tree.repo
        else:
            directory = resolved.root or resolved.spec.dir or ""
        if directory != self._home.files(agent.id, None).workspace:
            try:
                await asyncio.to_thread(lambda: self._paths(caller).directory(directory))
            except RoostError:
                beyond.append("dir")
        if beyond:
            raise _forbidden(agent, f"its {', '.join(beyond)} may give it more rights than a caller of MCP has")

    async def _dispatched(self, receipt: Receipt, notices: list[str]) -> Dispatch:
        spec = (await self._store.read(lambda db: lookup.agent(db, receipt.agent))).resolved.spec
        if not (spec.isolated or self._source.config.names_runtime):
            notices.append("it runs without isolation")
        return Dispatch(receipt, spec.runtime, spec.has_network or not spec.isolated, [*notices, *receipt.warnings])


def _given(fields: Mapping[str, Any]) -> Fields:
    rights.check_fields(fields)
    return {name: value for name, value in fields.items() if value is not None}


def _check_same(checked: AgentRow, found: AgentRow) -> None:
    if found.id != checked.id:
        raise RoostError("conflict", f"{found.name} was replaced just now; send the message again")


def _forbidden(agent: AgentRow, why: str) -> RoostError:
    fix = f"a person can allow that with `roost set {agent.name} --open-to-mcp`"
    return RoostError("forbidden", f"{agent.name} is a person's agent, and {why}; {fix}")
