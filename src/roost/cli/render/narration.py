"""What a person is shown of a message's events, on whichever stage."""

from typing import Protocol

from roost.core.text import one_line
from roost.core.tools import Message, hint_of
from roost.core.views import Event

WITHDRAWN = "(the unfinished reply above is withdrawn)"
SETTLED_ELSEWHERE = "(settled elsewhere)"


class Stage(Protocol):
    def write(self, text: str) -> None:
        """More of the reply that is being streamed."""

    def finish(self) -> None:
        """What has been written stands."""

    def withdraw(self) -> None:
        """What has been written since the last `finish` does not."""

    def say(self, text: str) -> None:
        """A whole text, apart from the stream."""

    def aside(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...


class Narrator:
    """Of one message, and of those that steer it."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._streamed = ""
        self._written = 0  # how much of that is on the stage
        self._told: list[str] = []  # in this turn
        self._said: set[str] = set()
        self._hinted: set[str] = set()
        self._held_by = ""

    def tell(self, event: Event) -> None:
        data = event.data
        match event.type:
            case "text.delta":
                self._stream(data["offset"], data["text"])
            case "model.replied":
                self._replied(data["text"], told=data.get("told", False))
            case "message.told":
                self._told.append(data["text"].strip())
                self._say(data["text"])
            case "model.retried":
                self._withdraw()
                self._stage.aside(f"{data['error']}; retrying in {data['delay']:.1f} s")
            case "message.blocked" | "usage.reported" if data.get("cause") or data.get("call_id"):  # it left no reply
                self._withdraw()
            case "message.resumed" if data["after_crash"]:
                self._stage.aside("the supervisor was restarted; going on")
            case "message.stalled":
                self.held(data["error"])
            case "message.warned":
                for warning in data["warnings"]:
                    self._stage.warn(f"warning: {warning}")
            case "message.joined":
                self._stage.aside("steering the running turn")
            case "command.started":
                self._stage.aside(hint_of(data["purpose"], data["command"]))
            case "turn.restarting":
                self._stage.aside(f"restart {data['attempt']} is due")
            case "turn.resuming":
                self._stage.aside("its turn was cut off, and it will be told to go on")
            case "memory.failed":
                self._stage.warn(f"warning: its memory could not be updated: {data['error']}")
            case "child.reported":
                result = one_line(data["error"] or data["reply"] or "", 300)
                self._stage.aside(f"{data['child']} ended {data['status']}{result and ': ' + result}")
            case "turn.ended" | "message.ended":
                self._ended(event)
            case "request.opened" if data["kind"] == "question":
                self._hinted.add(data["call"])  # the question is shown in full
            case "tool.started" | "tool.finished":
                self._call(event)

    def held(self, waiting_on: str | None) -> None:
        if waiting_on and waiting_on != self._held_by:
            self._held_by = waiting_on
            self._stage.aside(f"waiting on {waiting_on}")

    def _stream(self, offset: int, text: str) -> None:
        if offset == 0:
            self._withdraw()
        if offset != len(self._streamed):
            return  # deltas are not stored, so some were missed; model.replied has the whole text
        self._streamed += text
        if self._written or not any(told.startswith(self._streamed.strip()) for told in self._told):
            self._stage.write(self._streamed[self._written :])
            self._written = len(self._streamed)

    def _replied(self, text: str, *, told: bool) -> None:
        text, written = text.strip(), self._streamed[: self._written].lstrip()
        if not text.startswith(written.rstrip()):
            self._withdraw()
            written = ""
        if written or not (told and text in self._said):
            self._stage.write(text[len(written) :])
        self._said.add(text)
        self._close_stream()

    def _ended(self, event: Event) -> None:
        data = event.data
        if self._written:
            self._close_stream()
        self._told.clear()
        if data["reply"] and data["reply"].strip() not in self._said:
            self._say(data["reply"])
        if event.type == "turn.ended":
            if data["error"]:
                self._stage.warn(f"{data['status']}: {data['error']}")
            self.held(data["waiting_on"])

    def _call(self, event: Event) -> None:
        data = event.data
        failed = event.type == "tool.finished" and not data["ok"]
        if data["call"] not in self._hinted and (failed or data["name"] != Message.name):
            self._hinted.add(data["call"])
            self._stage.finish()  # a hosted program may call a tool in the middle of a reply
            self._stage.aside(data["hint"])
        if failed:
            lines = data["output"].strip().splitlines() or [""]
            self._stage.aside(f"  {one_line(lines[-1 if data['name'] == 'exec' else 0], 100)}")

    def _say(self, text: str) -> None:
        self._said.add(text.strip())
        self._stage.say(text)

    def _withdraw(self) -> None:
        if self._written:
            self._stage.withdraw()
        self._streamed, self._written = "", 0

    def _close_stream(self) -> None:
        self._stage.finish()
        self._streamed, self._written = "", 0
