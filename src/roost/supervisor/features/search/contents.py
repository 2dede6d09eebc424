"""What a search finds in an event."""

import os
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roost.core import events as e
from roost.core.quiet import says_nothing
from roost.core.text import one_line
from roost.core.tools import Exec, hint_of
from roost.core.trees import Tree

_HINT_CHARS = 80  # of a command, in `hint_of`


class Said(NamedTuple):
    """A message, a reply or a command."""

    kind: str
    text: str
    is_hinted: bool = False  # a transcript has only its beginning

    @property
    def for_a_caller(self) -> str:
        return one_line(self.text, _HINT_CHARS) if self.is_hinted else self.text


def said_in(event: e.EventData) -> Said | None:
    match event:
        case e.ModelReplied(text, told=False) | e.MessageTold(text) | e.MessageEnded(reply=str(text)) if text:
            return Said("reply", text)
        case e.MessageQueued(text) | e.AudioTranscribed(text=text):
            return Said("message", text)
        case e.ToolFinished(name=Exec.name, output=text) if _has_only_its_command(event):
            return Said("command", text)
        case e.ToolStarted(arguments={"command": str(text)}) | e.CommandStarted(command=text):
            return _command(text)
        case e.ToolStarted(arguments={"command": list(words)}):
            return _command(shlex.join(map(str, words)))
        case e.ToolStarted(name="execute", hint=hint):  # some ACP agents give a command only as the call's title
            return _command(hint.removeprefix('execute("').removesuffix('")'))
    return None


def is_conversation(event: e.EventData) -> bool:
    """Whether a person or the agent said it to the other. Commands, and quiet runs with no news, are not that."""
    if isinstance(event, e.MessageQueued):
        return not (event.command or event.quiet)
    said = said_in(event)
    return bool(said and said.kind != "command" and not says_nothing(said.text))


def _has_only_its_command(call: e.ToolFinished) -> bool:
    """Whether a terminal has logged it. That reports no output, and puts the command in its place."""
    return hint_of(call.name, call.output).startswith(call.hint.removesuffix('…")'))


def _command(text: str) -> Said:
    return Said("command", text, is_hinted=True)


def names_of(path: str, tops: Sequence[str]) -> Iterator[str]:
    """Yields each name that finds a changed file: its path and its folders, as they are and below each of `tops`."""
    for name in (path, *(os.path.join(top, path) for top in tops)):
        while name.strip("/"):
            yield name
            name = os.path.dirname(name)


def tops_of(root: str, tree: Tree | None) -> list[str]:
    """Returns the directories in which a person would look for the files of a workspace."""
    if not tree:
        return [root]
    main_checkout = os.path.dirname(tree.repo) if os.path.basename(tree.repo) == ".git" else None
    return [top for top in dict.fromkeys((root, tree.checkout, main_checkout)) if top]


def spellings_of(file: str) -> tuple[str, ...]:
    """Returns the names to look for. An absolute path may lead through links, or be one. Blocks."""
    path = os.path.normpath(file)
    if not os.path.isabs(path) or "\0" in path:
        return (path,)
    folder, name = os.path.split(path)
    return path, os.path.join(os.path.realpath(folder), name), os.path.realpath(path)
