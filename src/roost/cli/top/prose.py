"""Detects a sentence that is typed with no text box open."""

import asyncio
import math
from collections.abc import Callable

from roost.cli.top.keys import KEYS

PAUSE_S = 1.5  # a pause this long ends a sentence
NEXT_LETTER_S = 0.4

_MOVES = ("j", "k")
_BOUND = {*_MOVES, " ", *(key.shown for key in KEYS)}


class TypingDetector:
    """Tells a sentence that is typed with no text box open from the main screen's keys, which are mostly letters."""

    def __init__(self) -> None:
        self._typed_at = -math.inf
        self._waiting: asyncio.TimerHandle | None = None
        self._last: str | None = None

    def is_typing(self, character: str | None, moment: float) -> bool:
        """Whether this key is part of a sentence, and so must do nothing. Enter ends one, and is its last key."""
        goes_on = moment - self._typed_at < PAUSE_S
        last, self._last = self._last, character
        self._typed_at = -math.inf
        if not (character and (character.isprintable() or character in "\x7f\b")):
            return goes_on and character == "\r"
        if self._waiting and character.isalpha() and character not in (*_MOVES, last):
            self._waiting.cancel()
            self._waiting, goes_on = None, True
        if goes_on or character not in _BOUND:
            self._typed_at = moment
            return True
        return False

    def unless_a_word_follows(self, act: Callable[[], None]) -> None:
        """Call `act` shortly, unless another letter follows. This is for keys whose effect cannot be undone."""

        def go_ahead() -> None:
            if self._waiting is waiting:
                self._waiting = None
            act()

        self._waiting = waiting = asyncio.get_running_loop().call_later(NEXT_LETTER_S, go_ahead)
