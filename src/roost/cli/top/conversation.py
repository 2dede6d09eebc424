"""Folds an agent's events into passages."""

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


class Conversation:
    """All of an agent's chats, in the order in which things were said."""

    def __init__(self) -> None:
        self._said: list[Passage] = []
        self._voices: dict[str, _Voice] = {}  # by open message
        self._queued: dict[str, Event] = {}
        self._questions: dict[str, str] = {}

    def passages(self) -> list[Passage]:
        del self._said[: -2 * lines.MOST_LINES]
        waiting = [
            note(f"queued: {one_line(event.data['text'], 100)}") for event in [*self._queued.values()][:_QUEUED_SHOWN]
        ]
        if len(self._queued) > _QUEUED_SHOWN:
            waiting.append(note(f"and {len(self._queued) - _QUEUED_SHOWN} more"))
        live = [passage for voice in dict.fromkeys(self._voices.values()) for passage in voice.live()]
        return [*self._said, *live, *[_GAP] * bool(waiting), *waiting]

    def take(self, event: Event) -> None:
        data, message = event.data, event.message or ""
        if event.type == "message.queued":
            self._queued[message] = event
            return
        voice = self._voices.get(message) or _Voice(self._said)
        if event.type in ("message.started", "message.joined", "message.ended"):
            self._quote(self._queued.pop(message, event))
        match event.type:
            case "message.joined":  # it ends with its host, whose reply is not to be told twice
                voice = self._voices.get(data["host"], voice)
            case "request.opened" if data["kind"] == "question":
                self._questions[data["request"]] = data["text"]
            case "request.closed" if data["outcome"] != "approved":
                voice.say(self._questions.pop(data["request"], ""))  # until now, it had a place of its own
                voice.aside(": ".join(filter(None, (data["outcome"], data["answer"]))))
            case "message.blocked" if data.get("cause"):
                voice.wait(data["cause"], data["detail"])
            case "usage.reported" if data.get("estimated") and data["cost_usd"]:
                voice.aside(f"a call counts as an estimated {dollars(data['cost_usd'])}, which errs high")
            case "program.exited":
                voice.aside(data["detail"])
            case "agent.raised":
                voice.warn(f"{data['method']} raised {data['exception']}: {data['text']}")
            case "command.finished":
                outcome = (
                    f"{data['purpose']} {'weakened' if data.get('weakened') else 'passed' if data['ok'] else 'failed'}"
                )
                voice.aside(outcome) if data["ok"] else voice.warn(outcome)
        voice.tell(event)
        if event.type == "message.ended":
            self._voices.pop(message, None)
            if data["status"] != "ok":
                voice.warn(": ".join(filter(None, (data["status"], data["error"]))))
        elif message and not event.type.startswith(("memory.", "chat.", "usage.")):  # these may come after its end
            self._voices[message] = voice

    def _quote(self, event: Event) -> None:
        if text := event.data.get("text"):
            chat = [note(f"in the chat {event.chat}")] if event.chat not in (None, MAIN_CHAT) else []
            again = [note("retried")] if event.data.get("retry_of") else []
            self._said += [*[_GAP] * bool(self._said), *chat, *again, note(text.strip("\n"), "bold", ("▍ ", "blue"))]


class _Voice:
    """The stage of one message. Only the last, unfinished block of a streamed reply is ever laid out again."""

    def __init__(self, said: list[Passage]) -> None:
        self._narrator = Narrator(self)
        self._shift: int | None = None  # of the offsets of a reply whose beginning was missed
        self._said = said
        self._settled: list[Passage] = []
        self._unfinished = ""
        self._cause = ""

    def tell(self, event: Event) -> None:
        """A reply that was under way when the preview opened shows from there on, until the whole replaces it."""
        if event.type == "text.delta":
            offset, text = event.data["offset"], event.data["text"]
            if offset == 0:
                self._shift = 0
            elif self._shift is None:
                self._narrator.tell(replace(event, data={"offset": 0, "text": "…"}))
                self._shift = offset - 1
            event = replace(event, data={"offset": offset - self._shift, "text": text})
        self._narrator.tell(event)

    def wait(self, cause: str, detail: str) -> None:
        """Said when the cause is new, and not at each try."""
        if cause != self._cause:
            self._cause = cause
            self.aside(f"had to wait on {detail}")

    def live(self) -> list[Passage]:
        finished, self._unfinished = split_finished(self._unfinished) if self._unfinished else ("", "")
        if finished.strip():
            self._settled.append(_reply(finished))
        return (
            [*self._settled, _reply(end_of(self._unfinished, _LIVE_ROWS))]
            if self._unfinished.strip()
            else self._settled
        )

    def write(self, text: str) -> None:
        self._unfinished += text

    def finish(self) -> None:
        self._said += self._settled
        self.say(self._unfinished)
        self.withdraw()

    def withdraw(self) -> None:
        self._settled, self._unfinished = [], ""

    def say(self, text: str) -> None:
        if text.strip():
            self._said.append(_reply(text))

    def aside(self, text: str) -> None:
        self._said.append(note(text, MUTED, ("  ", "")))

    def warn(self, text: str) -> None:
        self._said += [_GAP, note(text, "yellow")]
