"""Writes the build contexts that add a worker to an image. These functions block."""

import hashlib
import io
import re
import shlex
import sys
import sysconfig
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import IO

import roost
from roost.core.pinned import PACKAGES_IN_IMAGE
from roost.system import extras

PYTHON = "/opt/roost/venv/bin/python"  # on nobody's PATH, so the agent's own Python sees nothing of Roost's
SOURCE = "/opt/roost/source"
RELAY = f"{SOURCE}/roost/worker/relay.py"
LINK_SOCKET = "/tmp/.roost-link.sock"  # not on a mount, since no socket crosses one on Docker Desktop

# Prints the ABI of the image's first Python that is new enough, and its path.
PROBE = """
for python in python3 python python3.14 python3.13 python3.12 python3.11; do
    "$python" -c 'import sys, sysconfig; sys.version_info < (3, 11) and sys.exit(1)
print(sysconfig.get_config_var("SOABI"), sys.executable)' 2>/dev/null && exit
done
exit 1
"""

_WORKER_PACKAGES = ("core", "config", "system", "link", "home", "worker", "workspaces")
# Which of these it needs depends on the image's Python, which may not be the host's.
_DETECTORS = ("chardetng-py;python_version<'3.14'", "chardet;python_version>='3.14'")
_NEEDED = ("msgspec", "psutil", "pyghostty", "agent-client-protocol", *_DETECTORS)
# What a worker needs for each extra that it can use.
_FOR_EXTRAS: dict[extras.Extra, tuple[str, ...]] = {
    "mcp": ("mcp",),
    "documents": ("beautifulsoup4", "mammoth", "markdownify", "openpyxl", "pillow", "pypdfium2", "python-pptx"),
}
_MODULE_OF = {"pillow": "PIL", "python-pptx": "pptx"}  # where it is not the distribution's name

_DOCKERFILE = """FROM {base}
USER 0:0
COPY dependencies /opt/roost/
RUN ["/bin/sh", "/opt/roost/dependencies.sh"]
COPY worker /opt/roost/
RUN ["/bin/sh", "/opt/roost/worker.sh"]
"""

_GIT = """
if ! command -v git >/dev/null; then
    if command -v apt-get >/dev/null; then
        apt-get update && apt-get install -y --no-install-recommends git ca-certificates
        apt-get install -y --no-install-recommends git-lfs git-crypt || true
        rm -rf /var/lib/apt/lists/*
    elif command -v apk >/dev/null; then
        apk add --no-cache git
        apk add --no-cache git-lfs git-crypt || true
    else
        dnf install -y git
        dnf install -y git-lfs || true
    fi
    git --version
fi
"""

# Copies that do not load here (built for a newer C library, say) are replaced by pip's.
_DEPENDENCIES = """
cd /opt/roost
python=$(cat python)
"$python" -m venv --without-pip venv
site=$(echo venv/lib/python*/site-packages)
printf '/opt/roost/source\\n/opt/roost/packages\\n' >"$site/roost.pth"
emulator=", pyghostty"
if ! "$python" -c 'import os; os.confstr("CS_GNU_LIBC_VERSION")' 2>/dev/null; then
    echo "This image has no glibc, as Alpine has none, so it can host every kind of agent but terminal agents."
    emulator=
    for list in needed.txt ranges.txt; do [ ! -e $list ] || sed -i '/^pyghostty/d' $list; done
fi
if ! venv/bin/python -B -c "import msgspec, psutil, acp$emulator$(cat modules.txt)" 2>/dev/null; then
    rm -rf packages
    installer=$python
    "$python" -m pip --version || { "$python" -m venv installer && installer=installer/bin/python; }
    fetch() { "$installer" -m pip install --no-cache-dir --no-compile --target packages "$@"; }
    # The versions that the host has may not exist for this Python or platform.
    fetch -c versions.txt $(cat needed.txt) || { [ -e ranges.txt ] && fetch -r ranges.txt; } || exit 1
    rm -rf installer
fi
venv/bin/python -m compileall -qq -j0 packages || true
# Python tools may use what the image has, which comes after Roost's own.
"$python" -c 'import site
for path in site.getsitepackages(): print(f"import site; site.addsitedir({path!a})")' >>"$site/roost.pth"
"""

