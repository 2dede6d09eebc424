"""What an isolated agent sees of the host. These functions block.

Everything is mounted at the path that it has outside, so a path means the same to the model, the worker and the user.
"""

import glob
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import roost
from roost.config.containers import DockerConfig
from roost.core.classes import ClassName
from roost.core.errors import RoostError
from roost.core.logins import LOGIN_MARK, SETTINGS_FILES, with_workspace
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.packages import packages_of
from roost.home.agent.skills import find_skills, paths_read_for
from roost.home.layout import AgentFiles, Home
from roost.link.worker_config import Container, Mount

_MAX_LINKS = 40  # as many as Linux follows


def check_isolation(home: Home, agent_id: str, resolved: ResolvedSpec) -> None:
    """Refuses a mount that exposes too much, and one that lets the agent change what the host reads."""
    spec, root = resolved.spec, _root(resolved)
    files, extra = _files(home, agent_id, resolved), [_parse(mount) for mount in spec.mounts]
    for mount in extra:
        if not os.path.exists(mount.source):
            raise RoostError("invalid_input", f"mounts: {mount.source} does not exist; create it, or leave it out")
        if mount.writable and not spec.runtime_traits.shares_disk:
            fix = "leave out :rw to give it a copy, or add a volume with pod_template under [kubernetes]"
            raise RoostError("invalid_input", f"mounts: a pod cannot write to {mount.source} on this machine; {fix}")
    if not _is_an_agents_own(home, agent_id, resolved):
        check_showable(home, resolved, root)
    for mount in extra:
        check_showable(home, resolved, mount.source)
    if os.path.realpath(root) != root:
        raise RoostError("invalid_input", f"{root} now leads through a link; set the agent's directory again")
    configuring = _read_by_the_host(home, files, resolved)
    given = {mount.partition(":")[0]: parsed for mount, parsed in zip(spec.mounts, extra, strict=True)}
    for place in writable_places(resolved):
        sources = (path for path, mount in given.items() if not (mount.writable and mount.source == place))
        for path in (*configuring, *sources):
            if _leads_through(path, place):
                fix = f"move it out of {place}, or use --worktree"
                raise RoostError("invalid_input", f"the agent could change {path}, which Roost reads for it; {fix}")
        for variable in ("PYTHONPATH", "LD_LIBRARY_PATH"):
            entries = os.environ.get(variable, "").split(":")
            if any(entry.startswith("/") and _leads_through(entry, place) for entry in entries):
                fix = "unset it and run `roost down`, or use --worktree"
                raise RoostError("invalid_input", f"Roost loads code from {place}, by way of {variable}; {fix}")


def check_showable(home: Home, resolved: ResolvedSpec, path: str) -> None:
    """Refuses a path that contains the user's home, or that overlaps with Roost's."""
    users_home = os.path.realpath(resolved.environ.get("HOME") or "/")
    if holds(path, home.path) or holds(path, users_home) or holds(path, home.sockets):
        raise RoostError("invalid_input", f"{path} holds your home or Roost's, which isolation hides; name less")
    if holds(home.path, path) or holds(home.sockets, path):
        raise RoostError("invalid_input", f"{path} is in Roost's home, which isolation hides; name another place")


def shown_to(home: Home, agent_id: str, resolved: ResolvedSpec) -> list[Mount]:
    """Returns the agent's `mounts`, and read-only mounts of its tools, skills, blueprint and class file."""
    spec, files = resolved.spec, _files(home, agent_id, resolved)
    shown = [] if spec.program else [home.tools, files.tools, *spec.tool_files]
    if resolved.blueprint:
        shown += filter(None, (*resolved.blueprint.folders, packages_of(home, resolved)))
    if not spec.program:
        places = [home.skills, files.skills, *spec.skills]
        shown += [os.path.dirname(skill.path) for skill in find_skills(places, LastGoodCopy(files.kept))]
    if spec.kind_traits.program == "class":
        source = ClassName.parse(spec.program or "").source
        if source.startswith("/") and not any(_leads_through(source, place) for place in writable_places(resolved)):
            shown.append(source)
    return [*map(_parse, spec.mounts), *(Mount(os.path.realpath(path), path) for path in shown if os.path.exists(path))]


