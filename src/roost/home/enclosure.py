"""What an isolated agent sees of the host. These functions block.

Everything is mounted at the path that it has outside, so a path means the same to the model, the worker and the user.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from roost.core.errors import RoostError
from roost.core.events import Setup
from roost.core.plans import Mount
from roost.core.spec import is_inline
from roost.home.kept import Kept
from roost.home.layout import AgentFiles, Home
from roost.home.skills import find_skills


def check_enclosure(home: Home, agent_id: str, setup: Setup) -> None:
    """Refuses a mount that holds too much, and one that gives the agent a say over what the host reads."""
    spec, root, users_home = setup.spec, _root(setup), os.path.realpath(setup.environ.get("HOME") or "/")
    files, extra = _files(home, agent_id, setup), [_parse(mount) for mount in spec.mounts]
    for mount in extra:
        if not os.path.exists(mount.source):
            raise RoostError("invalid_input", f"mounts: {mount.source} does not exist; create it, or leave it out")
    its_own = root in (files.workspace, files.worktree) or setup.parents_data
    for path in (*(() if its_own else [root]), *(mount.source for mount in extra)):
        if holds(path, home.path) or holds(path, users_home) or holds(path, home.sockets):
            raise RoostError("invalid_input", f"{path} holds your home or Roost's, which isolation hides; name less")
        if holds(home.path, path) or holds(home.sockets, path):
            raise RoostError("invalid_input", f"{path} is in Roost's home, which isolation hides; name another place")
    if os.path.realpath(root) != root:
        raise RoostError("invalid_input", f"{root} now leads through a link; set the agent's directory again")
    configuring = [files.data_dir, *_read_by_the_host(setup)]
    given = {mount.partition(":")[0]: parsed for mount, parsed in zip(spec.mounts, extra, strict=True)}
    for place in writable_places(setup):
        sources = (path for path, mount in given.items() if not (mount.writable and mount.source == place))
        for path in (*configuring, *sources):
            if any(holds(place, step) for step in _way_to(path)):
                fix = f"move it out of {place}, or use --worktree"
                raise RoostError("invalid_input", f"the agent could change {path}, which Roost reads for it; {fix}")


def mounts_for(home: Home, agent_id: str, setup: Setup) -> list[Mount]:
    spec, root, files = setup.spec, _root(setup), _files(home, agent_id, setup)
    mounts = [Mount(root, root, spec.approval != "readonly"), Mount(files.home, files.home, True)]
    mounts += [Mount(files.outputs, files.outputs), *map(_parse, spec.mounts)]
    shown = [] if spec.program else [home.tools, files.tools, *spec.tool_files]
    if not spec.program:
        places = [home.skills, files.skills, *spec.skills]
        shown += [os.path.dirname(skill.path) for skill in find_skills(places, Kept(files.kept))]
    mounts += [Mount(os.path.realpath(path), path) for path in shown if os.path.exists(path)]
    # The host runs what is in these: Roost's own code, and the hooks and filters of the user's repository.
    is_its_own = holds(home.path, root) or root == files.workspace
    for path in (*map(os.path.realpath, installation()), *([] if is_its_own else [f"{root}/.git"])):
        mounts += [mount for place in writable_places(setup) for mount in _locked(place, path)]
    return sorted({mount.target: mount for mount in mounts}.values(), key=lambda mount: mount.target.split("/"))


def installation() -> set[str]:
    """The directories of Roost and of its Python."""
    given = {sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(__file__))}
    given |= {entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))}
    if os.path.islink(sys.executable):  # it may lead through a prefix of another name
        interpreter = os.path.join(os.path.dirname(sys.executable), os.readlink(sys.executable))
        given.add(os.path.dirname(os.path.dirname(interpreter)))
    return given | set(map(os.path.realpath, given))


def trusted_path(setup: Setup) -> str:
    """The creator's PATH for the host to use, so without what the agent could put a program in."""
    places = writable_places(setup)
    entries = (entry for entry in setup.environ.get("PATH", os.defpath).split(":") if entry.startswith("/"))
    return ":".join(e for e in entries if not any(holds(place, step) for place in places for step in _way_to(e)))


def furnish(home: Home, files: AgentFiles, profile: str | None, root: str) -> None:
    """A new private home starts as a copy of its profile's skeleton, where a person may have logged in."""
    os.makedirs(files.outputs, exist_ok=True)
    if os.path.isdir(files.home):
        return
    draft = f"{files.home}.draft"
    shutil.rmtree(draft, ignore_errors=True)
    if profile and os.path.isdir(skeleton := f"{home.skeletons}/{profile}"):
        shutil.copytree(skeleton, draft, symlinks=True, ignore=_special_files, copy_function=partial(_copy, root))
    os.makedirs(draft, mode=0o700, exist_ok=True)
    os.rename(draft, files.home)


def _copy(root: str, source: str, target: str) -> None:
    """CLIs remember trust by path, and a skeleton cannot know that of a workspace to come."""
    shutil.copy2(source, target)
    if source.endswith((".json", ".toml")) and b"{workspace}" in (content := Path(source).read_bytes()):
        Path(target).write_bytes(content.replace(b"{workspace}", msgspec.json.encode(root)[1:-1]))


def _way_to(path: str) -> Iterator[str]:
    """Each directory that is passed through, as it really is."""
    while path != "/":
        yield os.path.realpath(path)
        path = os.path.dirname(path)


def _special_files(directory: str, names: list[str]) -> list[str]:
    kinds = os.path.isfile, os.path.isdir, os.path.islink
    return [name for name in names if not any(kind(f"{directory}/{name}") for kind in kinds)]


def _locked(writable: str, path: str) -> Iterator[Mount]:
    """Read-only, with each directory on the way a mount of its own, since those cannot be renamed."""
    if not holds(writable, path) or not os.path.lexists(path):
        return
    if os.path.realpath(path) != path:
        raise RoostError("invalid_input", f"{path} leads through a link, so it cannot be protected; remove that link")
    yield Mount(path, path)
    while holds(writable, path := os.path.dirname(path)) and path != writable:
        yield Mount(path, path, True)


def _read_by_the_host(setup: Setup) -> list[str]:
    spec = setup.spec
    config = spec.mcp_config if isinstance(spec.mcp_config, str) and not is_inline(spec.mcp_config) else None
    return [path for path in (spec.system_prompt_file, config, *spec.tool_files, *spec.skills) if path]


def writable_places(setup: Setup) -> list[str]:
    return [_root(setup), *(mount.source for mount in map(_parse, setup.spec.mounts) if mount.writable)]


def _parse(mount: str) -> Mount:
    source, *rest = mount.split(":")
    mode = rest.pop() if rest and rest[-1] in ("ro", "rw") else "ro"
    if len(rest) > 1 or not (target := rest[0] if rest else source).startswith("/"):
        raise RoostError("invalid_input", f"mounts: {mount[:200]!r} is not PATH[:INSIDE][:rw], with absolute paths")
    return Mount(os.path.realpath(source), os.path.normpath(target), mode == "rw")


def _files(home: Home, agent_id: str, setup: Setup) -> AgentFiles:
    return home.files(agent_id, setup.spec.data_dir, setup.parents_data)


def _root(setup: Setup) -> str:
    assert setup.root
    return setup.root


def holds(directory: str, path: str) -> bool:
    return f"{path}/".startswith(directory.rstrip("/") + "/")
