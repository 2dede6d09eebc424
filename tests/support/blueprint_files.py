"""Blueprints, registries and wheels, written for one test."""

import contextlib
import json
import zipfile

import pytest

from roost import RoostError

# Says which version of the package `shout` it finds, and what it was given.
TOOL = '''
import contextlib
import json, os, roost

@roost.tool
def probe() -> str:
    """Look around."""
    import shout
    return f"{shout.VERSION} {json.loads(os.environ['ROOST_PARAMS'])}"
'''


def write(folder, public_id, body="", *, components=(), requirements=(), files=None):
    top = f"id = {json.dumps(public_id)}\ncomponents = {list(components)}\nrequirements = {list(requirements)}\n"
    for name, content in {"blueprint.toml": top + body, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def publish(registry, public_id, body="", **more):
    return write(registry / public_id.replace(":", "/"), public_id, body, **more)


def wheel(folder, name, version, requires=()):
    """Gives its file's name."""
    folder.mkdir(parents=True, exist_ok=True)
    file, info = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
    files = {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(folder / file, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD")))
    return file


def offline(roost):
    """Installers then find only the wheels in the folder that this gives."""
    (index := roost.outside / "wheels").mkdir()
    roost.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index), "UV_OFFLINE": "1", "UV_FIND_LINKS": str(index)}
    return index


@contextlib.contextmanager
def refused(code, *words):
    with pytest.raises(RoostError) as raised:
        yield
    error = raised.value
    assert error.code == code and all(word in error.message for word in words), (error.code, error.message, words)


def added(fleet):
    return [info.id for info in fleet.blueprints() if not info.shipped]
