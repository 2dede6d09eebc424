"""Applies a blueprint to one agent: its spec, its params, and the packages that it requires."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from msgspec.structs import replace

from roost.blueprints import applying, asks
from roost.blueprints.applying import Applied
from roost.blueprints.bundle import Bundle
from roost.blueprints.params import type_of
from roost.blueprints.shipping import shipped
from roost.config.config import Config
from roost.core.blueprints import Param
from roost.core.errors import BlockedError, RoostError
from roost.core.pinned import Pinned
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec, change
from roost.home.agent.packages import packages_of
from roost.home.isolation.mounts import container_for
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.store import Store
from roost.supervisor.log import lookup
from roost.supervisor.specs.blueprints import Blueprints
from roost.supervisor.specs.rules import keyless_fallbacks


def first_use(db: Queries, resolved: ResolvedSpec) -> list[str]:
    """Returns the warnings about a new spec. Call it in the commit that creates the agent or gives it its blueprint."""
    pinned = resolved.blueprint
    is_new = pinned and db.blueprints.has_one_agent(pinned)
    is_worth_a_notice = is_new and pinned and all(ours.root.digest != pinned.digests[0] for ours in shipped().values())
    notice = asks.first_use_notice(resolved) if is_worth_a_notice else []
    return [*notice, *keyless_fallbacks(resolved)]


class Templates:
    """Uses blueprints as templates for agents: renders their fields, checks consent and installs requirements."""

    def __init__(self, home: Home, store: Store, blueprints: Blueprints, config: Callable[[], Config]) -> None:
        self._home = home
        self._store = store
        self._blueprints = blueprints
        self._config = config
        self._installs: dict[object, asyncio.Task[None]] = {}
        self._met: set[tuple[str, ...]] = set()  # requirements that Roost's own Python is known to meet

    async def apply(self, old: ResolvedSpec | None, fields: Mapping[str, Any]) -> Applied:
        """Renders the blueprint under the given fields. `blueprint` is an id, or the Bundle from a snapshot."""
        pinned, named = old.blueprint if old else None, fields.get("blueprint")
        if not (pinned or fields.keys() & {"blueprint", "params"}):
            return Applied(dict(fields), None)
        if pinned and applying.leaves_rendering_alone(fields):  # this must work even while its files are damaged
            return Applied(dict(fields), applying.with_given(pinned, fields))
        if "blueprint" not in fields and pinned:
            named = await self._open(pinned)
        elif not isinstance(named, Bundle | None):
            named = await self._blueprints.bundle(named)
        applied = applying.apply(named, old, fields, defaults := self._config().defaults)
        # A snapshot's agent has the rights that it had, and stays stopped while a person is shown them.
        if not isinstance(fields.get("blueprint"), Bundle):
            had = old.spec if old else defaults
            await self._check_consent(applied, had, had)
        return applied

    async def for_child(self, parent: ResolvedSpec, fields: Mapping[str, Any]) -> Applied:
        """Renders a child's blueprint. `fields` hold the parent's rights, and win over what the blueprint asks for."""
        if not (named := fields.get("blueprint")):
            return await self.apply(None, fields)
        own = parent.blueprint if parent.blueprint and named == parent.blueprint.id else None
        bundle = await (self._open(own) if own else self._blueprints.bundle(named))
        applied = applying.for_child(bundle, parent, fields, self._config().defaults)
        await self._check_consent(applied, self._config().defaults, parent.spec)
        return applied

    async def pin_and_install(
        self, resolved: ResolvedSpec, pinned: Pinned | None, fields: Mapping[str, Any], environ: Mapping[str, str]
    ) -> ResolvedSpec:
        """Pins the blueprint and installs its requirements now, so that a mistake shows early.

        Restoring a snapshot must run nothing, so there the installation waits for the first turn.
        """
        resolved = replace(resolved, blueprint=pinned)
        if fields.keys() & {"blueprint", "runtime", "image"} and not isinstance(fields.get("blueprint"), Bundle):
            if resolved.spec.runtime_traits.packages == "image" and pinned and pinned.requirements:
                from roost.runtimes.docker.images import try_requirements

                container = container_for(resolved, self._config().docker)
                await self._once((pinned.requirements, container.image), lambda: try_requirements(container))
            await self._install(resolved, environ)
        return resolved

    async def ready(self, resolved: ResolvedSpec, environ: Mapping[str, str]) -> None:
        """Checks a blueprint's files and requirements before a turn or a worker starts. Raises BlockedError."""
        try:
            if resolved.blueprint:
                await self._open(resolved.blueprint)
                await self._install(resolved, environ)
        except RoostError as error:
            raise BlockedError(error.message) from None

    async def overridables(self, name: str) -> list[Param]:
        resolved = (await self._store.read(lambda db: lookup.agent(db, name))).resolved
        if resolved.blueprint:
            return (await self._open(resolved.blueprint)).params(resolved.spec.params)
        return [
            Param(
                key=key,
                name=key,
                type=type_of(value),
                value=value,
                component=None,
                default=None,
                required=False,
                overridden=True,
            )
            for key, value in resolved.spec.params.items()
        ]

    async def release(self, resolved: ResolvedSpec) -> None:
        """Deletes the blueprint of an erased agent, if nothing else needs it."""
        if resolved.blueprint:
            await self._blueprints.sweep()

    def cancel_installs(self) -> None:
        """Cancels the installations under way, because the supervisor is exiting."""
        for task in self._installs.values():
            task.cancel()

    async def _check_consent(self, applied: Applied, before: Spec, had: Spec) -> None:
        if not (pinned := applied.pinned):
            return
        wanted = asks.needing_consent(asks.granted(change(before, applied.fields), pinned.rendered), had)
        if wanted and pinned.digests[0] not in await self._store.read(lambda db: db.blueprints.trusted()):
            fix = f"a person can read it, and consent with `roost blueprint trust {pinned.id}`"
            raise RoostError("needs_consent", f"{pinned.id} is not your own, and asks for {str(wanted)[:1000]}; {fix}")

    async def _open(self, pinned: Pinned) -> Bundle:
        return await asyncio.to_thread(self._blueprints.files.open, pinned.id, pinned.folders)

    async def _install(self, resolved: ResolvedSpec, environ: Mapping[str, str]) -> None:
        lines, spec = resolved.blueprint.requirements if resolved.blueprint else (), resolved.spec
        if not lines or spec.runtime_traits.packages == "image":
            return
        from roost.blueprints import requirements

        async def install() -> None:
            if folder and not await asyncio.to_thread(os.path.isdir, folder):
                await requirements.install(
                    lines, folder, {**environ, **resolved.host_environ}, only_wheels=spec.isolated
                )

        if folder := packages_of(self._home, resolved):
            await self._once(folder, install)
        elif lines not in self._met:
            await asyncio.to_thread(requirements.check_met, lines, spec.runtime)
            self._met.add(lines)

    async def _once(self, key: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` once for all agents that need the same thing. It goes on if they stop waiting."""

        def forget(done: asyncio.Task[None]) -> None:
            del self._installs[key]
            if not done.cancelled():
                done.exception()  # or asyncio would log one that nobody waited for

        if not (task := self._installs.get(key)):
            task = self._installs[key] = asyncio.create_task(work())
            task.add_done_callback(forget)
        await asyncio.wait([task])
        if task.cancelled():
            raise RoostError("unavailable", "the supervisor left before the requirements were installed; try again")
        task.result()
