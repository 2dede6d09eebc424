"""Builds the frame that tells a worker to start an agent's program."""

import asyncio
import contextlib
import os
import zlib
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from roost.config.profiles import Profile, command_for
from roost.core.classes import ClassName
from roost.core.errors import BlockedError, RoostError
from roost.core.hosts import HostList
from roost.core.logins import SavedLogin
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.credentials.keys import Keyring
from roost.home.files import ensure_directory
from roost.home.layout import Home
from roost.link.hosting import Open, PythonClass
from roost.link.tunnel_frames import KeyRoute
from roost.link.worker_config import HOOK_SOCKET
from roost.store.rows import AgentRow
from roost.supervisor.specs.key_routes import KeyRoutes
from roost.supervisor.workers.provisioner import Provisioner

# A running program cannot be told of these: when one changes, it is started again. Workers outlive an
# upgrade and keep a fingerprint of these, so a change to this list restarts every program at its next message.
_FIXED_AT_ITS_START = (
    *("program", "model", "dir", "data_dir", "env", "secrets", "blueprint", "params", "team"),
    *("runtime", "network", "mounts", "image", "memory_limit", "cpus", "max_processes"),
)
BEHIND_THE_GATEWAY = " gateway"  # ends the fingerprint of a program that has tokens


class MissingKeyError(BlockedError):
    """A key that the program was granted is not in the keyring."""


async def build_open_frame(
    agent: AgentRow,
    home: Home,
    keyring: Keyring,
    provisioner: Provisioner,
    profiles: dict[str, Profile],
    gateway: KeyRoutes | None,
) -> Open:
    """With `gateway`, the program gets a token in place of each provider's key."""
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
    env = secrets | await provisioner.environment(agent.id, resolved)
    env, routes = gateway.hide_keys(resolved, env) if gateway else (env, {})
    if profile and spec.uses_proxy and spec.allow_hosts:
        own = profiles[profile]
        env, profiles = own.quiet_env | env, profiles | {profile: replace(own, args=(*own.args, *own.quiet_args))}
    withheld = withheld_keys(resolved, routes)
    return Open(
        id=new_id("o"),
        fingerprint=fingerprint(resolved, login, uses_gateway=gateway is not None),
        kind=spec.kind,
        argv=argv,
        model=spec.model,
        resume=agent.session,
        profile=profile,
        profiles=profiles,
        dir=spec.dir,
        env={name: value for name, value in env.items() if name not in withheld},
        routes=routes,
        socket=HOOK_SOCKET if spec.isolated else home.hook_socket(agent.id),
        python=_python_class(home, agent.id, agent.name, resolved) if is_a_class else None,
        team=spec.team,
        worktree=resolved.tree.path if resolved.tree else None,
        login=login,
    )


def withheld_keys(resolved: ResolvedSpec, routes: Mapping[str, KeyRoute]) -> list[str]:
    """Returns the keys that an isolated program would inherit, but which the gateway cannot stand in for."""
    spec = resolved.spec
    given = {*spec.secrets, *spec.env, *(variable for route in routes.values() for variable in route.key_variables)}
    keys = (grant.variable for grant in resolved.grants if grant.variable.endswith("_KEY"))
    return [variable for variable in keys if variable not in given] if spec.isolated else []


def fingerprint(resolved: ResolvedSpec, login: SavedLogin | None, *, uses_gateway: bool) -> str:
    """Returns a checksum of the settings that a program is given only at its start."""
    spec = resolved.spec
    settings: list[object] = [resolved.environ, [getattr(spec, name) for name in _FIXED_AT_ITS_START]]
    if spec.uses_proxy:
        settings.append(HostList(spec.allow_hosts).loopback_ports)
    return f"{zlib.crc32(msgspec.json.encode(settings))}{login.id if login else ''}{BEHIND_THE_GATEWAY * uses_gateway}"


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
