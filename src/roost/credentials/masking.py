"""Hiding known secrets where plain replacement will not do: in files, streams, screens and structures.

`secrets` is always longest first. To *cover* one is to mask it without changing the length of the text.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from roost.core import limits
from roost.core.environ import KEY_MASK

_BORDERS = " \t│┃║▌▐|"  # what a program puts around the lines that it wraps itself
_SHORTEST_PART = 8  # of a secret that runs off the screen
_SHORTEST_HELD = 4  # holding back less would delay ordinary text


def mask_warnings(what: str, text: str) -> list[str]:
    """To tell a person that a text is not as it was written."""
    advice = "to let an agent use one, grant it with `secrets` and name the variable"
    return [f"{what} has {KEY_MASK} in place of a key or secret; {advice}"] if KEY_MASK in text else []


def masked_fields(value: Any, mask: Callable[[str], str]) -> Any:
    """With every string in it masked."""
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
    """A secret may wrap over lines, or run off the first or the last."""
    cores = [line.strip(_BORDERS) for line in lines]
    before = "".join(cores)
    # A line may break at a space, which is then not there.
    after = covered(before, [form for secret in secrets for form in _as_wrapped(secret)])
    if cut := _begun(after, secrets, _SHORTEST_PART):
        after = after[:-cut] + _cover(cut)
    if cut := _begun(after[::-1], [secret[::-1] for secret in secrets], _SHORTEST_PART):
        after = _cover(cut) + after[cut:]
    result, at = [], 0
    for line, core in zip(lines, cores, strict=True):
        start = len(line) - len(line.lstrip(_BORDERS))
        result.append(covered(line[:start] + after[at : at + len(core)] + line[start + len(core) :], secrets))
        at += len(core)
    return result


def cover_file(path: str, secrets: Sequence[str], start: int = 0) -> int:
    """In place, so that it may be written to meanwhile. Gives the size that was searched. Blocks."""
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
    """Text that comes in pieces. An end that may be the beginning of a secret waits for the next piece."""

    def __init__(self) -> None:
        self._sent = ""  # the last few characters
        self._held = ""

    def feed(self, offset: int, text: str, secrets: Sequence[str]) -> tuple[int, str]:
        """What may be shown now, and its offset. A piece at offset 0 begins a new text."""
        sent, held = (self._sent, self._held) if offset else ("", "")
        whole = covered(sent + held + text, secrets)
        end = max(len(sent), len(whole) - _begun(whole, secrets, _SHORTEST_HELD))
        self._sent, self._held = whole[:end][-_SHORTEST_HELD:], whole[end:]
        return offset - len(held), whole[len(sent) : end]


def _cover(length: int) -> str:
    return (KEY_MASK if length >= len(KEY_MASK) else "").ljust(length, "*")


def _as_wrapped(secret: str) -> Iterator[str]:
    yield secret
    if len(secret) <= limits.TERMINAL_CELLS:
        yield from (secret[:at] + secret[at + 1 :] for at, character in enumerate(secret) if character in _BORDERS)


def _begun(text: str, secrets: Sequence[str], shortest: int) -> int:
    """The length of the longest end of the text with which a secret begins, if that is at least `shortest`."""
    longest = 0
    for secret in secrets:
        at = max(0, len(text) - len(secret))
        while (at := text.find(secret[:shortest], at)) >= 0 and not secret.startswith(text[at:]):
            at += 1
        longest = max(longest, len(text) - at if at >= 0 else 0)
    return longest
