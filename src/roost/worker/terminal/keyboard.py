"""Interprets what people type: tracks unsent text, and filters out their terminals' own replies."""

import re

# A viewer's terminal answers the program's queries too, but the emulator has already done so.
_REPLIES = re.compile(
    rb"\x1b\[[?>=][\d;]*(?:c|u|n|\$y)|\x1b\[\d+;\d+(?:R|\$y)|\x1b\[0n|\x1b\[[\d;]+t"
    rb"|\x1b[\]P_][^\x07\x1b]*(?:\x07|\x1b\\)"
)
_KEY = re.compile(rb"\x1b\[M...|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b[^\x1b]?|[\xc0-\xff][\x80-\xbf]*|.", re.DOTALL)
_KITTY_KEY = re.compile(rb"\x1b\[(\d+)[\d:]*(?:;(\d*)(?::(\d))?)?[\d;:]*u")
_NOT_TYPING = re.compile(rb"\x1b\[(?:M...|<[\d;]*[Mm]|[IO]|[56]~|[\d;]*:3[A-Z~])", re.DOTALL)  # mouse, focus, release
_HISTORY = re.compile(rb"\x1b[\[O][\d;:]*[AB]|[\x09\x0e\x10\x12\x19]")
_UNKNOWN_LENGTH = 10**9


def without_replies(data: bytes) -> bytes:
    return _REPLIES.sub(b"", data)


def as_pasted(text: str, *, bracketed: bool) -> bytes:
    """Encode text as a terminal pastes it, so that nothing in it can end the paste or act as a key."""
    data = re.sub(r"\r?\n", "\r", re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", "", text)).encode()
    return b"\x1b[200~" + data + b"\x1b[201~" if bracketed and data else data


class Draft:
    """Estimates whether a person has left unsent text in the input box.

    It errs towards yes: a message that waits does less harm than one that is appended to someone's words.
    """

    def __init__(self) -> None:
        self.typed_at = float("-inf")
        self._length = 0
        self._pasting = False
        self._before_question: int | None = None

    def __bool__(self) -> bool:
        return self._length > 0

    def clear(self) -> None:
        self._length = 0

    def leave(self) -> None:
        """Assume that there is a draft of unknown length."""
        self._length = _UNKNOWN_LENGTH

    def set_question_open(self, *, open: bool) -> None:
        """Track whether a question is open. What was typed at a question is used up when the question goes."""
        if open and self._before_question is None:
            self._before_question = self._length
        elif not open and self._before_question is not None:
            if not self._before_question:
                self._length = 0
            self._before_question = None

    def note(self, data: bytes, now: float) -> None:
        for key in map(_plain, _KEY.findall(data)):
            if not key or _NOT_TYPING.fullmatch(key):
                continue
            self.typed_at = now
            if key in (b"\x1b[200~", b"\x1b[201~"):
                self._pasting = key == b"\x1b[200~"
            elif self._pasting or key[0] >= 0x80 or 0x20 <= key[0] < 0x7F:
                self._length += 1
            elif key in (b"\r", b"\n", b"\x03", b"\x15"):
                self._length = 0
            elif key in (b"\x7f", b"\x08"):
                self._length = max(0, self._length - 1)
            elif _HISTORY.fullmatch(key):
                self._length = _UNKNOWN_LENGTH


def _plain(key: bytes) -> bytes:
    """Convert a key of the kitty protocol to what a plain terminal would send."""
    if not (kitty := _KITTY_KEY.fullmatch(key)):
        return key
    code, modifiers = int(kitty[1]), (int(kitty[2] or 1) - 1) & 0b111
    if kitty[3] == b"3" or code >= 57344:  # a release, or a function key
        return b""
    if code > 0x7F:
        return b"x"
    if modifiers & 0b100:
        return bytes([code & 0x1F])
    return b"x" if modifiers and code == 13 else bytes([code])
