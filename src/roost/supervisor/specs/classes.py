"""The spec of a Python agent, and what its worker is told of it."""

import os

from msgspec.structs import replace

from roost.core.classes import ClassName
from roost.core.errors import RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.home.layout import Home
from roost.link.hosting import PythonClass


def checked(spec: Spec, *, is_new_program: bool) -> Spec:
    """Blocks. Nothing is imported here: the class is first looked for in its worker."""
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


def located(resolved: ResolvedSpec) -> ClassName:
    wanted = ClassName.parse(resolved.spec.program or "")
    if wanted.is_file and resolved.blueprint:
        return wanted._replace(source=os.path.normpath(os.path.join(resolved.blueprint.folders[0], wanted.source)))
    return wanted


def made_from(home: Home, agent_id: str, name: str, resolved: ResolvedSpec) -> PythonClass:
    spec, pinned, wanted = resolved.spec, resolved.blueprint, located(resolved)
    nearest = os.path.dirname(wanted.source) if wanted.is_file else None if pinned else spec.dir
    search = (resolved.environ | spec.env).get("PYTHONPATH", "").split(":")
    folders = nearest, *(pinned.folders if pinned else ()), *(entry for entry in search if entry.startswith("/"))
    if wanted.is_file and not (pinned or spec.runtime_traits.shares_disk):  # its neighbours came with the directory
        folders += (spec.dir,)
    return PythonClass(
        name=name,
        runtime=spec.runtime,
        folders=tuple(dict.fromkeys(filter(None, folders))),
        params=pinned.params if pinned else spec.params,
        components=pinned.components if pinned else {},
        data_dir=home.data_of(agent_id, spec),
        secrets=tuple(secret for secret in spec.secrets if not secret.startswith("aws:")),
    )
