"""What a worker is told in order to start an agent's program."""

import asyncio
import contextlib
import zlib

import msgspec

from roost.config.profiles import Profile, command_for
from roost.core.errors import BlockedError, RoostError
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.credentials.keys import Keyring
from roost.home.files import ensure_directory
from roost.home.layout import Home
from roost.link.hosting import Open
from roost.link.worker_config import HOOK_SOCKET
from roost.store.rows import AgentRow
from roost.supervisor.specs import classes
from roost.supervisor.workers.provisioner import Provisioner

# A running program cannot be told of these: when one changes, it is started again. Workers outlive an
# upgrade and keep a fingerprint of these, so a change to this list restarts every program at its next message.
_FIXED_AT_ITS_START = (
    *("program", "model", "dir", "data_dir", "env", "secrets", "blueprint", "params", "team"),
    *("runtime", "network", "mounts", "image", "memory_limit", "cpus", "max_processes"),
)


class NoKey(BlockedError):
    pass


async def opening_for(
    agent: AgentRow, home: Home, keyring: Keyring, provisioner: Provisioner, profiles: dict[str, Profile]
) -> Open:
    resolved = agent.resolved
    spec = resolved.spec
    assert spec.dir
    secrets = {grant.variable: keyring.secret_for(grant) or "" for grant in resolved.grants}
    if missing := " and ".join(variable for variable, secret in secrets.items() if not secret):
        raise NoKey(f"no key; export {missing} as when the agent was created, then run `roost up`", "authentication")
    with contextlib.suppress(RoostError):  # the worker reports a directory that is not there
        await asyncio.to_thread(ensure_directory, home, agent.id, spec)
    if is_a_class := spec.kind_traits.program == "class":
        argv, profile, profiles = [str(classes.located(resolved))], None, {}
    else:
        argv, profile = command_for(spec.program or "", spec.kind, profiles)
    return Open(
        id=new_id("o"),
        fingerprint=fingerprint(resolved),
        kind=spec.kind,
        argv=argv,
        model=spec.model,
        resume=agent.session,
        profile=profile,
        profiles=profiles,
        dir=spec.dir,
        env=secrets | await provisioner.environment(agent.id, resolved),
        socket=HOOK_SOCKET if spec.isolated else home.hook_socket(agent.id),
        python=classes.made_from(home, agent.id, agent.name, resolved) if is_a_class else None,
        team=spec.team,
        worktree=resolved.tree.path if resolved.tree else None,
    )


def fingerprint(resolved: ResolvedSpec) -> str:
    told = resolved.environ, [getattr(resolved.spec, name) for name in _FIXED_AT_ITS_START]
    return str(zlib.crc32(msgspec.json.encode(told)))