# Mounts keep their paths, so the way to one may lead through a home of the image's.
_WORKER = """
/opt/roost/venv/bin/python -m compileall -q /opt/roost/source
/opt/roost/venv/bin/python -c 'import roost.worker.server'
grep -q '^[^:]*:[^:]*:{uid}:' /etc/passwd || echo 'roost:x:{uid}:{gid}::/tmp:/bin/sh' >>/etc/passwd
grep -q '^[^:]*:[^:]*:{gid}:' /etc/group || echo 'roost:x:{gid}:' >>/etc/group
printf '\\n[safe]\\n\\tdirectory = *\\n' >>/etc/gitconfig
chmod a+x /root /home/* 2>/dev/null || true
mkdir -p /tmp && chmod 1777 /tmp
"""

# An image for another platform is built without a container to probe first.
_FIND_PYTHON = f"""
found=$({PROBE}) || {{ echo "the base image needs Python 3.11 or later on its PATH"; exit 1; }}
echo "${{found#* }}" >/opt/roost/python
"""

_COMMAND = f"""
mkdir /opt/roost/bin
printf '#!/bin/sh\\nexec {PYTHON} -I -m roost "$@"\\n' >/opt/roost/bin/roost
chmod a+rx /opt/roost/bin /opt/roost/bin/roost
{PYTHON} -c 'import roost.api.daemon'
"""

_REQUIREMENTS_DOCKERFILE = """FROM {base}
COPY wanted /opt/roost/wanted/
RUN ["/bin/sh", "/opt/roost/wanted/install.sh"]
"""

_INSTALL = """set -e
cd /opt/roost
python=$(cat python)
pip="-m pip"
if ! "$python" -c 'import pip' 2>/dev/null; then  # the wheel that it would make one from will do
    bundled=$("$python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')/ensurepip/_bundled
    for wheel in "$bundled"/pip-*.whl /usr/share/python-wheels/pip-*.whl; do
        [ ! -f "$wheel" ] || pip=$wheel/pip
    done
fi
"$python" $pip install --quiet --no-cache-dir --disable-pip-version-check --target {target} -- {lines}
chmod -R a+rX {target}
rm -rf wanted
"""


def tag_with(tag: str, requirements: Sequence[str]) -> str:
    """Returns the tag of the image that adds these requirements to the image `tag`."""
    return f"{tag}-{hashlib.sha256(repr((_REQUIREMENTS_DOCKERFILE, _INSTALL, requirements)).encode()).hexdigest()[:20]}"


def write_requirements(file: IO[bytes], base: str, requirements: Sequence[str]) -> None:
    """Writes the context of a layer with a blueprint's requirements. The image's own Python installs them."""
    wheels = {path: f"wanted/{n}/{Path(path).name}" for n, path in enumerate(requirements) if path.startswith("/")}
    lines = shlex.join(f"./{wheels[line]}" if line in wheels else line for line in requirements)
    with tarfile.open(fileobj=file, mode="w") as archive:
        _add(archive, "Dockerfile", _REQUIREMENTS_DOCKERFILE.format(base=base).encode())
        _add(archive, "wanted/install.sh", _INSTALL.format(target=PACKAGES_IN_IMAGE, lines=lines).encode())
        for path, name in wheels.items():
            _add(archive, name, Path(path).read_bytes())
    file.seek(0)


def tag_for(base_id: str, uid: int, gid: int, *, with_git: bool) -> str:
    """Returns the tag of a worker's image, which changes with everything that goes into the image."""
    recipe = (base_id, uid, gid, with_git, _DOCKERFILE, _GIT, _DEPENDENCIES, _WORKER, _versions(_needed()), stamp())
    return f"localhost/roost-worker:{hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]}"


@cache
def stamp() -> str:
    """Returns a hash of the code that a worker runs."""
    return hashlib.sha256(repr(list(_source(_WORKER_PACKAGES))).encode()).hexdigest()[:12]


def write_context(file: IO[bytes], base: str, probed: str, uid: int, gid: int, *, with_git: bool) -> None:
    """Writes the context of a worker's image. `probed` is what PROBE printed in the base image."""
    abi, _, python = probed.partition(" ")
    needed = _needed()
    texts = _steps(base, uid, gid, needed, _GIT if with_git else "") | {"dependencies/python": python}
    _pack(file, texts, _source(_WORKER_PACKAGES), needed if abi == sysconfig.get_config_var("SOABI") else ())


