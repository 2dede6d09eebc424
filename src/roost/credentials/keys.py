"""Holds provider keys, in memory only. Each is bound to the base URL that it came with."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product

from roost.core import headers
from roost.core.errors import RoostError
from roost.core.models import AWS_ACCESS_KEYS, Endpoint, Provider, key_id
from roost.core.resolved_spec import Grant
from roost.core.secrets import PASSWORD
from roost.core.signal import Signal
from roost.credentials.redactor import Redactor

# The scope of a variable that an MCP config refers to. Many are mere paths, so its name says whether to mask it.
FOR_MCP = "mcp"
_FOR_PROJECT = "project"  # the scope in which a value from a .env file crosses a restart, to stay masked
_MAX_HEADER_SETS = 8
_FOR_SUCCESSOR = "successor"  # the scope in which the password crosses a restart
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE|DSN|(^|_)PAT$", re.I)


class Key:
    """One provider key, with its refusals and its rate limit."""

    def __init__(self, secret: str, variable: str | None = None) -> None:
        self.secret = secret
        self.variable = variable
        self.id = key_id(secret)
        self.refusals: dict[tuple[str, str], str] = {}  # by model and region, since only one may refuse it
        self.in_headers: dict[str, str] = {}  # the secrets that go with it, by variable
        self.not_before = 0.0  # on the monotonic clock; every agent on this key obeys it

    def refuse(self, endpoint: Endpoint, why: str) -> None:
        self.refusals[_model_and_region(endpoint)] = why


def _model_and_region(endpoint: Endpoint) -> tuple[str, str]:
    return endpoint.model, endpoint.aws.region if endpoint.aws else ""


class Keyring:
    """Holds keys, with their refusals and rate limits. Its redactor masks every one of them."""

    def __init__(self, redactor: Redactor | None = None) -> None:
        self.redactor = redactor or Redactor()
        self._keys: dict[tuple[str | None, str], list[Key]] = {}  # by variable and base URL, newest first
        self._stored: dict[tuple[str | None, str], Key] = {}  # from `roost secret`; the next supervisor rereads them
        self._paired: dict[tuple[Key, tuple[Key, ...]], Key] = {}  # a key, and those in its headers
        self.password: str | None = None  # of the encrypted file
        self.changed: Signal[()] = Signal()  # a key has arrived, or is to be tried again
        self.arrived: Signal[Key] = Signal()

    def add(self, variable: str, base_url: str, secret: str) -> None:
        if variable == PASSWORD:
            if base_url == FOR_MCP:
                raise RoostError(
                    "invalid_input", f"{PASSWORD} is never given to an MCP server; take it out of the config"
                )
            if base_url == _FOR_SUCCESSOR:
                self.password = secret
            return
        if base_url == _FOR_PROJECT:
            self.redactor.add_from_project(variable, secret)
            return
        keys = self._keys.setdefault((variable, base_url), [])
        if all(key.secret != secret for key in keys):
            keys.insert(0, Key(secret, variable))
            self.redactor.note_origin(variable, secret)
            if variable == AWS_ACCESS_KEYS or headers.is_written_out(variable):
                self.redactor.add(*secret.split())
            elif base_url != FOR_MCP or _SECRET_NAME.search(variable) or re.search(r"://.*:.*@", secret):
                self.redactor.add(secret)
            self.changed.emit()
            self.arrived.emit(keys[0])

    def replace_stored(self, keys: Iterable[tuple[str, str, str]]) -> None:
        """Takes keys as the arguments of `add`. An unchanged key keeps its refusals and its rate limit."""
        before, self._stored = self._stored, {}
        for variable, base_url, secret in keys:
            self.redactor.note_origin(variable, secret)
            old = before.get((variable, base_url))
            self._stored[variable, base_url] = old if old and old.secret == secret else Key(secret, variable)
        if self._stored != before:
            self.changed.emit()
        for key in set(self._stored.values()) - set(before.values()):
            self.arrived.emit(key)

    def stored(self, variable: str | None, base_url: str) -> Key | None:
        return self._stored.get((variable, base_url))

    def take_from(self, environ: Mapping[str, str], providers: Mapping[str, Provider]) -> None:
        for name, provider in providers.items():
            for variable, secret in provider.secrets_in(name, environ).items():
                self.add(variable, provider.url_for(environ), secret)

    def held(self) -> Iterator[tuple[str, str, str]]:
        """Yields each key as the arguments of `add`, oldest first."""
        for (variable, base_url), keys in self._keys.items():
            yield from ((variable, base_url, key.secret) for key in reversed(keys) if variable)
        for secret, origin in self.redactor.from_projects.items():
            yield origin, _FOR_PROJECT, secret
        if self.password:
            yield PASSWORD, _FOR_SUCCESSOR, self.password

    def key_for(self, endpoint: Endpoint) -> Key | None:
        """The creator's key if it is here and good, else the newest good one for the same server."""
        good = [key for key in self._candidates(endpoint) if _model_and_region(endpoint) not in key.refusals]
        return next((key for key in good if key.id == endpoint.key_id), good[0] if good else None)

    def keys_for(self, endpoint: Endpoint) -> list[Key]:
        """Every key for the endpoint's server, even a refused one: the creator's, and then the newest first."""
        return sorted(self._candidates(endpoint), key=lambda key: key.id != endpoint.key_id)

    def servers_of(self, variable: str, secret: str) -> list[str]:
        """The base URLs with which this very key has come."""
        places = dict.fromkeys(scope for name, scope in (*self._stored, *self._keys) if name == variable)
        servers = (scope for scope in places if scope.startswith(("http://", "https://")))
        return [url for url in servers if any(key.secret == secret for key in self._known(variable, url))]

    def refusal_of_creators_key(self, endpoint: Endpoint) -> str | None:
        creators = next((key for key in self._candidates(endpoint) if key.id == endpoint.key_id), None)
        return creators.refusals.get(_model_and_region(endpoint)) if creators else None

    def holds_key_for(self, endpoint: Endpoint) -> bool:
        """Whether it has a key, even a refused one. Only a key that is held can be masked."""
        return bool(self._candidates(endpoint))

    def secret_for(self, grant: Grant) -> str | None:
        keys = self._known(grant.variable, grant.scope)
        return next((key.secret for key in keys if key.id == grant.key_id), keys[0].secret if keys else None)

    def explain_missing_key(self, endpoint: Endpoint) -> str:
        """Explains why the endpoint has no usable key, and how to fix that."""
        if missing := self._missing_for_headers(endpoint):
            if headers.is_written_out(missing):
                return f"{missing} is no longer in config.toml; put it back, or set the agent's model again"
            return f"a header for {endpoint.base_url} needs {missing}; export it, then run `roost up`"
        fix = f"export {endpoint.key_env}, then run `roost up`"
        if endpoint.aws:
            fix = f"export {endpoint.key_env or 'a token'} or AWS access keys, then run `roost up`"
        if endpoint.url_from_env:
            fix += " with the same base URL set"
        if endpoint.aws and endpoint.aws.profile:
            fix = f"mend the AWS profile {endpoint.aws.profile!r}, or name another with `roost set NAME --aws-profile`"
        elif not endpoint.key_env and not endpoint.aws:
            fix = f"set api_key_env under [providers.{endpoint.provider}], then set the agent's model again"
        if names := ", ".join(name for name in endpoint.header_variables if not headers.is_written_out(name)):
            fix = f"check {names}, which its headers hold, or {fix}"
        if endpoint.key_env in self.redactor.locked:
            fix = f"{endpoint.key_env} is stored, but {self.redactor.locked[endpoint.key_env]}"
        if not (keys := self._candidates(endpoint)):
            return f"no key for {endpoint.base_url}; {fix}"
        refusal = keys[0].refusals.get(_model_and_region(endpoint))
        if endpoint.aws:
            return f"no working AWS credentials ({refusal}); {fix}, or try again with `roost start NAME`"
        return f"{endpoint.base_url} refused the key ({refusal}); {fix}, or try it again with `roost start NAME`"

    def clear_refusals(self, endpoint: Endpoint) -> None:
        """Gives refused keys another try, since a person may have fixed the account."""
        if refused := [key for key in self._candidates(endpoint) if _model_and_region(endpoint) in key.refusals]:
            for key in refused:
                del key.refusals[_model_and_region(endpoint)]
            self.changed.emit()

    def _candidates(self, endpoint: Endpoint) -> list[Key]:
        """A refusal does not say which secret was wrong, so each key is paired with each set of headers."""
        keys = self._keys_for(endpoint)
        if not (endpoint.headers and (names := endpoint.header_variables)):
            return keys
        values = [
            sorted(self._known(name, endpoint.base_url), key=lambda value: value.id not in endpoint.header_ids)
            for name in names
        ]
        return [self._pair(key, secrets) for secrets in islice(product(*values), _MAX_HEADER_SETS) for key in keys]

    def _pair(self, key: Key, secrets: tuple[Key, ...]) -> Key:
        if (key, secrets) not in self._paired:
            self._paired[key, secrets] = paired = Key(key.secret, key.variable)
            paired.in_headers = {secret.variable or "": secret.secret for secret in secrets}
        return self._paired[key, secrets]

    def _keys_for(self, endpoint: Endpoint) -> list[Key]:
        if aws := endpoint.aws:
            # This one stands for whatever botocore finds in the creator's files.
            from_files = self._keys.setdefault((None, repr(aws)), [Key("")])
            variables = (endpoint.key_env, AWS_ACCESS_KEYS)
            offered = [key for variable in variables for key in self._known(variable, aws.scope)]
            if aws.profile:
                return from_files
            # An agent that was given a key must not fall back to the files, which may mean another account.
            return offered if endpoint.key_id else from_files + offered
        if endpoint.key_env is None:
            # A server that takes no key still has rate limits and refusals to remember.
            return self._keys.setdefault((None, endpoint.base_url), [Key("")])
        tokens = self._known(endpoint.token_env, endpoint.base_url) if endpoint.token_env else []
        return self._known(endpoint.key_env, endpoint.base_url) + tokens

    def _missing_for_headers(self, endpoint: Endpoint) -> str | None:
        return next((name for name in endpoint.header_variables if not self._known(name, endpoint.base_url)), None)

    def _known(self, variable: str | None, base_url: str) -> list[Key]:
        offered = self._keys.get((variable, base_url), [])
        return [stored, *offered] if (stored := self.stored(variable, base_url)) else offered
