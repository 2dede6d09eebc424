"""The code that is particular to one coding CLI: how to install its hooks and how to read its log.

To add a CLI, write its profile in home/clis/. If it has hooks or a log, also write a module here that sets `DIALECT` to
a subclass of `Dialect`, list the module in `config.profiles.DIALECTS`, and name it in the profile's `hooks` or `log`.
"""

import glob
import os
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from roost.config.profiles import DIALECTS
from roost.core.state import State
from roost.worker.terminal.turn_signals import TurnSignals

Row = dict[str, Any]  # one line of a log
PLUGINS = Path(__file__).parent.parent  # running CLIs refer to these files by path, so they must not move


class LoggedCall(NamedTuple):
    """A tool call that was found in a CLI's log."""

    tool: str
    subject: str
    ok: bool | None  # None: it has yet to run


class Dialect:
    """The base of every dialect, with defaults that do nothing.

    Override `install_hooks` for a profile's `hooks`, and `read_row` and its neighbours for its `log`. Each log gets an
    instance of its own, which may keep state from row to row.
    """

    settle_s = 0.0  # how long to distrust the first input box of a program that has the dialect's name
    loading_s = 0.0  # after a resume, the longest wait for the log to grow before a message is typed
    look_back_bytes = 0  # how much of an existing log must be read in order to understand its new rows

    def install_hooks(self, hook: str, env: dict[str, str], user_args: list[str]) -> list[str]:
        """Return the arguments that make the CLI run the shell command `hook` at each event. May change `env`.

        The command reads one event from its standard input, as JSON in the shape of `hooks.Hook`.
        """
        return []

    def find_log(self, env: Mapping[str, str], session: str | None, pid: int) -> tuple[str, str] | None:
        """Return the conversation's id and the path of its log. Called only if the CLI runs without Roost's hooks."""
        return None

    def place_for_log(self, env: Mapping[str, str], directory: str, session: str) -> str | None:
        """Return where the CLI looks for the log of a conversation to resume.

        Override it if the CLI can resume a copy of the first turns of a log under a new id, and each row that begins a
        turn has a `timestamp`. A rewind then takes turns out of its conversation, and a fork takes them along.
        """
        return None

    def read_row(self, row: Row, signals: TurnSignals) -> State | None:
        """Record in `signals` what the row says about the turn, and return the state that it shows, if any.

        There is no need to check the row's shape: a row that causes a KeyError, TypeError or the like is skipped.
        """
        return None

    def calls_in(self, row: Row) -> Iterable[LoggedCall]:
        """Return the row's tool calls, for a CLI whose hooks do not report them."""
        return ()


def load_dialect(name: str | None) -> type[Dialect]:
    """Return the dialect of that name, importing it on first use, or the base class if there is none."""
    return _import_dialect(name) if name in DIALECTS else Dialect


@cache
def _import_dialect(name: str) -> type[Dialect]:
    dialect: type[Dialect] = import_module(f"{__name__}.{name}").DIALECT
    return dialect


def text_of(content: Any) -> str:
    """Return the text of a logged message, whose content is a string or a list of parts."""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content or ())


def largest_log(session: str | None, pattern: str) -> tuple[str, str] | None:
    """Return a result for `find_log` from a glob. The largest file wins, as a resume leaves a stub beside the log."""
    try:
        return (session, max(glob.glob(pattern), key=os.path.getsize)) if session else None
    except (OSError, ValueError):
        return None
