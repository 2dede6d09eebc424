"""Turns an unpacked snapshot into the spec and files of a new agent, and lists what that agent would do."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from roost.archives import format
from roost.archives.format import Damaged, Manifest
from roost.config.mcp_variables import variables_of
from roost.core import events as e
from roost.core import runtimes
from roost.core.errors import RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec, change, fields_where, is_inline, unenforced_limits, with_implied, with_paths
from roost.core.timing import described
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.mcp_servers import peek_at_servers
from roost.home.agent.tool_files import ToolFiles
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.system.disk import sync
from roost.workspaces import places, portable, untracked_files


def fields_for(manifest: Manifest, given: Mapping[str, Any], notes: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the new agent's fields, and separately the fields that name archived files. It blocks."""
    if refused := given.keys() & {"data_dir", "base", "blueprint"}:
        raise RoostError("invalid_input", f"{min(refused)}: a restored agent's comes from the snapshot; leave it out")
    stored = {"memory": "shared", **manifest.spec}  # as it was for every agent, before there was a choice
    try:
        spec = change(Spec(), {k: v for k, v in stored.items() if k not in fields_where(in_snapshot="nothing")})
    except RoostError as error:
        raise Damaged(f"its spec is not valid ({error.message})") from None
    if given.get("kind", spec.kind) != spec.kind:
        raise RoostError("invalid_input", f"an agent's kind cannot change from {spec.kind}; leave that out")
    omitted = _omitted_fields(manifest, spec, given)
    if spec.setup and "dir" not in given:
        notes.append(f"its setup is left out, since that is for a worktree, which --dir gives: {spec.setup}")
    fields = {name: getattr(spec, name) for name in Spec.__struct_fields__ if name not in omitted}
    if absent := [mount for mount in fields.get("mounts", ()) if not os.path.exists(mount.partition(":")[0])]:
        fields["mounts"] = [mount for mount in spec.mounts if mount not in absent]
        notes.append(f"mounts that are not on this machine are left out: {', '.join(absent)}")
    named = {name: fields.pop(name) for name in fields_where(in_snapshot="files") if fields.get(name)}
    params = {"params": spec.params | given["params"]} if isinstance(given.get("params"), dict) else {}
    return {**fields, "worktree": "dir" in given, **with_implied(given), **params}, named


def _omitted_fields(manifest: Manifest, spec: Spec, given: Mapping[str, Any]) -> list[str]:
    """Returns the fields that are not taken from the snapshot: they come from elsewhere, or would be refused."""
    runtime = given.get("runtime", spec.runtime)
    names = [*given, *fields_where(in_snapshot="nothing"), *unenforced_limits(str(runtime))]
    if spec.kind_traits.runs_in_worker:
        names += fields_where(needs="builtin")
    if not runtimes.traits_of(str(runtime)).isolated:
        names += fields_where(needs="isolation")
    if "dir" not in given:
        names += fields_where(needs="worktree")
    if "system_prompt" in given:
        names.append("system_prompt_file")
    if manifest.blueprint:
        names += manifest.blueprint.rendered
    return names


def blueprint_folders(manifest: Manifest, unpacked: str) -> list[str]:
    count = manifest.blueprint.folders if manifest.blueprint else 0
    return [f"{unpacked}/{format.BLUEPRINTS}/{number}" for number in range(count)]


def as_it_was_given(resolved: ResolvedSpec, manifest: Manifest, given: Mapping[str, Any]) -> ResolvedSpec:
    """Restores the record of which fields a person set, since only those override the blueprint.

    Restoring had to give nearly every field, which marked them all as set.
    """
    if not (resolved.blueprint and (origin := manifest.blueprint)):
        return resolved
    pinned = replace(resolved.blueprint, given=tuple(sorted({*origin.given, *given} & {*resolved.blueprint.given})))
    allow = [*resolved.spec.allow, *(() if "allow" in given else origin.approved)]
    return replace(resolved, blueprint=pinned, spec=change(resolved.spec, {"allow": allow}))


def located(named: Mapping[str, Any], data_dir: str) -> dict[str, Any]:
    """Returns the fields that name archived files, with their paths moved into `data_dir`."""

    def relocate(path: str) -> str:
        if not (format.is_plain(path) and path.startswith(f"{format.NAMED}/")):
            raise Damaged(f"its spec names {path[:200]!r}, which is outside it")
        return f"{data_dir}/{path}"

    for name, value in named.items():  # `with_paths` skips values that look like JSON
        if name != "mcp_config" and any(map(is_inline, [value] if isinstance(value, str) else value)):
            raise Damaged(f"its {name} is no path")
    return with_paths(named, relocate)


