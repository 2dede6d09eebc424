"""How a text is split into words, and how what a person types becomes a query that FTS5 cannot misread."""

import re
import unicodedata
from bisect import bisect_right
from hashlib import blake2b
from itertools import accumulate

from roost.core.text import one_line

TOKENIZER = "unicode61 remove_diacritics 0 categories 'L* N* M* So Co'"

EXCERPT_CHARS, _LEAD_CHARS = 200, 40
_PIECE_CHARS = 2048
_SHORTEST_PREFIX = 3  # a shorter one begins too many words
# Accents, and what only joins or colours emoji.
_IGNORED = re.compile("[\u0300-\u036f\u200d\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]")
# Symbols, emoji and the scripts that put no space around words: Thai, Lao, Myanmar, Khmer, Chinese, Japanese, Korean.
_UNSPACED = re.compile(
    "[\xa6\xa9\xae\xb0\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2190-\u2bff\u3005-\u3007\u3041-\u31ff\u3400-\u9fff"
    "\uac00-\ud7a3\U0001f000-\U0001faff\U00020000-\U0003ffff]+"
)
_END_OF_RUN = " \ue000 "  # a word of its own, so that the end of one run and the start of the next make no word
_TERM = re.compile(r'(?<!\S)"([^"]+)"(?!\S)|(\S+)')


def spaced(text: str) -> str:
    """Returns a text as the tokenizer gets it. Where a script has no spaces, each character becomes a word."""
    folded = _folded(text)
    return folded if folded.isascii() else _UNSPACED.sub(lambda run: f" {' '.join(run[0])}{_END_OF_RUN}", folded)


def token_for(name: str) -> str:
    """Returns one word that stands for exactly this path or id."""
    return blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()


class Terms:
    """The words and quoted phrases that a hit must have. The last word may also be the start of one."""

    def __init__(self, text: str) -> None:
        folded = _folded(text)
        terms = [(quoted or bare, bool(quoted)) for quoted, bare in _TERM.findall(folded) if _has_word(quoted or bare)]
        phrases = [_phrase(term) for term, _ in terms]
        if terms and not terms[-1][1] and re.search(rf"[^\W_]{{{_SHORTEST_PREFIX}}}\Z", spaced(terms[-1][0])):
            phrases[-1] += "*"
        self.match = " ".join(dict.fromkeys(phrases))
        # Punctuation is not indexed, so a text with nothing else is looked for in every document.
        self.literal = "" if terms else spaced(folded.strip()).removesuffix(_END_OF_RUN).strip()
        self._first = terms[0][0] if terms else folded.strip()

    def __bool__(self) -> bool:
        return bool(self.match or self.literal)

    def excerpt(self, text: str, chars: int = EXCERPT_CHARS) -> str:
        """Returns one printable line of a text, from a little before the first term."""
        start = max(0, self._place_in(text) - _LEAD_CHARS * chars // EXCERPT_CHARS) if len(text) > chars else 0
        return f"…{one_line(text[start:], chars - 1)}" if start else one_line(text, chars)

    def _place_in(self, text: str) -> int:
        pieces = [_folded(text[start : start + _PIECE_CHARS]) for start in range(0, len(text), _PIECE_CHARS)]
        folded, words = "".join(pieces), re.findall(r"[^\W_]+", self._first)
        pattern = r"[\W_]+".join(words) or re.escape(self._first)
        found = re.search(f"(?<![a-z0-9]){pattern}", folded) or re.search(pattern, folded)
        if not found:
            return 0
        # Folding changes lengths, so the place is traced back to its piece, and then within that.
        starts = [0, *accumulate(map(len, pieces))]
        index = bisect_right(starts, found.start()) - 1
        begin, place = index * _PIECE_CHARS, found.start() - starts[index]
        return begin + bisect_right(range(_PIECE_CHARS), place, key=lambda n: len(_folded(text[begin : begin + n]))) - 1


def _folded(text: str) -> str:
    """Removes the differences that a search ignores: case, accents and the width of characters."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _IGNORED.sub("", unicodedata.normalize("NFKD", text)))
        text = text.replace("\ue000", "\ue001")  # or it would be taken for the end of a run
    return text.casefold().replace("\0", " ")


def _has_word(term: str) -> bool:
    return any(kind[0] in "LNM" or kind in ("So", "Co") for kind in map(unicodedata.category, term))


def _phrase(term: str) -> str:
    return '"{}"'.format(spaced(term).replace('"', " ").rstrip().removesuffix(_END_OF_RUN.strip()))
