"""Asks a person to approve the code and accounts that a caller has given an agent, as the first step of a turn."""

import asyncio
import glob
import shlex
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from roost.config.mcp_variables import variables_of
from roost.core import events as e
from roost.core.credential_detection import looks_like_credential
from roost.core.environ import KEY_MASK
from roost.core.extensions import McpServer
from roost.core.names import new_id
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.core.text import clipped
from roost.credentials.redactor import Redactor
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.mcp_servers import find_servers, peek_at_servers
from roost.home.files import read_text
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.supervisor.features.callers.paths import copies_in
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.turns.steps import TurnStep
from roost.supervisor.turns.turn import RunningTurn

_SHOWN_CHARS = 4000  # of each file


class _Given(NamedTuple):
    """One thing that needs approval. The digest of an approval is taken from its repr, so the names must stay."""

    name: str
    shown: str
    whole: object  # what an approval covers, of which `shown` may be only a part


class Consent:
    """The turn step that asks for that approval."""

    def __init__(self, home: Home, source: ConfigSource, redactor: Redactor) -> None:
        self._home = home
        self._source = source
        self._redactor = redactor

    def step(self) -> TurnStep:
        def applies(turn: RunningTurn) -> bool:
            return turn.resolved.spec.open_to_mcp and not turn.message.kind_traits.runs_in_worker

        return TurnStep(applies, self._ask_if_needed)

    async def _ask_if_needed(self, turn: RunningTurn) -> e.RequestOpened | e.MessageEnded | None:
        """Ask for approval if it is missing.

        It holds for the agent and its children until the thing changes. A denial ends one message.
        """
        resolved = turn.resolved
        defaults = self._source.config.defaults
        given = _account(resolved, defaults)
        if not resolved.spec.isolated and resolved.spec.approval != "readonly":
            given += await asyncio.to_thread(self._code, turn.agent_id, resolved, defaults)
        if not given:
            return None
        digest = sha256(repr(given).encode()).hexdigest()

        def decided(db: Queries) -> e.MessageEnded | bool:
            for agent_id in (turn.agent_id, *db.ancestors(turn.agent_id)):
                for event in db.events_backwards(agent_id, None, [e.RequestOpened]):
                    asked = event.payload
                    if isinstance(asked, e.RequestOpened) and asked.call == digest:
                        request = db.request(asked.request)
                        if request and request.status == "approved":
                            return True
                        if request and request.status == "denied" and request.message == turn.message_id:
                            return _denied([each.name for each in given], request.answer)
            return False

        if verdict := await turn.read(decided):
            return None if verdict is True else verdict
        shown = (f"{each.name}\n{each.shown}".strip() for each in given)
        text = "\n\n".join(["A caller of MCP gave it these, which act with your rights:", *shown])
        await self._redactor.learn_project(resolved)
        return e.RequestOpened(new_id("r"), "approval", self._redactor.mask(text), digest, None)

    def _code(self, agent_id: str, resolved: ResolvedSpec, defaults: Spec) -> list[_Given]:
        """List the tool files and MCP servers that the worker would run, less the user's own. Blocks."""
        home, spec = self._home, resolved.spec
        files = home.files(agent_id, spec.data_dir, resolved.parents_data)
        in_the_home = holds(home.path, files.tools)  # where no caller can put anything
        users_files = files if in_the_home else home.files(agent_id, None)
        users = peek_at_servers(home, users_files, replace(spec, mcp_config=defaults.mcp_config))
        servers = [
            server for server in find_servers(home, files, spec, LastGoodCopy(files.kept)) if server not in users
        ]
        paths = [path for path in spec.tool_files if holds(copies_in(home), path)]
        if not in_the_home:
            paths += sorted(glob.glob(f"{glob.escape(files.tools)}/*.[pP][yY]"))
        return [*map(_server, servers), *map(_tool_file, paths)]


def _account(resolved: ResolvedSpec, defaults: Spec) -> list[_Given]:
    aws = next((one.aws for one in (resolved.endpoint, *resolved.fallbacks) if one and one.aws), None)
    if not aws or aws.profile in (None, defaults.aws_profile, dict(aws.environ).get("AWS_PROFILE", "default")):
        return []
    return [_Given(f"AWS profile {aws.profile!r}", "", aws.profile)]


def _server(server: McpServer) -> _Given:
    lines = [server.url or shlex.join([server.command, *server.args])]
    if server.cwd:
        lines.append(f"in {server.cwd}")
    for kind, table in (("with", server.env), ("header", server.headers)):
        lines += [f"{kind} {n}={KEY_MASK if looks_like_credential(n, v) else shlex.quote(v)}" for n, v in table.items()]
    lines += [f"gets your variable {name}" for name in sorted(variables_of([server]))]
    return _Given(f"MCP server {server.name!r}", "\n".join(lines), server)


def _tool_file(path: str) -> _Given:
    try:
        text = read_text(path)
    except ValueError as error:
        text = f"[It cannot be shown: {error}]"
    return _Given(f"tool file {path}", clipped(text, _SHOWN_CHARS, "read the file"), text)


def _denied(names: list[str], remark: str | None) -> e.MessageEnded:
    error = f"a person denied {clipped(', '.join(names), 500)}" + (f". They said: {remark}" if remark else "")
    return e.MessageEnded("failed", error=error, cause="preparation")