def mounts_for(home: Home, agent_id: str, resolved: ResolvedSpec) -> list[Mount]:
    """Returns all the mounts of an isolated worker on this machine, each directory before what is in it."""
    spec, root, files = resolved.spec, _root(resolved), _files(home, agent_id, resolved)
    mounts = [Mount(root, root, spec.approval != "readonly"), Mount(files.home, files.home, True)]
    mounts += [Mount(files.outputs, files.outputs), *shown_to(home, agent_id, resolved)]
    # The host runs what is in these: Roost's own code, and the hooks and filters of the user's repository.
    its_own = root if _is_an_agents_own(home, agent_id, resolved) else None
    writable = writable_places(resolved)
    repositories = [f"{place}/.git" for place in writable if place != its_own]
    if resolved.tree:
        repositories.append(resolved.tree.repo)
    for path in (*map(os.path.realpath, installation()), *repositories):
        mounts += [mount for place in writable for mount in _read_only_mounts(place, path)]
    return sorted({mount.target: mount for mount in mounts}.values(), key=lambda mount: mount.target.split("/"))


def container_for(resolved: ResolvedSpec, config: DockerConfig) -> Container:
    spec = resolved.spec
    return Container(
        image=spec.image,
        memory_limit=spec.memory_limit.lower(),
        cpus=spec.cpus,
        max_processes=spec.max_processes,
        config=config,
        environ=resolved.engine_environ,
        requirements=resolved.blueprint.requirements if resolved.blueprint else (),
    )


def installation() -> set[str]:
    """Returns the directories of Roost and of its Python."""
    given = {sys.prefix, sys.base_prefix, os.path.dirname(roost.__file__)}
    given |= {entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))}
    if os.path.islink(sys.executable):  # it may lead through a prefix of another name
        interpreter = os.path.join(os.path.dirname(sys.executable), os.readlink(sys.executable))
        given.add(os.path.dirname(os.path.dirname(interpreter)))
    return given | set(map(os.path.realpath, given))


def trusted_path(resolved: ResolvedSpec) -> str:
    """Returns the creator's PATH for use on the host, without the folders that the agent could put a program in."""
    places = writable_places(resolved)
    entries = (entry for entry in resolved.host_environ.get("PATH", os.defpath).split(":") if entry.startswith("/"))
    # Never empty, which would mean the current directory.
    return (
        ":".join(entry for entry in entries if not any(_leads_through(entry, place) for place in places)) or "/usr/bin"
    )


def prepare_home(home: Home, files: AgentFiles, profile: str | None, root: str) -> None:
    """Creates the agent's private home, if missing, from its profile's skeleton, where a person may have logged in."""
    os.makedirs(files.outputs, exist_ok=True)
    if os.path.isdir(files.home):
        return
    temporary = f"{files.home}.draft"
    shutil.rmtree(temporary, ignore_errors=True)
    if profile and os.path.isdir(skeleton := f"{home.skeletons}/{profile}"):
        shutil.copytree(skeleton, temporary, symlinks=True, ignore=_special_files, copy_function=partial(_copy, root))
        # A login may have been saved during the copy. Without the mark, the worker is sure to put in a whole one.
        Path(temporary, LOGIN_MARK).unlink(missing_ok=True)
    os.makedirs(temporary, mode=0o700, exist_ok=True)
    os.rename(temporary, files.home)


def _copy(root: str, source: str, target: str) -> None:
    shutil.copy2(source, target)
    if source.endswith(SETTINGS_FILES) and b"{workspace}" in (content := Path(source).read_bytes()):
        Path(target).write_bytes(with_workspace(source, content, root))


