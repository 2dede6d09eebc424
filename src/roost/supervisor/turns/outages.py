"""Tracks the model services that are down, and the chats that wait for each.

One chat at a time is the *probe*: it makes its own next call, and if that is answered, all go on. Chats take turns as
the probe, because a server may fail on one request alone. For the same reason, messages that still fail after the
service has answered another wait separately, with a probe of their own, and hold up no new work.

An agent with fallbacks waits only while all of its models are down, with the agents that have the same models.

All of this is rebuilt from the blocked messages at start-up.
"""

import time

from msgspec.structs import replace

from roost.core import events as e
from roost.core.driver import ServiceDown
from roost.core.signal import Signal
from roost.core.state import NEEDS_A_PERSON, Hold
from roost.store.rows import EventRow, MessageRow
from roost.supervisor.log import waits
from roost.supervisor.turns.down_models import DownModels
from roost.system.clock import Alarm

Chat = tuple[str, str]  # an agent's id and the name of one of its chats

_ENDS_A_WAIT = {e.MessageEnded.type, e.MessageReleased.type, e.MessageResumed.type, e.FollowUpStarted.type}


class _Outage:
    """One service that is down. Each of its chats is waiting, invited to probe, or probing."""

    def __init__(self, key: str, blocked: e.MessageBlocked) -> None:
        self.key = key
        self.blocked = blocked  # as of the last failure
        self.waiting: dict[Chat, tuple[str, bool]] = {}  # message id and whether it has tried, in queue order
        self.invited: set[Chat] = set()  # woken to be the probe; they may be waiting for a slot
        self.probes: set[Chat] = set()
        self.failed_probes = 0
        self.not_before = 0.0  # no chat tries sooner, not even a new one
        self.next_try = 0.0  # for chats that have tried already
        self.next_invitation = 0.0
        self.alarm: Alarm | None = None

    @property
    def needs_a_person(self) -> bool:
        return self.blocked.reason in NEEDS_A_PERSON

    @property
    def models(self) -> list[str]:
        return waits.models_in(self.blocked.service or self.key)

    def is_ended_by(self, service: str) -> bool:
        """Whether an answer from that service lets its chats go on. Those that wait separately need their own."""
        return service == self.key or (self.key == self.blocked.service and service in self.models)

    def forget(self, chat: Chat) -> None:
        self.waiting.pop(chat, None)
        self.invited.discard(chat)
        self.probes.discard(chat)

    def next_probe(self) -> tuple[float, Chat] | None:
        """Returns when to invite the next probe, and which chat. A chat that has not tried yet goes first."""
        if self.probes or not self.waiting:
            return None
        untried = next((chat for chat, (_, has_tried) in self.waiting.items() if not has_tried), None)
        when, chat = (self.not_before, untried) if untried else (self.next_try, next(iter(self.waiting)))
        return max(when, self.next_invitation if self.invited else 0.0), chat


