"""The images of the tests' cluster, as archives that containerd imports.

`roost image build` makes the worker's, which is cached until its steps or dependencies change. Each cluster lays the
working tree's source over that copy.
"""

import fcntl
import hashlib
import importlib.util
import io
import json
import marshal
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from components import INSTALLED, component
from docker_engine import BASE_IMAGE, private_engine
from roost.config.containers import USER
from roost.runtimes.docker import recipe

IMAGE = "localhost/roost:test"
STALE_IMAGE = "localhost/roost:stale"  # as if another version had built it
PAUSE_IMAGE = "localhost/pause:test"

_CHECKED_BY_NOBODY = (1).to_bytes(4, "little") + bytes(8)  # in a .pyc: unchecked, so any hash will do


def built_image():
    inputs = recipe.whole_steps(BASE_IMAGE, USER), component("debian", "root.tar").stat().st_mtime
    archive = INSTALLED.with_name("images") / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}.tar"
    archive.parent.mkdir(exist_ok=True)
    with archive.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            in_memory = "/dev/shm" if shutil.disk_usage("/dev/shm").free > 2**32 else None
            with private_engine(under=in_memory) as engine, tempfile.TemporaryDirectory() as home:
                Path(home, "config.toml").write_text('[docker]\nnetwork = "host"\n')
                command = [sys.executable, "-m", "roost", "image", "build", IMAGE, "--base", BASE_IMAGE]
                subprocess.run(command, env=engine.env | {"ROOST_HOME": home}, stdout=sys.stderr, check=True)
                engine.docker("save", "--output", archive.with_suffix(".part"), IMAGE)
            archive.with_suffix(".part").rename(archive)
    return archive


def write_images(built, stream):
    with (
        tarfile.open(built) as saved,
        tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 16, copybufsize=1 << 16) as archive,
    ):
        (manifest,) = json.load(saved.extractfile("manifest.json"))
        config, layers = json.load(saved.extractfile(manifest["Config"])), manifest["Layers"]
        for layer in layers:
            entry = saved.getmember(layer)
            archive.addfile(entry, saved.extractfile(entry))
        source = recipe.SOURCE.lstrip("/")
        stale = {f"{source}/.wh.stamp-{recipe.stamp()}": b""}
        pause = {"architecture": config["architecture"], "os": "linux", "rootfs": {"type": "layers", "diff_ids": []}}
        pause["config"] = {"Entrypoint": ["/catatonit", "-P"]}
        images = [
            _extend(archive, STALE_IMAGE, config, layers, stale),
            _extend(archive, IMAGE, config, layers, {f"{source}/{name}": data for name, data in _working_tree()}),
            _extend(archive, PAUSE_IMAGE, pause, [], {"catatonit": Path("/usr/bin/catatonit").read_bytes()}),
        ]
        _add(archive, "manifest.json", json.dumps(images).encode())


def _working_tree():
    yield ".wh..wh..opq", b""  # hides what the layers below have here
    for name, content in recipe.whole_source():
        yield name, content
        if name.endswith(".py") and "/shipped/" not in name:
            code = marshal.dumps(compile(content, f"{recipe.SOURCE}/{name}", "exec", dont_inherit=True))
            cached = Path(name).with_name("__pycache__") / f"{Path(name).stem}.{sys.implementation.cache_tag}.pyc"
            yield str(cached), importlib.util.MAGIC_NUMBER + _CHECKED_BY_NOBODY + code


def _extend(archive, tag, config, layers, files):
    """Adds an image with one more layer, and gives its entry in the manifest."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as writing:
        for name, content in files.items():
            _add(writing, name, content)
    digest = hashlib.sha256(layer.getvalue()).hexdigest()
    rootfs = {"type": "layers", "diff_ids": [*config["rootfs"]["diff_ids"], f"sha256:{digest}"]}
    _add(archive, f"{digest}.tar", layer.getvalue())
    _add(archive, f"{digest}.json", json.dumps(config | {"rootfs": rootfs, "history": []}).encode())
    return {"Config": f"{digest}.json", "RepoTags": [tag], "Layers": [*layers, f"{digest}.tar"]}


def _add(archive, name, content):
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))
