"""The driver of hosted turns. It delivers a message once and then waits, while the worker's notes log the turn."""

from itertools import takewhile

from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.driver import SpendLimiter, Turn, TurnOutcome
from roost.core.spec import Spec
from roost.core.state import Hold
from roost.home.agent.attachments import with_attachments
from roost.home.layout import Home
from roost.link.hosting import Deliver, Delta, MessageParts
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.supervisor.hosted.program import HostedProgram
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.log import lookup, replies


class HostedDriver:
    """The driver of every kind whose program runs in its worker."""

    def __init__(self, home: Home, store: Store, programs: Programs, limiter: SpendLimiter) -> None:
        self._home = home
        self._limiter = limiter
        self._store = store
        self._programs = programs

    def blocked_on(self, head: MessageRow) -> Hold | None:
        return self._programs.hold_on(head)

    def must_wait(self, head: MessageRow) -> bool:
        return head.between_turns and self.blocked_on(head) is not None

    async def prepare(self, head: MessageRow) -> bool:
        # A program reads its workspace as it starts. If that is not ready, `run` starts it later.
        if head.between_turns and head.workspace_is_ready:
            return await self._programs.prepare(head)
        return True

    def reads_prose(self, agent_id: str, spec: Spec) -> bool:
        return self._programs.reads_prose(agent_id, spec)

    def halt(self, agent_id: str) -> None:
        """Does nothing, since the program ends with its worker."""

    async def run(self, turn: Turn) -> TurnOutcome | None:
        def stream(delta: Delta) -> None:
            if delta.message == turn.message_id:
                turn.stream(delta.offset, delta.text)

        if failure := self._programs.failure_of(turn.agent_id, turn.message_id):
            raise failure
        text, number, handed_to = await self._store.read(lambda db: _progress(db, lookup.message(db, turn.message_id)))
        program = await self._programs.find(turn.agent_id)
        if not handed_to:
            await self._limiter.check(turn.agent_id, turn.resolved)
            turn.admit()
            program = program or await self._programs.open(turn.agent_id, turn.message_id)
            await self._programs.push_files(program, turn.resolved)
            await turn.before_writing()
            handed_to = program.handle.incarnation
            await turn.record(e.MessageHanded(handed_to))
        if not program or program.handle.incarnation != handed_to:
            return _interrupted(turn)

        if program.held_calls:
            turn.admit()
        await turn.environment()  # this blocks the turn while a secret is locked, as the output is then held back
        program.on_text = stream
        program.handle.jobs[turn.message_id] = turn.message_id
        kind = turn.resolved.spec.kind_traits
        parts = None
        if kind.program == "class":
            parts = await self._store.read(lambda db: _parts(db, turn.message_id, self._home.outputs(turn.agent_id)))
        prose = kind.has_screen and await self._store.read(lambda db: _has_other_words(db, turn.message_id, text))
        program.send(Deliver(turn.message_id, text, turn.seconds_left(), number, parts, prose))
        program.turn = turn
        program.notify()
        try:
            return await self._follow(turn, program)
        finally:
            program.turn = None

    async def _follow(self, turn: Turn, program: HostedProgram) -> TurnOutcome | None:
        """Waits for the turn to end or to be blocked, and checks the caps whenever the program reports a cost."""
        kind = turn.resolved.spec.kind_traits
        checked: tuple[float, bool] = 0.0, True
        while not program.gone:
            changed = program.next_change()
            message, is_priced = await self._store.read(lambda db: _with_pricing(db, turn.message_id))
            if not message.claimed or message.check_is_due:
                turn.stop_the_clock(False)
                return None  # it has ended, or waits for a person
            # A cost that is reported just before the turn ends leaves nothing to interrupt.
            at_the_end = kind.reports_cost == "end_of_turn" or (kind.reports_cost == "when_it_likes" and not is_priced)
            if (message.known_usd, is_priced) != checked and not at_the_end:
                checked = message.known_usd, is_priced
                await self._limiter.check(turn.agent_id, turn.resolved, cost_is_known=is_priced)
            await self._programs.send_decision(program)
            turn.stop_the_clock(not kind.has_main and bool(program.verdict and program.verdict.state == "blocked"))
            await changed.wait()
        turn.stop_the_clock(False)
        return _interrupted(turn)


