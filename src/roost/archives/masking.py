"""Keeps secrets out of an archive: those that Roost knows, and what looks like one in an agent's settings."""

import re
from collections.abc import Callable, Iterable
from typing import IO, Any

from roost.core import limits
from roost.core.credentials import looks_like_credential
from roost.core.environ import KEY_MASK

_PAIR = re.compile(r'"([\w.-]{1,200})"(\s*:\s*)"((?:[^"\\\n]|\\.)*+)"')
_SHORTEST = 12  # masking a shorter one everywhere would mangle ordinary text
_LONGEST = 64 * limits.KIB


class Masker:
    def __init__(self, known: Callable[[str], str]) -> None:
        self._known = known
        self._found: list[str] = []

    def is_credential(self, name: str, value: str) -> bool:
        """If so, it is masked from now on."""
        if not looks_like_credential(name, value):
            return False
        secret = re.sub(r"^(Bearer|Basic) ", "", value)
        if len(secret) >= _SHORTEST and not secret.startswith(("/", "~/")):
            self._found = sorted({secret, *self._found}, key=len, reverse=True)
        return True

    def mcp_config(self, config: str) -> str:
        """With a variable for each credential. As text, so that comments and disabled servers are covered."""

        def refer(pair: re.Match[str]) -> str:
            variable = re.sub(r"\W", "_", pair[1]).upper()
            return f'"{pair[1]}"{pair[2]}"${{{variable}}}"' if self.is_credential(pair[1], pair[3]) else pair[0]

        return _PAIR.sub(refer, config)

    def text(self, text: str) -> str:
        text = self._known(text)
        for secret in self._found:
            text = text.replace(secret, KEY_MASK)
        return text

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def copy(self, chunks: Iterable[bytes], to: IO[bytes] | None) -> bool:
        """Whether anything was masked. The end of each chunk is held back, since a secret may straddle two."""
        held, masked = b"", False
        for chunk in chunks:
            before = (held + chunk).decode(errors="surrogateescape")
            after = self.text(before)
            masked |= after != before
            data = after.encode(errors="surrogateescape")
            held = data[-_LONGEST:]
            if to:
                to.write(data[:-_LONGEST])
        if to:
            to.write(held)
        return masked

    def finds(self, data: bytes) -> bool:
        return self.copy((data[at : at + limits.MIB] for at in range(0, len(data), limits.MIB)), None)
