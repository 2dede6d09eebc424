"""A subprocess that reads and changes stored secrets, since a keyring may hang and scrypt uses much memory."""

import contextlib
import fcntl
import os
import signal
import sys
import unicodedata
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from roost.core.errors import RoostError
from roost.core.secrets import PASSWORD
from roost.credentials.secrets_file import (
    EncryptedSecrets,
    SecretEntry,
    SecretsIndex,
    VaultRequest,
    VaultResponse,
    damaged_error,
    read_index,
    time_limit,
    write_index,
)
from roost.home.layout import Home, file_error
from roost.system import extras

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend


class _KeyringBackend:
    def __init__(self, home: Home, backend: "KeyringBackend") -> None:
        self._service = f"roost:{home.path}"
        self._backend = backend

    def read(self, names: tuple[str, ...]) -> dict[str, SecretEntry]:
        entries = {}
        for name in names:
            with contextlib.suppress(msgspec.DecodeError):  # it then counts as missing
                entries[name] = msgspec.json.decode(
                    self._backend.get_password(self._service, name) or "", type=SecretEntry
                )
        return entries

    def write(self, name: str, entries: dict[str, SecretEntry]) -> None:
        if name in entries:
            self._backend.set_password(self._service, name, msgspec.json.encode(entries[name]).decode())
        elif self._backend.get_password(self._service, name) is not None:
            self._backend.delete_password(self._service, name)


class _FileBackend:
    """Encrypts with AES-256-GCM under a key from scrypt. The names are authenticated with the values."""

    def __init__(self, home: Home, sealed: EncryptedSecrets | None, password: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

        self._home, self._sealed = home, sealed
        self._salt = sealed.salt if sealed else os.urandom(16)
        derived = Scrypt(self._salt, 48, n=2**17, r=8, p=1).derive(unicodedata.normalize("NFC", password).encode())
        self._cipher, self._proof = AESGCM(derived[:32]), derived[32:]
        if sealed and sealed.proof != self._proof:
            raise RoostError("locked", f"the password is wrong; run `roost secret unlock`, or correct {PASSWORD}")

    def read(self, names: tuple[str, ...]) -> dict[str, SecretEntry]:
        from cryptography.exceptions import InvalidTag

        if not self._sealed:
            return {}
        try:
            plain = self._cipher.decrypt(self._sealed.nonce, self._sealed.data, " ".join(names).encode())
        except (InvalidTag, ValueError):
            raise damaged_error(self._home) from None
        return msgspec.json.decode(plain, type=dict[str, SecretEntry])

    def write(self, name: str, entries: dict[str, SecretEntry]) -> EncryptedSecrets:
        nonce = os.urandom(12)
        data = self._cipher.encrypt(nonce, msgspec.json.encode(entries), " ".join(sorted(entries)).encode())
        return EncryptedSecrets(self._salt, self._proof, nonce, data)


def _os_keyring() -> "KeyringBackend | None":
    """Returns the OS keyring, unless it is one that stores plain text or stores nothing."""
    from keyring import core

    core.init_backend(core.recommended)
    backend = core.get_keyring()
    return backend if core.recommended(backend) else None


def _choose_backend(home: Home, index: SecretsIndex | None, password: str | None) -> _KeyringBackend | _FileBackend:
    """The first secret decides where they are all stored."""
    sealed = index.sealed if index else None
    if not sealed and (os_keyring := _os_keyring()):
        return _KeyringBackend(home, os_keyring)
    if index and not sealed:
        raise OSError("none can be reached from this session")
    if not password:
        raise RoostError("locked", f"there is no OS keyring, so secrets need a password; use a terminal or {PASSWORD}")
    return _FileBackend(home, sealed, password)


def execute(home: Home, request: VaultRequest) -> VaultResponse:
    extras.require("secrets", "the secret store")
    index = read_index(home)
    backend = _choose_backend(home, index, request.password)
    names = index.names if index else ()
    entries = backend.read(names)
    if request.name:
        entry = request.entry
        if request.renewal:  # here, so that a rotated refresh token is stored even if the supervisor dies meanwhile
            stored = entries.get(request.name)
            if not (stored and stored.login and stored.login.access_token == request.renewal.stale):
                return VaultResponse(index, entries)
            extras.require("mcp", "a login to an MCP server")
            from roost.credentials.oauth import renewed

            entry = renewed(stored, request.renewal.network)
        if entry:
            entries[request.name] = entry
        else:
            entries.pop(request.name, None)
        removed = set() if entry else {request.name}
        names = tuple(sorted({*names, *entries} - removed))
        sealed = backend.write(request.name, entries)
        index = SecretsIndex(names, sealed) if names else None
        write_index(home, index)
    return VaultResponse(index, entries)


@contextlib.contextmanager
def _only_writer(home: Home) -> Iterator[None]:
    """Waits for a process that a dead supervisor has left in the middle of a change."""
    path = f"{home.run}/secrets.lock"
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise file_error(error, f"write {path}", "check the home's owner and permissions") from None
    with open(descriptor, "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=VaultRequest)
    home = Home(sys.argv[1])
    signal.alarm(int(time_limit(request)) + 5)  # with no supervisor to end it, it could keep the lock for ever
    try:
        writing = _only_writer(home) if request.name else contextlib.nullcontext()
        with writing, contextlib.redirect_stdout(sys.stderr):  # a keyring may print
            outcome = execute(home, request), None
        sys.stdout.buffer.write(msgspec.json.encode(outcome))
    except RoostError as error:
        sys.stdout.buffer.write(msgspec.json.encode((None, (error.code, error.message))))
    except Exception as error:  # each keyring has errors of its own
        sys.exit(" ".join(str(error).split()) or type(error).__name__)


if __name__ == "__main__":
    main()
