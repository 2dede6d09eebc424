"""The inbox and recovery against a simple model of them, under any order of operations that Hypothesis finds."""

import asyncio
import contextlib
import sqlite3
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from harness import Roost, until
from roost import RoostError
from roost.api.server import Server
from roost.home.launch import Handover
from roost.home.layout import Home
from roost.supervisor.app import Supervisor
from roost.testing import Reply, call

AGENTS, CHATS, KEYS = (st.sampled_from(each) for each in (["a", "b"], ["main", "side"], [None, None, "k1", "k2"]))
PICKS = st.integers(0, 20)
CRASHES = st.sampled_from([False, False, True])


class InProcess:
    """A real supervisor on a thread, since starting a process for each crash would take thirty times as long."""

    def __init__(self, roost):
        self._home, self._environ = Home(roost.home), roost.env
        self._home.prepare()
        self.start()

    def start(self):
        async def serve():
            supervisor = Supervisor(self._home, Handover(self._environ))
            server, loop = Server(supervisor), asyncio.get_running_loop()
            self._leave = lambda: loop.call_soon_threadsafe(supervisor.request_exit, "leave")
            await supervisor.start()
            await server.start()
            serving.set()
            await supervisor.exit
            await server.close()
            await supervisor.close(stop_workers=False)

        serving = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
        self._thread.start()
        until(serving.is_set, "the supervisor")

    def stop(self):
        self._leave()
        self._thread.join()

    def crash(self):
        """The next one finds what was committed at this moment, and nothing of an orderly end."""
        with contextlib.closing(sqlite3.connect(":memory:")) as moment:
            with contextlib.closing(sqlite3.connect(self._home.database)) as database:
                database.backup(moment)
            self.stop()
            with contextlib.closing(sqlite3.connect(self._home.database)) as database:
                moment.backup(database)
        self.start()


@dataclass
class Message:
    """One that `asks` has the model add a schedule, which needs approval. The others run until they are let go."""

    agent: str
    chat: str
    text: str
    key: str | None
    asks: bool
    id: str = ""
    status: str = "queued"
    reply: str | None = None
    request: str | None = None
    crashes: int = 0
    gate: threading.Event = field(default_factory=threading.Event)

    @property
    def is_open(self):
        return self.status in ("queued", "running")


