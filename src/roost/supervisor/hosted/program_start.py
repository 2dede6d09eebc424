"""Builds the frame that tells a worker to start an agent's program."""

import asyncio
import contextlib
import os
import zlib

import msgspec

from roost.config.profiles import Profile, command_for
from roost.core.classes import ClassName
from roost.core.errors import BlockedError, RoostError
from roost.core.logins import SavedLogin
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.credentials.keys import Keyring
from roost.home.files import ensure_directory
from roost.home.layout import Home
from roost.link.hosting import Open, PythonClass
from roost.link.worker_config import HOOK_SOCKET
from roost.store.rows import AgentRow
from roost.supervisor.workers.provisioner import Provisioner

# A running program cannot be told of these: when one changes, it is started again. Workers outlive an
# upgrade and keep a fingerprint of these, so a change to this list restarts every program at its next message.
_FIXED_AT_ITS_START = (
    *("program", "model", "dir", "data_dir", "env", "secrets", "blueprint", "params", "team"),
    *("runtime", "network", "mounts", "image", "memory_limit", "cpus", "max_processes"),
)


class MissingKeyError(BlockedError):
    """A key that the program was granted is not in the keyring."""


async def build_open_frame(
    agent: AgentRow, home: Home, keyring: Keyring, provisioner: Provisioner, profiles: dict[str, Profile]
) -> Open:
    resolved = agent.resolved
    spec = resolved.spec
    assert spec.dir
    secrets = {grant.variable: keyring.secret_for(grant) or "" for grant in resolved.grants}
    if missing := " and ".join(variable for variable, secret in secrets.items() if not secret):
        raise MissingKeyError(
            f"no key; export {missing} as when the agent was created, then run `roost up`", "authentication"
        )
    with contextlib.suppress(RoostError):  # the worker reports a directory that is not there
        await asyncio.to_thread(ensure_directory, home, agent.id, spec)
    if is_a_class := spec.kind_traits.program == "class":
        argv, profile, profiles = [str(_located_class(resolved))], None, {}
    else:
        argv, profile = command_for(spec.program or "", spec.kind, profiles)
    login = await provisioner.login(agent.id, resolved)
    return Open(
        id=new_id("o"),
        fingerprint=fingerprint(resolved, login),
        kind=spec.kind,
        argv=argv,
        model=spec.model,
        resume=agent.session,
        profile=profile,
        profiles=profiles,
        dir=spec.dir,
        env=secrets | await provisioner.environment(agent.id, resolved),
        socket=HOOK_SOCKET if spec.isolated else home.hook_socket(agent.id),
        python=_python_class(home, agent.id, agent.name, resolved) if is_a_class else None,
        team=spec.team,
        worktree=resolved.tree.path if resolved.tree else None,
        login=login,
    )


def fingerprint(resolved: ResolvedSpec, login: SavedLogin | None) -> str:
    """Returns a checksum of the settings that a program is given only at its start."""
    settings = resolved.environ, [getattr(resolved.spec, name) for name in _FIXED_AT_ITS_START]
    return str(zlib.crc32(msgspec.json.encode(settings))) + (login.id if login else "")


def _located_class(resolved: ResolvedSpec) -> ClassName:
    """Returns a Python agent's class, with a file in a blueprint resolved to its stored path."""
    wanted = ClassName.parse(resolved.spec.program or "")
    if wanted.is_file and resolved.blueprint:
        return wanted._replace(source=os.path.normpath(os.path.join(resolved.blueprint.folders[0], wanted.source)))
    return wanted


def _python_class(home: Home, agent_id: str, name: str, resolved: ResolvedSpec) -> PythonClass:
    """Describes a Python agent's class for its worker: where to import from, and what to pass to it."""
    spec, pinned, wanted = resolved.spec, resolved.blueprint, _located_class(resolved)
    if wanted.is_file:
        nearest: str | None = os.path.dirname(wanted.source)
    else:
        nearest = None if pinned else spec.dir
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
