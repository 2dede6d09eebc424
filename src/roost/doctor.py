"""The checks of `roost doctor`, which inspect a home without starting its supervisor or changing anything."""

import asyncio
import os
import shutil
import sqlite3
import sys
from collections.abc import Callable, Mapping
from typing import Literal

from roost import __version__
from roost.config.config import Config
from roost.config.containers import KubernetesConfig
from roost.core import models
from roost.core.environ import for_cluster, for_engine
from roost.core.errors import BlockedError, RoostError
from roost.core.limits import MIB
from roost.core.views import Finding, Status, Token
from roost.credentials.aws import in_region
from roost.credentials.secrets_file import read_index
from roost.home.files import load_config
from roost.home.layout import Home
from roost.home.profiles import load_profiles
from roost.home.service.installation import Service
from roost.runtimes import cgroup, sandbox
from roost.runtimes.docker.engine import Engine
from roost.store import database
from roost.system import extras

Verdict = tuple[Literal["ok", "warning", "problem"], str]

_LOW_SPACE = 100 * MIB


def examine(
    environ: Mapping[str, str], status: Callable[[], Status | None], whoami: Callable[[], Token]
) -> list[Finding]:
    """Run every check. With ROOST_URL, only the connection and the token are checked."""
    if environ.get("ROOST_URL"):
        return _run({"supervisor": lambda: _supervisor(status()), "token": lambda: _token(whoami())})
    home = Home.of(environ)
    checks: dict[str, Callable[[], Verdict]] = {
        "roost": lambda: ("ok", f"{__version__}, Python {sys.version.split()[0]}, SQLite {sqlite3.sqlite_version}"),
        "extras": _extras,
        "home": lambda: _home(home),
        "config": lambda: _config(home),
        "database": lambda: _database(home),
        "supervisor": lambda: _supervisor(status()),
        "service": lambda: _service(environ),
        "model": lambda: _model(home, environ),
        "git": lambda: ("ok", git) if (git := shutil.which("git")) else ("warning", "not on PATH; install it"),
        "stopping": _stopping,
        "sandbox": lambda: _sandbox(home, environ),
        "docker": lambda: _docker(home, environ),
    }
    return _run(checks) + _kubernetes(home, environ)


def _run(checks: Mapping[str, Callable[[], Verdict]]) -> list[Finding]:
    findings = []
    for name, check in checks.items():
        try:
            findings.append(Finding(name, *check()))
        except (RoostError, OSError) as error:
            findings.append(Finding(name, "problem", str(error)))
    return findings


def _extras() -> Verdict:
    if missing := [extra for extra in extras.MODULES if not extras.has(extra)]:
        return "ok", f"without {', '.join(missing)}; if that is needed, {extras.advice(*missing)}"
    return "ok", ", ".join(extras.MODULES)


def _home(home: Home) -> Verdict:
    if not os.path.exists(home.path):
        return "ok", f"{home.path} will be created on first use"
    if not (os.path.isdir(home.path) and os.access(home.path, os.R_OK | os.W_OK | os.X_OK)):
        return "problem", f"{home.path} is not a directory that you can write to; point ROOST_HOME at one"
    home.check_sockets()
    free = shutil.disk_usage(home.path).free
    if free < _LOW_SPACE:
        return "problem" if free < MIB else "warning", f"only {free // MIB} MiB is free under {home.path}; free some"
    return "ok", f"{home.path}, with {free // MIB:,} MiB free"


def _config(home: Home) -> Verdict:
    load_config(home)
    load_profiles(home)
    return "ok", home.config if os.path.exists(home.config) else "none; the defaults apply"


def _database(home: Home) -> Verdict:
    if not os.path.lexists(home.database):
        return "ok", "none yet"
    database.check(home.database, thorough=True)
    return "ok", f"{home.database} passes SQLite's integrity check"


def _supervisor(status: Status | None) -> Verdict:
    if not status:
        return "ok", "not running; it starts when a command needs it"
    if status.version != __version__:
        return "warning", f"pid {status.pid} is still version {status.version}; run `roost restart`"
    if status.warnings:
        return "warning", f"running as pid {status.pid}, but {'; '.join(status.warnings)}"
    return "ok", f"running as pid {status.pid}" + (f", listening on {status.url}" if status.url else "")