def _leads_through(path: str, place: str) -> bool:
    """Whether whoever can write to `place` can change where `path` leads, at any hop of any link."""
    at, ahead, links = "/", path.split("/")[::-1], 0
    while ahead:
        if holds(place, at := os.path.normpath(os.path.join(at, ahead.pop()))):
            return True
        if links < _MAX_LINKS and os.path.islink(at):
            target, links = os.readlink(at), links + 1
            ahead += target.split("/")[::-1]
            at = "/" if target.startswith("/") else os.path.dirname(at)
    return False


def _special_files(directory: str, names: list[str]) -> list[str]:
    kinds = os.path.isfile, os.path.isdir, os.path.islink
    return [name for name in names if not any(kind(f"{directory}/{name}") for kind in kinds)]


def _read_only_mounts(writable: str, path: str) -> Iterator[Mount]:
    """Yields mounts that make a path read-only.

    Each directory above it becomes a mount too, so it cannot be renamed.
    """
    if not holds(writable, path) or not os.path.lexists(path):
        return
    if os.path.realpath(path) != path:
        raise RoostError("invalid_input", f"{path} leads through a link, so it cannot be protected; remove that link")
    yield Mount(path, path)
    while holds(writable, path := os.path.dirname(path)) and path != writable:
        yield Mount(path, path, True)


def _read_by_the_host(home: Home, files: AgentFiles, resolved: ResolvedSpec) -> list[str]:
    """Returns the paths that the host reads to configure the agent. Any of them may be a link to somewhere else."""
    spec = resolved.spec
    single = [home.config, home.mcp_config, files.data_dir, files.mcp_config, files.prompt, files.memory, files.history]
    single += filter(None, (files.chats, spec.system_prompt_file, spec.mcp_file))
    if spec.runtime_traits.engine == "container_engine":  # the engine's settings and images say what it runs
        single += (value for value in resolved.engine.values() if value.startswith("/"))
    folders = [home.profiles, home.tools, files.tools, *spec.tool_files]
    inside = (path for folder in folders for path in glob.glob(f"{glob.escape(folder)}/*"))
    return [*single, *folders, *inside, *paths_read_for([home.skills, files.skills, *spec.skills])]


def _is_an_agents_own(home: Home, agent_id: str, resolved: ResolvedSpec) -> bool:
    """Whether Roost made the agent's root directory, for the agent or for an ancestor."""
    owner, name = os.path.split(_root(resolved))
    is_in_the_home = os.path.dirname(owner) == os.path.dirname(home.agent_dir(agent_id))
    is_its_own = owner in (home.agent_dir(agent_id), resolved.spec.data_dir, resolved.parents_data)
    return name in ("workspace", "worktree") and (is_its_own or bool(resolved.parents_data and is_in_the_home))


def writable_places(resolved: ResolvedSpec) -> list[str]:
    return [_root(resolved), *(mount.source for mount in map(_parse, resolved.spec.mounts) if mount.writable)]


def places_on_host(resolved: ResolvedSpec, path: str) -> list[tuple[str, str]]:
    """Maps a path that the agent can write to the host: pairs of a folder that it cannot leave and a host path."""
    mounts, path = [mount for mount in map(_parse, resolved.spec.mounts) if mount.writable], os.path.normpath(path)
    places = [*((mount.source, mount.target) for mount in mounts), (_root(resolved), _root(resolved))]
    return [
        (os.path.dirname(source), source) if path == target else (source, source + path.removeprefix(target))
        for source, target in places
        if holds(target, path)
    ]


def _parse(mount: str) -> Mount:
    source, *rest = mount.split(":")
    mode = rest.pop() if rest and rest[-1] in ("ro", "rw") else "ro"
    if len(rest) > 1 or not (target := rest[0] if rest else source).startswith("/"):
        raise RoostError("invalid_input", f"mounts: {mount[:200]!r} is not PATH[:INSIDE][:rw], with absolute paths")
    return Mount(os.path.realpath(source), os.path.normpath(target), mode == "rw")


def _files(home: Home, agent_id: str, resolved: ResolvedSpec) -> AgentFiles:
    return home.files(agent_id, resolved.spec.data_dir, resolved.parents_data)


def _root(resolved: ResolvedSpec) -> str:
    assert resolved.root
    return resolved.root
