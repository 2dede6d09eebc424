"""Parses AWS's event stream for Bedrock. botocore has a parser, but a bearer token must work without botocore."""

import struct
from base64 import b64decode
from zlib import crc32

import msgspec

from roost.providers.failure import ModelError, from_error, from_response

_PRELUDE = struct.Struct(">III")  # the size of the frame, that of its headers, and a checksum of those two
_CHECKSUM_BYTES = 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by a header's type; the others state their size
_STATUSES = {"validationException": 400, "throttlingException": 429}  # any other is worth another try


class EventStream:
    """Splits a byte stream into frames, checks their checksums, and returns the events in them."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Raises ModelError for a damaged frame, and for one that holds an exception."""
        self._buffer += chunk
        events = []
        while len(self._buffer) >= _PRELUDE.size:
            size, headers_size, checksum = _PRELUDE.unpack_from(self._buffer)
            payload_at, end = _PRELUDE.size + headers_size, size - _CHECKSUM_BYTES
            if crc32(self._buffer[:8]) != checksum or payload_at > end:
                raise ModelError("broken_reply", "the reply is not an AWS event stream, or was damaged on its way")
            if len(self._buffer) < size:
                break
            frame = bytes(self._buffer[:size])
            del self._buffer[:size]
            if crc32(frame[:end]) != int.from_bytes(frame[end:]):
                raise ModelError("broken_reply", "the reply was damaged on its way")
            events.append(_event_in(_headers(frame[_PRELUDE.size : payload_at]), frame[payload_at:end]))
        return events


def _event_in(headers: dict[str, str], payload: bytes) -> bytes:
    """Return the frame's event, or empty bytes if the frame is not a chunk."""
    match headers.get(":message-type"):
        case "exception":
            raise from_response(_STATUSES.get(headers.get(":exception-type", ""), 500), {}, payload)
        case "error":
            raise from_error({"type": headers.get(":error-code"), "message": headers.get(":error-message")})
    return b64decode(msgspec.json.decode(payload)["bytes"]) if headers.get(":event-type") == "chunk" else b""


def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        type_at = at + 1 + data[at]
        name, start = data[at + 1 : type_at].decode(), type_at + 1
        if (size := _FIXED_SIZES.get(data[type_at])) is None:
            size, start = int.from_bytes(data[start : start + 2]), start + 2
        at = start + size
        headers[name] = data[start:at].decode(errors="replace")
    return headers
