"""The service managers that can run a home's launcher: systemd and launchd."""

import contextlib
import os
import plistlib
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.system import macos

MARK = "Written by `roost service install`, which overwrites changes."

_TIMEOUT_S = 30
_SETTLE_S = 5.0

_SYSTEMCTL = ("systemctl", "--user")

_UNIT = """\
# {mark}
[Unit]
Description=Roost, which supervises AI agents

[Service]
ExecStart={command}
{variables}
Restart=always
RestartSec=1
# The supervisor and its workers outlive this unit. `roost down` stops them.
KillMode=process
OOMPolicy=continue
# Each worker gets a cgroup under this one. Roost enables no controller here, so systemd can always start in it again.
Delegate=yes

[Install]
WantedBy=default.target
"""


class Manager(Protocol):
    """What Roost needs from a service manager."""

    kind: str
    name: str
    path: str

    def render(self, command: list[str], variables: Mapping[str, str]) -> str: ...

    def enable(self, *, start: bool) -> None: ...

    def disable(self) -> None:
        """Stop the launcher, while its file is still there."""

    def forget(self) -> None:
        """Tidy up once the file is gone."""

    def is_active(self) -> bool: ...

    def why_not_at_boot(self) -> str | None: ...

    def how_to_start(self) -> str: ...

    def access_needed(self) -> str | None:
        """Say what access a service has to be granted, although a command in a terminal has it."""


def run(environ: Mapping[str, str], *command: str) -> str:
    """Runs a command and returns its output. Raises RoostError with its error text."""
    try:
        done = subprocess.run(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except OSError as error:
        raise RoostError("unavailable", f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise RoostError("unavailable", f"{command[0]} did not answer in {_TIMEOUT_S} s") from None
    if done.returncode:
        error_text = one_line(done.stderr or done.stdout, 300) or f"exit code {done.returncode}"
        raise RoostError("unavailable", f"{command[0]} failed: {error_text}")
    return done.stdout.strip()


def ask(environ: Mapping[str, str], *command: str) -> str | None:
    """Runs a command and returns its output, or None if it failed."""
    try:
        return run(environ, *command)
    except RoostError:
        return None


class Systemd:
    """Runs the launcher as a systemd user unit."""

    kind = "systemd"

    def __init__(self, stem: str, user_dir: str, environ: Mapping[str, str]) -> None:
        config = environ.get("XDG_CONFIG_HOME", "")
        self._units = os.path.join(config if os.path.isabs(config) else f"{user_dir}/.config", "systemd/user")
        self._environ = environ
        self.name = f"{stem}.service"
        self.path = f"{self._units}/{self.name}"

    def render(self, command: list[str], variables: Mapping[str, str]) -> str:
        if re.search(r"""["'\\$\t\n]""", command[0]):  # systemd takes these in arguments only
            command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
        return _UNIT.format(
            mark=MARK,
            command=" ".join(_quoted(word.replace("$", "$$")) for word in command),
            variables="\n".join(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
        )

    def enable(self, *, start: bool) -> None:
        run(self._environ, *_SYSTEMCTL, "daemon-reload")
        run(self._environ, *_SYSTEMCTL, "enable", self.path)  # by path, as the manager's XDG_CONFIG_HOME may differ
        if start:
            ask(self._environ, *_SYSTEMCTL, "reset-failed", self.name)
            run(self._environ, *_SYSTEMCTL, "restart", self.name)

    def disable(self) -> None:
        run(self._environ, *_SYSTEMCTL, "stop", self.name)
        run(self._environ, *_SYSTEMCTL, "disable", self.name)

    def forget(self) -> None:
        with contextlib.suppress(OSError):  # still there if the manager could not be reached
            os.unlink(f"{self._units}/default.target.wants/{self.name}")
        ask(self._environ, *_SYSTEMCTL, "daemon-reload")

    def is_active(self) -> bool:
        return ask(self._environ, *_SYSTEMCTL, "is-active", self.name) is not None

    def why_not_at_boot(self) -> str | None:
        if ask(self._environ, "loginctl", "show-user", str(os.getuid()), "--property=Linger") != "Linger=yes":
            return "Without lingering it runs only while you are logged in; run `loginctl enable-linger`."
        if ask(self._environ, *_SYSTEMCTL, "is-enabled", self.name) is None:
            return "It is not enabled, so it will not start at boot; run `roost service install`."
        return None

    def access_needed(self) -> str | None:
        return None

    def how_to_start(self) -> str:
        return (
            f"In a login session, run `systemctl --user enable --now {shlex.quote(self.path)}`. "
            "Without systemd, have your init system or an @reboot line in your crontab run `roost up`."
        )


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t", "%": "%%"}
    return word if re.fullmatch(r"[\w/.:=-]+", word, re.ASCII) else f'"{word.translate(str.maketrans(escapes))}"'


class Launchd:
    """Runs the launcher as a launchd agent."""

    kind = "launchd"

    def __init__(self, stem: str, user_dir: str, environ: Mapping[str, str]) -> None:
        self.name = f"local.{stem}"
        self.path = f"{user_dir}/Library/LaunchAgents/{self.name}.plist"
        self._log = f"{user_dir}/Library/Logs/{self.name}.log"
        self._environ = environ
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.name}"

    def render(self, command: list[str], variables: Mapping[str, str]) -> str:
        agent = {
            "Label": self.name,
            "ProgramArguments": command,
            "EnvironmentVariables": dict(variables),
            "RunAtLoad": True,
            "KeepAlive": True,
            "AbandonProcessGroup": True,
            "ProcessType": "Interactive",  # or launchd would throttle every command that an agent runs
            "StandardErrorPath": self._log,
        }
        return plistlib.dumps(agent).decode().replace("<plist", f"<!-- {MARK} -->\n<plist", 1)

    def enable(self, *, start: bool) -> None:
        run(self._environ, "launchctl", "enable", self._target)
        if start:
            self.disable()  # launchd reads the file only when it loads it
            run(self._environ, "launchctl", "bootstrap", self._domain, self.path)
            _wait_until(self.is_active)

    def disable(self) -> None:
        if self._described() is not None:
            run(self._environ, "launchctl", "bootout", self._target)
            _wait_until(lambda: self._described() is None)

    def forget(self) -> None:
        """launchd keeps nothing but the file."""

    def is_active(self) -> bool:
        return "state = running" in (self._described() or "")

    def why_not_at_boot(self) -> str | None:
        return "launchd starts it when you log in, so after a reboot work waits until then."

    def how_to_start(self) -> str:
        command = f"launchctl bootstrap {self._domain} {shlex.quote(self.path)}"
        return f"While logged in at the screen, run `{command}`. {macos.BACKGROUND}"

    def access_needed(self) -> str | None:
        return f"For Roost or a project in {macos.PROTECTED}, {macos.disk_access()}."

    def _described(self) -> str | None:
        return ask(self._environ, "launchctl", "print", self._target)


def _wait_until(done: Callable[[], bool]) -> None:
    """Waits briefly for a condition, since launchctl returns before launchd has acted."""
    deadline = time.monotonic() + _SETTLE_S
    while not done() and time.monotonic() < deadline:
        time.sleep(0.1)
