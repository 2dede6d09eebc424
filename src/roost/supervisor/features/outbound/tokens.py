"""Finds the token of an outlet by name: a stored secret, else a variable that a client has offered."""

import re

from roost.channels.protocol import DeliveryError
from roost.core.resolved_spec import Grant
from roost.core.text import one_line
from roost.credentials.keys import Keyring
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.secrets import Secrets

_SCOPE = "outlets"  # in the keyring, which carries them across a restart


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
        if offered := self._environments.offered.get(name, "").strip():
            self._keyring.add(name, _SCOPE, offered)
        held = self._secrets.stored(name) or offered or self._keyring.secret_for(Grant(name, _SCOPE, ""))
        if not (token := (held or "").strip()):
            if name in self._keyring.redactor.locked:
                raise DeliveryError(f"{name} is stored, but {self._keyring.redactor.locked[name]}")
            raise DeliveryError(f"{name} is not set; run `roost secret set {name}`, or export it and run `roost up`")
        # The part after a colon is added by itself, since a URL may spell the colon another way.
        self._keyring.redactor.add_in_every_form(token, token.rpartition(":")[2])
        if not re.fullmatch(r"[!-~]+", token):
            raise DeliveryError(f"{name} holds spaces or characters that no token has; set it again")
        return token

    def describe(self, error: Exception) -> str:
        """Return an error's text with secrets masked, since a service may repeat what it was sent."""
        return one_line(self._keyring.redactor.mask(str(error)), 300)
