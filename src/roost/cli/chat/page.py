"""The conversation on the screen. Finished lines are printed once, and only an unfinished block is ever redrawn."""

from collections.abc import Callable, Mapping

from rich.cells import chop_cells
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from roost.cli.chat.screen import ChatOutput
from roost.cli.render.markdown import end_of, lines_of, markdown_lines, split_finished
from roost.cli.render.narration import WITHDRAWN
from roost.cli.render.output import request_heading
from roost.core.text import printable, printable_lines
from roost.core.views import Request


class ChatPage:
    """The `TurnDisplay` of a chat, which also shows the person's messages and the agent's requests."""

    def __init__(self, screen: ChatOutput, redraw: Callable[[], None]) -> None:
        self._screen = screen
        self._redraw = redraw
        self._unfinished = ""
        self._grown = False
        self._live: list[str] = []
        self._live_size = (0, 0)
        self._reply_began: int | None = None  # the screen's mark, once a part of the reply has been printed
        self._interrupted = False  # whether other lines have been printed since that mark
        self._after_aside = False

    def write(self, text: str) -> None:
        self._unfinished += text
        self._grown = True
        self._redraw()

    def finish(self) -> None:
        self._print_reply(self._unfinished)
        self._reset()

    def withdraw(self) -> None:
        if self._reply_began is not None and (self._interrupted or not self._screen.take_back(self._reply_began)):
            self.warn(WITHDRAWN)
        self._reset()

    def say(self, text: str) -> None:
        self._print_lines(markdown_lines(printable_lines(text), self._screen.columns))

    def aside(self, text: str) -> None:
        self._print_with_margin("  ", text, "dim", is_aside=True)

    def warn(self, text: str) -> None:
        self._print(Text(printable_lines(text), "yellow"))

    def note(self, text: str) -> None:
        self._print(Text(printable_lines(text), "dim"))

    def quote(self, text: str) -> None:
        """Show a message that was sent to the agent."""
        self._print_with_margin("> ", text.strip("\n"), "bold")
        self._after_aside = True

    def ask(self, request: Request) -> None:
        self._print(Text(printable(request_heading(request)), "bold yellow"))
        # Cut at the edge and not between words, so that every space of a command is there to see.
        width = max(self._screen.columns - 4, 2)
        for line in printable(request.text).expandtabs(4).split("\n"):
            for index, piece in enumerate(chop_cells(line, width) or [""]):
                self._screen.print([f"  {'┆' if index else '│'} {piece}"])
        self._after_aside = True

    def explain(self, meanings: Mapping[str, str]) -> None:
        table = Table.grid(Column(style="bold", width=12), Column(overflow="fold"))
        for row in meanings.items():
            table.add_row(*row)
        self._print(table)

    def live(self) -> list[str]:
        """Print what has been finished since the last frame, and return the last lines of the unfinished block."""
        size = columns, rows = self._screen.columns, max(self._screen.rows // 2, 1)
        if self._grown or size != self._live_size:
            self._print_finished()
            lines = markdown_lines(printable_lines(end_of(self._unfinished, rows)), columns)
            self._live, self._live_size, self._grown = ["", *lines][-rows:] if lines else [], size, False
        return self._live

    def _print_finished(self) -> None:
        """Print the blocks of the streamed reply that can no longer change."""
        source = self._unfinished.removesuffix("\r")  # it may be the first half of \r\n
        finished, rest = split_finished(printable_lines(source))
        self._unfinished = rest + self._unfinished[len(source) :]
        self._print_reply(finished)

    def _print_reply(self, source: str) -> None:
        if source.strip():
            if self._reply_began is None:
                self._reply_began, self._interrupted = self._screen.mark(), False
            self._screen.print(["", *markdown_lines(printable_lines(source), self._screen.columns)])
            self._after_aside = False

    def _print_with_margin(self, margin: str, text: str, style: str, *, is_aside: bool = False) -> None:
        table = Table.grid(Column(width=len(margin), style="cyan"), Column(overflow="fold"))
        table.add_row(margin, Text(printable_lines(text), style))
        self._print(table, is_aside=is_aside)

    def _print(self, content: RenderableType, *, is_aside: bool = False) -> None:
        self._print_lines(lines_of(content, self._screen.columns), is_aside=is_aside)

    def _print_lines(self, lines: list[str], *, is_aside: bool = False) -> None:
        self._print_finished()
        gap = [] if is_aside and self._after_aside else [""]
        self._screen.print([*gap, *lines])
        self._interrupted, self._after_aside = True, is_aside
        self._redraw()

    def _reset(self) -> None:
        self._unfinished, self._grown, self._reply_began = "", True, None
        self._redraw()
