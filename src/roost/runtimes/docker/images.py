"""Finds or builds the image for a container. Agents that need the same one share its build."""

import asyncio
import re
import tempfile
from collections.abc import Awaitable, Callable
from typing import IO, NamedTuple

from roost.core.errors import BlockedError, RoostError
from roost.link.worker_config import Container
from roost.runtimes.docker import recipe
from roost.runtimes.docker.engine import Engine, EngineResult, brief
from roost.runtimes.docker.user import ContainerUser, user_on
from roost.runtimes.runtime import Progress

_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]{0,511}", re.ASCII)


class _Uninstallable(BlockedError):
    """A blueprint's requirements could not be installed in an image."""


class _SharedBuild(NamedTuple):
    """A build in progress, and the progress callbacks of those who wait for it."""

    task: asyncio.Task[tuple[str, str]]
    watchers: list[Progress]


class Images:
    """Builds and remembers the images that workers run in."""

    def __init__(self) -> None:
        self._builds: dict[object, _SharedBuild] = {}
        self._known: dict[object, tuple[str, str]] = {}  # the base's id, and the tag that was built on it

    async def get(self, engine: Engine, container: Container, user: ContainerUser, progress: Progress) -> str:
        """Returns the tag of an image that has the worker and the blueprint's requirements, building it if need be."""
        base = await self._with_worker(engine, container, user, progress)
        if not container.requirements:
            return base
        if not await _id_of(engine, tag := recipe.tag_with(base, container.requirements)):
            await self._share(
                (engine.key, tag), lambda report: _add_requirements(engine, base, tag, container, report), progress
            )
        return tag

    async def _with_worker(self, engine: Engine, container: Container, user: ContainerUser, progress: Progress) -> str:
        base = container.image or container.config.base_image
        if not _NAME.fullmatch(base):
            raise BlockedError(f"{brief(base)!r} is not the name of an image; give one like python:3.12-slim")
        key = engine.key, container.image, container.config
        if known := self._known.get(key):
            answer = await engine.ask("image", "inspect", "--format", "{{.Id}}", base, known[1])
            if answer.ok and answer.output.startswith(known[0]):
                return known[1]
        self._known[key] = known = await self._share(
            key, lambda report: _prepare(engine, base, container, user, report), progress
        )
        return known[1]

    async def _share(
        self, key: object, work: Callable[[Progress], Awaitable[tuple[str, str]]], progress: Progress
    ) -> tuple[str, str]:
        """Runs a build once for all callers with the same key. It is cancelled when nobody waits for it any more."""

        def report(line: str) -> None:
            for watcher in build.watchers:
                watcher(line)

        async def run() -> tuple[str, str]:
            return await work(report)

        if key not in self._builds:
            self._builds[key] = _SharedBuild(asyncio.create_task(run()), [])
        build = self._builds[key]
        build.watchers.append(progress)
        try:
            return await asyncio.shield(build.task)
        finally:
            build.watchers.remove(progress)
            if not build.watchers:
                del self._builds[key]
                build.task.cancel()
                await asyncio.wait([build.task])


async def try_requirements(container: Container) -> None:
    """Builds a blueprint's image early to test its requirements. Other failures are left for the agent's first turn."""
    try:
        engine = await asyncio.to_thread(Engine.find, container.config, container.environ)
        await Images().get(engine, container, user_on(await engine.traits()), lambda _: None)
    except _Uninstallable as error:
        raise RoostError("invalid_blueprint", error.message) from None
    except (BlockedError, OSError):
        pass


async def _prepare(
    engine: Engine, base: str, container: Container, user: ContainerUser, report: Progress
) -> tuple[str, str]:
    """Adds the worker to a base image, and returns the base's id and the new tag."""
    is_default = container.image is None
    if not (base_id := await _id_of(engine, base)):
        if not is_default or base.startswith("localhost/"):
            raise BlockedError(f"the engine has no image {base}; build it, or run `{engine.name} pull {base}`")
        pulled = await engine.follow("pull", base, on_line=lambda line: report(f"the download of {base}: {line}"))
        if not (base_id := await _id_of(engine, base)):
            raise BlockedError(
                f"cannot pull {base}; check the network, or base_image in [docker]:\n{pulled.error_text}"
            )
    tag = await asyncio.to_thread(recipe.tag_for, base_id, user.uid, user.gid, with_git=is_default)
    if await _id_of(engine, tag):
        return base_id, tag

    report(f"its image, which is built on {base} once")
    probe = await engine.ask(
        *("run", "--rm", "--pull=never", "--network=none", "--cap-drop=ALL", "--entrypoint=/bin/sh"),
        *(base, "-c", recipe.PROBE),
    )
    if not (probe.ok and probe.output):
        detail = f" ({brief(probe.error_text)})" if probe.error_text else ""
        raise BlockedError(
            f"the image {base} needs /bin/sh and Python 3.11 or later on its PATH{detail}; add them to it"
        )
    with tempfile.TemporaryFile() as context:
        await asyncio.to_thread(
            recipe.write_context, context, base, probe.output, user.uid, user.gid, with_git=is_default
        )
        built = await _build(engine, tag, context, container, report)
    if not built.ok:
        raise BlockedError(
            f"the worker could not be added to {base}; mend that image, or name another:\n{built.error_text}"
        )
    return base_id, tag


async def _add_requirements(
    engine: Engine, base: str, tag: str, container: Container, report: Progress
) -> tuple[str, str]:
    with tempfile.TemporaryFile() as context:
        await asyncio.to_thread(recipe.write_requirements, context, base, container.requirements)
        built = await _build(engine, tag, context, container, report)
    if not built.ok:
        fix = "mend them, or the image's pip"
        raise _Uninstallable(
            f"the blueprint's requirements could not be added to its image; {fix}:\n{built.error_text}"
        )
    return base, tag


async def _build(engine: Engine, tag: str, context: IO[bytes], container: Container, report: Progress) -> EngineResult:
    network = ["--network=host"] if container.config.network == "host" else []  # BuildKit takes no named one
    return await engine.follow(
        *("build", "--force-rm", *network, "--tag", tag, "-"),
        on_line=lambda line: report(f"the build of its image: {line}"),
        stdin=context,
    )


async def _id_of(engine: Engine, image: str) -> str | None:
    answer = await engine.ask("image", "inspect", "--format", "{{.Id}}", image)
    return answer.output if answer.ok else None
