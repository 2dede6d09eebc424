"""Tells what Roost has put in a home from what else is there, since a home may be any folder. These functions block.

What Roost makes is named by an id or a hash of its own. Whatever lists a folder in order to delete from it goes through
`named`, and so never sees anything else.
"""

import os
import re

from roost.core.runtimes import SHARED

_ID = "_[0-9a-f]{14}"
_DRAFT_OF_A_FILE = r"(\.[0-9a-f]{8}\.draft)?"

DRAFT = f"draft{_ID}"
BLUEPRINT = "[0-9a-f]{64}"
PACKAGES = r"[0-9a-f]{24}-3\.\d+-(linux|macosx)-.+"
COPIES = "[0-9a-f]{32}"
ATTACHMENT = "[0-9a-f]{16}-.*"
_CALL = rf"m{_ID}_\d+_\d+"
REPLACED = rf"replaced-{_CALL}\.txt"  # not an OUTPUT, since it may be the only copy of a file
OUTPUT = rf"({ATTACHMENT}|({_CALL}|(reply-)?[a-z]{_ID}|message-\d+)\.txt|MEMORY\.md|HISTORY\.md){_DRAFT_OF_A_FILE}"


def named(folder: str, pattern: str) -> list[str]:
    """Returns the names in a folder that match one of the patterns above."""
    try:
        return [name for name in os.listdir(folder) if re.fullmatch(pattern, name)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def agents_in(folder: str, suffix: str) -> list[str]:
    """Returns the ids of the agents that have a record with this suffix in the folder."""
    return [name.removesuffix(suffix) for name in named(folder, f"(a{_ID}|{SHARED}){re.escape(suffix)}")]
