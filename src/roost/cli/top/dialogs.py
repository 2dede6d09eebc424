"""The dialogs that open over the list. Each is about one agent or request, fixed when it opens."""

from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalGroup, VerticalScroll
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import OptionList, Static, TextArea

from roost.cli.top import wording
from roost.cli.top.card import Card
from roost.cli.top.sheet import Sheet
from roost.core.errors import RoostError
from roost.core.text import printable_lines
from roost.core.views import Request

_SCROLLING = ("↑↓", "scroll"), ("esc", "close")
_SUBMITTING = ("enter", "ctrl+s")


class BaseDialog(ModalScreen[None]):
    """A box with a title, a body, a line for errors, and key hints."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close", priority=True)]

    def __init__(self, title: str, body: Sequence[Widget], *keys: tuple[str, str], wide: bool = False) -> None:
        super().__init__(classes="wide" if wide else None)
        self.problem = Static(classes="problem")
        self.problem.display = False
        heading = [Static(Text(printable_lines(title)), classes="title")] if title else []
        self.offered = wording.keys(*keys)
        self.hints = Static(self.offered, classes="keys")
        self._parts = [*heading, *body, self.problem, self.hints]

    def compose(self) -> ComposeResult:
        yield (Vertical if self.has_class("wide") else VerticalGroup)(*self._parts, classes="box")

    def on_mount(self) -> None:
        """Focus the first field at once, or keys that are typed ahead would be lost."""
        fields = [part for part in self.query(Widget) if part.focusable]
        self.set_focus(next((part for part in fields if isinstance(part, Field)), fields[0] if fields else None))

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()

    def show_problem(self, text: str) -> None:
        self.problem.update(Text(printable_lines(text)))
        self.problem.display = True


class Field(TextArea):
    """A labelled text box in a form."""

    def __init__(self, label: str, hint: str = "", text: str = "") -> None:
        super().__init__(text, placeholder=hint, highlight_cursor_line=False)
        self.cursor_blink = False
        self.border_title = label

    def on_mount(self) -> None:
        self.move_cursor(self.document.end)

    async def _on_key(self, event: events.Key) -> None:
        """Handle newline and submit keys. A binding could overtake the text that was typed before them."""
        if event.key in ("ctrl+j", "shift+enter", "alt+enter"):
            self.insert("" if self.read_only else "\n")
        elif event.key in _SUBMITTING and isinstance(self.screen, Form):
            self.screen.submit(event.key)
        else:
            return
        event.prevent_default().stop()


class Form(BaseDialog):
    """A dialog with text fields. It stays open, with all that was typed, until its action has succeeded."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "app.focus_next", priority=True),
        Binding("pageup", "turn(-1)", priority=True),
        Binding("pagedown", "turn(1)", priority=True),
    ]

    def __init__(
        self,
        title: str,
        fields: Sequence[Field],
        actions: Sequence[tuple[str, Callable[..., Awaitable[None]]]],
        request: Request | None,
        report_after_close: Callable[[str], None],
    ) -> None:
        """An action has a label, and is given the text of each field. It may fail after the form was closed."""
        self._actions = dict(zip(_SUBMITTING, (action for _, action in actions), strict=False))
        keys = [*zip(_SUBMITTING, (label for label, _ in actions), strict=False), ("ctrl+j", "new line")]
        if len(fields) > 1:
            keys.append(("tab", "next field"))
        keys.append(("esc", "close"))
        super().__init__(title, [*([Card(request)] if request else []), *fields], *keys)
        self.has_succeeded = False
        self.pending_warning: str | None = None  # shown once, instead of submitting
        self._fields = fields
        self._report_after_close = report_after_close
        self._is_busy = False

    def submit(self, key: str) -> None:
        if self.pending_warning:
            self.show_problem(self.pending_warning)
            self.pending_warning = None
        elif (action := self._actions.get(key)) and not self._is_busy:
            self._set_busy(True)
            self.app.run_worker(self._await_action(action(*(field.text for field in self._fields))))

    def action_turn(self, pages: int) -> None:
        for sheet in self.query(Sheet):
            sheet.scroll_relative(y=pages * sheet.size.height, animate=False)

    async def _await_action(self, action: Awaitable[None]) -> None:
        try:
            await action
        except RoostError as error:
            show_error = self.show_problem if self.is_active else self._report_after_close
            show_error(error.message)
        else:
            self.has_succeeded = True
            self.action_close()
        self._set_busy(False)

    def _set_busy(self, busy: bool) -> None:
        """Make the fields read-only while the action runs, since what was typed would vanish with the form."""
        self._is_busy = busy
        if self.is_active:
            self.hints.update(Text.assemble("Working…  ", wording.keys(("esc", "close"))) if busy else self.offered)
            for field in self._fields:
                field.read_only = busy


class Review(BaseDialog):
    """Shows a request that is too long for the preview. It can be approved once every line has been drawn."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "approve(False)", priority=True),
        Binding("Y", "approve(True)", priority=True),
        Binding("d", "deny", priority=True),
    ]

    def __init__(
        self, request: Request, approve: Callable[[Card, bool], bool], deny: Callable[[Request], Awaitable[None]]
    ) -> None:
        self._request, self._card = request, Card(request)
        self._approve, self._deny = approve, deny
        super().__init__("", [self._card], ("y", "next page"), ("d", "deny"), *_SCROLLING, wide=True)

    def on_sheet_seen(self) -> None:
        self.hints.update(wording.keys(*wording.approval_keys(self._request), *_SCROLLING))

    async def action_deny(self) -> None:
        self.action_close()
        await self._deny(self._request)

    def action_approve(self, always: bool) -> None:
        if not self._card.sheet.has_been_seen:
            self._card.sheet.show_unseen()
            self._card.present()
        elif self._approve(self._card, always):
            self.action_close()
        else:
            self.show_problem("That is all of it. Pause, and press y again to approve it.")


class Confirmation(BaseDialog):
    """Asks a yes-or-no question, and calls `act` on yes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "agree", priority=True),
        Binding("n", "close", priority=True),
    ]

    def __init__(self, question: str, detail: str, verb: str, act: Callable[[], None]) -> None:
        super().__init__(question, [Static(Text(printable_lines(detail)))], ("y", verb), ("n", "keep"))
        self._act = act

    def action_agree(self) -> None:
        self.action_close()
        self._act()


class Choice(BaseDialog):
    """Offers a list of options, and calls `choose` with the index of the chosen one."""

    def __init__(self, title: str, options: Sequence[Text], current: int, choose: Callable[[int], None]) -> None:
        listed = OptionList(*options, compact=True)
        listed.highlighted = current
        super().__init__(title, [listed], ("↑↓", "move"), ("enter", "choose"), ("esc", "close"))
        self._choose = choose

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_close()
        self._choose(event.option_index)


class Help(BaseDialog):
    """Lists the keys and their meanings."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,question_mark", "close", priority=True)]

    def __init__(self, keys: Sequence[tuple[str, str]]) -> None:
        table, half = Table.grid(padding=(0, 1), expand=True), (len(keys) + 1) // 2
        cells = [(Text(key, "bold blue"), Text(meaning)) for key, meaning in (*keys, ("", ""))]
        for left, right in zip(cells[:half], cells[half:], strict=False):
            table.add_row(*left, *right)
        super().__init__("Keys", [VerticalScroll(Static(table))], ("esc", "close"))
