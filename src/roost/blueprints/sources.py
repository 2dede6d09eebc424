"""Finds blueprints in folders, in git repositories, and in registries of either kind."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from roost.blueprints.shipping import SHIPPED, shipped
from roost.core.blueprints import is_git_url, manifest_in, without_credentials
from roost.core.environ import for_programs
from roost.core.errors import Code, RoostError
from roost.core.names import new_id
from roost.core.public_id import LATEST, PublicId, is_id
from roost.workspaces.git import ANY_STATUS, Git

_GIT_VARIABLES = ("SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_SSL_CAINFO")


class FoundBlueprint(NamedTuple):
    """A local folder that holds a blueprint or a registry, and where it came from."""

    folder: str
    origin: str  # for a person to read
    id: PublicId | None = None  # the id under which a registry lists it


class Sources:
    """Opens the sources and searches the registries for one request, cloning each repository at most once."""

    def __init__(
        self, registries: Sequence[str], scratch: str, environ: Mapping[str, str], *, local: bool, remote: bool
    ) -> None:
        self._registries = list(dict.fromkeys(registries))
        self._scratch = scratch
        self._environ = environ
        self._only_local, self._only_remote = local and not remote, remote and not local
        self._opened: dict[str, str] = {}

    async def open(self, source: str) -> FoundBlueprint:
        """Returns a source as a local folder, cloning it if it is a repository."""
        if source not in self._opened:
            if await asyncio.to_thread(_is_git, source):
                self._opened[source] = await self._clone(source)
            elif await asyncio.to_thread(os.path.isdir, source):
                self._opened[source] = source
            else:
                raise RoostError("not_found", f"there is no folder {source[:500]}; create it, or name another")
        return FoundBlueprint(self._opened[source], without_credentials(source))

    async def find(self, wanted: PublicId) -> FoundBlueprint | None:
        """Returns a blueprint from the first registry that has it.

        Git registries are cloned only after folders fail.
        """
        is_shipped = wanted in await asyncio.to_thread(shipped)
        registries = [] if is_shipped else await asyncio.to_thread(self._search_order)
        for registry in registries:
            if await asyncio.to_thread(_is_missing, registry):  # skipping it might find somebody else's package
                raise RoostError("not_found", f"the registry {registry[:500]} is not a folder; mend it, or drop it")
            if found := await asyncio.to_thread(_find_in, await self.open(registry), wanted):
                return found
        return await asyncio.to_thread(_find_in, FoundBlueprint(SHIPPED, "Roost"), wanted)

    def nowhere(self, wanted: PublicId, dependent: PublicId | None) -> RoostError:
        """Returns the error for a blueprint that no registry has. It blocks."""
        what = f"{wanted}, which {dependent} needs," if dependent else str(wanted)
        if searched := self._search_order():
            where = f"is not in {' or '.join(map(without_credentials, searched))}"
        elif self._registries:
            where = f"is not here, and no registry is {'in git' if self._only_remote else 'a folder'}"
        else:
            where = "is not here, and there is no registry"
        return RoostError("not_found", f"{what} {where}; add it from its folder, or name a registry with --registry")

    def _search_order(self) -> list[str]:
        """Returns the registries to search, in order. A remote search treats a checkout as a repository."""
        if self._only_remote:
            paths = (f"{path}/.git" if os.path.exists(f"{path}/.git") else path for path in self._registries)
            return [path for path in paths if _is_git(path) or _is_missing(path)]
        return [path for path in sorted(self._registries, key=_is_git) if not (self._only_local and _is_git(path))]

    async def _clone(self, source: str) -> str:
        url, target = _url(source), f"{self._scratch}/{new_id('clone')}"
        branch = [f"--branch={ref}"] if (ref := source[len(url) + 1 :]) else []
        passed = {
            name: value
            for name, value in self._environ.items()
            if name in _GIT_VARIABLES or name.lower().endswith("_proxy")
        }
        git = Git(self._scratch, for_programs(self._environ), passed).using("core.autocrlf=false")
        cloned = await git.run("clone", "--quiet", "--depth=1", "--no-local", *branch, "--", url, target, ok=ANY_STATUS)
        if "No space left on device" in cloned.stderr:
            raise RoostError("disk_full", "cannot fetch the blueprint: the disk is full; free some space and try again")
        if cloned.status:
            is_absent = re.search("not found|not exist|not appear to be", cloned.stderr)
            code: Code = "not_found" if is_absent else "unavailable"
            fix = "check the URL and your access to it"
            details = without_credentials(cloned.stderr)
            raise RoostError(code, f"cannot fetch {without_credentials(source)}; {fix}: {details}")
        return target


def _find_in(registry: FoundBlueprint, wanted: PublicId) -> FoundBlueprint | None:
    """Returns the newest matching version in a registry. It blocks."""
    filed = (
        (f"{wanted.package}:{version}", f"{author}/{name}/{version}")
        for author in _subfolders(registry.folder, wanted.author)
        for name in _subfolders(f"{registry.folder}/{author}", wanted.name)
        for version in _subfolders(f"{registry.folder}/{author}/{name}", None)
    )
    ids = {PublicId.from_str(text): below for text, below in filed if is_id(text)}
    versions = {
        found: below
        for found, below in ids.items()
        if wanted.covers(found) and found.version != LATEST and manifest_in(f"{registry.folder}/{below}")
    }
    if not versions:
        return None
    below = versions[max(versions)]
    folder = f"{registry.folder}/{below}"
    is_a_clone = registry.folder != registry.origin
    if is_a_clone and not os.path.realpath(folder).startswith(f"{os.path.realpath(registry.folder)}/"):
        raise RoostError("invalid_blueprint", f"{below} leads outside {registry.origin}; put a copy in its place")
    return FoundBlueprint(folder, f"{below} in {registry.origin}", max(versions))


def _subfolders(folder: str, name: str | None) -> list[str]:
    try:
        return [found for found in os.listdir(folder) if name in (found.lower(), None)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _url(source: str) -> str:
    """Returns a source without its #branch or #tag."""
    return source.partition("#")[0] if is_git_url(source) else source


def _is_missing(registry: str) -> bool:
    return not (_is_git(registry) or os.path.isdir(registry))


def _is_git(source: str) -> bool:
    if is_git_url(source) or (source.endswith("/.git") and os.path.isfile(source)):  # a file in a linked worktree
        return True
    return all(os.path.exists(f"{source}/{name}") for name in ("HEAD", "objects", "refs"))
