"""Gives agents the access tokens of the logins to MCP servers, and renews them as they are used."""

import asyncio
import time

from roost.core.driver import Turn
from roost.core.errors import RoostError
from roost.core.extensions import Bearer, McpServer
from roost.core.mcp_logins import login_command, secret_name
from roost.store.store import Store
from roost.supervisor.specs.secrets import Secrets
from roost.system.background import Background


class McpTokens:
    """Renews a token when an agent is about to use it, so an idle login has no timer."""

    def __init__(self, store: Store, secrets: Secrets) -> None:
        self._store = store
        self._secrets = secrets
        self._renewals: dict[str, asyncio.Task[str]] = {}  # under way, by the access token that each replaces
        self._ended: set[str] = set()  # the URLs whose servers have refused a renewal for good
        self._background = Background()

    async def bearer(self, turn: Turn, server: McpServer, refused: str) -> Bearer:
        """Returns what a worker may send to `server`, whose URL is filled in. `refused` is a token that got a 401."""
        url, secret, spec = server.url, secret_name(server.url), turn.resolved.spec
        agent = await self._store.read(lambda db: db.agent(turn.agent_id))
        log_in = f"run `{login_command(server.name, agent.name if agent else None)}`"

        def without(problem: str) -> Bearer:
            return Bearer(url, "", problem, problem)

        if not (login := self._secrets.login(url)) and (why := self._secrets.why_locked(secret)):
            return without(f"its login is stored, but {why}")
        if login and spec.isolated and secret not in spec.secrets:
            return without(f"an isolated agent could read its access token; to allow that, add `--secrets {secret}`")
        failure = ""
        if login and (login.access_token == refused or _has_passed(login.renew_at)):
            if not (renewal := self._renewals.get(login.access_token)):
                renewal = self._background.start(self._renew(url, login.access_token))
                self._renewals[login.access_token] = renewal
            failure = await asyncio.shield(renewal)
            login = self._secrets.login(url)
        if not login:
            if url in self._ended:
                return without(f"its login has expired or been revoked; {log_in}")
            return Bearer(url, "", f"it needs a login; {log_in}, or check the credentials in its headers")
        if failure and (login.access_token == refused or _has_passed(login.expires_at)):
            return without(f"its login could not be renewed: {failure}. Roost will try again; if this lasts, {log_in}")
        return Bearer(url, login.access_token, f"it refused the login; if it does at the next message too, {log_in}")

    def forget(self, url: str) -> None:
        """Call it when a person has logged in or out."""
        self._ended.discard(url)

    async def _renew(self, url: str, stale: str) -> str:
        """Returns why it failed, if it did. All who want this token wait for this one attempt."""
        try:
            await self._secrets.renew_login(url, stale)
        except RoostError as error:
            return error.message
        finally:
            del self._renewals[stale]
        if not self._secrets.login(url):
            self._ended.add(url)
        return ""


def _has_passed(moment: float | None) -> bool:
    return moment is not None and time.time() >= moment
