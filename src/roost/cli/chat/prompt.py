"""The bottom of the chat's screen: the unfinished block, the status line, and the input with its history."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.widgets import SearchToolbar

from roost.cli.chat.page import ChatPage
from roost.cli.chat.screen import ChatOutput
from roost.cli.render.request_prompt import prompt_for
from roost.core.text import one_line
from roost.core.views import Request

_FRAME_S = 0.03


class ChatPrompt:
    """The prompt_toolkit application that reads the person's input."""

    def __init__(
        self,
        history: History,
        commands: Mapping[str, str],
        on_line: Callable[[str, Request | None], None],
        on_interrupt: Callable[[], None],
    ) -> None:
        """`on_line` gets each line, and the request that it answers: one that was open before the line was begun."""
        self._on_line = on_line
        self._on_interrupt = on_interrupt
        self._status = ""
        self._live: list[str] = []
        self._offered: Request | None = None
        self._answering = False
        self._screen = ChatOutput()
        self.buffer = Buffer(
            history=history,
            completer=_Commands(commands),
            complete_while_typing=True,
            on_text_changed=lambda _: self._answer_if_empty(),
        )
        self.app: Application[None] = Application(
            self._layout(),
            key_bindings=self._keys(),
            output=self._screen,
            erase_when_done=True,
            min_redraw_interval=_FRAME_S,
            before_render=self._begin_frame,
            after_render=lambda app: self._screen.end_frame(app.renderer),
        )
        self.page = ChatPage(self._screen, self.app.invalidate)

    def show_status(self, status: str) -> None:
        self._status = status
        self.app.invalidate()

    def offer(self, request: Request | None) -> None:
        """Take the next line as the answer to `request`. A line that has already been begun stays a message."""
        self._offered, self._answering = request, False
        self._answer_if_empty()
        self.app.invalidate()

    def clear(self) -> None:
        self.buffer.reset()
        self._answer_if_empty()

    def leave(self) -> None:
        if self.app.is_running and not self.app.is_done:
            self.app.exit()

    def flush(self) -> None:
        """Print what is left, once the prompt is gone."""
        self.page.finish()
        self._screen.begin_frame(self.app.renderer)
        self._screen.end_frame(self.app.renderer)

    def _answer_if_empty(self) -> None:
        self._answering |= bool(self._offered) and not self.buffer.text

    def _begin_frame(self, app: Application[None]) -> None:
        self._live = self.page.live()
        self._screen.begin_frame(app.renderer)

    def _status_line(self) -> StyleAndTextTuples:
        waits = self._offered and not self._answering
        status = "Send or clear this line to answer" if waits else self._status
        return [("ansiyellow" if waits else "ansibrightblack", "\n" + one_line(status, self._screen.columns - 1))]

    def _label(self) -> StyleAndTextTuples:
        return [("bold ansiyellow", prompt_for(self._offered))] if self._offered and self._answering else []

    def _margin(self, line: int, wraps: int) -> StyleAndTextTuples:
        return [] if self._answering else [("ansicyan", "  " if line or wraps else "> ")]

    def _layout(self) -> Layout:
        search = SearchToolbar()
        control = BufferControl(self.buffer, [BeforeInput(self._label)], search_buffer_control=search.control)
        typing = Window(control, wrap_lines=True, dont_extend_height=True, get_line_prefix=self._margin)
        live = Window(FormattedTextControl(lambda: ANSI("\n".join(self._live))), dont_extend_height=True)
        rows: list[AnyContainer] = [
            ConditionalContainer(live, Condition(lambda: bool(self._live))),
            Window(FormattedTextControl(self._status_line), height=2),
            typing,
            search,
            CompletionsMenu(max_height=6),
        ]
        return Layout(HSplit(rows, align=VerticalAlign.TOP), typing)

    def _keys(self) -> KeyBindings:
        keys, typing = KeyBindings(), has_focus(self.buffer)
        keys.add("enter", filter=typing)(self._enter)
        keys.add("escape", "enter", filter=typing)(lambda _: self.buffer.insert_text("\n"))
        keys.add("tab", filter=typing)(self._complete)
        keys.add("c-c", filter=typing)(lambda _: self._on_interrupt())
        keys.add("<sigint>")(lambda _: self._on_interrupt())
        keys.add("c-d", filter=typing & Condition(lambda: not self.buffer.text))(lambda _: self._on_line("/exit", None))
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        return keys

    def _complete(self, _: KeyPressEvent) -> None:
        """Complete synchronously, because the default binding loses a Tab that closely follows a letter."""
        buffer = self.buffer
        found = list(buffer.completer.get_completions(buffer.document, CompleteEvent(completion_requested=True)))
        if buffer.complete_state:
            buffer.complete_next()
        elif len(found) == 1:
            buffer.apply_completion(found[0])
        else:
            buffer.start_completion(insert_common_part=True)

    def _enter(self, _: KeyPressEvent) -> None:
        if self.buffer.document.current_line_before_cursor.endswith("\\") and self.buffer.document.is_cursor_at_the_end:
            self.buffer.document = Document(self.buffer.text[:-1] + "\n")
        elif (text := self.buffer.text).strip():
            request = self._offered if self._answering else None
            if not (request and request.kind == "approval" and " " not in text.strip()):  # skip a bare y or n
                self.buffer.append_to_history()
            self.clear()
            self._on_line(text, request)


class _Commands(Completer):
    """Completes slash commands, and the path after /attach."""

    def __init__(self, commands: Mapping[str, str]) -> None:
        self._commands = commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        if typed.startswith("/attach ") and complete_event.completion_requested:
            yield from PathCompleter(expanduser=True).get_completions(Document(typed[8:].lstrip()), complete_event)
        for name, meaning in self._commands.items():
            if typed and name.startswith(typed):
                yield Completion(name, -len(typed), display_meta=meaning)


class PrivateHistory(FileHistory):
    """The input history, in a file that only its owner can read.

    Lines that hold a key are left out, and the chat goes on if the file cannot be read or written.
    """

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        super().__init__(path)
        secrets = (value.strip() for name, value in environ.items() if name.upper().endswith(("_KEY", "_TOKEN")))
        self._secrets = [secret for secret in secrets if secret]

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            yield from super().load_history_strings()

    def store_string(self, string: str) -> None:
        if not any(secret in string for secret in self._secrets):
            with suppress(OSError, UnicodeError):
                os.close(os.open(self.filename, os.O_WRONLY | os.O_CREAT, 0o600))
                super().store_string(string)
