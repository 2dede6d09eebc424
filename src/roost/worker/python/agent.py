"""The public classes for writing a Python agent. Users' own files import this module, so it loads little."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from roost.worker.python.bridge import WorkerBridge


class Child(NamedTuple):
    """What has become of a task that was given to a child, or of a message that another came after."""

    name: str
    status: str
    reply: str | None
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Message:
    """One message. `handle` gets it again for each follow-up: children's results, a failed check or a restart."""

    text: str
    id: str = ""
    attachments: tuple[Path, ...] = ()
    feedback: str | None = None  # why it has come again, in words for a model; None for a new task
    results: tuple[Child, ...] = ()  # of all the tasks that it has given to children so far
    pending: tuple[str, ...] = ()  # the children that have yet to report
    after: tuple[Child, ...] = ()  # the messages that it was to come after, with their replies
    cancelled: threading.Event = field(default_factory=threading.Event)

    def __str__(self) -> str:
        return self.text


class Unavailable(Exception):
    """Raise this from `handle` when a service that it needs is down or at a limit, and it is safe to run again.

    The message waits, for `retry_after` seconds if that is known, and then comes to `handle` again with `feedback`.
    """

    def __init__(self, why: object, retry_after: float | None = None) -> None:
        super().__init__(str(why))
        self.retry_after = None if retry_after is None else float(retry_after)


class GiveUp(Exception):
    """Raise this from `handle`, with the reason, when the task cannot be done.

    The message fails, with no check and no restart.
    """


class Agent:
    """The base class of a Python agent.

    Define `handle`, `run` or both. These, `setup` and `teardown` may each be sync or async. `ask`, `spawn`, `send`,
    `cancel` and `children` block in sync code, and are awaited in async code.
    """

    name: str
    params: Mapping[str, Any]
    components: Mapping[str, Mapping[str, Any]]  # the params of each, by author/name
    dir: Path  # where it works
    data_dir: Path  # for what it wants to keep
    secrets: Mapping[str, str]
    env: Mapping[str, str]  # for the processes that it starts
    stopping: threading.Event

    _roost: "WorkerBridge"

    def setup(self) -> Any:
        """Called first, and again after each sleep or restart."""

    def handle(self, message: Message) -> Any:
        """Called for one message at a time. What it returns is the reply."""
        raise NotImplementedError(f"{type(self).__name__} takes no messages; give it a handle method")

    def run(self) -> Any:
        """Goes on beside `handle` for as long as it likes. Async code is cancelled; sync code watches `stopping`."""

    def teardown(self) -> Any:
        """Called last, if `setup` succeeded."""

    def progress(self, activity: str) -> None:
        """Say what it is working on."""
        self._roost.report("working", activity)  # a subclass may well have a `report` of its own

    def report(self, state: Literal["working", "idle", "blocked"], detail: str | None = None) -> None:
        """Report the agent's state, which holds until the calling method returns or reports again."""
        self._roost.report(state, detail)

    def spent(
        self,
        cost_usd: float | None = None,
        *,
        model: str | None = None,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> None:
        """Add to its cost: in dollars, or in tokens of a model whose price Roost knows.

        `input_tokens` includes those that were read from a cache or written to one.
        """
        self._roost.spent(cost_usd, model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens)

    def ask(self, question: str) -> Any:
        """Ask a person a question, and return their answer, or None if they decline."""
        return self._roost.ask(question)

    def spawn(self, task: str, *, name: str | None = None, **spec: Any) -> Any:
        """Give a task to a new child, and get its name. The result comes to `handle`, in `message.results`."""
        return self._roost.spawn(task, name, spec)

    def send(self, child: str, text: str) -> Any:
        """Give another task to a child."""
        return self._roost.send(child, text)

    def cancel(self, child: str) -> Any:
        """Cancel what it has asked of a child."""
        return self._roost.cancel(child)

    def children(self) -> Any:
        """Return a `Child` for each child, describing its latest task."""
        return self._roost.children()
