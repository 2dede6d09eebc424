"""The widget that shows an open request."""

import math
import time

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from roost.cli.render.output import request_heading
from roost.cli.top import wording
from roost.cli.top.sheet import Sheet, request_lines
from roost.core.text import one_line
from roost.core.views import Request

READING_S = 0.75  # longer than a keyboard waits before it repeats a key that is held


class Card(VerticalGroup):
    """Shows a request with the keys that answer it, and tracks whether the person can have read it."""

    def __init__(self, request: Request | None = None) -> None:
        super().__init__()
        self.request = request
        self.sheet = Sheet(request_lines(request) if request else [])
        self._heading = Static(_heading(request, 0), classes="heading")
        self._keys = Static(classes="keys")
        self._since = math.inf  # when it was first drawn, or a key last tried to approve it

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.sheet, self._keys)

    def on_mount(self) -> None:
        self.present()

    def on_resize(self) -> None:
        self.call_after_refresh(self._offer)

    def on_sheet_seen(self) -> None:
        self._offer()

    def show(self, request: Request | None, others: int) -> None:
        self._heading.update(_heading(request, others), layout=False)
        if request != self.request:
            self.request = request
            self.sheet.show(request_lines(request) if request else [])
            self.present()

    def present(self) -> None:
        """Show the card, and start its reading time anew once it is drawn."""
        self.display, self._since = self.request is not None, math.inf
        self.call_after_refresh(self._drawn, self.request)

    def is_meant_by(self, pressed_at: float) -> bool:
        """Whether a key was meant for this request.

        One that closely follows a new request, or another key, was meant for what was there before.
        """
        waited = pressed_at - self._since
        self.restart_reading_time(pressed_at)
        return waited >= READING_S

    def restart_reading_time(self, moment: float) -> None:
        """Restart the reading time at `moment`."""
        self._since = max(self._since, moment)

    def _drawn(self, request: Request | None) -> None:
        if request is self.request:
            self._since = time.monotonic()
            self._offer()

    def _offer(self) -> None:
        if not (self.request and self.is_attached):  # its dialog may have closed since this was scheduled
            return
        if self.request.kind == "question":
            keys = [("s", "read all of it, and answer" if self.sheet.is_cut else "answer"), ("d", "decline")]
        elif self.sheet.is_cut:
            keys = [("y", f"read all {self.sheet.virtual_size.height:,} lines"), ("d", "deny")]
        else:
            keys = wording.approval_keys(self.request)
        self._keys.update(wording.keys(*keys), layout=False)


def _heading(request: Request | None, others: int) -> Text:
    words = f"▲ {one_line(request_heading(request), 200)}" if request else ""
    return Text.assemble((words, "bold yellow"), f"  and {others} more" if others else "")
