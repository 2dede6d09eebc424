"""The agents of a campaign, and the letters that they are sent."""

import itertools
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import fake_cli
from harness import FAKE_ACP

MAX_RUNNING = 8
NARROW_RUNNING = 2
MAX_STEPS = 4
MAX_TIME_S = 30
CALL_USD = 0.01
# For a million tokens. They are so cheap that no estimate of them can make up for a call that was left out.
INPUT_USD, CACHED_USD, OUTPUT_USD = 0.02, 0.01, 0.05
SHARED = "shared"
PER_CALL = "openai:flat"  # the model whose tokens are free, so that a budget is a number of calls

# `sh mark SUBJECT SECONDS [stray]` is every command. A stray process has left its session and its parent.
MARK = """\
echo "begin $1" >> ledger
[ -z "$3" ] || setsid sleep 3600 > /dev/null 2>&1 < /dev/null &
sleep "$2"
echo "end $1" >> ledger
echo "marked $1"
"""
CHECK = """\
read -r tag verdict < verdict
sleep 0.1
echo "$verdict $tag" | tee -a ledger
[ "$verdict" = passed ]
"""

# What each verb should come to, when nothing that is documented stands in its way.
OUTCOMES = {
    "say": "ok",
    "run": "ok",  # commands, which may need approval
    "stray": "ok",
    "split": "ok",  # two children
    "remind": "ok",  # a schedule that fires once
    "mend": "ok",  # its check fails once
    "botch": "failed",  # its check always fails
    "fail": "failed",
    "ramble": "limit",  # at the model's output limit
    "loop": "limit",  # at max_steps
}


@dataclass(frozen=True)
class Role:
    name: str
    verbs: dict[str, int]  # how many of each are in a deck of about 200 letters
    spec: dict = field(default_factory=dict)
    chats: int = 1

    @property
    def kind(self):
        return self.spec.get("kind", "builtin")

    @property
    def sort(self):
        """Its kind, with a container counted as one of its own."""
        return "docker" if self.spec.get("runtime") == "docker" else self.kind

    @property
    def worker(self):
        return SHARED if self.spec.get("runtime") in ("task", "thread") else self.name

    @property
    def asks(self):
        return self.spec.get("approval") == "ask"

    @property
    def has_budget(self):
        return self.spec.get("model") == PER_CALL

    @property
    def resumes(self):
        """Whether it is a CLI that can take a conversation up again, and can say why a turn failed."""
        return self.kind == "acp" or self.spec.get("program", "").startswith("hooked")

    @property
    def temperature(self):
        """Its own, by which the model server knows whom to bill for a call that names no letter."""
        return ROLES.index(self) / 100

    def directory(self, roost):
        """A CLI that meets trouble has one to itself, since the trouble is a file there."""
        return roost.work / self.name if self.resumes else roost.work


_TASK = {"runtime": "task"}
_BUDGETED = {"model": PER_CALL, **_TASK}
_ACP = {"kind": "acp", "program": shlex.join([*FAKE_ACP[:-1], str(Path(__file__).with_name("acp_agent.py"))])}
_PYTHON = {"kind": "python", "program": f"{Path(__file__).with_name('python_agent.py')}:Marker"}
_ASKS = {"approval": "ask"}

ROLES = [
    Role("talker", {"say": 56, "run": 4, "ramble": 2, "fail": 2}, _TASK, chats=4),
    Role("runner", {"run": 8, "stray": 2, "loop": 3}, {"model": "anthropic:scripted", "max_steps": MAX_STEPS}, chats=2),
    Role("careful", {"run": 8}, _ASKS, chats=2),
    Role("checked", {"mend": 3, "botch": 2}, {"check": "sh check", "check_retries": 1}),
    Role("parent", {"split": 4, "remind": 3}, {"idle_timeout": 2, **_TASK}, chats=2),
    Role("narrow", {"run": 9}, {"group": "narrow", **_TASK}, chats=3),
    Role("narrow-python", {"run": 6}, {"group": "narrow", **_PYTHON}),
    Role("thrifty", {"say": 6, "split": 2}, _BUDGETED, chats=2),
    Role("pooled", {"say": 10}, {"group": "pool", **_BUDGETED}, chats=3),
    Role("python", {"say": 14, "run": 8, "fail": 2}, {**_PYTHON, **_ASKS}),
    Role("tenant", {"say": 14, "run": 4, "split": 3}, {"runtime": "thread", "idle_timeout": 2, **_PYTHON}),
    Role("acp", {"say": 3, "run": 6, "fail": 2}, {**_ACP, **_ASKS}),
    Role("hooked", {"run": 4}, {"kind": "terminal", "program": "hooked osc", **_ASKS}),
    Role("screen", {"say": 5}, {"kind": "terminal", "program": "screen-only osc"}),
    Role("boxed", {"run": 5, "stray": 1}, {"runtime": "docker"}),
    Role("clock", {}, _TASK),
]
TICK, TICK_S = "Tick", 2
WARM_UP = "say Warm up"


