"""Adds, lists and removes a home's blueprints. The code that fetches and checks them is imported on first use."""

import asyncio
import contextlib
import glob
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from roost.blueprints.asks import asked_by, needing_consent
from roost.blueprints.bundle import Bundle
from roost.blueprints.shipping import shipped
from roost.blueprints.store import BlueprintStore
from roost.core import limits
from roost.core.blueprints import BlueprintInfo, is_git_url, without_credentials
from roost.core.errors import RoostError, suggest
from roost.core.names import new_id
from roost.core.paths import holds
from roost.core.public_id import PublicId, is_id
from roost.core.spec import Spec
from roost.home.agent.packages import key_of
from roost.home.layout import Home, file_error
from roost.store.blueprints import BlueprintIndex, BlueprintRow
from roost.store.store import Store
from roost.system.background import to_the_end

if TYPE_CHECKING:
    from roost.blueprints.sources import FoundBlueprint

_MAX_NAMED_AGENTS = 10


class BlueprintSearch(NamedTuple):
    """Where to look for a blueprint, and the environment with which to fetch it."""

    registries: Sequence[str]
    environ: Mapping[str, str]
    local: bool = False
    remote: bool = False


class Blueprints:
    """The blueprints of one home. It keeps their files and their index in step."""

    def __init__(self, home: Home, store: Store, defaults: Callable[[], Spec]) -> None:
        self._defaults = defaults
        self.files = BlueprintStore(home)
        self._home = home
        self._store = store
        self._changing = asyncio.Lock()
        self._scratch_folders: dict[str, list[str]] = {}  # by scratch folder: digests stored, but maybe not indexed

    async def start(self) -> None:
        """Cleans up after an addition that was cut off, which may have left a clone with its URL's password."""
        if await asyncio.to_thread(glob.glob, "draft_*", root_dir=self._home.blueprints):
            await self.sweep()

    async def listing(self) -> list[BlueprintInfo]:
        return await self._describe(None)

    async def get(self, text: str) -> BlueprintInfo:
        (info,) = await self._describe(PublicId.from_str(text))
        return info

    async def bundle(self, text: str) -> Bundle:
        """Opens a blueprint for an agent. One that ships with Roost is stored when it is first used."""
        if str(text).startswith((".", "/", "~")) or is_git_url(str(text)):
            raise RoostError("invalid_input", "blueprint: give an id, which `roost blueprint add FOLDER|URL` prints")
        listed = await self._store.read(lambda db: db.blueprints.listed())
        chosen = await asyncio.to_thread(_choose, PublicId.from_str(text), listed)
        if row := listed.get(str(chosen)):
            try:
                return await asyncio.to_thread(self._open, row)
            except RoostError:  # its files may be gone because it has just been removed
                if await self._store.read(lambda db: row.digest in db.blueprints.rows()):
                    raise
        else:
            await self.add(str(chosen), BlueprintSearch((), {}))
        return await self.bundle(str(chosen))

    async def check(self, source: str, search: BlueprintSearch) -> BlueprintInfo:
        """Fetches, validates and describes a blueprint without adding it."""
        async with self._scratch_folder() as scratch:
            bundle, own = await self._gather(source, search, scratch, False)
            rows = await self._store.read(lambda db: db.blueprints.rows())
            own |= {digest for digest, row in rows.items() if row.own}
            trusted = own.issuperset(member.digest for member in bundle.members)
            return replace(await asyncio.to_thread(_info, bundle, trusted, self._defaults()), path=None)

    async def add(self, source: str, search: BlueprintSearch, *, restore: bool = False) -> BlueprintInfo:
        async with self._scratch_folder() as scratch:
            bundle, own = await self._gather(source, search, scratch, restore)
            await asyncio.to_thread(shipped)
            await self._store.read(lambda db: _check_no_conflict(db.blueprints, bundle))
            stored = await self._put(bundle, scratch)
            await self._store.write(lambda db: self._add_to_index(db.blueprints, stored, own))
        return await self.get(str(bundle.root.id))

    async def trust(self, text: str) -> BlueprintInfo:
        """Records a person's consent to exactly these files. Another version needs its own."""

        def trust(index: BlueprintIndex) -> None:
            if row := index.rows().get(info.digest):
                index.put([replace(row, consent=row.parts)])

        info = await self.get(text)
        await self._store.write(lambda db: trust(db.blueprints))
        return await self.get(info.id)

    async def remove(self, text: str, *, keep_files: bool) -> BlueprintInfo:
        def remove(index: BlueprintIndex) -> None:
            listed = index.listed()
            if names := index.agents().get(info.digest):
                some = ", ".join(names[:_MAX_NAMED_AGENTS])
                if len(names) > _MAX_NAMED_AGENTS:
                    some += " and more"
                raise RoostError("conflict", f"{info.id} has agents: {some}; remove them first")
            if not ((row := listed.get(info.id)) and row.added):
                if users := _users(listed.values(), info.digest):
                    raise RoostError("conflict", f"{info.id} is a component of {', '.join(users)}; remove that instead")
                if info.shipped:
                    raise RoostError("conflict", f"{info.id} ships with Roost, and takes no room until it is used")
                raise RoostError("not_found", f"{info.id} has just been removed")
            index.put([replace(row, added=False, removed=True, kept=keep_files, consent=None)])

        info = await self.get(text)
        await self._store.write(lambda db: remove(db.blueprints))
        await self.sweep()
        return replace(info, added=False)

    @contextlib.asynccontextmanager
    async def brought(self, places: Sequence[str], notes: list[str]) -> AsyncIterator[Bundle]:
        """Stores the blueprint that came in a snapshot, and yields it.

        It is listed once its agent is committed, unless it could be mistaken for another of the same name.
        """
        from roost.blueprints.gathering import gather_from

        def enter(index: BlueprintIndex) -> bool:
            known, ours = index.rows(), {member.digest for member in stored.members}
            others = [(PublicId.from_str(row.id), row.digest) for row in index.listed().values()]
            others += [(each.root.id, each.root.digest) for each in shipped().values()]
            packages = {member.id.package for member in stored.members if (member.id, member.digest) not in others}
            private = any(other.package in packages and digest not in ours for other, digest in others)
            rows = (known.get(row.digest, row) for row in self._rows(stored))
            index.put(replace(row, private=private, removed=False) for row in rows if not row.added)
            return private

        async with self._scratch_folder() as scratch:
            stored = await self._put(await gather_from(places, scratch), scratch)
            await asyncio.to_thread(shipped)
            if await self._store.write(lambda db: enter(db.blueprints)):
                notes.append(f"it keeps {stored.root.id} to itself, since this home has others of that name")
            yield stored

    async def sweep(self) -> None:
        """Deletes the files that nothing needs any more."""

        async def sweep() -> None:
            async with self._changing:
                held = [digest for digests in self._scratch_folders.values() for digest in digests]
                had, rows = await self._store.write(
                    lambda db: (db.blueprints.rows(), db.blueprints.forget_unused(held))
                )
                digests, packages = {*held, *(row.digest for row in rows)}, {row.packages for row in rows}
                await asyncio.to_thread(self.files.sweep, digests, self._scratch_folders, packages, recorded=had)

        await to_the_end(sweep())

    async def _gather(
        self, source: str, search: BlueprintSearch, scratch: str, restore: bool
    ) -> tuple[Bundle, set[str]]:
        """Fetches a blueprint and its components. Also returns the digests of those that are the user's or Roost's."""
        from roost.blueprints.gathering import gather
        from roost.blueprints.sources import FoundBlueprint, Sources

        async def find(wanted: PublicId, user: PublicId | None = None) -> FoundBlueprint:
            """Finds a blueprint. A component prefers this home's copy; what a person asks for is looked up afresh."""
            own = await asyncio.to_thread(self._intact, stored, wanted)
            found = own if own and (user or restore) else await sources.find(wanted) or own
            if not found:
                raise await asyncio.to_thread(sources.nowhere, wanted, user)
            components[wanted] = found
            return found

        for place in (source, *search.registries):
            limits.check_size("a path or URL", len(place), limits.SOURCE_CHARS, "shorten it")
            if not (place.isprintable() and (_is_path_or_url(place) or place is source)):
                shown = without_credentials(place)[:200]
                raise RoostError("invalid_input", f"{shown!r} is neither an absolute path nor a git URL")
        if not (_is_path_or_url(source) or is_id(source)):
            problem = "is no folder or git URL, and not the id of a blueprint"
            raise RoostError("invalid_input", f"{source[:200]!r} {problem}; mend the path, or write author/name")
        sources = Sources(search.registries, scratch, search.environ, local=search.local, remote=search.remote)
        stored = await self._store.read(lambda db: _candidates(db.blueprints, restore))
        components: dict[PublicId, FoundBlueprint] = {}
        first = await (sources.open(source) if _is_path_or_url(source) else find(PublicId.from_str(source)))
        bundle = await gather(first, find, scratch)
        origins = [(bundle.root, first), *((member, components[member.id]) for member in bundle.components)]
        # A clone is in the store's folder, and so is what was stored before, whose row says whose it is.
        own = {member.digest for member, found in origins if not holds(self._home.blueprints, found.folder)}
        return bundle, own | {ours.root.digest for ours in (await asyncio.to_thread(shipped)).values()}

    def _intact(self, rows: Sequence[BlueprintRow], wanted: PublicId) -> "FoundBlueprint | None":
        """Returns the newest stored version that matches `wanted` and whose files are undamaged."""
        from roost.blueprints.sources import FoundBlueprint

        for row in sorted(rows, key=lambda row: PublicId.from_str(row.id), reverse=True):
            if wanted.covers(found := PublicId.from_str(row.id)):
                with contextlib.suppress(ValueError):
                    return FoundBlueprint(self.files.read(self.files.folder(row.digest)).folder, row.id, found)
        return None

    async def _put(self, bundle: Bundle, scratch: str) -> Bundle:
        async with self._changing:
            self._scratch_folders[os.path.basename(scratch)] = [member.digest for member in bundle.members]
            return await to_the_end(asyncio.to_thread(self.files.put, bundle))

    def _add_to_index(self, index: BlueprintIndex, bundle: Bundle, own: set[str]) -> None:
        _check_no_conflict(index, bundle)
        known = index.rows()
        for row in self._rows(bundle):
            was, is_root = known.get(row.digest, row), row.digest == bundle.root.digest
            row = replace(row, own=was.own or row.digest in own, consent=was.consent)
            index.put([replace(row, added=is_root or was.added, kept=was.kept and not is_root)])

    def _rows(self, bundle: Bundle) -> list[BlueprintRow]:
        return [
            BlueprintRow(
                member.digest,
                str(member.id),
                member.description,
                " ".join(component.digest for component in own.components),
                key_of(own.requirements),
            )
            for member, own in ((member, bundle.of(member)) for member in bundle.members)
        ]

    def _open(self, row: BlueprintRow) -> Bundle:
        return self.files.open(row.id, [self.files.folder(digest) for digest in row.digests])

    async def _describe(self, wanted: PublicId | None) -> list[BlueprintInfo]:
        def describe_one(public_id: PublicId) -> BlueprintInfo:
            row, ours = listed.get(str(public_id)), shipped().get(public_id)
            try:
                bundle = self._open(row) if row else shipped()[public_id]
                info = _info(bundle, bool(ours or (row and row.digest in trusted)), self._defaults())
            except RoostError as error:
                assert row
                components = [other.id for other in listed.values() if other.digest in row.digests[1:]]
                info = BlueprintInfo(
                    id=row.id,
                    digest=row.digest,
                    path=self.files.folder(row.digest),
                    description=row.description,
                    components=components,
                    problem=error.message,
                )
            relations = {"agents": agents.get(info.digest, []), "used_by": _users(listed.values(), info.digest)}
            return replace(info, added=bool(row and row.added), shipped=bool(ours), **relations)

        def describe() -> list[BlueprintInfo]:
            return list(map(describe_one, [_choose(wanted, listed)] if wanted else sorted(_ids(listed))))

        listed, agents = await self._store.read(lambda db: (db.blueprints.listed(), db.blueprints.agents()))
        trusted = await self._store.read(lambda db: db.blueprints.trusted())
        return await asyncio.to_thread(describe)

    @contextlib.asynccontextmanager
    async def _scratch_folder(self) -> AsyncIterator[str]:
        """Yields a scratch folder in the store, and deletes it afterwards."""
        from roost.workspaces.git import shown

        scratch = self.files.folder(name := new_id("draft"))
        self._scratch_folders[name] = []
        try:
            await to_the_end(asyncio.to_thread(os.makedirs, scratch, 0o700))
            yield scratch
        except OSError as error:
            raise file_error(error, f"copy {shown(str(error.filename or 'the blueprint'))}", "mend that") from None
        finally:
            del self._scratch_folders[name]
            await to_the_end(asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True))
            with contextlib.suppress(RoostError):  # a failed clean-up must not look like a failure of the work
                await self.sweep()  # files stored in vain, now or by an earlier addition that was cut off


