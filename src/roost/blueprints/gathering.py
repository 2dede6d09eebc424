"""Copies a blueprint and its components into a scratch folder, and validates the copies."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from roost.blueprints import folders
from roost.blueprints.bundle import Bundle
from roost.blueprints.manifest import Blueprint, read_blueprint
from roost.blueprints.sources import FoundBlueprint
from roost.blueprints.validation import attributed_to, check
from roost.core import limits
from roost.core.blueprints import MANIFEST, manifest_in
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.public_id import PublicId
from roost.system.background import to_the_end

Finder = Callable[[PublicId, PublicId], Awaitable[FoundBlueprint]]  # given a component's id and its dependent's


async def gather(first: FoundBlueprint, find: Finder, scratch: str) -> Bundle:
    """Copies and validates a blueprint and, recursively, its components. Raises RoostError or OSError."""
    done: dict[PublicId, Blueprint] = {}
    needed: dict[str, tuple[PublicId, PublicId]] = {}  # by package: the version, and the first to need it

    async def visit(found: FoundBlueprint, ancestors: tuple[PublicId, ...]) -> Bundle:
        blueprint = await to_the_end(asyncio.to_thread(_copy_and_read, found, scratch))
        chain = (*ancestors, blueprint.id)
        for wanted in blueprint.components:
            if wanted.package in (each.package for each in chain):
                cycle = " -> ".join(map(str, (*chain, wanted)))
                raise RoostError("invalid_blueprint", f"its components form a cycle, {cycle}; take one of them out")
            other, dependent = needed.setdefault(wanted.package, (wanted, blueprint.id))
            if other != wanted:
                raise version_conflict([(wanted, [blueprint.id], other, [dependent])])
            if len(needed) > limits.COMPONENTS:
                raise RoostError("invalid_blueprint", f"{chain[0]} has more than {limits.COMPONENTS} components")
            if wanted not in done:
                done[wanted] = (await visit(await find(wanted, blueprint.id), chain)).root
        bundle = Bundle(blueprint, tuple(done.values())).of(blueprint)
        with attributed_to(found.origin, blueprint.folder):
            await to_the_end(asyncio.to_thread(check, bundle))
        return bundle

    return await visit(first, ())


async def gather_from(paths: Sequence[str], scratch: str) -> Bundle:
    """Does as `stage` with only these folders to choose from. The first is the root blueprint."""

    async def find(wanted: PublicId, dependent: PublicId) -> FoundBlueprint:
        if wanted not in offered:
            raise RoostError("invalid_blueprint", f"{wanted}, which {dependent} needs, is not in the snapshot")
        return offered[wanted]

    first, *others = (FoundBlueprint(path, "the blueprint in the snapshot") for path in paths)
    offered = {(await to_the_end(asyncio.to_thread(_copy_and_read, found, scratch))).id: found for found in others}
    return await gather(first, find, scratch)


def _copy_and_read(found: FoundBlueprint, scratch: str) -> Blueprint:
    """Copies and reads one blueprint. It blocks. The copy is what gets hashed, since nobody else can change it."""
    with attributed_to(found.origin, copy := f"{scratch}/{new_id('copy')}"):
        if not manifest_in(found.folder):
            raise RoostError("invalid_input", f"it has no {MANIFEST}; `roost blueprint new` writes one")
        folders.copy(found.folder, copy)
        blueprint = read_blueprint(copy, folders.digest_of(copy, folders.files_in(copy)))
        if found.id not in (None, blueprint.id):
            raise RoostError("invalid_input", f"its id is {blueprint.id}, not {found.id}; mend that, or move it")
    return blueprint


def version_conflict(clashes: list[tuple[PublicId, list[PublicId], PublicId, list[PublicId]]]) -> RoostError:
    """Returns the error for clashes. Each is a wanted version, who wants it, the version in use and its users."""
    descriptions = (
        f"{wanted.package} is needed at {wanted.version} by {', '.join(map(str, wanting))}, "
        f"but is in use at {used.version} by {', '.join(map(str, using))}"
        for wanted, wanting, used, using in clashes
    )
    return RoostError("version_conflict", f"{'; '.join(descriptions)}; have them agree, or remove one of them")
