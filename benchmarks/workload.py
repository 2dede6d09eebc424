"""The work that every contestant is given."""

from dataclasses import dataclass

STEPS = 50
WARM_UP_STEPS = 10
HISTORY = 1000
MODEL = "bench"
PROSE = (
    "The parser reads each line of the file, checks it against the schema and reports the first field that does not "
    "fit, with its position, so that whoever wrote the file can mend it in a single quick go."
)


class Invalid(Exception):
    """The work was not done as asked, so no figure may come of it."""


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, str]
    expected: str  # must appear in the result


@dataclass(frozen=True)
class Turn:
    """One prompt, a model call for each of `calls`, and one more for the reply."""

    id: int
    history: int = 0  # how many earlier messages each request must carry
    calls: tuple[Call, ...] = ()

    @property
    def prompt(self) -> str:
        return message(f"[turn {self.id}]")

    @property
    def reply(self) -> str:
        return message(self.reply_mark)

    @property
    def reply_mark(self) -> str:
        """One word, so that it survives a CLI's line wrapping."""
        return f"reply-{self.id}."


def message(label: str) -> str:
    """215 characters."""
    return f"{PROSE} {label:.>15}"


def transcript(length: int) -> list[tuple[str, str]]:
    return [("assistant" if index % 2 else "user", message(str(index))) for index in range(length)]


def files() -> dict[str, str]:
    """One line of 200 bytes each. All differ, because an agent may stop or skip a repeated read."""
    return {f"note-{index}.txt": f"{index:03} {PROSE[:195]}\n" for index in range(STEPS + WARM_UP_STEPS)}


def reads() -> tuple[Call, ...]:
    return tuple(Call("read_file", {"path": name}, text.strip()) for name, text in files().items())
