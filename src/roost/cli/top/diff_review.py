"""The dialog that shows an agent's diff, takes comments on its lines, and merges it."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable
from typing import ClassVar, NamedTuple

from textual.binding import Binding, BindingType

from roost.cli.top import wording
from roost.cli.top.dialogs import BaseDialog, Confirmation, Field, Form
from roost.cli.top.sheet import Sheet, StyledLine, diff_lines
from roost.core.diffs import Place, as_message
from roost.core.errors import RoostError
from roost.core.text import printable_lines
from roost.core.trees import Diff

Comments = dict[Place, str]


class DiffActions(NamedTuple):
    """What the dialog can have done. Each raises RoostError if it fails."""

    send: Callable[[str], Awaitable[None]]
    merge: Callable[[], Awaitable[None]] | None  # None for an agent with no branch
    report: Callable[[str], None]  # shows an error that comes after the dialog was closed


class _DiffSheet(Sheet):
    """A diff with a cursor on one of its lines, and the comments below theirs."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1, 0)"),
        Binding("down,j", "move(1, 0)"),
        Binding("pageup", "move(0, -1)"),
        Binding("pagedown,space", "move(0, 1)"),
        Binding("home", f"move({-(10**9)}, 0)"),
        Binding("end", f"move({10**9}, 0)"),
    ]

    def __init__(self, diff: Diff, comments: Comments) -> None:
        self._plain = diff_lines(diff)
        self._comments = comments
        self._cursor = 0
        super().__init__(self._with_comments())

    @property
    def place(self) -> Place | None:
        return self._lines[self._cursor].place

    def show_comments(self) -> None:
        place = self.place
        self.show(self._with_comments())
        self._cursor = next(n for n, line in enumerate(self._lines) if line.place == place)

    def action_move(self, lines: int, pages: int) -> None:
        """Move the cursor. A page is counted in rows, so that no part of a long line is passed over."""
        if not self._rows:
            return
        if pages:
            top = max(0, self.scroll_offset.y + pages * max(1, self.size.height - 1))
            self.scroll_to(y=top, animate=False, immediate=True)
            self._cursor = self._rows[min(top, len(self._rows) - 1)][2]
        else:
            self._cursor = max(0, min(self._cursor + lines, len(self._lines) - 1))
            first, after = (
                bisect_left(self._rows, line, key=lambda row: row[2]) for line in (self._cursor, self._cursor + 1)
            )
            self.scroll_to(
                y=min(first, max(self.scroll_offset.y, after - self.size.height)), animate=False, immediate=True
            )
        self.refresh()

    def _style_of(self, line: int) -> str:
        return f"{super()._style_of(line)} reverse" if line == self._cursor else super()._style_of(line)

    def _with_comments(self) -> list[StyledLine]:
        """Comments whose line has changed since they were written come last."""

        def shown(place: Place, about: str = "") -> list[StyledLine]:
            rows = printable_lines(about + self._comments[place]).split("\n")
            return [StyledLine(f"» {row}", "yellow", True, place) for row in rows]

        lines, left = [], dict.fromkeys(self._comments)
        for line in self._plain:
            lines.append(line)
            if line.place and line.place in left:
                del left[line.place]
                lines += shown(line.place)
        return [*lines, *(row for place in left for row in shown(place, f"{place.path}:{place.number}: "))]


class DiffReview(BaseDialog):
    """Shows a diff. Its `comments` belong to the caller, so they outlast the dialog until they are sent."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "close", priority=True),
        Binding("c", "comment", priority=True),
        Binding("s", "send", priority=True),
        Binding("m", "merge", priority=True),
    ]

    def __init__(self, name: str, diff: Diff, comments: Comments, actions: DiffActions) -> None:
        self._agent, self._comments, self._actions = name, comments, actions
        self._sheet = _DiffSheet(diff, comments)
        self._is_busy = False
        others = "".join(f", with the work of {part.agent}" for part in diff.parts[:-1])
        super().__init__(f"{name}{others}  +{diff.added} -{diff.removed}", [self._sheet], *self._keys(), wide=True)

    async def action_comment(self) -> None:
        async def keep(text: str) -> None:
            assert place
            self._comments.pop(place, None)
            if text.strip():
                self._comments[place] = text.strip()
            self._sheet.show_comments()
            self.hints.update(wording.keys(*self._keys()))

        if self._is_busy:
            return
        if not (place := self._sheet.place):
            self.show_problem("Move to a line of code first.")
            return
        self.problem.display = False
        field = Field("Comment", "Leave it empty to take it back", self._comments.get(place, ""))
        await self.app.push_screen(
            Form(f"{place.path}:{place.number}", [field], [("keep", keep)], None, self.show_problem)
        )

    def action_send(self) -> None:
        async def send() -> None:
            await self._actions.send(as_message(sorted(self._comments.items())))
            self._comments.clear()

        if self._comments:
            self._run("Sending…", send)
        else:
            self.show_problem("There is no comment to send; c writes one.")

    async def action_merge(self) -> None:
        if (merge := self._actions.merge) and not self._is_busy:
            detail = "The result is checked first." + (" Your comments have not been sent." if self._comments else "")
            question = f"Merge {self._agent}?"
            await self.app.push_screen(Confirmation(question, detail, "merge", lambda: self._run("Merging…", merge)))

    def _keys(self) -> list[tuple[str, str]]:
        send = [("s", f"send {len(self._comments)}")] if self._comments else []
        merge = [("m", "merge")] if self._actions.merge else []
        return [("c", "comment"), *send, *merge, ("space", "next page"), ("↑↓", "move"), ("esc", "close")]

    def _run(self, doing: str, action: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await action()
            except RoostError as error:
                (self.show_problem if self.is_attached else self._actions.report)(error.message)
                self.hints.update(wording.keys(*self._keys()))
            else:
                self.action_close()
            self._is_busy = False

        if not self._is_busy:
            self._is_busy = True
            self.hints.update(doing)
            self.app.run_worker(run())
