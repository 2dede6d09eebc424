"""Builds the image that pods run, and detects a pod that has the wrong one."""

import asyncio
import re
import tempfile
from collections.abc import Mapping, Sequence

import msgspec

from roost import __version__
from roost.config.containers import USER, DockerConfig
from roost.core.errors import BlockedError, RoostError
from roost.runtimes.docker import recipe
from roost.runtimes.docker.engine import Engine, EngineResult, brief
from roost.runtimes.runtime import Progress

MISMATCH = 78  # the exit code of a guarded command in the wrong image

_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REPOSITORY = rf"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::\d+)?/)?{_PART}(?:/{_PART})*"
_NAME = re.compile(rf"{_REPOSITORY}(?P<tag>:\w[\w.-]{{0,127}})?(?P<digest>@sha256:[0-9a-f]{{64}})?", re.ASCII)
_PLATFORMS = re.compile(r"linux/\w+(/\w+)?(,linux/\w+(/\w+)?)*", re.ASCII)
_MAX_NAME_CHARS = 512


class Built(msgspec.Struct):
    """The result of `roost image build`."""

    image: str
    platform: str
    pushed: bool


def guarded(command: Sequence[str]) -> list[str]:
    """Wraps a command so that it runs only in an image with this supervisor's worker. Blocks the first time."""
    script = f'[ -e {recipe.SOURCE}/stamp-{recipe.stamp()} ] || exit {MISMATCH}; exec "$@"'
    return ["/bin/sh", "-c", script, "roost", *command]


def mismatch(image: str) -> str:
    return (
        f"the image {brief(image)} was not built by this version of Roost; run `roost image build REGISTRY/NAME "
        "--push`, and use the name that it prints"
    )


async def build(
    name: str,
    config: DockerConfig,
    environ: Mapping[str, str],
    on_line: Progress,
    *,
    base: str | None = None,
    platform: str | None = None,
    push: bool = False,
) -> Built:
    """Builds the image. A name without a tag gets one that changes with the worker, so no node runs an old copy."""
    base = base or config.base_image
    _parse(base)
    if (parts := _parse(name))["digest"]:
        raise RoostError("invalid_input", "an image has no digest until it is built; give REGISTRY/NAME[:TAG]")
    if platform and not _PLATFORMS.fullmatch(platform):
        raise RoostError("invalid_input", f"{brief(platform)!r} is not a platform; give one like linux/amd64")
    if not parts["tag"]:
        name += f":{__version__}-{recipe.stamp()}"
    engine = Engine.find(config, environ)
    await engine.check_output("version")

    # Podman gives a tag to one image only, so several platforms need a list.
    as_list = "," in (platform or "") and await engine.is_podman()
    if as_list:
        await _free(engine, name)
    options = ["--network=host"] if config.network == "host" else []
    options += ["--manifest" if as_list else "--tag", name]
    if platform:
        options.append(f"--platform={platform}")
    with tempfile.TemporaryFile() as context:
        await asyncio.to_thread(recipe.write_whole_context, context, base, USER)
        built = await engine.follow("build", "--force-rm", *options, "-", on_line=on_line, stdin=context)
    if not built.ok:
        fix = "mend that image, or name another with --base"
        if "exec format error" in built.error_text:
            fix = "this engine cannot run programs of that platform, so install QEMU's binfmt support"
        raise BlockedError(f"Roost could not be added to {base}; {fix}: {_last_lines(built)}")
    platform = platform or await engine.check_output("image", "inspect", "--format", "{{.Os}}/{{.Architecture}}", name)
    pushing = ("manifest", "push", "--all", name, f"docker://{name}") if as_list else ("push", name)
    if push and not (pushed := await engine.follow(*pushing, on_line=on_line)).ok:
        raise BlockedError(
            f"{name} was built but not pushed; check the name, and `{engine.name} login`: {_last_lines(pushed)}"
        )
    return Built(name, platform, push)


async def _free(engine: Engine, name: str) -> None:
    """Frees a name for a manifest list. Podman would add to a list of that name, and refuse the name of an image."""
    if not (await engine.ask("manifest", "rm", name)).ok:
        await engine.ask("untag", name, name)


def _last_lines(failure: EngineResult) -> str:
    """Returns the last two lines of a failure. The rest has been shown already."""
    return " ".join(failure.error_text.splitlines()[-2:])


def _parse(name: str) -> re.Match[str]:
    if len(name) > _MAX_NAME_CHARS or not (parts := _NAME.fullmatch(name)):
        example = "registry.example.com/team/roost, in lower case"
        raise RoostError("invalid_input", f"{brief(name)!r} is not the name of an image; give one like {example}")
    return parts
