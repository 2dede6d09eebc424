"""A keyring that is a JSON file in HOME. Files named `locked` and `hung` beside it make it so."""

import json
import os
import threading
from pathlib import Path

from keyring.backend import KeyringBackend
from keyring.errors import KeyringLocked

FILE = Path.home() / "keyring.json"


class StandIn(KeyringBackend):
    priority = 5

    def get_password(self, service, username):
        return self._read().get(f"{service} {username}")

    def set_password(self, service, username, password):
        FILE.write_text(json.dumps(self._read() | {f"{service} {username}": password}))

    def delete_password(self, service, username):
        FILE.write_text(json.dumps({k: v for k, v in self._read().items() if k != f"{service} {username}"}))

    def _read(self):
        assert os.environ["DBUS_SESSION_BUS_ADDRESS"] == "stand-in"
        if FILE.with_name("hung").exists():
            threading.Event().wait()
        if FILE.with_name("locked").exists():
            raise KeyringLocked("the prompt was dismissed")
        return json.loads(FILE.read_text()) if FILE.exists() else {}
