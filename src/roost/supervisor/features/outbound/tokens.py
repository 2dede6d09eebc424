"""Finds the token of an outlet by name: a stored secret, else a variable that a client has offered."""

import logging
import re
import traceback
from urllib.parse import unquote

from roost.channels.protocol import DeliveryError
from roost.core.resolved_spec import Grant
from roost.core.text import one_line
from roost.credentials.keys import Keyring
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.secrets import Secrets

_SCOPE = "outlets"  # in the keyring, which carries them across a restart

log = logging.getLogger(__name__)


class OutletTokens:
    """Looks up the tokens of outlets, and has each one redacted from then on."""

    def __init__(self, environments: ClientEnvironments, secrets: Secrets, keyring: Keyring) -> None:
        self._environments = environments
        self._secrets = secrets
        self._keyring = keyring

    def get(self, name: str) -> str:
        """Return the token of this name, or "" for no name. Raises DeliveryError if it is missing or unusable."""
        if not name:
            return ""
        if not (held := self._held(name).strip()):
            if self.is_locked(name):
                raise DeliveryError(f"{name} is stored, but {self._keyring.redactor.locked[name]}")
            raise DeliveryError(f"{name} is not set; run `roost secret set {name}`, or export it and run `roost up`")
        return self.accept(name, held)

    def accept(self, name: str, value: str) -> str:
        """Have a value masked from now on, and return it as a token. Raises DeliveryError if it cannot be one."""
        token = value.strip()
        self._keyring.redactor.add_in_every_form(token, *_secret_parts(token))
        if not re.fullmatch(r"[!-~]+", token):
            fix = "write them with %, as in %20" if "://" in token else "set it again"
            raise DeliveryError(f"{name} holds spaces or characters that no token has; {fix}")
        return token

    def is_set(self, name: str) -> bool:
        return bool(name and (self._held(name).strip() or self.is_locked(name)))

    def is_locked(self, name: str) -> bool:
        return name in self._keyring.redactor.locked

    def describe(self, error: Exception) -> str:
        """Return an error's text with secrets masked, since a service may repeat what it was sent."""
        return one_line(self._keyring.redactor.mask(str(error)), 400)

    def describe_crash(self, outlet: str, blame: str, error: BaseException) -> str:
        """Log an exception that no one expected, and return what to show of it."""
        log.error("%s crashed: %s", outlet, self._keyring.redactor.mask("".join(traceback.format_exception(error))))
        return f"a bug in {blame} ({type(error).__name__}); see roost.log"

    def _held(self, name: str) -> str:
        if offered := self._environments.offered.get(name, "").strip():
            self._keyring.add(name, _SCOPE, offered)
        return self._secrets.stored(name) or offered or self._keyring.secret_for(Grant(name, _SCOPE, "")) or ""


def _secret_parts(token: str) -> list[str]:
    """Return the parts of a token that may turn up by themselves."""
    if "://" not in token:
        return [token.rpartition(":")[2]]  # a URL may spell the colon another way
    # Of a URL, its password and whatever looks like a key. Its other parts may be ordinary words.
    parts = re.findall(r"://[^/:@]*:([^/]+)@", token) + re.findall(r"(?=[\w%-]*\d)[\w%-]{16,}", token)
    return [*parts, *map(unquote, parts)]
