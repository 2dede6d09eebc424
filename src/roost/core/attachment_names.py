"""Names Roost's copy of a file: a hash of its content, then the name that it came with."""

import os
from hashlib import sha256


def stored_name(name: str, data: bytes) -> str:
    return f"{sha256(data).hexdigest()[:16]}-{name}"


def given_name(path: str) -> str:
    return os.path.basename(path).partition("-")[2]
