"""A home as three months of use would leave it, with 100 events for each agent.

One turn is really played, for its setup and system prompt. The rest go straight through the store's own `emit`, so
every row that follows from an event is the product's.
"""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from hashlib import sha256
from itertools import count, zip_longest
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from roost import Fleet
from roost.core import events as e
from roost.core.models import Usage
from roost.core.names import MAIN_CHAT, new_id
from roost.core.timing import Timing
from roost.home.layout import Home
from roost.store import database, transaction
from roost.store.migrations import MIGRATIONS
from roost.store.queries import Queries
from roost.store.transaction import Subject, Transaction
from roost.supervisor.features.search.searcher import Searcher
from roost.testing import ScriptedModel

EVENTS_PER_AGENT = 100
VETERAN = "veteran"  # has been in one chat all along, which holds about a quarter of the events
CONFIG = """daily_budget_usd = 100000
groups.team-2.budget_usd = 100000
prices."openai:scripted" = {input = 3, output = 15}
"""

_COHORT = 100
_DAY_S = 24 * 3600
_AGE_S = 90 * _DAY_S
_TURNS_IN_A_WINDOW = 8
_PROSE = "The parser keeps trailing commas, and names the line of an error. " * 3
_FILE = "def parse(text):\n    return [word.strip() for word in text.split(',')]\n" * 6


def name_of(number: int) -> str:
    """Its group is `team-` and its last digit. Of each 100, number 0 has a long chat, 7 asks for an approval, and
    8 has a schedule; every tenth is a child of the one before. Two more are in the trash."""
    return f"agent-{number}"


def lay_out(agents: int, home: Path, cache_dir: Path, *, indexed: bool = True) -> None:
    """The database is built only if `cache_dir` does not have it. A home from before search is not `indexed`."""
    recipe = sha256(Path(__file__).read_bytes() + repr(MIGRATIONS).encode()).hexdigest()[:12]
    if not (built := cache_dir / f"{agents}-{recipe}.db").exists():
        cache_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            draft = shutil.move(_build(agents, Path(scratch)), built.with_suffix(".draft"))
        Path(draft).rename(built)
    (home / "agents").mkdir(parents=True)
    (home / "config.toml").write_text(CONFIG)
    with closing(sqlite3.connect(shutil.copy(built, home / "roost.db"))) as db:
        for (agent_id,) in db.execute("SELECT id FROM agents"):
            (home / "agents" / agent_id).mkdir()
    while indexed and Searcher(Home(home), str).advance(1):
        pass


def _build(agents: int, scratch: Path) -> str:
    created, epoch = _play_a_turn()
    clock = _Clock(agents * EVENTS_PER_AGENT)
    with closing(database.open_for_writing(path := f"{scratch}/roost.db")) as db:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        with mock.patch.object(transaction, "time", clock):
            past = _Past(Transaction(db), created, epoch)
            chat = past.chat(veteran := past.create(VETERAN, 2), count())
            for first in range(0, agents, _COHORT):
                db.execute("BEGIN")
                lives = [past.life(number) for number in range(first, first + _COHORT) if number != 1]
                for _ in zip_longest(*lives, past.removed(first), past.removed(first + 1)):  # turn by turn
                    turn = next(chat)
                # Up to the same point of its window, so that a new turn has as much to read in a home of any size.
                while past.db.last_seq() < (first + _COHORT) * EVENTS_PER_AGENT or turn % _TURNS_IN_A_WINDOW != 6:
                    turn = next(chat)
                past.db.emit(veteran, e.AgentRead(past.db.last_seq()))
                db.commit()
                past.db.emitted.clear()
    return path


@cache
def _play_a_turn() -> tuple[e.AgentCreated, e.EpochStarted]:
    with ScriptedModel() as model, tempfile.TemporaryDirectory() as scratch:
        fleet = Fleet(environ={"PATH": "/usr/bin:/bin", "HOME": scratch, **model.environ})
        try:
            fleet.run("go", dir=scratch)
        finally:
            fleet.down()
        with closing(database.open_for_reading(f"{scratch}/.roost/roost.db")) as db:
            facts = {event.type: event.payload for event in Queries(db).events_after(0, None, None)}
    return facts[e.AgentCreated.type], facts[e.EpochStarted.type]