def _token(token: Token) -> Verdict:
    return "ok", f"{token.name}, with the scope {token.scope}; for the other checks, run this on that machine"


def _service(environ: Mapping[str, str]) -> Verdict:
    try:
        found = Service(environ).status()
    except RoostError as error:
        return "ok", error.message
    if not found.installed:
        return "ok", "none, so after a reboot work waits for a command; see `roost service install`"
    if not found.active:
        return "warning", f"{found.name} is not active; see `roost service status`"
    return "ok", " ".join([f"{found.name} is active.", *found.notes])


def _model(home: Home, environ: Mapping[str, str]) -> Verdict:
    config = _usable_config(home)
    chosen = environ.get("ROOST_MODEL") or config.defaults.model
    try:
        model = chosen or models.default_model(config.providers, environ)
    except RoostError as error:
        return "warning", error.message
    endpoint = models.resolve(model, config.providers, environ)
    endpoint = in_region(endpoint, config.defaults, environ)
    if endpoint.aws and (endpoint.aws.profile or not endpoint.key_id):
        return "ok", f"{model} at {endpoint.base_url} (not contacted; credentials are looked up on first use)"
    is_stored = (index := read_index(home)) and endpoint.key_env in index.names
    if endpoint.key_env and not (endpoint.key_id or is_stored):
        return "warning", f"{model} needs {endpoint.key_env}, which is not set here"
    return "ok", f"{model} at {endpoint.base_url} (not contacted; `roost doctor --model` tries it)"


def _stopping() -> Verdict:
    """Say how reliably an agent's processes can be stopped on this system."""
    if cgroup.place_for("roost"):
        return "ok", "process trees are tracked by cgroup"
    if sys.platform == "linux":
        return "ok", "process trees are tracked by parentage and an environment tag"
    return "warning", "a daemon that starts a session of its own, and shows no environment, can outlive its agent here"


def _sandbox(home: Home, environ: Mapping[str, str]) -> Verdict:
    is_needed, path = _usable_config(home).defaults.runtime == "sandbox", environ.get("PATH", "")
    if not (is_needed or shutil.which("bwrap", path=f"{os.defpath}:{path}")):
        return "ok", "no bubblewrap, which only --runtime sandbox needs"
    try:
        return "ok", f"{sandbox.bubblewrap(path)} works"
    except BlockedError as error:
        return "problem" if is_needed else "warning", error.message


def _docker(home: Home, environ: Mapping[str, str]) -> Verdict:
    config = _usable_config(home)
    is_needed = config.defaults.runtime == "docker"
    try:
        engine = Engine.find(config.docker, _basics(environ) | for_engine(environ))
    except BlockedError:
        if is_needed:
            raise
        return "ok", "no Docker or Podman, which only --runtime docker needs"
    if not is_needed:
        return "ok", f"{engine.command} (not contacted)"
    return "ok", f"{engine.command} reaches an engine of version {asyncio.run(engine.traits()).version}"


def _kubernetes(home: Home, environ: Mapping[str, str]) -> list[Finding]:
    config = _usable_config(home)
    if config.defaults.runtime != "kubernetes" and config.kubernetes == KubernetesConfig():
        return [Finding("kubernetes", "ok", "not set up under [kubernetes], which only --runtime kubernetes needs")]
    from roost.runtimes.kubernetes import checkup

    async def ask() -> list[Finding]:
        findings = []
        try:
            async for name, verdict in checkup.examine(config, _basics(environ) | for_cluster(environ)):
                findings.append(Finding(name, *verdict))
        except BlockedError as error:
            findings.append(Finding("kubernetes", "problem", error.message))
        return findings

    return asyncio.run(ask())


def _basics(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in ("PATH", "HOME") if name in environ}


def _usable_config(home: Home) -> Config:
    try:
        return load_config(home)
    except RoostError:
        return Config()  # the config check reports the error
