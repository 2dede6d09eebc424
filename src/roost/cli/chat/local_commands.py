"""The slash commands that `roost chat` handles itself, and the help for its keys."""

import os
import shlex
from contextlib import suppress

from roost.client.files import read_uploads
from roost.core.errors import RoostError
from roost.core.slash_commands import COMMANDS, command_in

_LOCAL = {
    "/help": "List commands and keys",
    "/attach": "Send FILE with the next message",
    "/undo": "Undo the last turn: its files and its part of the conversation",
    "/exit": "Leave; work goes on",
}
KEYS = {
    "Enter": "Send; while the agent works, this steers it (a coding CLI gets it next)",
    "Alt-Enter": "A new line, as does \\ before Enter",
    "Up, Ctrl-R": "Recall or search earlier input",
    "Tab": "Complete a command or a file",
    "Ctrl-C": "Cancel the turn, or else clear the line",
    "Ctrl-D": "Leave",
}


def commands(*, hosted: bool) -> dict[str, str]:
    """Return every slash command that this kind of agent accepts, with its meaning."""
    return {name: meaning for name, meaning in COMMANDS.items() if command_in(name, hosted=hosted)} | _LOCAL


def local_command(text: str) -> tuple[str, str] | None:
    """Split a line into a local command and its argument, or return None if it is not one."""
    word, _, argument = text.strip().partition(" ")
    word = word.lower()
    return (word, argument.strip()) if word == "/attach" or (word in _LOCAL and not argument) else None


def attachable(argument: str, others: list[str]) -> str:
    """Check that a file can be attached along with `others`, and return its path."""
    if not argument:
        raise RoostError("invalid_input", "name the file: /attach FILE")
    if not os.path.lexists(os.path.expanduser(argument)):
        with suppress(ValueError):  # a terminal quotes the name of a file that is dropped on it
            (argument,) = shlex.split(argument)
    read_uploads([*others, argument])
    return argument
