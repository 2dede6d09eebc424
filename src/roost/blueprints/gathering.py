"""Copies a blueprint and all that it needs into a scratch folder, and checks the copies."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from roost.blueprints import folders
from roost.blueprints.bundle import Bundle
from roost.blueprints.checking import blamed, check
from roost.blueprints.manifest import Blueprint, read_blueprint
from roost.blueprints.sources import FoundBlueprint
from roost.core import limits
from roost.core.blueprints import MANIFEST, manifest_in
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.public_id import PublicId
from roost.system.background import to_the_end

Finder = Callable[[PublicId, PublicId], Awaitable[FoundBlueprint]]  # of a component, given it and what needs it


async def gather(first: FoundBlueprint, find: Finder, scratch: str) -> Bundle:
    """Raises RoostError or OSError."""
    done: dict[PublicId, Blueprint] = {}
    needed: dict[str, tuple[PublicId, PublicId]] = {}  # by package: the version, and the first to need it

    async def visit(found: FoundBlueprint, above: tuple[PublicId, ...]) -> Bundle:
        blueprint = await to_the_end(asyncio.to_thread(_take, found, scratch))
        line = (*above, blueprint.id)
        for wanted in blueprint.components:
            if wanted.package in (each.package for each in line):
                cycle = " -> ".join(map(str, (*line, wanted)))
                raise RoostError("invalid_blueprint", f"its components form a cycle, {cycle}; take one of them out")
            other, user = needed.setdefault(wanted.package, (wanted, blueprint.id))
            if other != wanted:
                raise version_conflict([(wanted, [blueprint.id], other, [user])])
            if len(needed) > limits.COMPONENTS:
                raise RoostError("invalid_blueprint", f"{line[0]} has more than {limits.COMPONENTS} components")
            if wanted not in done:
                done[wanted] = (await visit(await find(wanted, blueprint.id), line)).root
        bundle = Bundle(blueprint, tuple(done.values())).of(blueprint)
        with blamed(found.origin, blueprint.folder):
            await to_the_end(asyncio.to_thread(check, bundle))
        return bundle

    return await visit(first, ())


async def gather_from(places: Sequence[str], scratch: str) -> Bundle:
    """From these folders alone, of which the first is the blueprint's own."""

    async def find(wanted: PublicId, user: PublicId) -> FoundBlueprint:
        if wanted not in offered:
            raise RoostError("invalid_blueprint", f"{wanted}, which {user} needs, is not in the snapshot")
        return offered[wanted]

    first, *others = (FoundBlueprint(place, "the blueprint in the snapshot") for place in places)
    offered = {(await to_the_end(asyncio.to_thread(_take, found, scratch))).id: found for found in others}
    return await gather(first, find, scratch)


def _take(found: FoundBlueprint, scratch: str) -> Blueprint:
    """Blocks. What is hashed and checked is the copy, which nobody else can change meanwhile."""
    with blamed(found.origin, copy := f"{scratch}/{new_id('copy')}"):
        if not manifest_in(found.folder):
            raise RoostError("invalid_input", f"it has no {MANIFEST}; `roost blueprint new` writes one")
        folders.copy(found.folder, copy)
        blueprint = read_blueprint(copy, folders.digest_of(copy, folders.files_in(copy)))
        if found.id not in (None, blueprint.id):
            raise RoostError("invalid_input", f"its id is {blueprint.id}, not {found.id}; mend that, or move it")
    return blueprint


def version_conflict(clashes: list[tuple[PublicId, list[PublicId], PublicId, list[PublicId]]]) -> RoostError:
    """Each clash is a version that is wanted and by whom, and the one that is in use and by whom."""
    told = (
        f"{wanted.package} is needed at {wanted.version} by {', '.join(map(str, wanting))}, "
        f"but is in use at {used.version} by {', '.join(map(str, using))}"
        for wanted, wanting, used, using in clashes
    )
    return RoostError("version_conflict", f"{'; '.join(told)}; have them agree, or remove one of them")
