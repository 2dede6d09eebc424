"""Installs a blueprint's Python requirements in their own folder, or checks that Roost's Python has them."""

import asyncio
import glob
import os
import re
import shlex
import shutil
import sys
import sysconfig
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from email.parser import BytesHeaderParser
from importlib import metadata
from importlib.util import find_spec

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from roost.blueprints import folders
from roost.blueprints.manifest import is_wheel
from roost.core import limits
from roost.core.blueprints import without_credentials
from roost.core.environ import for_programs
from roost.core.errors import Code, RoostError
from roost.core.names import new_id
from roost.home.layout import file_error
from roost.system import subprocesses
from roost.system.background import to_the_end

_INSTALLER_VARIABLES = ("PIP_", "UV_", "NETRC", "REQUESTS_CA_BUNDLE", "SSH_AUTH_SOCK")
_LAST_LINES = 8
_METADATA = r"[^/]+\.dist-info/METADATA"


def requirement_of(line: str) -> Requirement:
    """Parses a requirement or a wheel's file name. Raises ValueError."""
    if is_wheel(line):
        name, version, _, _ = parse_wheel_filename(os.path.basename(line))
        return Requirement(f"{name}=={version}")
    return Requirement(line)


def urls_of(line: str) -> list[str]:
    """Returns the URLs that an installer would follow for a requirement or wheel. It blocks, and raises ValueError."""
    wanted = [requirement_of(line), *map(Requirement, _required_by(line) if is_wheel(line) else ())]
    return [each.url for each in wanted if each.url]


def _required_by(wheel: str) -> list[str]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            (entry,) = (each for each in archive.infolist() if re.fullmatch(_METADATA, each.filename, re.I))
            if entry.file_size > limits.CONFIG_BYTES:
                raise ValueError("its METADATA is too large")
            headers = BytesHeaderParser().parsebytes(archive.read(entry))
            return [str(line) for line in headers.get_all("Requires-Dist", ())]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(error) from None


def _check_nothing_is_built(lines: Iterable[str]) -> None:
    """Refuses URLs, which pip builds outside the sandbox even when limited to wheels. It blocks."""
    if url := next((url for line in lines for url in urls_of(line)), None):
        problem = f"to install {without_credentials(url[:2000])[:200]} could run its code outside the sandbox"
        raise RoostError("invalid_input", f"{problem}; put its wheel in the blueprint, or use --runtime docker")


def check_met(lines: Iterable[str], runtime: str) -> None:
    """Raises unless Roost's own Python meets the requirements. It blocks."""
    if unmet := [line for line in lines if not _is_met(requirement_of(line), "", set())]:
        fix = f"use --runtime process, or install them beside Roost: {shlex.join([sys.executable, '-m', 'pip'])}"
        problem = f"the {runtime} runtime shares Roost's own Python, which lacks what the blueprint requires"
        raise RoostError("invalid_input", f"{problem}; {fix} install {shlex.join(unmet)}")


def _is_met(wanted: Requirement, extra: str, seen: set[str]) -> bool:
    if (wanted.marker and not wanted.marker.evaluate({"extra": extra})) or str(wanted) in seen:
        return True
    seen.add(str(wanted))
    try:
        found = metadata.distribution(wanted.name)
    except metadata.PackageNotFoundError:
        return False
    needs = ((Requirement(line), wanted_extra) for wanted_extra in wanted.extras for line in found.requires or ())
    return wanted.specifier.contains(found.version, prereleases=True) and all(_is_met(*need, seen) for need in needs)


async def install(lines: Sequence[str], folder: str, environ: Mapping[str, str], *, only_wheels: bool) -> None:
    """Installs the requirements in `folder`, which appears complete or not at all."""
    passed = {
        name: value
        for name, value in environ.items()
        if name.startswith(_INSTALLER_VARIABLES) or name.lower().endswith("_proxy")
    }
    variables, draft = for_programs(environ) | passed, f"{folder}.{new_id('draft')}"
    try:
        if only_wheels:
            await asyncio.to_thread(_check_nothing_is_built, lines)
        installer = await asyncio.to_thread(_installer, variables.get("PATH", os.defpath))
        await to_the_end(asyncio.to_thread(_make_draft, folder, draft))
        options = ["--quiet", "--target", draft]
        if only_wheels:
            options += ["--only-binary", ":all:"]
        await _run([*installer, *options, "--", *lines], draft, variables)
        await to_the_end(asyncio.to_thread(folders.publish, draft, folder))
    except OSError as error:
        raise file_error(error, "install the blueprint's requirements", "run `roost doctor`") from None
    finally:
        await to_the_end(asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True))


def _make_draft(folder: str, draft: str) -> None:
    for leftover in glob.glob(f"{glob.escape(folder)}.draft*"):
        shutil.rmtree(leftover, ignore_errors=True)
    os.makedirs(draft)


def _installer(path: str) -> list[str]:
    if uv := shutil.which("uv", path=":".join(entry for entry in path.split(":") if entry.startswith("/"))):
        return [uv, "pip", "install", "--python", sys.executable, "--link-mode", "copy"]
    if pip := next(_pips(), None):
        return [sys.executable, "-I", *pip, "install", "--no-input", "--disable-pip-version-check"]
    raise RoostError("unavailable", "the blueprint has requirements, and there is neither uv nor pip; install one")


def _pips() -> Iterator[list[str]]:
    """Yields the ways to run pip. A virtual environment may have none, but its Python keeps a wheel of pip."""
    if find_spec("pip"):
        yield ["-m", "pip"]
    for folder in (sysconfig.get_config_var("WHEEL_PKG_DIR"), f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled"):
        yield from ([f"{wheel}/pip"] for wheel in glob.glob(f"{glob.escape(folder or '/nonexistent')}/pip-*.whl"))


async def _run(command: list[str], directory: str, environ: Mapping[str, str]) -> None:
    process = await subprocesses.start(command, environ, cwd=directory, stderr=asyncio.subprocess.STDOUT)
    try:
        output, _ = await asyncio.wait_for(process.communicate(), limits.INSTALL_S)
    except TimeoutError:
        problem = f"installing the blueprint's requirements took over {limits.INSTALL_S} s"
        raise RoostError("timed_out", f"{problem}; check the package index, and try again") from None
    finally:
        await subprocesses.end(process)
    if process.returncode:
        last = "\n".join(output.decode(errors="replace").strip().splitlines()[-_LAST_LINES:])
        details = without_credentials(last[-10_000:])[-1500:]
        fix = "mend them, or the installer's package index"
        code: Code = "disk_full" if "No space left on device" in details else "invalid_blueprint"
        raise RoostError(code, f"the blueprint's requirements could not be installed; {fix}:\n{details}")
