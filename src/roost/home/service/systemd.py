"""A systemd user unit."""

import contextlib
import os
import re
import shlex
from collections.abc import Mapping

from roost.home.service.manager import MARK, ask, run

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
