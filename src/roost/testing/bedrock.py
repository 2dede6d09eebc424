"""What Bedrock puts around the Messages API: its path, signatures and frames. It shares no code with the adapter."""

import hmac
import json
import re
import struct
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote
from zlib import crc32

from roost.testing.script import HttpError

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_ERRORS = {
    400: "Validation",
    403: "AccessDenied",
    404: "ResourceNotFound",
    429: "Throttling",
    503: "ServiceUnavailable",
}
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\d{8}/[^/]+/bedrock/aws4_request), ?SignedHeaders=(\S+), ?Signature=(\w+)"
)


def model_in(path: str) -> str | None:
    match = re.fullmatch(r"/model/([^/]+)/invoke-with-response-stream", path)
    return unquote(match[1]) if match else None


def check(body: Mapping[str, Any]) -> HttpError | None:
    """Return the error that Bedrock gives for this body, if any."""
    if "anthropic_version" not in body:
        return HttpError(400, "anthropic_version: Field required")
    extra = next((name for name in ("model", "stream", "cache_control") if name in body), None)
    return HttpError(400, f"{extra}: Extra inputs are not permitted") if extra else None


def is_signed(path: str, headers: Mapping[str, str], body: bytes, secrets: Mapping[str, str]) -> bool:
    """Whether a request has a valid Signature Version 4 by one of these keys."""
    if not (match := _AUTHORIZATION.fullmatch(headers.get("authorization", ""))) or match[1] not in secrets:
        return False
    key_id, scope, signed, signature = match.groups()
    names = signed.split(";")
    lines = "".join(f"{name}:{' '.join(headers.get(name, '').split())}\n" for name in names)
    request = "\n".join(["POST", quote(path), "", lines, signed, sha256(body).hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", headers.get("x-amz-date", ""), scope, sha256(request.encode()).hexdigest()])
    digest = f"AWS4{secrets[key_id]}".encode()
    for part in (*scope.split("/"), text):
        digest = hmac.digest(digest, part.encode(), "sha256")
    return digest.hex() == signature and all(name in names for name in headers if name.startswith(("host", "x-amz-")))


def error_type(status: int) -> str:
    return f"{_ERRORS.get(status, 'InternalServer')}Exception"


def chunk(event: Mapping[str, Any]) -> bytes:
    return _frame("event", "chunk", {"bytes": b64encode(json.dumps(event).encode()).decode()})


def exception(status: int, message: str) -> bytes:
    name = error_type(status)
    return _frame("exception", name[0].lower() + name[1:], {"message": message})


def _frame(kind: str, name: str, payload: Mapping[str, str]) -> bytes:
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    content = headers + json.dumps(payload).encode()
    sizes = struct.pack(">II", len(content) + 16, len(headers))
    frame = sizes + struct.pack(">I", crc32(sizes)) + content
    return frame + struct.pack(">I", crc32(frame))