class Inbox(RuleBasedStateMachine):
    def __init__(self, model):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        roost = Roost(Path(self.directory.name).resolve(), model)
        self.supervisor, self.fleet = InProcess(roost), roost.fleet
        for name in ("a", "b"):
            self.fleet.create(name, tools=["cron"], memory_window=1000)
        self.messages, self.stopped = [], set()
        self.unsettled = []  # those that were open before this step
        model.script = self.answer

    def answer(self, request):
        message = next((message for message in self.messages if message.text == request.prompt), None)
        if not message:
            return "A late call of the last example's."
        if not message.asks:
            return Reply(f"re: {message.text}", hold=message.gate)
        if not request.results:
            return call("cron", action="add", text=message.text, every="1d")
        return "denied" if "denied" in request.results[0] else "approved"

    def teardown(self):
        self.supervisor.stop()
        for message in self.messages:
            message.gate.set()
        self.directory.cleanup()

    def running(self, *, asks):
        return [message for message in self.messages if message.status == "running" and message.asks == asks]

    def then(self, crash):
        """Each chat takes up its first open message. A crash comes before the supervisor is known to have."""
        busy = set()
        for message in self.messages:
            if message.is_open and message.agent not in self.stopped and (message.agent, message.chat) not in busy:
                busy.add((message.agent, message.chat))
                message.status = "running"
        # Turns that are cut off again and again are retried one at a time and then given up, which is not modelled.
        suspects = [message.crashes for message in self.messages if message.crashes and message in self.unsettled]
        if crash and len(suspects) <= 1 and sum(suspects) < 3:
            for message in self.messages:
                message.crashes += message.status == "running"
            self.supervisor.crash()

    @initialize(asks=st.permutations([True, True, True, False, False, False]))
    def begin_with_a_backlog(self, asks):
        """Hypothesis leaves out some rules in each example, and the others should have something to work on."""
        for number, it_asks in enumerate(asks):
            self.send("ab"[number % 2], "main", "k1" if number < 2 else None, it_asks, crash=False)

    @rule(agent=AGENTS, chat=CHATS, key=KEYS, asks=st.booleans(), crash=CRASHES)
    def send(self, agent, chat, key, asks, crash):
        message = Message(agent, chat, f"message {len(self.messages)}", key, asks)
        if key and any((other.agent, other.key) == (agent, key) for other in self.messages):
            with pytest.raises(RoostError, match="other text"):
                self.fleet.send(agent, message.text, key=key, chat=chat)
        else:
            self.messages.append(message)
            message.id = self.fleet.send(agent, message.text, key=key, chat=chat).id
            self.stopped.discard(agent)
        self.then(crash)

    @rule(pick=PICKS)
    def send_again(self, pick):
        first = one_of([message for message in self.messages if message.key], pick)
        again = self.fleet.send(first.agent, first.text, key=first.key, chat=first.chat)
        assert (again.id, again.status) == (first.id, first.status)

    @precondition(lambda self: self.running(asks=False))
    @rule(pick=PICKS, crash=CRASHES)
    def let_the_model_finish(self, pick, crash):
        message = one_of(self.running(asks=False), pick)
        message.gate.set()
        message.status, message.reply = "ok", f"re: {message.text}"
        self.then(crash)

    @precondition(lambda self: any(message.request for message in self.messages))
    @rule(pick=PICKS, decision=st.sampled_from(["approved", "denied"]), crash=CRASHES)
    def decide(self, pick, decision, crash):
        """Also one that was decided before, or whose message has been cancelled."""
        message = one_of(self.running(asks=True) * 2 + [message for message in self.messages if message.request], pick)
        fits = message.status == "running" or message.reply == decision
        with contextlib.nullcontext() if fits else pytest.raises(RoostError, match=r"expired|already"):
            (self.fleet.approve if decision == "approved" else self.fleet.deny)(message.request)
        if fits:
            message.status, message.reply = "ok", decision
        self.then(crash)

    @rule(pick=PICKS, crash=CRASHES)
    def cancel(self, pick, crash):
        message = one_of(self.running(asks=True) + self.messages, pick)
        message.status = "cancelled" if message.is_open else message.status
        assert [receipt.status for receipt in self.fleet.cancel(message.id)] == [message.status]
        self.then(crash)

    @rule(agent=AGENTS, crash=CRASHES)
    def stop_or_start(self, agent, crash):
        (self.fleet.start if agent in self.stopped else self.fleet.stop)(agent)
        self.stopped ^= {agent}
        for message in self.messages:
            if message.agent in self.stopped and message.status == "running":
                message.status = "cancelled"
        self.then(crash)

    @invariant()
    def comes_to_agree(self):
        self.unsettled = [message for message in self.messages if message.is_open]
        expected = [(m.status, m.reply, m.asks and m.status == "running") for m in self.messages]
        receipts = []

        def agrees():
            receipts[:] = self.fleet.wait(*(message.id for message in self.messages), timeout=0)
            for message, receipt in zip(self.messages, receipts, strict=True):  # what no wait would put right
                assert not receipt.ended or (receipt.status, receipt.reply) == (message.status, message.reply)
                assert receipt.status == "queued" or message.status != "queued"
            return [(r.status, r.reply, r.status == "running" and bool(r.request)) for r in receipts] == expected

        until(agrees, f"the receipts to be {expected}")
        for message, receipt in zip(self.messages, receipts, strict=True):
            if receipt.status == "running":  # a queued one names the request that is ahead of it
                message.request = message.request or receipt.request
                assert receipt.request == message.request
        assert {request.id for request in self.fleet.requests()} == {m.request for m in self.running(asks=True)}
        approved = [message.text for message in self.messages if message.reply == "approved"]
        assert sorted(schedule.text for schedule in self.fleet.schedules()) == sorted(approved)


def one_of(choices, pick):
    return choices[pick % len(choices)]


def test_the_inbox_and_recovery_agree_with_their_model(model):
    bounds = {"max_examples": 10, "stateful_step_count": 20, "suppress_health_check": [HealthCheck.too_slow]}
    run_state_machine_as_test(lambda: Inbox(model), settings=settings(phases=[Phase.generate], **bounds))
