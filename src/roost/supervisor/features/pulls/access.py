"""Finds a repository's forge and a token for it. A token is used only for the server that it came with."""

import asyncio
import contextlib
import re
import shutil
from typing import NamedTuple
from urllib.parse import urlsplit

from roost.core import environ as variables
from roost.core.environ import Environ
from roost.core.pulls import ForgeRepo
from roost.core.resolved_spec import Grant
from roost.credentials import forges
from roost.credentials.keys import Keyring
from roost.forges.forge import Forge
from roost.forges.git_remote import Remote, remote_for
from roost.forges.gitea import Gitea
from roost.forges.github import GitHub
from roost.forges.remotes import repo_of
from roost.forges.rest import BadToken, ForgeSession, Token
from roost.supervisor.specs.environments import ClientEnvironments
from roost.system.subprocesses import run_program
from roost.workspaces.git import Git

_FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitea": Gitea}
_GH_S = 20.0


class Link(NamedTuple):
    """Both ways to one repository: its forge's API, and git."""

    forge: Forge
    remote: Remote


class ForgeAccess:
    """Makes links. Without a caller's environment, as when it polls, it uses what the supervisor holds."""

    def __init__(self, environments: ClientEnvironments, keyring: Keyring) -> None:
        self._environments = environments
        self._keyring = keyring
        self._session = ForgeSession()
        self._last_callers: dict[str, Environ] = {}  # by API

    async def close(self) -> None:
        await self._session.http.close()

    async def find(self, git: Git, branch: str | None, environ: Environ | None) -> Link:
        name, urls = await remote_for(git, branch)
        return await self.link(git, name, repo_of(name, urls, self._environments.or_default(environ)), environ)

    async def link(self, git: Git, remote: str, repo: ForgeRepo, environ: Environ | None) -> Link:
        if environ is not None:
            self._environments.take_keys(environ)
            self._last_callers[repo.api] = environ
        caller = self._last_callers.get(repo.api, self._environments.default)
        token = await self._token(repo, caller, git.environ.get("PATH", ""))
        self._keyring.redactor.add_in_every_form(token.secret)
        if not re.fullmatch("[!-~]+", token.secret):
            raise BadToken(f"{token.source} holds spaces or characters that no token has; set it again")
        origin = urlsplit(repo.web)._replace(path="").geturl()
        forge = _FORGES[repo.forge](self._session, repo, token)
        return Link(forge, Remote(git, remote, origin, token.secret, variables.for_pushing(caller)))

    async def _token(self, repo: ForgeRepo, caller: Environ, path: str) -> Token:
        exported, for_gh = self._last_callers.get(repo.api, {}), {**variables.for_gh(caller), "PATH": path}
        names, scope = forges.TOKEN_VARIABLES[repo.forge], forges.scope_of(repo.api)
        found = [(name, secret) for name, its_scope, secret in forges.tokens_in(exported) if its_scope == scope]
        found += [(name, self._keyring.secret_for(Grant(name, scope, "")) or "") for name in names]
        if token := next((Token(secret.strip(), source) for source, secret in found if secret), None):
            return token
        if repo.forge == "github" and (gh := await asyncio.to_thread(shutil.which, "gh", path=path)):
            with contextlib.suppress(OSError):
                said = await run_program([gh, "auth", "token", "--hostname", urlsplit(repo.web).netloc], for_gh, _GH_S)
                if secret := said.decode(errors="replace").strip():
                    return Token(secret, "`gh auth token`")
        name = next((one.variables for one in forges.servers_in(caller) if one.api == repo.api), names)[-1]
        fix = f"export {name} and run `roost pr`, or `roost secret set {name}`"
        fix += ", or `gh auth login`" if repo.forge == "github" else ""
        raise BadToken(f"there is no token for {repo.web}; {fix}")
