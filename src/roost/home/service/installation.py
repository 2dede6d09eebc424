"""Installs, describes and removes a home's service."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from hashlib import sha256

import msgspec

from roost.core.environ import for_commands, for_supervisor
from roost.core.errors import RoostError
from roost.core.text import printable
from roost.home.files import read_text
from roost.home.layout import Home, file_error
from roost.home.service.manager import MARK, Launchd, Manager, Systemd
from roost.system.disk import write_whole

_MANAGERS: dict[str, Callable[[str, str, Mapping[str, str]], Manager]] = {"linux": Systemd, "darwin": Launchd}
# Of what commands inherit, the supervisor itself needs only these. Each agent has its creator's.
_SHARED_WITH_COMMANDS = {"PATH", "HOME", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "SSL_CERT_FILE", "SSL_CERT_DIR"}
_ABOUT_KEYS = (
    "No key is stored. After a reboot, agents that need one are blocked on authentication until a command such as "
    "`roost up` brings it."
)


class ServiceStatus(msgspec.Struct):
    """The state of a home's service, as `roost service` shows it."""

    manager: str
    name: str
    path: str
    installed: bool
    active: bool
    starts_at_boot: bool
    notes: list[str]


class Service:
    """The service of the home that the environment names."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        if sys.platform not in _MANAGERS:
            raise RoostError(
                "unavailable",
                f"a service needs systemd or launchd, and {sys.platform} has neither; have your init system or an "
                "@reboot line in your crontab run `roost up`",
            )
        self._home = Home.of(environ)
        user_dir = os.path.abspath(environ.get("HOME") or os.path.expanduser("~"))
        self._manager = _MANAGERS[sys.platform](_stem(self._home, user_dir), user_dir, environ)
        self._variables, self._withheld = _variables(environ)
        self.path = self._manager.path

    def text(self) -> str:
        """Returns the content of the service's file."""
        command = [os.path.abspath(sys.executable), "-P", "-m", "roost.home.service", self._home.path]
        for value in (*command, *self._variables.values(), self.path):
            if printable(value) != value:
                raise RoostError(
                    "invalid_input",
                    f"a service file cannot hold {value[:200]!r}; take out its control characters or non-UTF-8 bytes",
                )
        return self._manager.render(command, self._variables)

    def install(self, up: Callable[[], object] | None) -> ServiceStatus:
        """Writes and enables the service.

        Nothing is started without `up`, which starts the supervisor with the caller's keys: the launcher has none.
        """
        text = self.text()
        self._refuse_foreign_file()
        self._home.prepare()
        if up:
            up()
        self._write(text)
        notes = []
        try:
            self._manager.enable(start=up is not None)
        except RoostError as error:
            notes.append(error.message)
        found = self.status()
        withheld = [f"{name} holds a password, so it was left out." for name in self._withheld]
        found.notes = [*notes, *found.notes, *withheld, _ABOUT_KEYS]
        return found

    def status(self) -> ServiceStatus:
        manager = self._manager
        if not self._is_installed():
            return self._absent()
        active, boot_problem = manager.is_active(), manager.why_not_at_boot()
        how_to_start = None if active else manager.how_to_start()
        notes = [note for note in (how_to_start, boot_problem, manager.access_needed()) if note]
        return ServiceStatus(
            manager.kind,
            manager.name,
            self.path,
            installed=True,
            active=active,
            starts_at_boot=not boot_problem,
            notes=notes,
        )

    def uninstall(self) -> ServiceStatus:
        self._refuse_foreign_file()
        if not self._is_installed():
            return self._absent()
        notes = ["The supervisor and its workers were left alone; `roost down` stops them."]
        try:
            self._manager.disable()
        except RoostError as error:
            if self._manager.is_active():
                raise RoostError("unavailable", f"{error}; {self._manager.name} is still installed") from None
            notes += [error.message, "If the service was running, it goes on until the next reboot."]
        try:
            os.unlink(self.path)
        except OSError as error:
            raise file_error(error, f"remove {self.path}", "check its owner and permissions") from None
        self._manager.forget()
        return self._absent(*notes)

    def _absent(self, *notes: str) -> ServiceStatus:
        return ServiceStatus(self._manager.kind, self._manager.name, self.path, False, False, False, list(notes))

    def _is_installed(self) -> bool:
        try:
            return MARK in read_text(self.path)
        except ValueError:
            return False

    def _refuse_foreign_file(self) -> None:
        if os.path.lexists(self.path) and not self._is_installed():
            raise RoostError("conflict", f"Roost did not write {self.path}, and leaves it alone; move it away first")

    def _write(self, text: str) -> None:
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            write_whole(self.path, text.encode(), synced=False, mode=0o644)  # launchd refuses one that others can write
        except OSError as error:
            raise file_error(error, f"write {self.path}", "check its directory's owner and permissions") from None


def _stem(home: Home, user_dir: str) -> str:
    """Returns the service's name: "roost" for the default home, and a unique one for any other."""
    if home.path == Home.of({"HOME": user_dir}).path:
        return "roost"
    words = re.findall(r"[a-z0-9]+", os.path.basename(home.path).lower()[:32])
    return "-".join(["roost", *words, sha256(os.fsencode(home.path)).hexdigest()[:8]])


def _variables(environ: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Returns the variables for the service's file, and the names of the proxies left out for holding a password."""
    offered = for_supervisor(environ)
    secret = [name for name, value in offered.items() if name.lower().endswith("_proxy") and "@" in value]
    left_out = {*secret, "ROOST_PAUSE_AT", *(for_commands(environ).keys() - _SHARED_WITH_COMMANDS)}
    return {name: value for name, value in offered.items() if name not in left_out}, secret
