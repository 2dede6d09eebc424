"""Turns an agent's events into the passages that the preview shows."""

from functools import partial

from msgspec.structs import replace
from textual.strip import Strip

from roost.cli.render.markdown import end_of, split_finished
from roost.cli.render.narration import Narrator
from roost.cli.render.output import dollars
from roost.cli.top import lines
from roost.cli.top.pager import Passage
from roost.cli.top.themes import MUTED
from roost.core.names import MAIN_CHAT
from roost.core.text import one_line
from roost.core.views import Event

_GAP = Passage(lambda _: [Strip([])])
_QUEUED_SHOWN = 3
_LIVE_ROWS = 100


def note(text: str, style: str = MUTED, margin: tuple[str, str] = ("", "")) -> Passage:
    return Passage(partial(lines.prose, text, style=style, margin=margin))


def _reply(source: str) -> Passage:
    return Passage(partial(lines.markdown, source))


class ConversationView:
    """All of an agent's chats, in the order in which things were said."""

    def __init__(self) -> None:
        self._passages: list[Passage] = []
        self._displays: dict[str, _MessageDisplay] = {}  # by open message
        self._queued: dict[str, Event] = {}
        self._questions: dict[str, str] = {}

    def passages(self) -> list[Passage]:
        del self._passages[: -2 * lines.MAX_LINES]
        waiting = [
            note(f"queued: {one_line(event.data['text'], 100)}") for event in [*self._queued.values()][:_QUEUED_SHOWN]
        ]
        if len(self._queued) > _QUEUED_SHOWN:
            waiting.append(note(f"and {len(self._queued) - _QUEUED_SHOWN} more"))
        live = [passage for display in dict.fromkeys(self._displays.values()) for passage in display.live()]
        gap = [_GAP] if waiting else []
        return [*self._passages, *live, *gap, *waiting]

    def add_event(self, event: Event) -> None:
        data, message = event.data, event.message or ""
        if event.type == "message.queued":
            self._queued[message] = event
            return
        display = self._displays.get(message) or _MessageDisplay(self._passages)
        if event.type in ("message.started", "message.joined", "message.ended"):
            self._quote(self._queued.pop(message, event))
        match event.type:
            case "message.joined":  # it ends with the message that it steers, whose reply must show only once
                display = self._displays.get(data["host"], display)
            case "message.transcribed" if data["text"]:
                self._passages += [note("transcribed"), _as_quote(data["text"])]
            case "request.opened" if data["kind"] == "question":
                self._questions[data["request"]] = data["text"]
            case "request.closed" if data["outcome"] != "approved":
                display.say(self._questions.pop(data["request"], ""))  # until now, the card showed it
                display.aside(": ".join(filter(None, (data["outcome"], data["answer"]))))
            case "message.blocked" if data.get("cause"):
                display.wait(data["cause"], data["detail"])
            case "usage.reported" if data.get("estimated") and data["cost_usd"]:
                display.aside(f"a call counts as an estimated {dollars(data['cost_usd'])}, which errs high")
            case "program.exited":
                display.aside(data["detail"])
            case "rewind.ended" if data["summary"]:
                display.warn(f"rewound: {data['summary']}")
            case "agent.raised":
                display.warn(f"{data['method']} raised {data['exception']}: {data['text']}")
            case "command.finished":
                show, outcome = (display.aside, "passed") if data["ok"] else (display.warn, "failed")
                show(f"{data['purpose']} {'weakened' if data.get('weakened') else outcome}")
        display.show_event(event)
        if event.type == "message.ended":
            self._displays.pop(message, None)
            if data["status"] != "ok":
                display.warn(": ".join(filter(None, (data["status"], data["error"]))))
        elif message and not event.type.startswith(("memory.", "chat.", "usage.")):  # these may come after its end
            self._displays[message] = display

    def _quote(self, event: Event) -> None:
        if text := event.data.get("text"):
            chat = [note(f"in the chat {event.chat}")] if event.chat not in (None, MAIN_CHAT) else []
            again = [note("retried")] if event.data.get("retry_of") else []
            quiet = [note("from a quiet schedule")] if event.data.get("quiet") else []
            gap = [_GAP] if self._passages else []
            self._passages += [*gap, *chat, *again, *quiet, _as_quote(text)]


def _as_quote(text: str) -> Passage:
    return note(text.strip("\n"), "bold", ("▍ ", "blue"))


class _MessageDisplay:
    """The `TurnDisplay` of one message. Only the unfinished last block of a streamed reply is laid out again."""

    def __init__(self, passages: list[Passage]) -> None:
        self._narrator = Narrator(self)
        self._shift: int | None = None  # of the offsets of a reply whose beginning was missed
        self._passages = passages
        self._settled: list[Passage] = []
        self._unfinished = ""
        self._cause = ""

    def show_event(self, event: Event) -> None:
        """Show an event.

        A reply that began before the preview opened shows from there on, until the whole reply replaces it.
        """
        if event.type == "text.delta":
            offset, text = event.data["offset"], event.data["text"]
            if offset == 0:
                self._shift = 0
            elif self._shift is None:
                self._narrator.show_event(replace(event, data={"offset": 0, "text": "…"}))
                self._shift = offset - 1
            event = replace(event, data={"offset": offset - self._shift, "text": text})
        self._narrator.show_event(event)

    def wait(self, cause: str, detail: str) -> None:
        """Note an outage when its cause is new, and not at each try."""
        if cause != self._cause:
            self._cause = cause
            self.aside(f"had to wait on {detail}")

    def live(self) -> list[Passage]:
        finished, self._unfinished = split_finished(self._unfinished) if self._unfinished else ("", "")
        if finished.strip():
            self._settled.append(_reply(finished))
        if not self._unfinished.strip():
            return self._settled
        return [*self._settled, _reply(end_of(self._unfinished, _LIVE_ROWS))]

    def write(self, text: str) -> None:
        self._unfinished += text

    def finish(self) -> None:
        self._passages += self._settled
        self.say(self._unfinished)
        self.withdraw()

    def withdraw(self) -> None:
        self._settled, self._unfinished = [], ""

    def say(self, text: str) -> None:
        if text.strip():
            self._passages.append(_reply(text))

    def aside(self, text: str) -> None:
        self._passages.append(note(text, MUTED, ("  ", "")))

    def warn(self, text: str) -> None:
        self._passages += [_GAP, note(text, "yellow")]
