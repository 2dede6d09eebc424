"""What may be said of a secret."""

import msgspec


class Secret(msgspec.Struct, frozen=True, kw_only=True):
    name: str
