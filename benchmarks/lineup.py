"""Who takes part, at which version, and by which commands."""

import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = (ROOT / ".cache/benchmarks").resolve()  # checkouts that share it must not reinstall each other's peers
TIKTOKEN_CACHE = CACHE / "tiktoken"


@dataclass(frozen=True)
class Contestant:
    name: str
    module: str  # in contestants/
    requirement: str | None  # Roost is measured as it is in this checkout
    quick: tuple[str, ...]  # its lightest command
    ask: tuple[str, ...]  # prints the reply to {prompt}, in a new conversation

    @property
    def venv(self) -> Path:
        return CACHE / self.module if self.requirement else Path(sys.prefix)

    @property
    def program(self) -> tuple[str, ...]:
        return "python", "-m", f"benchmarks.contestants.{self.module}"


ROOST = Contestant("Roost", "roost", None, quick=("roost", "ls"), ask=("roost", "run", "{prompt}"))
PEERS = (
    Contestant(
        "nanobot",
        "nanobot",
        "nanobot-ai==0.3.5",
        quick=("nanobot", "--help"),
        ask=("nanobot", "agent", "--no-markdown", "--session", "{chat}", "--message", "{prompt}"),
    ),
    Contestant(
        "Strands",
        "strands",
        "strands-agents[openai]==1.70.0",
        quick=("python", "-c", "from strands import Agent"),
        ask=("python", "-m", "benchmarks.contestants.strands", "{chat}", "{prompt}"),
    ),
    Contestant(
        "pydantic-ai",
        "pydantic_ai",
        "pydantic-ai-slim[openai]==2.82.0",
        quick=("python", "-c", "from pydantic_ai import Agent"),
        ask=("python", "-m", "benchmarks.contestants.pydantic_ai", "{chat}", "{prompt}"),
    ),
)
LINEUP = (ROOST, *PEERS)
SHARED_PINS = ("openai==3.76.1", "pydantic==2.14.4")  # much of every peer's time is spent in these
