"""The image formats that every model API accepts."""

import re

import msgspec

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}


class Image(msgspec.Struct, frozen=True):
    """An image to send to a model."""

    media_type: str
    data: bytes


def media_type_of(data: bytes) -> str | None:
    """Detect an image's type from its content, since servers refuse a wrongly stated one. None if it is unknown."""
    return next((media_type for media_type, start in _SIGNATURES.items() if re.match(start, data)), None)
