"""The rules for what a spec may ask for, given its kind and runtime. Some of them read the disk, and so block."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from roost.config.profiles import Profile, scope_of
from roost.core import environ as variables
from roost.core import models
from roost.core.classes import ClassName
from roost.core.environ import Environ
from roost.core.errors import RoostError, UnpricedError
from roost.core.resolved_spec import Grant, ResolvedSpec
from roost.core.spec import Spec, change, fields_where, unenforced_limits, with_paths
from roost.home.files import read_prompt
from roost.home.isolation.mounts import trusted_path
from roost.home.layout import Home
from roost.providers.prices import program_key
from roost.system import extras

_BY_SNAPSHOT = "move it with `roost snapshot` and `roost restore --runtime`"

Fields = Mapping[str, Any]


def for_hosted(spec: Spec, fields: Fields, *, is_new: bool) -> Spec:
    """Refuses the fields that Roost cannot enforce on another program, and drops their defaults."""
    only_builtin = fields_where(needs="builtin")
    for name in only_builtin:
        if fields.get(name) is not None:
            raise RoostError("invalid_input", f"{name} is only for built-in agents; use the program's own flags")
    if spec.approval == "readonly":
        raise RoostError(
            "invalid_input", "Roost cannot keep another program read-only; use the program's own flags for that"
        )
    if is_new:  # the config's defaults for these were meant for the built-in agent
        return change(spec, {**dict.fromkeys(only_builtin), "model": fields.get("model")})
    return spec


def resolve_class(spec: Spec, old: ResolvedSpec | None, fields: Fields, environ: Environ) -> ResolvedSpec:
    """Resolves the spec of a Python agent."""
    if old and "program" not in fields:
        return replace(old, spec=_checked_class(spec, is_new_program=False))
    return ResolvedSpec(_checked_class(spec, is_new_program=True), None, variables.for_classes(environ))


def resolve_command(
    spec: Spec, old: ResolvedSpec | None, fields: Fields, environ: Environ, profile: Profile | None
) -> ResolvedSpec:
    """Resolves the spec of a terminal or ACP agent, with grants for the keys that its profile names."""
    has_screen = spec.kind_traits.has_screen
    if spec.model and not (has_screen and profile and profile.model_args):
        raise RoostError("invalid_input", "Roost cannot choose this program's model; use its own flags or config")
    if fields.get("team"):
        extras.require("mcp", "a team")
        if has_screen and not (profile and profile.team_args):
            raise RoostError("invalid_input", "team: this program's profile has no team_args; add them, or use --acp")
    if old and "program" not in fields:
        return replace(old, spec=spec)
    plain, secrets = profile.granted(environ) if profile else ({}, {})
    grants = (Grant(variable, scope_of(plain), models.key_id(secret)) for variable, secret in sorted(secrets.items()))
    return ResolvedSpec(spec, None, variables.for_programs(environ) | plain, tuple(grants))


def with_runtime(resolved: ResolvedSpec, old: ResolvedSpec | None, fields: Fields, environ: Environ) -> ResolvedSpec:
    """Adds what its runtime needs: the directory that it may write, how to reach its engine, and a safe PATH."""
    spec, runtime = resolved.spec, resolved.spec.runtime_traits
    check_enforceable(spec, fields)
    root = old.root if old and old.root and "dir" not in fields else spec.dir
    if not runtime.engine:
        engine = {}
    elif old and "runtime" not in fields:
        engine = old.engine
    else:
        engine = variables.for_cluster(environ) if runtime.engine == "cluster" else variables.for_engine(environ)
    # A program that the agent has planted outlasts a change of its spec, so PATH is only ever narrowed.
    host_path = old.host_path if old else None
    resolved = replace(resolved, root=root if spec.isolated else None, engine=engine, host_path=host_path)
    return replace(resolved, host_path=trusted_path(resolved)) if spec.isolated else resolved


def check_enforceable(spec: Spec, fields: Fields) -> None:
    for name in unenforced_limits(spec.runtime):
        if fields.get(name) is None:
            continue
        if spec.runtime_traits.engine == "cluster":
            raise RoostError("invalid_input", f"{name} cannot be set for one pod; use the kubelet's podPidsLimit")
        raise RoostError("invalid_input", f"{name} is for a container; add --runtime docker")
    if not spec.isolated and (fields.get("network") is False or fields.get("mounts")):
        raise RoostError("invalid_input", "network and mounts are for isolation; add --runtime sandbox or docker")
    if not spec.isolated and fields.get("allow_hosts"):
        raise RoostError("invalid_input", "allow_hosts is for isolation; add --runtime sandbox or docker")


def check_runtime_change(old: ResolvedSpec, new: ResolvedSpec, agent_dir: str) -> None:
    """Refuses a change that the agent's files could not follow. Only a directory of its own goes to a volume."""
    if old.tree and new.spec.isolated != old.spec.isolated:
        raise RoostError(
            "invalid_input", f"runtime: an agent with a worktree cannot enter or leave isolation; {_BY_SNAPSHOT}"
        )
    was_here, is_here = old.spec.runtime_traits.shares_disk, new.spec.runtime_traits.shares_disk
    if not was_here and not is_here and new.root != old.root:
        raise RoostError("invalid_input", "dir: its workspace is on its volume, and stays there; create another")
    if was_here and not is_here and os.path.dirname(new.root or "") != agent_dir:
        raise RoostError("invalid_input", f"runtime: a pod cannot work in {new.spec.dir}; {_BY_SNAPSHOT}")
    if not was_here and is_here and old.parents_data:
        raise RoostError("invalid_input", f"runtime: a child works on its parent's volume; {_BY_SNAPSHOT}")


