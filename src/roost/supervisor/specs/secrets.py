"""The stored secrets, and what each agent is granted of them."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Iterator

import msgspec

from roost.config.profiles import scope_of
from roost.core import limits, secrets
from roost.core.credential_detection import is_ordinary
from roost.core.environ import Environ, for_aws_grant, for_keyring, for_worker
from roost.core.errors import BlockedError, Code, RoostError
from roost.core.mcp_logins import holds_a_login, secret_name
from roost.core.models import AWS_ACCESS_KEYS, Aws
from roost.core.resolved_spec import ResolvedSpec
from roost.core.secrets import PASSWORD, Secret
from roost.core.signal import Signal
from roost.core.text import one_line
from roost.credentials.forges import tokens_in
from roost.credentials.github import git_variables
from roost.credentials.keys import Key, Keyring
from roost.credentials.secrets_file import (
    Login,
    Renewal,
    SecretEntry,
    SecretsIndex,
    VaultRequest,
    VaultResponse,
    path_of,
    read_index,
    time_limit,
)
from roost.home.layout import Home
from roost.providers.aws import Signers
from roost.store.store import Store
from roost.supervisor.log import posting
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.environments import ClientEnvironments
from roost.system.background import Background
from roost.system.subprocesses import run_module

_LOCKED = f"the secrets are locked; run `roost secret unlock` on a terminal, or set {PASSWORD} and run `roost up`"
_KEYRING_FIX = "unlock it, then run `roost secret unlock`"
_FILE_INSTEAD = "unlock it, or set PYTHON_KEYRING_BACKEND=keyring.backends.null.Keyring to use an encrypted file"

log = logging.getLogger(__name__)


class Secrets:
    """Holds the stored secrets in memory once they are unlocked. A subprocess reads and writes the vault."""

    def __init__(
        self, home: Home, store: Store, source: ConfigSource, environments: ClientEnvironments, keyring: Keyring
    ) -> None:
        self.offered: Signal[()] = Signal()  # a client has sent its variables, or changed a secret
        self._home = home
        self._store = store
        self._source = source
        self._environments = environments
        self._keyring = keyring
        self._index: SecretsIndex | None = None
        self._entries: dict[str, SecretEntry] = {}
        self._lock_error: RoostError | None = None  # why the stored values cannot be read, if they cannot
        self._client_environ: Environ = environments.default  # the latest client's, which says how to reach the keyring
        self._opened_with: Environ = environments.default  # the last that did reach it, which a cron job's may not
        self._tried: list[object] = []  # passwords and keyring settings already tried, so each costs one wait
        self._must_retry_blocked = False  # blocked messages should try again
        self._replaced: dict[str, Login] = {}  # by secret: the tokens before the last renewal, which may still work
        self._lock = asyncio.Lock()
        self._background = Background()
        self._signers = Signers(keyring)
        self._aws_keys: dict[Aws, Key] = {}

    async def start(self) -> None:
        """Tries to unlock the secrets. This must precede any turn."""
        if os.path.lexists(path_of(self._home)):  # noqa: ASYNC240 (nothing is being served yet)
            self._lock_error = RoostError("locked", _LOCKED)
            await self._try_to_unlock()

    async def close(self) -> None:
        await self._background.finish()
        await self._signers.close()

    async def take_password(self, environ: Environ) -> None:
        """Tries to unlock the secrets with the environment that a client's first request brings."""
        self._client_environ = environ or self._client_environ
        if self._lock_error:
            await self._try_to_unlock()
        await self._wake()

    async def granted(self, resolved: ResolvedSpec) -> dict[str, str]:
        """Returns the secret variables for an agent's commands. Raises BlockedError if one is missing or locked."""
        profiles = {name.removeprefix("aws:") for name in resolved.spec.secrets if name.startswith("aws:")}
        if len(profiles) > 1:
            raise RoostError("invalid_input", "secrets: commands can have only one AWS profile; grant one")
        names = (name for name in resolved.spec.secrets if not (name.startswith("aws:") or holds_a_login(name)))
        variables = {name: await self._value_of(name) for name in names}
        from_aws = await self._aws_variables(profiles.pop(), resolved) if profiles else {}
        return variables | git_variables(variables, resolved.spec.env) | from_aws

    def mcp_variable(self, resolved: ResolvedSpec, name: str) -> str | None:
        """Returns a variable for an MCP server. A secret named MCP_* needs no grant, which would give it to all."""
        if name.startswith("MCP_") and (problem := self.why_locked(name)):
            raise BlockedError(f"it needs the secret {name}, but {problem}", "authentication")
        return (name.startswith("MCP_") and self.stored(name)) or self._environments.mcp_variable(resolved, name)

    def stored(self, name: str) -> str | None:
        return entry.value if (entry := self._entries.get(name)) and not entry.login else None

    def why_locked(self, name: str) -> str | None:
        """Why a secret cannot be read, if it is stored and locked."""
        return self._lock_error.message if self._lock_error and name in self._names else None

    def login(self, url: str) -> Login | None:
        entry = self._entries.get(secret_name(url))
        return entry.login if entry and entry.login and entry.login.url == url else None

    async def open_for(self, name: str, password: str | None) -> None:
        """Raises whatever would keep this secret from being stored, as far as reading can tell."""
        async with self._lock:
            await self._reload_index()
            self._check_room(name)
            await self._ask_vault(VaultRequest(password), self._client_environ)
        await self._wake()

    async def store_login(self, entry: SecretEntry, password: str | None) -> None:
        assert entry.login
        self._keyring.redactor.add_in_every_form(*entry.login.secrets)  # a keyring's error may quote them
        await self._execute(VaultRequest(password, secret_name(entry.login.url), entry), self._opened_with)

    async def renew_login(self, url: str, stale: str) -> None:
        """Replaces the tokens of a login, or removes it if its server says that it has ended."""
        renewal = Renewal(stale, self._environments.network())
        await self._execute(VaultRequest(None, secret_name(url), renewal=renewal), self._opened_with)

    async def remove_login(self, url: str, password: str | None) -> SecretEntry | None:
        await self.unlock(password)  # which also waits for a renewal
        if entry := self._entries.get(name := secret_name(url)):
            await self._execute(VaultRequest(password, name), self._client_environ)
        return entry

    async def listing(self) -> list[Secret]:
        async with self._lock:
            await self._reload_index()
            return [self._describe(name) for name in self._names]

    async def set(self, name: str, value: str, password: str | None, environ: Environ | None) -> Secret:
        secrets.check_name(name)
        secrets.check_value(value)
        if holds_a_login(name):
            raise RoostError("invalid_input", "names of that form are for `roost mcp login`; choose another")
        caller = self._environments.or_default(environ)
        await self._source.refresh()
        await self._execute(VaultRequest(password, name, SecretEntry(value, self._scopes(name, value, caller))), caller)
        return msgspec.structs.replace(self._describe(name), warnings=_warnings(name, value))

    async def remove(self, name: str, password: str | None) -> Secret:
        secrets.check_name(name)
        if not (found := next((secret for secret in await self.listing() if secret.name == name), None)):
            raise RoostError("not_found", "there is no secret of that name; `roost secret ls` lists them")
        await self._execute(VaultRequest(password, name), self._client_environ)
        return msgspec.structs.replace(found, state="removed")

    async def unlock(self, password: str | None) -> list[Secret]:
        await self._execute(VaultRequest(password), self._client_environ)
        return await self.listing()

    @property
    def _names(self) -> tuple[str, ...]:
        return self._index.names if self._index else ()

    def _check_room(self, name: str | None) -> None:
        if name not in self._names and len(self._names) >= limits.SECRETS:
            raise RoostError("too_large", f"the limit is {limits.SECRETS} secrets; remove some")

    def _describe(self, name: str) -> Secret:
        kept_in = self._index.place if self._index else "file"
        if name in self._entries:
            return Secret(name=name, kept_in=kept_in, state="ready")
        return Secret(name=name, kept_in=kept_in, state="locked" if self._lock_error else "missing")

    async def _value_of(self, name: str) -> str:
        if name not in self._entries:
            async with self._lock:  # wait for a write or an unlocking that is under way
                pass
        if entry := self._entries.get(name):
            return entry.value
        if self._lock_error and (name in self._names or not self._index):
            raise BlockedError(f"it needs the secret {name}, but {self._lock_error.message}", "authentication")
        raise BlockedError(f"the secret {name} is not stored; run `roost secret set {name}`", "authentication")

    async def _aws_variables(self, profile: str, resolved: ResolvedSpec) -> dict[str, str]:
        """Fetches the credentials of an AWS profile, as variables.

        It ignores the spec's `env`, because an AWS config file can name a command, which would run outside isolation.
        """
        endpoint = resolved.endpoint
        creators = dict(endpoint.aws.environ) if endpoint and endpoint.aws else resolved.environ
        environ = for_aws_grant({**self._environments.default, **creators})
        if resolved.host_path is not None:
            environ["PATH"] = resolved.host_path
        aws = Aws(region="", profile=profile, scope="", environ=tuple(environ.items()))
        found = await self._signers.credentials(self._aws_keys.setdefault(aws, Key("")), aws)
        if not found.parts:
            problem = one_line(self._keyring.redactor.mask(found.problem), 500)
            fix = "mend the profile or log in, then run `roost start NAME`"
            raise BlockedError(f"no credentials for aws:{profile} ({problem}); {fix}", "authentication")
        variables = dict(zip(AWS_ACCESS_KEYS.split(), found.parts, strict=True))
        if not resolved.spec.env.get("AWS_REGION"):
            region = resolved.spec.env.get("AWS_DEFAULT_REGION") or found.region
            variables |= {"AWS_REGION": region, "AWS_DEFAULT_REGION": region}
        return {name: value for name, value in variables.items() if value}

    def _scopes(self, name: str, value: str, environ: Environ) -> tuple[str, ...]:
        """Returns the servers to which this secret would go as a key, had it been exported in `environ`."""
        config = self._source.config
        scopes = {
            provider.url_for(environ)
            for row, provider in (config.providers | config.web.keyed).items()
            if name in provider.secrets_in(row, {**environ, name: value})
            or (provider.api == "bedrock" and name in AWS_ACCESS_KEYS.split())
        }
        for profile in self._source.profiles.values():
            plain, secret = profile.granted({**environ, name: value})
            if name in secret:
                scopes.add(scope_of(plain))
        scopes |= {scope for variable, scope, _ in tokens_in({**environ, name: value}) if variable == name}
        return tuple(sorted(scopes))

    async def _try_to_unlock(self) -> None:
        async with self._lock:
            environ = self._client_environ
            with contextlib.suppress(RoostError):
                await self._reload_index()
                if not (self._lock_error and self._index):
                    return
                attempt: object
                if self._index.sealed:
                    attempt = self._keyring.password or environ.get(PASSWORD)
                else:
                    attempt = for_keyring(environ)
                if attempt and attempt not in self._tried:
                    self._tried.append(attempt)
                    await self._ask_vault(VaultRequest(None), environ)
            if self._lock_error and self._lock_error.code != "locked":
                log.warning("%s", self._lock_error)

    async def _execute(self, request: VaultRequest, environ: Environ) -> None:
        """Runs a request on the vault. It finishes even if the client hangs up, so memory keeps up with the disk."""

        async def execute() -> RoostError | None:
            try:
                async with self._lock:
                    await self._reload_index()
                    if request.entry:
                        self._check_room(request.name)
                    if self._index or request.entry:
                        await self._ask_vault(request, environ)
            except RoostError as error:
                return error
            await self._wake()
            return None

        if error := await asyncio.shield(self._background.start(execute())):
            raise error

    async def _reload_index(self) -> None:
        """Reads the index again, since a person may have repaired the file or moved it away."""
        try:
            index = await asyncio.to_thread(read_index, self._home)
        except RoostError as error:
            self._note_failure(error)
            raise
        if not index:
            self._take_response(VaultResponse(None, {}), None)
        elif index != self._index:
            self._index = index
            self._tried.clear()
            self._note_failure(RoostError("locked", _LOCKED))

    async def _ask_vault(self, request: VaultRequest, environ: Environ) -> None:
        password = request.password or self._keyring.password or environ.get(PASSWORD)
        if self._index and self._index.sealed and not password:
            raise RoostError("locked", _LOCKED)
        try:
            output = await run_module(
                "roost.credentials.vault",
                [self._home.path],
                for_worker(os.environ) | for_keyring(environ),
                time_limit(request),
                msgspec.json.encode(msgspec.structs.replace(request, password=password)),
            )
            response, failure = msgspec.json.decode(output, type=tuple[VaultResponse | None, tuple[Code, str] | None])
        except (OSError, ValueError, msgspec.DecodeError) as error:
            problem = one_line(self._keyring.redactor.mask(str(error)), 300)
            if request.entry and request.entry.value in problem:
                problem = "it refused the value"
            message = f"the OS keyring failed ({problem}); {_KEYRING_FIX if self._index else _FILE_INSTEAD}"
            if self._index and self._index.sealed:
                message = f"the secrets could not be opened ({problem}); run `roost secret unlock`"
            response, failure = None, ("unavailable", message)
        if failure:
            refusal = RoostError(*failure)
            if self._lock_error:
                self._note_failure(refusal)
            raise refusal
        assert response
        self._opened_with = environ
        self._must_retry_blocked |= bool(self._lock_error) or not request.renewal  # nothing waits for a token
        self._take_response(response, password)

    def _note_failure(self, error: RoostError) -> None:
        self._lock_error = error
        self._keyring.redactor.locked = dict.fromkeys(self._names, error.message)

    def _take_response(self, response: VaultResponse, password: str | None) -> None:
        self._forget_old_tokens(response.entries)
        self._index, self._entries, self._lock_error = response.index, response.entries, None
        self._keyring.redactor.locked = {}
        self._keyring.password = password if response.index and response.index.sealed else None
        self._keyring.redactor.add_in_every_form(self._keyring.password or "", *_values_among(response.entries))
        self._keyring.replace_stored(_keys_among(response.entries))

    def _forget_old_tokens(self, entries: dict[str, SecretEntry]) -> None:
        """Keeps only the last two sets of a login's tokens masked, since there may be a new set every few minutes."""
        for name, entry in entries.items():
            old = self._entries[name].login if name in self._entries else None
            if old and entry.login and old != entry.login:
                if older := self._replaced.get(name):
                    self._keyring.redactor.forget(*{*older.secrets} - {*old.secrets})
                self._replaced[name] = old

    async def _wake(self) -> None:
        """Retries the messages that waited for a secret. `start` must not, since the workers are not adopted yet."""
        self.offered.emit()
        if self._must_retry_blocked:
            self._must_retry_blocked = False
            with contextlib.suppress(RoostError):  # they try again by themselves later
                await self._store.write(lambda db: posting.retry_blocked(db, None))


