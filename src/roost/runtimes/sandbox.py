"""The `sandbox` runtime: a process under bubblewrap, with the system read-only and namespaces of its own."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from roost.core.errors import BlockedError
from roost.core.paths import holds
from roost.core.text import one_line
from roost.home.isolation.mounts import installation
from roost.link.worker_config import WorkerConfig
from roost.runtimes.process import ProcessRuntime

_NIX_STORE = "/nix/store"
# Only these are mounted, so that no socket under /run, /var or /tmp, and nobody's home, can be reached.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys"),
    *(_NIX_STORE, "/nix/var/nix/profiles", "/run/current-system"),  # NixOS has its programs only in these
)
_ROOT_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_NAMESPACES = ("--unshare-all", "--new-session", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")
_OR_DOCKER = "or use --runtime docker"
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")  # on since Ubuntu 24.04
_APPARMOR_REMEDY = (
    "sudo apt install bubblewrap apparmor-profiles"
    " && sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/"
    " && sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)

_verified: set[str] = set()  # the bubblewraps that have passed their trial run


class SandboxRuntime(ProcessRuntime):
    """Runs each worker under bubblewrap."""

    _wrapper_processes = 2  # bubblewrap itself, and the init of the new namespace

    def _wrapper(self, worker_config: WorkerConfig) -> list[str]:
        return command(worker_config)


def command(worker_config: WorkerConfig) -> list[str]:
    """Returns the bubblewrap command that goes before the worker's own."""
    return [bubblewrap(worker_config.path), *_flags(worker_config)]


def _flags(worker_config: WorkerConfig) -> list[str]:
    arguments = [*_NAMESPACES, *_system(), "--perms", "1777", "--tmpfs", "/tmp"]
    for path in (*worker_config.hidden, *_ROOT_SECRETS):
        if _is_system(path) and os.path.exists(path):
            arguments += ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", "/dev/null", path]
    if worker_config.network:
        resolver = os.path.realpath("/etc/resolv.conf")  # often a link into /run
        arguments += ["--share-net", "--ro-bind-try", resolver, resolver]
    links = dict(_launchers(worker_config.program, worker_config)) if worker_config.program else {}
    needed = installation() | {path for real in links.values() for path in _installation_of(real)}
    needed = {
        path
        for path in needed
        if not (any(holds(path, hidden) for hidden in worker_config.hidden) or _visible(path, worker_config))
    }
    for path in sorted(needed):
        if not any(holds(other, path) for other in needed - {path}):
            arguments += ["--ro-bind-try", path, path]
    shown = set(needed)
    for found, real in (*_nix_profiles(worker_config), *links.items()):
        if not (_visible(found, worker_config) or any(holds(path, found) for path in shown)):
            arguments += ["--symlink", real, found]
            shown.add(found)
    for mount in worker_config.mounts:
        arguments += ["--bind" if mount.writable else "--ro-bind", mount.source, mount.target]
    return [*arguments, "--remount-ro", "/", "--chdir", "/", "--"]


def bubblewrap(path: str) -> str:
    """Returns the system's bubblewrap, or else the one on `path`, after a trial run. Raises BlockedError."""
    if sys.platform != "linux":
        raise BlockedError("the sandbox needs Linux; use --runtime docker")
    if not (candidates := [found for each in (os.defpath, path) if (found := shutil.which("bwrap", path=each))]):
        raise BlockedError(f"the sandbox needs bubblewrap; install it (apt install bubblewrap), {_OR_DOCKER}")
    if verified := next((found for found in candidates if found in _verified), None):
        return verified
    errors = []
    for found in dict.fromkeys(candidates):
        flags = _flags(WorkerConfig(runtime="sandbox", idle_seconds=0, outputs="/"))
        trial = subprocess.run([found, *flags, "/bin/sh", "-c", ":"], capture_output=True, env={})
        if not trial.returncode:
            _verified.add(found)
            return found
        errors.append(one_line(trial.stderr.decode(errors="replace"), 300))
    raise BlockedError(f"bubblewrap does not work here ({errors[0]}); {_remedy(errors[0])}, {_OR_DOCKER}")


def _remedy(error_text: str) -> str:
    if "Unknown option" in error_text:
        return "install version 0.5 or later"
    with contextlib.suppress(OSError):
        if _APPARMOR_SWITCH.read_text().strip() == "1":
            return f"AppArmor restricts user namespaces, so load Ubuntu's profile for it with `{_APPARMOR_REMEDY}`"
    return "allow unprivileged user namespaces"


def _system() -> Iterator[str]:
    for path in _SYSTEM:
        yield from ("--symlink", os.readlink(path), path) if os.path.islink(path) else ("--ro-bind-try", path, path)


def _nix_profiles(worker_config: WorkerConfig) -> Iterator[tuple[str, str]]:
    """Yields each folder on the PATH that is a link into the Nix store, such as ~/.nix-profile/bin, and its target."""
    for entry in worker_config.path.split(":"):
        if entry.startswith("/") and holds(_NIX_STORE, real := os.path.realpath(entry)):
            yield os.path.normpath(entry), real


def _launchers(program: str, worker_config: WorkerConfig, depth: int = 2) -> Iterator[tuple[str, str]]:
    """Yields a program and its interpreter, each as found on the PATH and as resolved. Either may be in the home."""
    if not (depth and (found := shutil.which(program, path=worker_config.path)) and found.startswith("/")):
        return
    real = os.path.realpath(found)
    if any(mount.writable and holds(mount.source, path) for mount in worker_config.mounts for path in (found, real)):
        return  # the agent must not control what is mounted for it
    yield found, real
    with open(real, "rb") as file:
        first_line = file.readline(256)
    if first_line.startswith(b"#!") and (words := os.fsdecode(first_line[2:]).split()):
        yield from _launchers(words[-1] if words[0].endswith("/env") else words[0], worker_config, depth - 1)


def _installation_of(real: str) -> list[str]:
    """Returns the paths that a program needs in order to run."""
    packages, is_package, _ = real.partition("/node_modules/")
    if is_package:
        return [f"{packages}/node_modules"]
    is_interpreter = os.path.basename(real).startswith(("node", "python"))
    return [real, f"{os.path.dirname(os.path.dirname(real))}/lib"] if is_interpreter else [real]


def _visible(path: str, worker_config: WorkerConfig) -> bool:
    shown = _is_system(path) and not any(holds(hidden, path) for hidden in worker_config.hidden if hidden != "/")
    return shown or any(holds(mount.target, path) for mount in worker_config.mounts)


def _is_system(path: str) -> bool:
    return any(holds(top, path) for top in _SYSTEM)
