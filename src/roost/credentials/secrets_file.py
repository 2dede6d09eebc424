"""Reads and writes secrets.json: names in plain text, and encrypted values unless the OS keyring has them."""

import os

import msgspec

from roost.core.errors import RoostError
from roost.core.secrets import Place
from roost.home.layout import Home, file_error
from roost.system.disk import sync, write_whole

_VERSION = 1


class Login(msgspec.Struct, frozen=True):
    """What the supervisor reads of an OAuth login to an MCP server. The secret's value is the SDK's whole record."""

    url: str
    access_token: str
    other_secrets: tuple[str, ...]  # the refresh token and the client's secret, to be masked
    scopes: tuple[str, ...]
    renew_at: float | None
    expires_at: float | None

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.access_token, *self.other_secrets


class SecretEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One stored secret."""

    value: str
    scopes: tuple[str, ...] = ()  # the servers to which it may go as a key
    login: Login | None = None


class EncryptedSecrets(msgspec.Struct, frozen=True):
    """The encrypted values, with what is needed to decrypt them besides the password."""

    salt: bytes
    proof: bytes  # tells a wrong password from a damaged file
    nonce: bytes
    data: bytes


class SecretsIndex(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of secrets.json."""

    names: tuple[str, ...]
    sealed: EncryptedSecrets | None
    version: int = _VERSION

    @property
    def place(self) -> Place:
        return "file" if self.sealed else "keyring"


class _Versioned(msgspec.Struct):
    version: int


class Renewal(msgspec.Struct, frozen=True):
    """Asks for new tokens in a login, unless another process has already replaced this access token."""

    stale: str
    network: dict[str, str]


class VaultRequest(msgspec.Struct, frozen=True):
    """A request to `roost.credentials.vault`. With no name it only reads; with nothing but a name it removes."""

    password: str | None
    name: str | None = None
    entry: SecretEntry | None = None
    renewal: Renewal | None = None


class VaultResponse(msgspec.Struct, frozen=True):
    """The stored secrets after a request."""

    index: SecretsIndex | None
    entries: dict[str, SecretEntry]


def time_limit(request: VaultRequest) -> float:
    """A keyring may be asking a person. A renewal that is cut short may lose the only refresh token."""
    return 90.0 if request.renewal else 20.0


def path_of(home: Home) -> str:
    return f"{home.path}/secrets.json"


def damaged_error(home: Home) -> RoostError:
    fix = "restore it from a backup, or move it away and set the secrets again"
    return RoostError("invalid_config", f"{path_of(home)} is damaged, and was left as it is; {fix}")


def read_index(home: Home) -> SecretsIndex | None:
    """None if the home has no secrets."""
    try:
        with open(path_of(home), "rb") as file:
            data = file.read()
        if msgspec.json.decode(data, type=_Versioned).version > _VERSION:
            raise RoostError("invalid_config", f"{path_of(home)} was written by a newer Roost; upgrade this one")
        return msgspec.json.decode(data, type=SecretsIndex)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise file_error(error, f"read {path_of(home)}", "check its owner and permissions") from None
    except (msgspec.DecodeError, ValueError):
        raise damaged_error(home) from None


def write_index(home: Home, index: SecretsIndex | None) -> None:
    path = path_of(home)
    try:
        if index:
            write_whole(path, msgspec.json.encode(index), synced=True, mode=0o600)
        else:
            os.unlink(path)
            sync(home.path)
    except OSError as error:
        raise file_error(error, f"write {path}", "check the home's owner and permissions") from None
