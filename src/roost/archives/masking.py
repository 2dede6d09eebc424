"""Keeps secrets out of an archive: those that Roost knows, and what looks like one in an agent's settings."""

import re
from collections.abc import Callable, Iterable
from typing import IO, Any

from roost.core import limits
from roost.core.credential_detection import credentials_in, credentials_of, looks_like_credential
from roost.core.environ import KEY_MASK

_PAIR = re.compile(r'"([\w.-]{1,200})"(\s*:\s*)"((?:[^"\\\n]|\\.)*+)"')
_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)"')
_ARGS = re.compile(rf'("(?:args|command)"\s*:\s*\[)((?:{_STRING.pattern}|[^"\]])*+)', re.I)
_MIN_SECRET_LENGTH = 12  # masking a shorter secret everywhere would mangle ordinary text
_MAX_SECRET_BYTES = 64 * limits.KIB


class Masker:
    """Masks the secrets that `known` masks, and the credentials that it has found in settings so far."""

    def __init__(self, known: Callable[[str], str]) -> None:
        self._known = known
        self._found: list[str] = []

    def is_credential(self, name: str, value: str) -> bool:
        """Whether a setting looks like a credential. If it does, its value is masked from now on."""
        if not looks_like_credential(name, value):
            return False
        for secret in (re.sub(r"^(Bearer|Basic) ", "", value), *credentials_of("", value)):
            self._remember(secret)
        return True

    def mcp_config(self, config: str) -> str:
        """Returns an MCP config with a variable in place of each credential.

        It edits the text, so that comments and disabled servers are covered too.
        """

        def mask_pair(pair: re.Match[str]) -> str:
            if self.is_credential(pair[1], pair[3]):
                return f'"{pair[1]}"{pair[2]}"{reference(pair[1], pair[3])}"'
            return f'"{pair[1]}"{pair[2]}"{replace_secrets(pair[3], credentials_in(pair[3]))}"'

        def mask_args(args: re.Match[str]) -> str:
            flags = ["", *(arg if re.fullmatch(r"-[\w-]+", arg) else "" for arg in _STRING.findall(args[2]))]

            def mask_arg(arg: re.Match[str]) -> str:
                flag = flags.pop(0)
                whole = [] if arg[1].startswith("-") else credentials_of(flag, arg[1])
                credentials = [*credentials_in(arg[1]), *((flag or "TOKEN", part) for part in whole)]
                return f'"{replace_secrets(arg[1], credentials)}"'

            return args[1] + _STRING.sub(mask_arg, args[2])

        def replace_secrets(text: str, credentials: Iterable[tuple[str, str]]) -> str:
            names = {secret: name for name, secret in reversed([*credentials])}
            for secret, name in sorted(names.items(), key=lambda found: -len(found[0])):
                self._remember(secret)
                # In postgres://postgres:postgres@host, only one of them is the password.
                if (after := f":{secret}@") in text:
                    text = text.replace(after, f":{reference(name, secret)}@")
                elif secret in text:
                    before, _, rest = text.rpartition(secret)
                    text = before + reference(name, secret) + rest
            return text

        def reference(name: str, secret: str) -> str:
            """Names a secret's variable. Two never share one, or one would be sent to the other's server."""
            variable = re.sub(r"\W", "_", name.lstrip("-")).upper()
            if secret not in (secrets := variables.setdefault(variable, [])):
                secrets.append(secret)
            number = secrets.index(secret)
            return f"${{{variable}_{number + 1}}}" if number else f"${{{variable}}}"

        variables: dict[str, list[str]] = {}
        return _ARGS.sub(mask_args, _PAIR.sub(mask_pair, config))

    def _remember(self, secret: str) -> None:
        if len(secret) >= _MIN_SECRET_LENGTH and not secret.startswith(("/", "~/")):
            self._found = sorted({secret, *self._found}, key=len, reverse=True)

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

    def copy(self, chunks: Iterable[bytes], output: IO[bytes] | None) -> bool:
        """Writes the chunks masked, and returns whether anything was.

        The end of each chunk is held back, since a secret may straddle two.
        """
        held, masked = b"", False
        for chunk in chunks:
            before = (held + chunk).decode(errors="surrogateescape")
            after = self.text(before)
            masked |= after != before
            data = after.encode(errors="surrogateescape")
            held = data[-_MAX_SECRET_BYTES:]
            if output:
                output.write(data[:-_MAX_SECRET_BYTES])
        if output:
            output.write(held)
        return masked

    def finds(self, data: bytes) -> bool:
        """Whether the data holds a secret."""
        return self.copy((data[at : at + limits.MIB] for at in range(0, len(data), limits.MIB)), None)
