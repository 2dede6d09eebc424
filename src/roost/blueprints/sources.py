"""Where blueprints come from: folders, git repositories, and registries of either kind."""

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

_FOR_GIT = ("SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_SSL_CAINFO")


class FoundBlueprint(NamedTuple):
    folder: str
    origin: str  # for a person to read
    id: PublicId | None = None  # what it was filed under


class Sources:
    def __init__(
        self, registries: Sequence[str], scratch: str, environ: Mapping[str, str], *, local: bool, remote: bool
    ) -> None:
        self._registries = list(dict.fromkeys(registries))
        self._scratch = scratch
        self._environ = environ
        self._only_local, self._only_remote = local and not remote, remote and not local
        self._opened: dict[str, str] = {}

    async def open(self, source: str) -> FoundBlueprint:
        """A folder, or a clone of a repository."""
        if source not in self._opened:
            if await asyncio.to_thread(_is_git, source):
                self._opened[source] = await self._clone(source)
            elif await asyncio.to_thread(os.path.isdir, source):
                self._opened[source] = source
            else:
                raise RoostError("not_found", f"there is no folder {source[:500]}; create it, or name another")
        return FoundBlueprint(self._opened[source], without_credentials(source))

    async def find(self, wanted: PublicId) -> FoundBlueprint | None:
        """In the first registry that has it. Those in git are cloned only if the others do not."""
        is_ours = wanted in await asyncio.to_thread(shipped)
        for registry in () if is_ours else await asyncio.to_thread(self._searched):
            if await asyncio.to_thread(_is_missing, registry):  # the next may have another's package of that name
                raise RoostError("not_found", f"the registry {registry[:500]} is not a folder; mend it, or drop it")
            if found := await asyncio.to_thread(_find_in, await self.open(registry), wanted):
                return found
        return await asyncio.to_thread(_find_in, FoundBlueprint(SHIPPED, "Roost"), wanted)

    def nowhere(self, wanted: PublicId, user: PublicId | None) -> RoostError:
        """Blocks."""
        what = f"{wanted}, which {user} needs," if user else str(wanted)
        if searched := self._searched():
            where = f"is not in {' or '.join(map(without_credentials, searched))}"
        elif self._registries:
            where = f"is not here, and no registry is {'in git' if self._only_remote else 'a folder'}"
        else:
            where = "is not here, and there is no registry"
        return RoostError("not_found", f"{what} {where}; add it from its folder, or name a registry with --registry")

    def _searched(self) -> list[str]:
        """A checkout is a folder, but a remote search takes what it has committed."""
        if self._only_remote:
            places = (f"{place}/.git" if os.path.exists(f"{place}/.git") else place for place in self._registries)
            return [place for place in places if _is_git(place) or _is_missing(place)]
        return [place for place in sorted(self._registries, key=_is_git) if not (self._only_local and _is_git(place))]

    async def _clone(self, source: str) -> str:
        url, target = _url(source), f"{self._scratch}/{new_id('clone')}"
        branch = [f"--branch={ref}"] if (ref := source[len(url) + 1 :]) else []
        passed = {
            name: value for name, value in self._environ.items() if name in _FOR_GIT or name.lower().endswith("_proxy")
        }
        git = Git(self._scratch, for_programs(self._environ), passed).using("core.autocrlf=false")
        cloned = await git.run("clone", "--quiet", "--depth=1", "--no-local", *branch, "--", url, target, ok=ANY_STATUS)
        if "No space left on device" in cloned.complaint:
            raise RoostError("disk_full", "cannot fetch the blueprint: the disk is full; free some space and try again")
        if cloned.status:
            is_absent = re.search("not found|not exist|not appear to be", cloned.complaint)
            code: Code = "not_found" if is_absent else "unavailable"
            fix = "check the URL and your access to it"
            said = without_credentials(cloned.complaint)
            raise RoostError(code, f"cannot fetch {without_credentials(source)}; {fix}: {said}")
        return target


def _find_in(registry: FoundBlueprint, wanted: PublicId) -> FoundBlueprint | None:
    """Blocks."""
    filed = (
        (f"{wanted.package}:{version}", f"{author}/{name}/{version}")
        for author in _named(registry.folder, wanted.author)
        for name in _named(f"{registry.folder}/{author}", wanted.name)
        for version in _named(f"{registry.folder}/{author}/{name}", None)
    )
    ids = {PublicId.from_str(text): below for text, below in filed if is_id(text)}
    versions = {
        found: below
        for found, below in ids.items()
        if wanted.covers(found) and found.version != LATEST and manifest_in(f"{registry.folder}/{below}")
    }
    if not versions:
        return None
    folder = f"{registry.folder}/{(below := versions[max(versions)])}"
    is_a_clone = registry.folder != registry.origin
    if is_a_clone and not os.path.realpath(folder).startswith(f"{os.path.realpath(registry.folder)}/"):
        raise RoostError("invalid_blueprint", f"{below} leads outside {registry.origin}; put a copy in its place")
    return FoundBlueprint(folder, f"{below} in {registry.origin}", max(versions))


def _named(folder: str, name: str | None) -> list[str]:
    try:
        return [found for found in os.listdir(folder) if name in (found.lower(), None)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _url(source: str) -> str:
    """Without its #branch or #tag."""
    return source.partition("#")[0] if is_git_url(source) else source


def _is_missing(registry: str) -> bool:
    return not (_is_git(registry) or os.path.isdir(registry))


def _is_git(source: str) -> bool:
    if is_git_url(source) or (source.endswith("/.git") and os.path.isfile(source)):  # a file in a linked worktree
        return True
    return all(os.path.exists(f"{source}/{name}") for name in ("HEAD", "objects", "refs"))
