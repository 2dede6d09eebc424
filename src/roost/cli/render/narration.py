"""Turns a message's events into text for a person. `roost run`, `roost chat` and `roost top` share it."""

from typing import Protocol

from roost.core.text import one_line
from roost.core.tools import Message, hint_of
from roost.core.views import Event

WITHDRAWN = "(the unfinished reply above is withdrawn)"
SETTLED_ELSEWHERE = "(settled elsewhere)"


class TurnDisplay(Protocol):
    """Where a `Narrator` writes."""

    def write(self, text: str) -> None:
        """Append to the reply that is being streamed."""

    def finish(self) -> None:
        """End the streamed reply, and keep it."""

    def withdraw(self) -> None:
        """Retract what has been written since the last `finish`."""

    def say(self, text: str) -> None:
        """Show a complete text, apart from the streamed reply."""

    def aside(self, text: str) -> None:
        """Show a minor detail, such as a tool call."""

    def warn(self, text: str) -> None: ...


class Narrator:
    """Describes the events of one message, and of those that steer it, without showing any text twice."""

    def __init__(self, display: TurnDisplay) -> None:
        self._display = display
        self._streamed = ""
        self._written = 0  # how much of that is on the display
        self._sent_texts: list[str] = []  # what the agent has sent with its message tool in this turn
        self._shown_texts: set[str] = set()
        self._shown_calls: set[str] = set()  # the ids of the tool calls that have been shown
        self._last_wait = ""

    def show_event(self, event: Event) -> None:
        data = event.data
        match event.type:
            case "text.delta":
                self._stream(data["offset"], data["text"])
            case "model.replied":
                self._replied(data["text"], told=data.get("told", False))
            case "message.told":
                self._sent_texts.append(data["text"].strip())
                if data["text"]:
                    self._say(data["text"])
                for attachment in data.get("attachments", ()):  # not said, which would read a path as Markdown
                    self._display.aside(f"[Attached: {attachment['path']}]")
            case "model.retried":
                self._withdraw()
                self._display.aside(f"{data['error']}; retrying in {data['delay']:.1f} s")
            case "message.blocked" | "usage.reported" if data.get("cause") or data.get("call_id"):  # it left no reply
                self._withdraw()
            case "message.resumed" if data["after_crash"]:
                self._display.aside("the supervisor was restarted; going on")
            case "message.stalled":
                self.show_wait(data["error"])
            case "message.warned":
                for warning in data["warnings"]:
                    self._display.warn(f"warning: {warning}")
            case "message.joined":
                self._display.aside("steering the running turn")
            case "command.started":
                self._display.aside(hint_of(data["purpose"], data["command"]))
            case "turn.restarting":
                self._display.aside(f"restart {data['attempt']} is due")
            case "turn.resuming":
                self._display.aside("its turn was cut off, and it will be told to go on")
            case "memory.failed":
                self._display.warn(f"warning: its memory could not be updated: {data['error']}")
            case "child.reported":
                result = one_line(data["error"] or data["reply"] or "", 300)
                self._display.aside(f"{data['child']} ended {data['status']}{result and ': ' + result}")
            case "turn.ended" | "message.ended":
                self._ended(event)
            case "request.opened" if data["kind"] == "question":
                self._shown_calls.add(data["call"])  # the question is shown in full
            case "tool.started" | "tool.finished":
                self._call(event)

    def show_wait(self, waiting_on: str | None) -> None:
        """Say what the message is waiting on, unless that was the last thing said about it."""
        if waiting_on and waiting_on != self._last_wait:
            self._last_wait = waiting_on
            self._display.aside(f"waiting on {waiting_on}")

    def _stream(self, offset: int, text: str) -> None:
        if offset == 0:
            self._withdraw()
        if offset != len(self._streamed):
            return  # deltas are not stored, so some were missed; model.replied has the whole text
        self._streamed += text
        if self._written or not any(told.startswith(self._streamed.strip()) for told in self._sent_texts):
            self._display.write(self._streamed[self._written :])
            self._written = len(self._streamed)

    def _replied(self, text: str, *, told: bool) -> None:
        text, written = text.strip(), self._streamed[: self._written].lstrip()
        if not text.startswith(written.rstrip()):
            self._withdraw()
            written = ""
        if written or not (told and text in self._shown_texts):
            self._display.write(text[len(written) :])
        self._shown_texts.add(text)
        self._close_stream()

    def _ended(self, event: Event) -> None:
        data = event.data
        if self._written:
            self._close_stream()
        self._sent_texts.clear()
        if data["reply"] and data["reply"].strip() not in self._shown_texts:
            self._say(data["reply"])
        if event.type == "turn.ended":
            if data["error"]:
                self._display.warn(f"{data['status']}: {data['error']}")
            self.show_wait(data["waiting_on"])

    def _call(self, event: Event) -> None:
        data = event.data
        failed = event.type == "tool.finished" and not data["ok"]
        if data["call"] not in self._shown_calls and (failed or data["name"] != Message.name):
            self._shown_calls.add(data["call"])
            self._display.finish()  # a hosted program may call a tool in the middle of a reply
            self._display.aside(data["hint"])
        if failed:
            lines = data["output"].strip().splitlines() or [""]
            self._display.aside(f"  {one_line(lines[-1 if data['name'] == 'exec' else 0], 100)}")

    def _say(self, text: str) -> None:
        self._shown_texts.add(text.strip())
        self._display.say(text)

    def _withdraw(self) -> None:
        if self._written:
            self._display.withdraw()
        self._streamed, self._written = "", 0

    def _close_stream(self) -> None:
        self._display.finish()
        self._streamed, self._written = "", 0
