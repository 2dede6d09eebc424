"""Reads the roost.toml at the top of a user's checkout, once a person has trusted it."""

import asyncio
import os
from typing import Any

from roost.config.repo_config import FILE_NAME, RepoConfig, parse_repo_config
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.trees import Tree
from roost.core.views import TrustedFile
from roost.credentials.redactor import Redactor
from roost.home.files import misnamed, read_text
from roost.home.layout import Home
from roost.store.repos import RepoRows
from roost.store.store import Store


class RepoConfigs:
    """Gives the settings of repositories. The copy in an agent's worktree is never read."""

    def __init__(self, home: Home, store: Store, redactor: Redactor) -> None:
        self._home = home
        self._store = store
        self._redactor = redactor

    async def current(self, directory: str) -> RepoConfig:
        """Returns the settings for a new agent there. Raises if the file is not as it was trusted."""
        path, text = await asyncio.to_thread(self._read, directory)
        if not path or text is None:
            return RepoConfig()
        if (trusted := await self._store.read(lambda db: RepoRows(db).trusted(path))) != text:
            state = "is not trusted yet" if trusted is None else "has changed since it was trusted"
            raise RoostError("needs_consent", f"{path} {state}, and it can run commands; read it and run `roost trust`")
        return parse_repo_config(path, text)

    async def fields_for(self, directory: str) -> dict[str, Any]:
        """Returns the spec fields for a new agent there. The file's commands are to run at the top."""
        fields = dict((await self.current(directory)).fields)
        commands = fields.keys() & {"setup", "check"}
        if commands and (up := await asyncio.to_thread(self._way_up, directory)) != ".":
            fields |= {name: f"cd {up}; {fields[name]}" for name in commands}
        return fields

    async def last_trusted(self, tree: Tree) -> RepoConfig:
        """Returns the settings for work that is done already. A change that is not trusted yet has no effect."""
        path = os.path.join(tree.checkout or tree.repo, FILE_NAME)
        text = await self._store.read(lambda db: RepoRows(db).trusted(path) if os.path.lexists(path) else None)
        return RepoConfig() if text is None else parse_repo_config(path, text)

    async def trust(self, directory: str) -> TrustedFile:
        path, text = await asyncio.to_thread(self._read, directory)
        if not path or text is None:
            problem = f"there is no {path}" if path else f"{directory} is not in a checkout of yours"
            raise RoostError("not_found", f"{problem}; run `roost init` in your repository")
        parse_repo_config(path, text)
        if self._redactor.mask(text) != text:
            raise RoostError("invalid_input", f"{path} holds a key or secret; take it out, and use `roost secret`")
        await self._store.write(lambda db: RepoRows(db).trust(path, text))
        return TrustedFile(path, text)

    def path_for(self, directory: str) -> str | None:
        """Returns where the file for a directory would be, or None outside a checkout of the user's. Blocks."""
        if not (os.path.isabs(directory) and os.path.isdir(directory)):
            return None
        if holds(self._home.agents, here := os.path.realpath(directory)):
            return None
        while not os.path.lexists(os.path.join(here, ".git")):
            if os.path.ismount(here):
                return None
            here = os.path.dirname(here)
        return os.path.join(here, FILE_NAME)

    def _way_up(self, directory: str) -> str:
        path = self.path_for(directory)
        return os.path.relpath(os.path.dirname(path), os.path.realpath(directory)) if path else "."

    def _read(self, directory: str) -> tuple[str | None, str | None]:
        if not (path := self.path_for(directory)):
            return None, None
        if not os.path.lexists(path):
            if advice := next(misnamed(path), None):  # or its isolation would silently not hold
                raise RoostError("invalid_config", advice)
            return path, None
        try:
            return path, read_text(path)
        except ValueError as error:
            raise RoostError("invalid_config", f"cannot read {path}: {error}") from None
