"""Logs in to remote MCP servers by OAuth, and out again."""

import asyncio
import contextlib
import os
import re
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import msgspec

from roost.builtin.extensions import server_variables
from roost.config.mcp_oauth import oauth_settings
from roost.config.mcp_variables import fill_in, variables_in, variables_of
from roost.core.environ import Environ, for_worker
from roost.core.errors import Code, RoostError
from roost.core.extensions import McpServer
from roost.core.mcp_logins import McpLogin, StartedMcpLogin, secret_name
from roost.core.secrets import PASSWORD
from roost.core.text import one_line
from roost.credentials.oauth_messages import Finish, Revoke, Start, Started, Step
from roost.credentials.redactor import Redactor
from roost.credentials.secrets_file import SecretEntry
from roost.home.agent.mcp_servers import server_named
from roost.home.layout import Home
from roost.store.store import Store
from roost.supervisor.log import lookup
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.mcp_tokens import McpTokens
from roost.supervisor.specs.secrets import Secrets
from roost.supervisor.workers.provisioner import Provisioner
from roost.system import extras
from roost.system.background import to_the_end
from roost.system.subprocesses import run_module

T = TypeVar("T")

_STEP_S = 90.0
_MAX_OPEN = 32  # the oldest is dropped


class _OpenLogin(NamedTuple):
    server: str
    step: Start
    pending: str
    password: str | None


class McpLogins:
    """A login has two halves, with a person's browser between them. Until the second, it is only in memory."""

    def __init__(
        self,
        home: Home,
        store: Store,
        redactor: Redactor,
        environments: ClientEnvironments,
        secrets: Secrets,
        tokens: McpTokens,
        provisioner: Provisioner,
    ) -> None:
        self._home = home
        self._store = store
        self._redactor = redactor
        self._environments = environments
        self._secrets = secrets
        self._tokens = tokens
        self._provisioner = provisioner
        self._open: dict[str, _OpenLogin] = {}  # by OAuth state

    async def start(
        self, name: str, agent: str | None, port: int, password: str | None, environ: Environ | None
    ) -> StartedMcpLogin:
        extras.require("mcp", "a login to an MCP server")
        caller = self._environments.or_default(environ)
        server, entry = await self._find(name, agent, caller)
        if server.has_own_authorization:
            raise _about(name, "invalid_input", "its entry has an Authorization header; remove that, to use a login")
        wanted = variables_in([msgspec.json.encode(entry).decode()]) - {PASSWORD}
        variables = {each: value for each in wanted if (value := caller.get(each) or self._secrets.stored(each))}
        try:
            settings = oauth_settings(entry, variables)
        except ValueError as error:
            raise _about(name, "invalid_input", str(error)) from None
        await self._secrets.open_for(secret_name(server.url), password)  # before a person has consented in vain
        step = Start(server.url, self._environments.network(caller), settings, port)
        started = await self._take(name, step, Started)
        self._open[started.state] = _OpenLogin(name, step, started.pending, password)
        if len(self._open) > _MAX_OPEN:
            del self._open[next(iter(self._open))]
        return started.shown

    async def finish(self, redirected_to: str) -> McpLogin:
        """Raises `invalid_input` only if the address is of no open login, which then stays open."""
        address = redirected_to.strip().strip("'\"<>")
        state = re.search(r"[?&]state=([^&#]*)", address)
        if not (state and re.search(r"[?&](code|error)=", address)):
            fix = "give the whole address that the browser ends at, with its code and state"
            raise RoostError("invalid_input", f"that is not the redirect of a login; {fix}")
        if not (login := self._open.pop(unquote(state[1]), None)):
            fix = "give the whole address from the latest link, or log in again if Roost has restarted"
            raise RoostError("invalid_input", f"the state in that address is not that of an open login; {fix}")
        return await to_the_end(self._exchange(login, address))

    async def log_out(self, name: str, agent: str | None, password: str | None, environ: Environ | None) -> McpLogin:
        """Removes a login, and asks the server to revoke it."""
        caller = self._environments.or_default(environ)
        server, _ = await self._find(name, agent, caller)
        if not (entry := await self._secrets.remove_login(server.url, password)):
            raise _about(name, "not_found", "there is no login for its URL; `roost secret ls` lists those of any URL")
        self._tokens.forget(server.url)
        revoked = False
        with contextlib.suppress(RoostError):
            revoked = await self._take(name, Revoke(server.url, self._environments.network(caller), entry), bool)
        warnings = () if revoked else ("the server did not revoke the login; remove Roost in your account there",)
        return McpLogin(server=name, secret=secret_name(server.url), state="removed", warnings=warnings)

    async def _exchange(self, login: _OpenLogin, address: str) -> McpLogin:
        url = login.step.url
        entry = await self._take(login.server, Finish(url, login.step.network, login.pending, address), SecretEntry)
        assert entry.login
        await self._secrets.store_login(entry, login.password)
        self._tokens.forget(url)
        return McpLogin(server=login.server, secret=secret_name(url), state="ready", scopes=entry.login.scopes)

    async def _find(self, name: str, agent_name: str | None, caller: Environ) -> tuple[McpServer, dict[str, Any]]:
        """Returns a server, with its URL filled in as a turn would, and its entry as it was written."""
        if agent_name:
            agent = await self._store.read(lambda db: lookup.agent(db, agent_name))
            resolved, spec = agent.resolved, agent.resolved.spec
            files = self._home.files(agent.id, spec.data_dir, resolved.parents_data)
            server, entry = await asyncio.to_thread(server_named, self._home, name, (files, spec))
            own = await self._provisioner.plain_environment(agent.id, resolved)
            variables = server_variables([server], resolved, own, self._secrets.mcp_variable)
        else:
            server, entry = await asyncio.to_thread(server_named, self._home, name, None)
            variables = {each: caller[each] for each in variables_of([server]) - {PASSWORD} if each in caller}
        if not server.url:
            raise _about(name, "invalid_input", 'only a server with a "url" has a login; give this one its "env"')
        try:
            return msgspec.structs.replace(server, url=fill_in(server.url, variables)), entry
        except ValueError as error:
            raise _about(name, "invalid_input", str(error)) from None

    async def _take(self, name: str, step: Step, returns: type[T]) -> T:
        try:
            request = msgspec.json.encode(step)
            output = await run_module("roost.credentials.oauth", [], for_worker(os.environ), _STEP_S, request)
            answer, failure = msgspec.json.decode(output, type=tuple[Any, tuple[Code, str] | None])
        except (OSError, msgspec.DecodeError) as error:
            answer, failure = None, ("unavailable", f"the login failed ({error}); check its entry, and try again")
        if failure:
            raise _about(name, failure[0], one_line(self._redactor.mask(failure[1]), 1000))
        return msgspec.convert(answer, returns)


def _about(server: str, code: Code, problem: str) -> RoostError:
    return RoostError(code, f"MCP server {server[:80]!r}: {problem}")