def _info(bundle: Bundle, trusted: bool, defaults: Spec) -> BlueprintInfo:
    asks, had = asked_by(bundle), Spec(runtime=defaults.runtime, network=defaults.network)
    needs_consent = not trusted and bool(needing_consent(asks, had))
    return replace(bundle.info(), asks=asks, trusted=trusted, needs_consent=needs_consent)


def _is_path_or_url(source: str) -> bool:
    return source.startswith("/") or is_git_url(source)


def _ids(listed: Mapping[str, BlueprintRow]) -> set[PublicId]:
    return {*map(PublicId.from_str, listed), *shipped()}


def _choose(wanted: PublicId, listed: Mapping[str, BlueprintRow]) -> PublicId:
    """Picks the newest matching version. It avoids a mere component, which any blueprint can bring under any name."""
    if fitting := list(filter(wanted.covers, known := _ids(listed))):
        return max(fitting, key=lambda each: (each in shipped() or listed[str(each)].added, each))
    fix = f"`roost blueprint add {wanted}` fetches it from a registry"
    if versions := [other.version for other in sorted(known) if other.package == wanted.package]:
        advice = f"there is {', '.join(versions)}, and {fix}"
    else:
        advice = suggest(wanted.package, {other.package for other in known}, fix)
    raise RoostError("not_found", f"there is no blueprint {wanted} in this home; {advice}")