def _warnings(name: str, value: str) -> tuple[str, ...]:
    if not secrets.spellings(value):
        return (f"{name} has fewer than {secrets.MIN_MASKED_CHARS} characters, so it will not be masked",)
    if is_ordinary(value):
        effect = "it is masked in the tasks and outputs of all agents, whatever it means there"
        fix = f"change it; if it is no secret, run `roost secret rm {name}` and `roost restart`, and use --env"
        return (f"{name} looks like an ordinary word, and {effect}; {fix}",)
    return ()


def _values_among(entries: dict[str, SecretEntry]) -> Iterator[str]:
    for entry in entries.values():
        yield from entry.login.secrets if entry.login else (entry.value,)


def _keys_among(entries: dict[str, SecretEntry]) -> Iterator[tuple[str, str, str]]:
    """Yields the variable, scope and value of each provider key among the secrets."""
    for name, entry in entries.items():
        for scope in entry.scopes:
            yield name, scope, entry.value.strip()
    parts = [entries.get(name, SecretEntry("")) for name in AWS_ACCESS_KEYS.split()]
    for scope in {*parts[0].scopes} & {*parts[1].scopes}:
        yield AWS_ACCESS_KEYS, scope, "\n".join(part.value.strip() if scope in part.scopes else "" for part in parts)
