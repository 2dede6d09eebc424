"""What was typed in earlier chats."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from prompt_toolkit.history import FileHistory


class PrivateHistory(FileHistory):
    """A chat goes on without it when the file cannot be read or written."""

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        super().__init__(path)
        secrets = (value.strip() for name, value in environ.items() if name.upper().endswith(("_KEY", "_TOKEN")))
        self._secrets = [secret for secret in secrets if secret]

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            yield from super().load_history_strings()

    def store_string(self, string: str) -> None:
        if not any(secret in string for secret in self._secrets):
            with suppress(OSError, UnicodeError):
                os.close(os.open(self.filename, os.O_WRONLY | os.O_CREAT, 0o600))
                super().store_string(string)