def _users(listed: Iterable[BlueprintRow], digest: str) -> list[str]:
    return sorted(row.id for row in listed if row.added and digest in row.digests[1:])


def _candidates(index: BlueprintIndex, restore: bool) -> list[BlueprintRow]:
    """Returns the stored rows that a fetch may reuse. Among rows with one id, the first is preferred."""
    rows = index.rows()
    kept = [rows[digest] for row in reversed(rows.values()) if row.kept and restore for digest in row.digests]
    return [*index.listed().values(), *kept]


def _check_no_conflict(index: BlueprintIndex, bundle: Bundle) -> None:
    """Refuses a blueprint whose id has other content here, or whose components conflict with another blueprint's.

    Two versions of one blueprint may differ in their components, or no agent could move from one to the other.
    """
    from roost.blueprints.gathering import version_conflict

    listed = index.listed()
    taken = {str(public_id): ours.root.digest for public_id, ours in shipped().items()}
    taken |= {row.id: row.digest for row in listed.values()}
    for member in bundle.members:
        if taken.get(str(member.id), member.digest) != member.digest:
            fix = f"give this one a new version, or remove that one with `roost blueprint rm {member.id}`"
            raise RoostError("conflict", f"{member.id} is here already, with other content; {fix}")
    if (row := listed.get(str(bundle.root.id))) and row.added:
        return
    clashes = []
    for component in bundle.components:
        for row in listed.values():
            used, users = PublicId.from_str(row.id), map(PublicId.from_str, _users(listed.values(), row.digest))
            others = [user for user in users if user.package != bundle.root.id.package]
            if others and used.package == component.id.package and used != component.id:
                wanting = [member.id for member in bundle.members if component.id in member.components]
                clashes.append((component.id, list(dict.fromkeys([bundle.root.id, *wanting])), used, others))
    if clashes:
        raise version_conflict(clashes)
