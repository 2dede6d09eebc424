"""Tracks the secrets that must not be shown or stored, and masks them in text and files."""

from collections.abc import Awaitable, Callable, Iterable

from roost.core.environ import KEY_MASK
from roost.core.resolved_spec import ResolvedSpec
from roost.core.secrets import spellings
from roost.credentials.masking import cover_file

# Shorter ones are placeholders such as "ollama", and masking those would mangle ordinary text.
_MIN_SECRET_CHARS = 12

# Returns the new secrets in an agent's .env files as (origin, secret). The origin names the variable and file.
ProjectScanner = Callable[[ResolvedSpec], Awaitable[Iterable[tuple[str, str]]]]


class Redactor:
    """Masks every secret that it has been told of. Call it where text enters, since a later cut could split a key."""

    def __init__(self, scan_project: ProjectScanner | None = None) -> None:
        self.secrets: tuple[str, ...] = ()  # longest first
        self.locked: dict[str, str] = {}  # the stored secrets that cannot be read, and so not masked, each with why
        self.from_projects: dict[str, str] = {}  # the origins of values from .env files
        self._origins: dict[str, str] = {}  # the variable of each secret
        self._scan_project = scan_project

    def add(self, *secrets: str) -> None:
        """Masks these from now on, unless they are short enough to be placeholders."""
        self._include(secret for secret in secrets if len(secret) >= _MIN_SECRET_CHARS)

    def add_in_every_form(self, *secrets: str) -> None:
        """Masks values that are known to be secret: shorter ones too, and in every encoding."""
        self._include(form for secret in secrets for form in spellings(secret))

    def forget(self, *secrets: str) -> None:
        """Stops masking tokens that no longer work. Each one that is kept makes all masking slower."""
        forms = {form for secret in secrets for form in spellings(secret)}
        self.secrets = tuple(secret for secret in self.secrets if secret not in forms)

    def add_from_project(self, origin: str, secret: str) -> None:
        self.from_projects.setdefault(secret, origin)
        self.add_in_every_form(secret)

    def note_origin(self, variable: str, secret: str) -> None:
        self._origins.setdefault(secret, variable)

    async def learn_project(self, resolved: ResolvedSpec) -> None:
        """Reads an agent's .env files again. Await this before masking text that comes from it or goes to it."""
        if self._scan_project:
            for origin, secret in await self._scan_project(resolved):
                self.add_from_project(origin, secret)

    def mask(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, KEY_MASK)
        return text

    def mask_file(self, path: str) -> None:
        """Masks a file in place. Blocks."""
        cover_file(path, self.secrets)

    def origin_of(self, text: str) -> str | None:
        """The variable of a secret in the text, with its file if that is a .env file. None if it is not known."""
        for secret, origin in (*self._origins.items(), *self.from_projects.items()):
            if secret in self.secrets and any(form in text for form in spellings(secret)):
                return self.mask(origin)
        return None

    def _include(self, secrets: Iterable[str]) -> None:
        self.secrets = tuple(sorted({*secrets, *self.secrets}, key=len, reverse=True))