def write_whole_context(file: IO[bytes], base: str, uid: int) -> None:
    """Writes the context of an image for a cluster. It has all of Roost, so that it can run a supervisor too."""
    _pack(file, whole_steps(base, uid), whole_source(), _all_needed() if sys.platform == "linux" else ())


def whole_steps(base: str, uid: int) -> dict[str, str]:
    """Returns the Dockerfile and scripts of an image for a cluster, by their paths in the context."""
    texts = _steps(base, uid, uid, _all_needed(), _FIND_PYTHON + _GIT)
    texts["Dockerfile"] += f"USER {uid}:{uid}\n"
    texts["dependencies/ranges.txt"] = "\n".join(_requirements())
    texts["worker/worker.sh"] += _COMMAND
    return texts


def whole_source() -> Iterator[tuple[str, bytes]]:
    """Yields all of Roost's files, by their paths under SOURCE."""
    yield from _source(["."])
    yield f"stamp-{stamp()}", b""


def _steps(base: str, uid: int, gid: int, needed: tuple[str, ...], first: str) -> dict[str, str]:
    provided = {_MODULE_OF.get(name, name) for name in needed}
    optional = (module for modules in extras.MODULES.values() for module in modules if module in provided)
    return {
        "Dockerfile": _DOCKERFILE.format(base=base),
        "dependencies/dependencies.sh": "set -e\n" + first + _DEPENDENCIES,
        "dependencies/modules.txt": "".join(f", {module}" for module in optional),
        "dependencies/needed.txt": "\n".join(needed),
        "dependencies/versions.txt": _versions(needed),
        "worker/worker.sh": "set -e\n" + _WORKER.format(uid=uid, gid=gid),
    }


def _pack(
    file: IO[bytes], texts: Mapping[str, str], source: Iterable[tuple[str, bytes]], copied: tuple[str, ...]
) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, text in texts.items():
            _add(archive, name, text.encode())
        for name, content in source:
            _add(archive, f"worker/source/{name}", content)
        for name, content in _installed_files(copied):
            _add(archive, f"dependencies/packages/{name}", content)
    file.seek(0)


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))


def _source(packages: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    package = Path(roost.__file__).parent
    for path in sorted({package / "__init__.py", *(each for name in packages for each in (package / name).rglob("*"))}):
        if path.is_file() and "__pycache__" not in path.parts:
            yield str(path.relative_to(package.parent)), path.read_bytes()


def _installed_files(needed: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    for distribution in _distributions(needed).values():
        for name in distribution.files or ():
            if not {"..", "/", "__pycache__"} & set(name.parts) and (path := Path(name.locate())).is_file():
                yield str(name), path.read_bytes()


def _versions(needed: tuple[str, ...]) -> str:
    return "".join(f"{name}=={each.version}\n" for name, each in sorted(_distributions(needed).items()))


def _needed() -> tuple[str, ...]:
    """Returns the distributions that a worker needs, with those of the extras that this installation has."""
    return (*_NEEDED, *(name for extra, names in _FOR_EXTRAS.items() if extras.has(extra) for name in names))


def _all_needed() -> tuple[str, ...]:
    return tuple(line if line in _DETECTORS else re.split(r"[^\w.-]", line)[0] for line in _requirements())


def _requirements() -> list[str]:
    """Returns Roost's own requirements, and those of the extras that are installed here."""
    lines = (line for extra in (None, *filter(extras.has, extras.MODULES)) for line in extras.requirements(extra))
    return [*(line for line in lines if not line.startswith("chardet")), *_DETECTORS]


@cache
def _distributions(needed: tuple[str, ...]) -> dict[str, metadata.Distribution]:
    """Returns these distributions and their dependencies.

    Those for other platforms are not installed, so are skipped.
    """
    found: dict[str, metadata.Distribution] = {}
    wanted = list(needed)
    seen = set(wanted)
    while wanted:
        name, *extras = re.findall(r"[\w.-]+", wanted.pop())
        try:
            distribution = found[re.sub(r"[_.-]+", "-", name).lower()] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        for requirement in distribution.requires or ():
            only_for = re.findall(r"""extra\s*==\s*["']([^"']+)""", requirement)
            named = re.match(r"[\w.-]+\s*(\[[^]]*])?", requirement)
            if named and named[0] not in seen and (not only_for or set(only_for) & set(extras)):
                seen.add(named[0])
                wanted.append(named[0])
    return found
