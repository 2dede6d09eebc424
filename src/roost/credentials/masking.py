"""Masks known secrets where plain replacement is not enough: in files, streams, screens and structures.

`secrets` is always longest first. To *cover* one is to mask it without changing the length of the text.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from roost.core import limits
from roost.core.environ import KEY_MASK

_BORDERS = " \t│┃║▌▐|"  # what a program puts around the lines that it wraps itself
_MIN_PARTIAL_CHARS = 8  # of a secret that runs off the screen
_MIN_HELD_CHARS = 4  # holding back less would delay ordinary text


def mask_warnings(what: str, text: str) -> list[str]:
    """Returns a warning for the user if the text contains a mask."""
    advice = "to let an agent use one, grant it with `secrets` and name the variable"
    return [f"{what} has {KEY_MASK} in place of a key or secret; {advice}"] if KEY_MASK in text else []


def masked_fields(value: Any, mask: Callable[[str], str]) -> Any:
    """Returns a copy of the value with every string in it masked."""
    if isinstance(value, msgspec.Struct):
        fields = {name: masked_fields(field, mask) for name, field in msgspec.structs.asdict(value).items()}
        return msgspec.structs.replace(value, **fields)
    if isinstance(value, list | tuple):
        return type(value)(masked_fields(item, mask) for item in value)
    return mask(value) if isinstance(value, str) else value


def covered(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        if secret in text:
            text = text.replace(secret, _cover(len(secret)))
    return text


def covered_lines(lines: Sequence[str], secrets: Sequence[str]) -> list[str]:
    """Covers secrets on a screen, where one may wrap over lines or run off the first or the last."""
    contents = [line.strip(_BORDERS) for line in lines]
    before = "".join(contents)
    # A line may break at a space, which is then dropped.
    after = covered(before, [form for secret in secrets for form in _wrapped_forms(secret)])
    if cut := _partial_secret_length(after, secrets, _MIN_PARTIAL_CHARS):
        after = after[:-cut] + _cover(cut)
    if cut := _partial_secret_length(after[::-1], [secret[::-1] for secret in secrets], _MIN_PARTIAL_CHARS):
        after = _cover(cut) + after[cut:]
    result, at = [], 0
    for line, content in zip(lines, contents, strict=True):
        start = len(line) - len(line.lstrip(_BORDERS))
        result.append(covered(line[:start] + after[at : at + len(content)] + line[start + len(content) :], secrets))
        at += len(content)
    return result


def cover_file(path: str, secrets: Sequence[str], start: int = 0) -> int:
    """Covers secrets in place, so the file may be written to meanwhile. Returns the size searched. Blocks."""
    encoded = [secret.encode() for secret in secrets]
    overlap = max(map(len, encoded), default=0)
    with open(path, "r+b", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        for offset in range(max(0, start - overlap), size, limits.MIB):
            chunk = bytearray(os.pread(file.fileno(), limits.MIB + overlap, offset))
            for secret in encoded:
                at, cover = 0, _cover(len(secret)).encode()
                while (at := chunk.find(secret, at)) >= 0:
                    os.pwrite(file.fileno(), cover, offset + at)
                    chunk[at : at + len(secret)] = cover
                    at += len(secret)
    return size


class CoveredStream:
    """Covers secrets in streamed text. A suffix that may begin a secret is held until the next piece."""

    def __init__(self) -> None:
        self._sent = ""  # the last few characters
        self._held = ""

    def feed(self, offset: int, text: str, secrets: Sequence[str]) -> tuple[int, str]:
        """Returns the offset and text that may be shown now. A piece at offset 0 begins a new text."""
        sent, held = (self._sent, self._held) if offset else ("", "")
        whole = covered(sent + held + text, secrets)
        end = max(len(sent), len(whole) - _partial_secret_length(whole, secrets, _MIN_HELD_CHARS))
        self._sent, self._held = whole[:end][-_MIN_HELD_CHARS:], whole[end:]
        return offset - len(held), whole[len(sent) : end]


def _cover(length: int) -> str:
    return (KEY_MASK if length >= len(KEY_MASK) else "").ljust(length, "*")


def _wrapped_forms(secret: str) -> Iterator[str]:
    yield secret
    if len(secret) <= limits.TERMINAL_CELLS:
        yield from (secret[:at] + secret[at + 1 :] for at, character in enumerate(secret) if character in _BORDERS)


def _partial_secret_length(text: str, secrets: Sequence[str], min_length: int) -> int:
    """The length of the text's longest suffix that begins a secret, if that is at least `min_length`."""
    longest = 0
    for secret in secrets:
        at = max(0, len(text) - len(secret))
        while (at := text.find(secret[:min_length], at)) >= 0 and not secret.startswith(text[at:]):
            at += 1
        longest = max(longest, len(text) - at if at >= 0 else 0)
    return longest
