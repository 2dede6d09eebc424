"""Reads a screen: by a profile's rules, or failing those by what prompts and menus generally look like."""

import re
from typing import NamedTuple

from roost.config.profiles import Profile, Rule
from roost.core.state import Reason
from roost.worker.terminal.emulator import CURSOR_MARK, ScreenText

OPTION = re.compile(r"^[\s│┃|❯›●○◉>*→(\[]*(\d{1,2})[.)\]:]\s+(\S.*?)[\s│┃|]*$", re.MULTILINE)  # noqa: RUF001
YES_OR_NO = re.compile(r"[\[(]y(es)?/no?\b[^\])]*[\])]", re.IGNORECASE)

_SIGN = r"[$#>❯›»λ➜]"  # noqa: RUF001
# With no space after it, a sign is more likely the end of a progress bar.
_PROMPT = re.compile(rf"(?:(?:{_SIGN}|(?<!\d)%|^(?i:you|user|human|prompt|input):) +|^\w*[$>]){CURSOR_MARK}$")
_CHOOSING = re.compile(r"\?|\b(choose|choice|select|pick|option|which)", re.IGNORECASE)
_SECRET = re.compile(r"(password|passphrase|api key|token)[^:\n]*:\s*$", re.IGNORECASE)
_PAUSE = re.compile(r"press (any key|enter|return|\[?enter)|\b(log ?in|sign in) to continue", re.IGNORECASE)
_FRAME = re.compile(r"^[\s│┃╭╮╰╯─]+|[\s│┃╭╮╰╯─█]+$", re.MULTILINE)


class ScreenMatch(NamedTuple):
    """A profile's rule that matches the screen."""

    rule: Rule
    text: str | None  # what its `text` group caught, without any frame


class Question(NamedTuple):
    """A question or menu that the heuristics found on the screen."""

    reason: Reason
    text: str
    is_menu: bool = False


def recognise(picture: ScreenText, profile: Profile) -> ScreenMatch | None:
    """Return the first rule that matches.

    Rules see only the title, the cursor and the last lines, never a whole reply.
    """
    for rule in profile.rules:
        if rule.title and not re.search(rule.title, picture.title):
            continue
        if rule.cursor and not re.search(rule.cursor, picture.cursor_line):
            continue
        if not rule.bottom:
            return ScreenMatch(rule, None)
        if match := re.search(rule.bottom, picture.bottom(rule.lines)):
            text = match.groupdict().get("text")
            return ScreenMatch(rule, unframed(text) if text else None)
    return None


def unframed(text: str) -> str:
    return "\n".join(line for line in (_FRAME.sub("", line) for line in text.split("\n")) if line)


def shows_prompt(picture: ScreenText) -> bool:
    return bool(_PROMPT.search(picture.cursor_line))


def question_on(picture: ScreenText, *, at_usual_prompt: bool) -> Question | None:
    """Return what the last lines ask, if they look as if they ask anything."""
    text = picture.bottom(14)
    lines = text.split("\n")
    numbers = [(index, int(option[1])) for index, line in enumerate(lines) if (option := OPTION.match(line))]
    if len(numbers) >= 2 and numbers[-1][1] == numbers[-2][1] + 1 and numbers[-1][0] >= len(lines) - 4:
        first = max((index for index, number in numbers if number <= 1), default=0)
        menu = unframed("\n".join(lines[max(0, first - 2) :]))
        # Above the usual prompt, a list that asks nothing is just the end of a reply.
        return Question("unknown", menu, is_menu=True) if not at_usual_prompt or _CHOOSING.search(menu) else None
    if _SECRET.search(lines[-1]):
        return Question("authentication", lines[-1])
    asks_here = picture.cursor_line.rstrip(f" {CURSOR_MARK}").endswith("?")
    offer = YES_OR_NO.search(lines[-1])
    unanswered = offer and not re.search(r"\w", lines[-1][offer.end() :])
    foot = unframed("\n".join(lines[-3:]))
    if unanswered or _PAUSE.search(foot.rpartition("\n")[2]) or asks_here:
        return Question("question", foot)
    return None
