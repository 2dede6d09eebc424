"""What the supervisor gives a driver, which runs the turns of one kind of agent."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import NamedTuple, Protocol

from roost.core.events import (
    EventData,
    MemoryConsolidated,
    MessageBlocked,
    MessageEnded,
    RequestOpened,
    ToolFinished,
    UsageReported,
)
from roost.core.failures import ModelDown, Outage
from roost.core.jobs import Job, Result
from roost.core.models import Endpoint, Price
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.core.state import Reason
from roost.core.timing import Timing
from roost.core.tools import StoreTool

# How a call of a driver ends. All but the first leave the message open, with no task behind it.
TurnOutcome = MessageEnded | MessageBlocked | RequestOpened


class WorkerGone(Exception):
    """The worker, and every process that it started, is known to have ended."""


class ServiceDown(Exception):
    """Other turns have found the model's service down, and this one is not the one to try it next."""

    def __init__(self, blocked: MessageBlocked) -> None:
        super().__init__(blocked.detail)
        self.blocked = blocked


class OverBudget(Exception):
    """A spending cap leaves no room for the next call."""

    def __init__(self, message: str, *, daily: bool) -> None:
        super().__init__(message)
        self._daily = daily

    def ending(self, partial: str | None) -> MessageEnded:
        return MessageEnded("limit", partial, str(self), cause="daily_budget" if self._daily else "budget")


class Allowance(NamedTuple):
    """What the spending caps allow one model call."""

    usd: float
    max_tokens: int
    short: OverBudget | None  # what to say if the reply is cut, when the caps allow less than was asked for


# Entered for as long as a wait lasts, with what it is for.
Waiting = Callable[[str], AbstractContextManager[None]]


class SpendLimiter(Protocol):
    """Holds model calls to the spending caps."""

    def reserve(
        self,
        agent_id: str,
        resolved: ResolvedSpec,
        price: Price | None,
        input_tokens: int,
        output_tokens: int,
        waiting: Waiting,
        message_id: str | None = None,
    ) -> AbstractAsyncContextManager[Allowance | None]:
        """Hold the most that a call can cost, until its true cost has been committed. Raises OverBudget."""

    async def check(self, agent_id: str, resolved: ResolvedSpec, *, cost_is_known: bool = True) -> None:
        """Raises OverBudget if a cap has been reached. It is for a program, whose calls may bypass the gateway."""


NO_AGENT = "(doctor)"  # pays for a call that only tries a model out


class Payer(NamedTuple):
    """Whose cost a model call adds to."""

    agent_id: str
    chat: str
    message_id: str | None


class CallLog(Protocol):
    """Records what model calls cost when they leave no reply in the log, and which servers have answered."""

    async def open(self, payer: Payer, at_most: UsageReported) -> None:
        """Notes a call that costs money before it is sent. If a crash cuts it off, it counts for `at_most`."""

    async def settle(self, payer: Payer, spent: UsageReported) -> None:
        """Count a call, unless an event with its id has done so. It holds even if the caller is cancelled."""

    def has_answered(self, server: str) -> bool:
        """Whether this server has ever answered a call from this home."""

    def note_answer(self, server: str) -> None: ...


class ModelHealth(Protocol):
    """What all agents have learned of which models are down. Those with a fallback choose their model by it."""

    def down(self, endpoint: Endpoint) -> ModelDown | None: ...

    def note_failure(self, endpoint: Endpoint, outage: Outage, error: str) -> None: ...

    def probing(self, endpoint: Endpoint) -> AbstractContextManager[None]:
        """Inside it, a model that is down has a probe."""

    def note_recovery(self, endpoint: Endpoint) -> None:
        """A model that was down has answered, so all who wait for it may go on."""


class Worker(Protocol):
    """An agent's worker, as a driver uses it."""

    @property
    def incarnation(self) -> str: ...

    async def run(self, job: Job) -> Result:
        """Runs a job to its result, even across a lost link. Raises WorkerGone."""

    async def try_briefly(self, jobs: Sequence[Job], patience: float) -> list[Result] | None:
        """Runs jobs that are not `kept`. Gives None unless all have answered in that time."""

    def acknowledge(self, job_id: str) -> None:
        """Tells the worker that the result is on disk, so that it may forget it."""


class Logged(NamedTuple):
    """An event that is in the log, with its number and time."""

    seq: int
    time: float
    payload: EventData


class Chat(Protocol):
    """One conversation's part of the log. It stays usable when the turn that it came with is over."""

    agent_id: str
    name: str

    async def recent(self, kinds: Collection[type[EventData]]) -> list[Logged]:
        """The last consolidation, and the events of these kinds that compaction has not put behind it."""

    async def page(self, kinds: Collection[type[EventData]], after: int, through: int) -> list[Logged]:
        """The first events after `after` and up to `through`, as many as are fit to hold at once."""

    async def consolidated(self) -> MemoryConsolidated | None:
        """The chat's last consolidation, if it has had one."""

    async def schedule(self, schedule_id: str, spec: Spec) -> tuple[str, Timing]:
        """The text and timing of a schedule that may be removed from this chat. Raises RoostError."""

    async def record(self, event: EventData) -> None: ...


class Turn(Protocol):
    """A running message, as its driver uses it."""

    message_id: str
    agent_id: str
    chat: Chat
    resolved: ResolvedSpec  # as it was when the message started, but for a model that was set while it waited for a key
    health: ModelHealth
    activity: str | None  # the driver keeps this current, for listings

    async def record(self, *events: EventData) -> list[Logged]:
        """Commits events, all or none, and returns once they are on disk."""

    async def act(self, tool: StoreTool, result: Callable[[bool, str], ToolFinished]) -> list[Logged]:
        """Commit the tool's effect together with its result, so that it happens once."""

    async def take_steering(self) -> list[Logged]:
        """Let the steering messages that have arrived join this turn."""

    def stream(self, offset: int, text: str) -> None:
        """Show whoever is watching a piece of the reply being written. It is not stored."""

    async def before_writing(self) -> None:
        """Call it before anything that can change the workspace. The first call of a turn saves a checkpoint."""

    def seconds_left(self) -> float: ...

    def waiting(self, what: str) -> AbstractContextManager[None]:
        """Inside it, the message shows as blocked on `what`, and max_time stands still."""

    def stop_the_clock(self, stopped: bool) -> None:
        """Pauses or resumes max_time, for a program that reports for itself that it is blocked."""

    def admit(self) -> bool:
        """Ask before using the model. True if this use is the probe of a service that is down. Raises ServiceDown."""

    async def environment(self) -> dict[str, str]:
        """The variables for the agent's commands, with the secrets that it has been granted. Raises BlockedError."""

    async def plain_environment(self) -> dict[str, str]:
        """The same, but not pointed at its worktree: for Python tools and MCP servers, which are the user's."""

    async def worker(self) -> Worker:
        """The agent's worker, started if need be."""

    def worker_at_hand(self) -> Worker | None:
        """The agent's worker, if it is already up and on this machine."""

    def mishap(self) -> str | None:
        """Why its last worker died, if that is known: its pod was evicted, for instance."""


class Head(Protocol):
    """The stored fields of the first open message in a chat."""

    @property
    def blocked(self) -> Reason | None: ...
    @property
    def blocked_on(self) -> str | None: ...
    @property
    def resolved(self) -> ResolvedSpec: ...
    @property
    def lacks_key(self) -> bool: ...