def move_in(
    home: Home, agent_id: str, resolved: ResolvedSpec, manifest: Manifest, unpacked: str, encrypted: list[str]
) -> ResolvedSpec:
    """Moves the unpacked files into the new agent's directories, and returns its updated spec. It blocks."""
    files, tree = home.files(agent_id, None), resolved.tree
    for section in (format.DATA, format.OUTPUTS, format.WORKSPACE):
        os.makedirs(f"{unpacked}/{section}", exist_ok=True)
    top = tree.path if tree else files.workspace
    with portable.preserved(top, [*encrypted, *(f"{path}/.git" for path in (tree.submodules if tree else ()))]):
        if tree:
            _clear_checkout(top)
        for section, destination in (
            (format.DATA, files.data_dir),
            (format.OUTPUTS, files.outputs),
            (format.WORKSPACE, top),
        ):
            os.makedirs(destination, exist_ok=True)
            for name in os.listdir(f"{unpacked}/{section}"):
                os.rename(f"{unpacked}/{section}/{name}", f"{destination}/{name}")
            sync(destination)
            sync(os.path.dirname(destination))
    if resolved.spec.kind_traits.program == "class" and os.path.isdir(state := f"{unpacked}/{format.STATE}"):
        os.makedirs(files.home, exist_ok=True)
        os.rename(state, home.data_of(agent_id, replace(resolved.spec, data_dir=None)))
        sync(files.home)
    subdir = (tree and tree.subdir) or manifest.subdir
    directory = os.path.normpath(f"{top}/{subdir}")
    if os.path.realpath(directory) != directory or not os.path.isdir(directory):
        raise RoostError("invalid_input", f"{subdir} is not a folder in the snapshot; give the repository's top")
    if tree:
        untracked_files.copy_files(tree.checkout or top, top, tree.copied)
        tree = replace(tree, base=manifest.base or tree.base, subdir=subdir)
    spec = replace(resolved.spec, dir=directory, data_dir=None, base=tree and tree.base)
    return replace(resolved, spec=spec, tree=tree, root=top if spec.isolated else None)


def _clear_checkout(top: str) -> None:
    for name in set(os.listdir(top)) - {".git"}:
        path = f"{top}/{name}"
        if os.path.isdir(path) and not os.path.islink(path):
            places.delete_directory(path)
        else:
            os.unlink(path)


def prospects(home: Home, agent_id: str, resolved: ResolvedSpec) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Returns what the agent's settings would run, and what it would be granted. It blocks."""
    spec, files = resolved.spec, home.files(agent_id, None)
    servers = [] if spec.program else peek_at_servers(home, files, spec)
    commands = [
        f"{s.name}: {s.url or shlex.join([*(f'{k}={v}' for k, v in s.env.items()), s.command, *s.args])}"
        for s in servers
    ]
    would_run = {name: [value] for name in ("program", "image", "setup", "check") if (value := getattr(spec, name))}
    would_run["mcp"] = commands
    if resolved.blueprint:
        would_run |= {"blueprint": [resolved.blueprint.id], "requirement": list(resolved.blueprint.requirements)}
    would_run["tool_files"] = (
        [] if spec.program else list(ToolFiles.find(home, files, spec, LastGoodCopy(files.kept)).paths())
    )
    granted: dict[str, list[str]] = {
        "runtime": [spec.runtime],
        "network": ["on" if spec.has_network or not spec.isolated else "off"],
        "allow_hosts": list(spec.allow_hosts),
        "host_network": ["on"] if spec.host_network else [],
        "approval": [spec.approval],
        "model": [spec.model] if spec.model else [],
        "fallback": list(spec.fallback),
        "aws_profile": [spec.aws_profile] if spec.aws_profile else [],
        "allow": list(spec.allow),
        "secrets": list(spec.secrets),
        "variables": sorted({grant.variable for grant in resolved.grants} | variables_of(servers)),
        "mounts": list(spec.mounts),
        "env": [f"{name}={value}" for name, value in spec.env.items()],
    }
    return would_run, granted


def pending(db: Queries, agent_id: str) -> dict[str, list[str]]:
    """Returns the agent's queued messages and schedules, as text."""
    return {
        "queued": [db.data_at(message.seq, e.MessageQueued).text for message in db.open_messages(agent_id)],
        "schedules": [f"{described(s.timing.cron, s.timing.every)}: {s.text}" for s in db.schedules(agent_id)],
    }
