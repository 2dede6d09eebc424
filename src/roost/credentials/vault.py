"""The process that reads and changes a home's secrets. A keyring may hang and scrypt is large, so it is short-lived."""

import contextlib
import os
import sys
import unicodedata
from typing import TYPE_CHECKING

import msgspec

from roost.core.errors import RoostError
from roost.core.secrets import PASSWORD
from roost.credentials.secrets_file import (
    Sealed,
    SecretEntry,
    SecretsIndex,
    VaultRequest,
    VaultResponse,
    damaged,
    read_index,
    write_index,
)
from roost.home.layout import Home
from roost.system import extras

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend


class _InKeyring:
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


class _InFile:
    """AES-256-GCM under a key from scrypt. The names are authenticated with the values."""

    def __init__(self, home: Home, sealed: Sealed | None, password: str) -> None:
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
            raise damaged(self._home) from None
        return msgspec.json.decode(plain, type=dict[str, SecretEntry])

    def write(self, name: str, entries: dict[str, SecretEntry]) -> Sealed:
        nonce = os.urandom(12)
        data = self._cipher.encrypt(nonce, msgspec.json.encode(entries), " ".join(sorted(entries)).encode())
        return Sealed(self._salt, self._proof, nonce, data)


def _os_keyring() -> "KeyringBackend | None":
    """Not one of those that keep plain text, or nothing."""
    from keyring import core

    core.init_backend(core.recommended)
    return backend if core.recommended(backend := core.get_keyring()) else None


def _keeper(home: Home, index: SecretsIndex | None, password: str | None) -> _InKeyring | _InFile:
    """The first secret settles where they are all kept."""
    sealed = index.sealed if index else None
    if not sealed and (backend := _os_keyring()):
        return _InKeyring(home, backend)
    if index and not sealed:
        raise OSError("none can be reached from this session")
    if not password:
        raise RoostError("locked", f"there is no OS keyring, so secrets need a password; use a terminal or {PASSWORD}")
    return _InFile(home, sealed, password)


def carry_out(home: Home, order: VaultRequest) -> VaultResponse:
    extras.require("secrets", "the secret store")
    index = read_index(home)
    keeper = _keeper(home, index, order.password)
    names = index.names if index else ()
    entries = keeper.read(names)
    if order.name:
        if order.entry:
            entries[order.name] = order.entry
        else:
            entries.pop(order.name, None)
        names = tuple(sorted({*names, *entries} - (set() if order.entry else {order.name})))
        sealed = keeper.write(order.name, entries)
        write_index(home, index := SecretsIndex(names, sealed) if names else None)
    return VaultResponse(index, entries)


def main() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.read(), type=VaultRequest)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a keyring may print
            outcome = carry_out(Home(sys.argv[1]), order), None
        sys.stdout.buffer.write(msgspec.json.encode(outcome))
    except RoostError as error:
        sys.stdout.buffer.write(msgspec.json.encode((None, (error.code, error.message))))
    except Exception as error:  # each keyring has errors of its own
        sys.exit(" ".join(str(error).split()) or type(error).__name__)


if __name__ == "__main__":
    main()
