"""A launchd agent."""

import os
import plistlib
import shlex
import time
from collections.abc import Callable, Mapping

from roost.home.service.manager import MARK, ask, run
from roost.system import macos

_SETTLE_S = 5.0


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
            _settle(self.is_active)

    def disable(self) -> None:
        if self._described() is not None:
            run(self._environ, "launchctl", "bootout", self._target)
            _settle(lambda: self._described() is None)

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


def _settle(done: Callable[[], bool]) -> None:
    """Waits briefly for a condition, since launchctl returns before launchd has acted."""
    deadline = time.monotonic() + _SETTLE_S
    while not done() and time.monotonic() < deadline:
        time.sleep(0.1)
