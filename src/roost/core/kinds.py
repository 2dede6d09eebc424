"""The kinds of agent, and what each can do. Other code asks for a trait, and never for a kind by name."""

from typing import Literal, NamedTuple


class Kind(NamedTuple):
    """The traits of one kind of agent."""

    # What its `program` field names: nothing, a profile or a command line, or a Python class.
    program: Literal["none", "command", "class"]
    # The class that runs the program in the worker, as "module:Class". It is imported on first use.
    session: str | None = None
    # It runs in a terminal, where messages are typed and a person can attach.
    has_screen: bool = False
    # Its program starts with the agent, and not only for a message.
    starts_on_create: bool = False
    # It has work of its own between messages, and code to run before its worker ends.
    has_main: bool = False
    # When it reports what it has spent.
    reports_cost: Literal["each_call", "end_of_turn", "when_it_likes"] = "each_call"

    @property
    def runs_in_worker(self) -> bool:
        """Whether a program in the worker runs its turns. It then has one chat, and cannot be steered."""
        return self.program != "none"


DEFAULT = "builtin"
KINDS = {
    "builtin": Kind("none"),
    "terminal": Kind(
        "command", "roost.worker.terminal.session:TerminalSession", has_screen=True, starts_on_create=True
    ),
    "acp": Kind("command", "roost.worker.acp.session:AcpSession", reports_cost="end_of_turn"),
    "python": Kind(
        "class",
        "roost.worker.python.session:PythonSession",
        starts_on_create=True,
        has_main=True,
        reports_cost="when_it_likes",
    ),
}
_UNKNOWN = Kind("command")


def traits_of(kind: str) -> Kind:
    """Also for a name that is yet to be checked, or that only a newer supervisor knows."""
    return KINDS.get(kind, _UNKNOWN)