def with_real_paths(home: Home, agent_id: str, spec: Spec, fields: Fields, *, is_new: bool) -> Spec:
    """Checks the paths that were given, resolves their links, and fills in the default workspace."""
    for name, value in fields.items():
        with_paths({name: value}, partial(_check_absolute, name))
    if spec.system_prompt_file and (is_new or "system_prompt_file" in fields):
        read_prompt(spec.system_prompt_file)
    if spec.data_dir and "data_dir" in fields:
        if os.path.lexists(spec.data_dir) and not os.path.isdir(spec.data_dir):
            raise RoostError("invalid_input", f"data_dir: {spec.data_dir[:500]} is not a directory; name another")
        spec = replace(spec, data_dir=os.path.realpath(spec.data_dir))
    if spec.dir is None and spec.worktree is True:
        raise RoostError("invalid_input", "worktree: give dir too, a directory in the repository")
    if spec.dir is None:
        spec = replace(spec, worktree=False)
        return replace(spec, dir=home.files(agent_id, spec.data_dir).workspace)
    if "dir" not in fields:
        return spec
    if not os.path.isdir(spec.dir):
        problem = "is not a directory" if os.path.exists(spec.dir) else "does not exist"
        raise RoostError("invalid_input", f"the directory {spec.dir[:500]} {problem}; create it, or name another")
    return replace(spec, dir=os.path.realpath(spec.dir))


def unpriced(resolved: ResolvedSpec) -> RoostError:
    """Builds the error for a spending cap on an agent whose cost cannot be known."""
    program, endpoint = resolved.spec.program, resolved.endpoint
    name = endpoint.name if endpoint else program_key(program or "")
    fix = f'put [prices."{name}"] in config.toml, with input and output in USD per million tokens (0 if it is free)'
    if resolved.spec.kind_traits.program == "class" and not endpoint:
        fix = f"have it call self.spent() for each message, with 0 if that is free; or {fix}"
    if not (resolved.metered or endpoint):
        if_free = f'if it is free, give [prices."{name}"] an input and output of 0'
        fix = f"it reports no usage, so lift the cap; or, {if_free}"
    return UnpricedError(f"a cap on spending cannot hold while the cost of {name} is unknown; {fix}")


def keyless_fallbacks(resolved: ResolvedSpec) -> list[str]:
    """Warns of each fallback for which there was no key when the spec was resolved."""
    return [
        f"the fallback {one.name} is skipped until there is a key for {one.base_url}; "
        f"export {' and '.join(filter(None, (one.key_env, *one.header_variables)))}, then run `roost up`"
        for one in resolved.fallbacks
        if one.lacked_key
    ]


def _check_absolute(field: str, path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise RoostError("invalid_input", f"{field}: {path[:200]!r} must be an absolute path")
    return path


def _checked_class(spec: Spec, *, is_new_program: bool) -> Spec:
    """Checks a Python agent's spec and resolves its file's path. Blocks. The class is only imported in its worker."""
    if spec.model:
        raise RoostError("invalid_input", "a Python agent chooses its own model; give it one with --param")
    if spec.isolated and spec.data_dir:
        raise RoostError("invalid_input", "data_dir: in isolation that is in its private home; use --mounts for more")
    wanted = ClassName.parse(spec.program or "")
    if not (is_new_program and wanted.is_file) or (spec.blueprint and not os.path.isabs(wanted.source)):
        return spec
    if not (os.path.isabs(wanted.source) and os.path.isfile(wanted.source)):
        raise RoostError("invalid_input", f"program: there is no file {wanted.source[:500]}; give its whole path")
    return replace(spec, program=str(wanted._replace(source=os.path.realpath(wanted.source))))