class Outages:
    """A circuit breaker for each model service, driven by committed events."""

    def __init__(self) -> None:
        self.released: Signal[Chat] = Signal()  # the chat may go on
        self._outages: dict[str, _Outage] = {}  # by service
        self._of_chat: dict[Chat, _Outage] = {}  # the chats that wait or probe
        self.models = DownModels(self._has_a_probe, self._end)

    @property
    def any_is_down(self) -> bool:
        return bool(self._outages)

    def start(self, blocked: list[tuple[MessageRow, e.MessageBlocked]]) -> None:
        for head, event in blocked:
            self._join((head.agent_id, head.chat), head.id, event, event.service or head.id)

    def close(self) -> None:
        for outage in self._outages.values():
            outage.waiting.clear()
            self._schedule_probe(outage)

    def admit(self, message: MessageRow) -> bool:
        """Lets a message call its model, and returns whether it is the probe. Raises ServiceDown if it must wait."""
        chat = message.agent_id, message.chat
        current = self._of_chat.get(chat)
        if current and (
            chat in current.probes or (chat in current.invited and (current.needs_a_person or not current.probes))
        ):
            self._let_probe(current, chat)
            return True
        if not self._outages or not (outage := self._outages.get(waits.service_of(message.resolved))):
            return False
        # A person may have fixed it a moment ago, so try before saying that it is still down.
        if outage.needs_a_person or not (outage.probes or time.time() < outage.not_before):
            self._let_probe(outage, chat)
            return True
        raise ServiceDown(replace(outage.blocked, until=outage.not_before, tries=0))

    def hold_on(self, head: MessageRow) -> Hold | None:
        chat = head.agent_id, head.chat
        if not ((outage := self._of_chat.get(chat)) and chat in outage.waiting):
            return None
        when = planned[0] if (planned := outage.next_probe()) else None
        then = f"next try {_format_time(when)}" if when else "another agent is trying it now"
        return Hold(outage.blocked.reason, f"{outage.blocked.detail}; {then}", outage.blocked.cause, when)

    def retry_if_fixable(self, chat: Chat) -> None:
        """Invites the chat to probe now, if it waits for something that a person may just have fixed."""
        if (outage := self._of_chat.get(chat)) and outage.needs_a_person and chat in outage.waiting:
            self._invite(outage, chat)

    def probe_now(self, chat: Chat) -> None:
        """Has the service that a chat waits for tried at once, whatever time it gave."""
        if outage := self._of_chat.get(chat):
            outage.not_before = outage.next_try = 0.0
            self._schedule_probe(outage)

    def on_idle(self, chat: Chat) -> None:
        """Notes that a chat has gone idle. If it was the probe, it learned nothing, and the next chat takes over."""
        if (outage := self._of_chat.get(chat)) and chat not in outage.waiting:
            self._leave(chat)

    def on_event(self, event: EventRow) -> None:
        if not (event.chat and event.message_id and event.seq):
            return
        chat = event.agent_id, event.chat
        if event.type == e.MessageBlocked.type and isinstance(data := event.payload, e.MessageBlocked) and data.service:
            waits_separately = (
                data.tries > 1 and data.service not in self._outages and data.reason not in NEEDS_A_PERSON
            )
            self._join(chat, event.message_id, data, f"{data.service} apart" if waits_separately else data.service)
        elif not (outage := self._of_chat.get(chat)):
            return
        elif chat not in outage.waiting:
            if chat in outage.probes and e.shows_an_answer(event.payload):
                self._end(outage.key)
        elif event.type in _ENDS_A_WAIT and outage.waiting[chat][0] == event.message_id:
            if event.type == e.MessageReleased.type:  # by a person, who wants it tried now
                outage.not_before = 0.0
                self.models.try_now(outage.models)
            self._leave(chat)

    def _join(self, chat: Chat, message_id: str, blocked: e.MessageBlocked, key: str) -> None:
        """Adds a chat to the back of an outage's queue, and backs off if it has just failed."""
        before = self._of_chat.get(chat)
        if before and before.key != key:
            self._leave(chat)
        outage = self._of_chat[chat] = self._outages.setdefault(key, _Outage(key, blocked))
        now, until = time.time(), blocked.until or 0.0
        if blocked.tries or not outage.next_try:
            outage.failed_probes += chat in outage.probes
            outage.blocked = blocked
            outage.not_before = max(outage.not_before, blocked.reset or 0.0, min(until, now + waits.FIRST_DELAY_S))
            shared = now + waits.delay_after(outage.failed_probes + 1, hosted=False) if outage.failed_probes else 0.0
            outage.next_try = max(outage.not_before, until, shared)
        outage.forget(chat)
        outage.waiting[chat] = message_id, blocked.tries > 0
        self._schedule_probe(outage)

    def _leave(self, chat: Chat) -> None:
        outage = self._of_chat.pop(chat)
        outage.forget(chat)
        self._schedule_probe(outage)
        if not (outage.waiting or outage.invited or outage.probes):
            del self._outages[outage.key]

    def _end(self, service: str) -> None:
        """Releases every chat that can go on, now that the service has answered."""
        self.models.forget(service)
        for outage in [outage for outage in self._outages.values() if outage.is_ended_by(service)]:
            del self._outages[outage.key]
            if outage.alarm:
                outage.alarm.cancel()
            for chat in (*outage.waiting, *outage.invited, *outage.probes):
                del self._of_chat[chat]
                self.released.emit(chat)

    def _has_a_probe(self, service: str) -> bool:
        return service in self._outages and bool(self._outages[service].probes)

    def _let_probe(self, outage: _Outage, chat: Chat) -> None:
        if self._of_chat.get(chat, outage) is not outage:
            self._leave(chat)
        outage.forget(chat)
        outage.probes.add(chat)
        self._of_chat[chat] = outage
        self._schedule_probe(outage)

    def _invite(self, outage: _Outage, chat: Chat) -> None:
        """Wakes a chat to be the probe. If it does not probe soon, the next chat is invited too."""
        outage.forget(chat)
        outage.invited.add(chat)
        outage.next_invitation = time.time() + waits.FIRST_DELAY_S
        self._schedule_probe(outage)
        self.released.emit(chat)

    def _schedule_probe(self, outage: _Outage) -> None:
        if outage.alarm:
            outage.alarm.cancel()
        outage.alarm = None
        if planned := outage.next_probe():
            when, chat = planned
            outage.alarm = Alarm(when, lambda: self._invite(outage, chat))


def _format_time(moment: float) -> str:
    is_today = time.localtime(moment)[:3] == time.localtime()[:3]
    return time.strftime("at %H:%M:%S %Z" if is_today else "on %a %d %b at %H:%M %Z", time.localtime(moment))
