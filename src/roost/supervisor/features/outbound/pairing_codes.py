"""The one-time codes by which a person is paired with a channel.

A code is known by its shape alone, so one that is used or expired is still kept from the agent.
"""

import re
import secrets
from hashlib import sha256

_ALPHABET = "23456789abcdefghjkmnpqrstuvwxyz"  # with none that look alike
_CODE = re.compile(r"(?<![a-z\d])pair-\d[a-z\d]{11}(?![a-z\d])", re.IGNORECASE | re.ASCII)


def new_code() -> str:
    """Make a code of 57 random bits. It begins with a digit, so that no word has its shape."""
    return f"pair-{secrets.choice(_ALPHABET[:8])}{''.join(secrets.choice(_ALPHABET) for _ in range(11))}"


def code_in(text: str) -> str | None:
    """Return the first code in a message, so that each message is one try."""
    return found[0].lower() if (found := _CODE.search(text)) else None


def without_codes(text: str) -> str:
    return _CODE.sub("[a pairing code]", text)


def digest(code: str) -> str:
    return sha256(code.encode()).hexdigest()