def _interrupted(turn: Turn) -> e.MessageEnded:
    cause = f" ({mishap})" if (mishap := turn.mishap()) else ""
    gone = f"the agent's worker ended during the turn{cause}, which may have had effects"
    return e.MessageEnded("interrupted", error=gone)


def _with_pricing(db: Queries, message_id: str) -> tuple[MessageRow, bool]:
    """Returns the message, and whether all that this turn reported has a price. Earlier turns may lack one."""
    message = lookup.message(db, message_id)
    kinds = (e.MessageHanded, e.ModelReplied, e.UsageReported)
    events = db.data_backwards(message, kinds) if message.cost_usd is None else ()
    of_this_turn = takewhile(lambda event: not isinstance(event, e.MessageHanded), events)
    return message, not any(isinstance(event, e.Spending) and event.cost_usd is None for event in of_this_turn)


def _has_other_words(db: Queries, message_id: str, text: str) -> bool:
    """Whether `text` holds anything that the message's sender did not write."""
    queued = db.data_at(lookup.message(db, message_id).seq, e.MessageQueued)
    return queued.by_roost or text != queued.text


def _parts(db: Queries, message_id: str, outputs: str) -> MessageParts:
    """Collects a message's text, attachments and related results as separate fields, for a Python agent."""
    message = lookup.message(db, message_id)
    started = next(
        event for event in db.data_backwards(message, [e.MessageStarted]) if isinstance(event, e.MessageStarted)
    )
    reports = [event for event in db.data_backwards(message, [e.ChildReported]) if isinstance(event, e.ChildReported)]
    reports.reverse()
    earlier = db.dependencies(message_id)
    whole = replies.for_code(db, [*(report.message for report in reports), *(other.id for other in earlier)], outputs)
    text, note = started.text, None
    if db.data_at(message.seq, e.MessageQueued).by_roost:  # it is about the agent's task, as a failed check is
        task = db.task_of(message.agent_id) or message
        note = text
        text = "" if task.id == message_id else db.data_at(task.seq, e.MessageQueued).text
    return MessageParts(
        text,
        tuple(attachment.path for attachment in started.attachments),
        tuple(_with_whole_reply(report, whole.get(report.message)) for report in reports),
        tuple(dict.fromkeys(task.agent for task in db.open_tasks(message_id))),
        tuple((other.agent, *whole[other.id]) for other in earlier if other.id in whole),
        note,
    )


def _with_whole_reply(report: e.ChildReported, result: replies.PassedReply | None) -> e.ChildReported:
    """Puts the whole reply into a child's report, which stores only both ends of a long one."""
    if result:
        return replace(report, **result._asdict())
    if len(report.reply or "") > limits.CHILD_RESULT_CHARS:
        return replace(report, status="failed", error="it has been erased, and only both ends of its reply are left")
    return report


def _progress(db: Queries, message: MessageRow) -> tuple[str, int, str | None]:
    """Returns this turn's text and number, and the worker incarnation that it was handed to, if any."""
    handed_to, notes = None, ""
    kinds = (e.MessageHanded, e.WorkTakenIn, e.AudioTranscribed, e.MessageStarted, e.FollowUpStarted)
    for event in db.events_backwards(message.agent_id, message.chat, kinds):
        match event.payload if event.message_id == message.id else None:
            case e.MessageHanded(incarnation):
                handed_to = incarnation
            case e.WorkTakenIn(note=note) | e.AudioTranscribed(note=note) if note:
                notes = f"\n\n{note}{notes}"
            case e.MessageStarted(text, attachments=attachments):
                return with_attachments(text, attachments) + notes, 0, handed_to
            case e.FollowUpStarted(text):
                return text, event.seq or 0, handed_to
    raise AssertionError("a running message has started")