class _Clock:
    """Stands in for the module `time`, and spreads the events over the past."""

    def __init__(self, events: int) -> None:
        self._now, self._step = time.time() - _AGE_S, 0.9 * _AGE_S / events

    def time(self) -> float:
        self._now += self._step
        return self._now

    def strftime(self, form: str) -> str:
        return time.strftime(form, time.localtime(self._now))


class _Past:
    """Its generators yield after each turn."""

    def __init__(self, db: Transaction, created: e.AgentCreated, epoch: e.EpochStarted) -> None:
        self.db = db
        self._setup = created.setup
        self._epoch = epoch

    def create(self, name: str, number: int, parent: str | None = None) -> Subject:
        spec = replace(self._setup.spec, group=f"team-{number % 10}", dir=f"/projects/{number % 7}")
        self.db.emit(agent := Subject(new_id("a"), name), e.AgentCreated(replace(self._setup, spec=spec), parent))
        return agent

    def life(self, number: int) -> Iterator[int]:
        parent = self.db.agent_named(name_of(number - 1)).id if number % 10 == 5 else None
        agent = self.create(name_of(number), number, parent)
        turns = 40 if number % 100 == 0 else 10 if number % 10 == 3 else 1 + number % 5
        yield from self.chat(agent, range(number, number + turns))
        if number % 3:
            self.db.emit(agent, e.AgentRead(self.db.last_seq()))
        if number % 100 == 7:
            self._ask(self._start(agent, "deploy"))
        if number % 100 == 8:
            timing = Timing("UTC", every=365 * _DAY_S, at=time.time())
            added = e.ScheduleAdded(new_id("c"), "renew the domain", timing, timing.next_after(time.time()))
            self.db.emit(replace(agent, chat=MAIN_CHAT), added)

    def removed(self, number: int) -> Iterator[int]:
        yield from self.chat(agent := self.create(f"removed-{number}", number), [number])
        self.db.emit(agent, e.AgentRemoved())

    def chat(self, agent: Subject, tasks: Iterable[int]) -> Iterator[int]:
        emit = self.db.emit
        for turn, task in enumerate(tasks):
            before = self.db.last_seq()
            message = self._start(agent, f"task {task}: {_PROSE}")
            if turn and turn % _TURNS_IN_A_WINDOW == 0:
                emit(replace(message, message_id=None), e.MemoryConsolidated(before, _PROSE))
                emit(message, e.ChatCompacted(after=before, since=before + 2, summary=_PROSE))
            if turn % _TURNS_IN_A_WINDOW == 0:
                emit(message, self._epoch)
            emit(agent, e.WorkerStarted(1000 + task, worker := new_id("w")))
            for step in range(1 + task % _TURNS_IN_A_WINDOW):
                call = e.Call(f"{message.message_id}_{step}_0", f"call_{step}", "read_file", '{"path": "parser.py"}')
                hint = 'read_file("parser.py")'
                emit(message, _reply(_PROSE, call))
                emit(message, e.ToolStarted(call.id, call.name, {"path": "parser.py"}, hint, worker))
                emit(message, e.ToolFinished(call.id, call.name, hint, True, _FILE))
            if task % 32 == 31:
                emit(message, e.MessageEnded("failed", error="the server answered 500"))
            else:
                emit(message, _reply(_PROSE))
                emit(message, e.MessageEnded("ok", _PROSE))
            emit(agent, e.WorkerStopped("it was idle"))
            yield turn

    def _start(self, agent: Subject, text: str) -> Subject:
        message = replace(agent, message_id=new_id("m"), chat=MAIN_CHAT)
        self.db.emit(message, e.MessageQueued(text, key=new_id("auto")))
        self.db.emit(message, e.MessageStarted(text, "[chat main]"))
        return message

    def _ask(self, message: Subject) -> None:
        call = e.Call(f"{message.message_id}_1_0", "call_1", "exec", '{"command": "make deploy"}')
        self.db.emit(message, _reply("", call))
        self.db.emit(message, e.RequestOpened(new_id("r"), "approval", "make deploy", call.id, "exec"))


def _reply(text: str, *calls: e.Call) -> e.ModelReplied:
    return e.ModelReplied(text, calls, "end", Usage(4000, 100), 0.0135)
