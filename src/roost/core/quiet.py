"""How the agent says, in a run of a quiet schedule, that there is nothing to tell."""

import re

NOTHING = "NOTHING_TO_REPORT"
INSTRUCTION = f"[The user sees your reply only if it is news to them. If there is none, reply with just {NOTHING}]"

# HEARTBEAT_OK is what files that were written for other assistants ask for.
_SAYS_NOTHING = re.compile(r"[\W_]*(nothing\\?_to\\?_report|heartbeat\\?_ok)[\W_]*", re.IGNORECASE)
_NO_TASK = re.compile(
    r"<!--.*?-->|^[ \t]*(#{1,6}([ \t][^\n]*)?|[-*+][ \t]*\[[ xX]?\]|[-*+_= \t]+)[ \t\r]*$", re.M | re.S
)


def says_nothing(reply: str | None) -> bool:
    """Whether a reply is empty, or ends on a line that has only the agreed words. Models like to explain first."""
    earlier, _, last_line = (reply or "").strip().rpartition("\n")
    if not earlier:  # below other lines, the plain words may be about only the last of several checks
        last_line = re.sub(r"(?i)nothing to report", NOTHING, last_line)
    return not last_line or (len(last_line) < 100 and bool(_SAYS_NOTHING.fullmatch(last_line)))


def has_tasks(markdown: str) -> bool:
    """Whether a file has more than headings, comments, rules and empty bullets."""
    return bool(_NO_TASK.sub("", markdown).strip())