@dataclass(frozen=True)
class Letter:
    """A message, from the person or, with a `parent`, from the work on another."""

    tag: str
    role: Role
    chat: str
    verb: str
    seconds: float  # that each of its commands takes
    denied: bool = False
    cancel_after: float | None = None
    parent: str | None = None

    @property
    def lane(self):
        return self.role.name, self.chat

    @property
    def agent(self):
        """A child is named after its letter."""
        return self.tag if self.tag[-2] == "-" else self.role.name

    def command(self, number=0):
        return f"sh mark {self.tag}.{number} {self.seconds}" + " stray" * (self.verb == "stray")

    @property
    def text(self):
        if self.role.kind == "terminal":
            return f"run {self.command()}" if self.verb == "run" else f"say done {self.tag}"
        if self.role.kind == "acp":
            work = {"run": f"run {self.command()}", "fail": "error as asked"}.get(self.verb, "")
            return f"{work}\nsay done {self.tag}".lstrip()
        if self.role.kind == "python":
            return f"{self.verb} {self.tag} {self.seconds}" + " ask" * self.role.asks
        return f"Task: {self.verb} {self.tag}"

    @property
    def offspring(self):
        verbs = {"split": {"0": "say" if self.role.has_budget else "run", "1": "say"}, "remind": {"later": "run"}}
        return [
            Letter(f"{self.tag}-{suffix}", self.role, "", verb, self.seconds, parent=self.tag)
            for suffix, verb in verbs.get(self.verb, {}).items()
        ]


class Plan:
    def __init__(self, random, roles, messages):
        self.roles = roles
        self.has_schedule = any(not role.verbs for role in roles)
        self.letters = list(itertools.islice(_deal(random, roles), messages))
        self.by_tag = {each.tag: each for letter in self.letters for each in (letter, *letter.offspring)}
        # Each runs out about two thirds of the way through.
        self.budget_calls = {
            role.name: sum(letter.role is role for letter in self.by_tag.values()) * 2 // 3 + 1
            for role in roles
            if role.has_budget
        }

    def worker_of(self, tag):
        return self.by_tag[tag].role.worker

    def set_up(self, roost, base_image):
        """Gives the agents."""
        (roost.work / "check").write_text(CHECK)
        for directory in sorted({roost.work, *(role.directory(roost) for role in self.roles)}):
            if directory != roost.work:
                directory.mkdir()
                (directory / "ledger").symlink_to("../ledger")
            (directory / "mark").write_text(MARK)
            (directory / "turns.jsonl").symlink_to("ledger")
        fake_cli.install(roost, "hooked", profile=True)
        fake_cli.install(roost, "screen-only")
        budgets = {name: (calls + 0.5) * CALL_USD for name, calls in self.budget_calls.items()}
        rates = f"input = {INPUT_USD}, cache_read = {CACHED_USD}, output = {OUTPUT_USD}"
        roost.configure(f"""
            max_running = {MAX_RUNNING}
            groups.narrow.max_running = {NARROW_RUNNING}
            groups.pool.budget_usd = {budgets.pop("pooled", 1)}
            prices."{PER_CALL}" = {{ input = 0, output = 0, per_call = {CALL_USD} }}
            prices."openai:scripted" = {{ {rates}, per_call = {CALL_USD} }}
            prices."anthropic:scripted" = {{ {rates}, per_call = {CALL_USD} }}
            {f'docker.base_image = "{base_image}"' if base_image else ""}
        """)
        agents, warming = [], []
        for role in self.roles:
            spec = {"dir": role.directory(roost), "approval": "auto", "budget_usd": budgets.get(role.name)}
            spec |= {"max_time": MAX_TIME_S, **role.spec}
            if role.kind == "builtin":
                spec |= {
                    "tools": ["exec", "write_file", "spawn", "cron"],
                    "system_prompt": "Obey.",
                    "memory_window": 20,
                    "temperature": role.temperature,
                }
            agents.append(roost.fleet.create(role.name, **spec))
            # Or the campaign would be over before an image is built, and a kill could leave no conversation to resume.
            if role.sort == "docker" or role.resumes:
                warming.append(roost.fleet.send(role.name, WARM_UP).id)
            if not role.verbs:
                roost.fleet.schedule(role.name, TICK, every=TICK_S)
        if warming:
            roost.fleet.wait(*warming, finished=True)
        return agents


def _deal(random, roles):
    """From shuffled decks, so that even a short campaign has some of everything."""
    deck = [(role, verb) for role in roles for verb, count in role.verbs.items() for _ in range(count)]
    numbers, runs = itertools.count(), itertools.count()
    while True:
        for role, verb in random.sample(deck, len(deck)):
            number = next(numbers)
            chat = random.choice(["main", *(f"chat{n}" for n in range(1, role.chats))])
            denied = role.asks and verb == "run" and next(runs) % 4 == 3
            # The fake terminal program takes Esc for text while it runs a command.
            cancelled = role.kind != "terminal" and verb != "say" and number % 13 == 0
            seconds, cancel_after = random.choice((0.02, 0.1, 0.2, 0.4)), random.uniform(0, 0.3)
            yield Letter(f"t{number:05}", role, chat, verb, seconds, denied, cancel_after if cancelled else None)
