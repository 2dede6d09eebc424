"""An agent's MCP servers and Python tools, as the supervisor sees them. Their code runs only in the worker."""

from collections.abc import Callable
from typing import NamedTuple

from roost.core.driver import Turn
from roost.core.events import Setup, ToolStarted
from roost.core.jobs import Job
from roost.core.spec import Spec
from roost.core.tools import ToolSchema
from roost.home.layout import AgentFiles, Home


class Survey(NamedTuple):
    tools: tuple[ToolSchema, ...] = ()  # in a stable order
    servers: tuple[str, ...] = ()  # the names of the MCP servers that answered
    unavailable: tuple[str, ...] = ()  # and of those that did not
    warnings: tuple[str, ...] = ()


def check_extensions(home: Home, files: AgentFiles, spec: Spec, old: Spec | None) -> set[str]:
    """Refuses a spec that newly names something broken. Gives the variables that its MCP servers need. Blocks."""
    return set()


class Extensions:
    def __init__(self, home: Home, variable: Callable[[Setup, str], str | None]) -> None:
        self._home = home
        self._variable = variable

    async def survey(self, turn: Turn) -> Survey:
        """At the start of a turn: read the configuration afresh, and ask the worker what tools it makes."""
        return Survey()

    async def job(self, turn: Turn, started: ToolStarted) -> Job:
        """For a call of one of those tools. The worker and the supervisor may both be new since the survey."""
        raise NotImplementedError
