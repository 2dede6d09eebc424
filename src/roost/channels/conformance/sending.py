"""The checks of what a channel sends."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from roost.channels.conformance.stand_in import Trouble
from roost.channels.conformance.trial import Check, Trial, expect
from roost.channels.protocol import POST_UNITS, Block, DeliveryError, OutgoingFile, Post, Run
from roost.core.attachment_names import stored_name

_MARKUP = "*a* _b_ `c` <i>d</i> &amp; [e](https://example.com) @everyone <!channel> <@U1> 😀"
_URL = "https://example.com/a?b=c"
_RUNS = (Run("😀 "), Run("very", ("bold",)), Run(" *plain* "), Run("linked", url=_URL))
_FORMATTED = Post(f"😀 very *plain* linked ({_URL})", blocks=(Block("text", _RUNS),))
_FILE = "report é.bin", bytes(range(256))
_NO_FILE = "[This chat cannot show the file]"


async def text_stays_text(trial: Trial) -> None:
    parts = f"Text {_MARKUP}", f"  exact   {_MARKUP}\n\t```", f"Footer {_MARKUP.partition(' @')[0]}"
    seen = await trial.shown(Post(*parts))
    for part in parts:
        expect(part in seen.text, f"text, exact and footer must show as they are, such as {part!r}", seen.text)
    expect(not seen.pings, "a mention must alert no one", seen.pings)


async def the_longest_post_fits(trial: Trial) -> None:
    seen = await trial.shown(Post(text := "😀" * (POST_UNITS // 2)))
    expect(text in seen.text, f"a post of {POST_UNITS} UTF-16 units must show whole", f"{len(seen.text)} characters")


async def a_failure_says_whether_to_try_again(trial: Trial) -> None:
    for trouble in get_args(Trouble):
        trial.service.fail_next_post(trouble)
        try:
            reference = await trial.channel.send(trial.service.chat, "", Post("Hello"))
        except DeliveryError as error:
            expect(error.final == (trouble == "refusal"), "only a refusal is final", (trouble, error.final))
            expect(error.retry_after or trouble != "rate_limit", "a rate limit must set retry_after", error.retry_after)
        else:
            expect(False, f"on a service's {trouble}, send must raise DeliveryError", reference)
    await trial.shown(Post("Hello"))


async def what_a_service_lacks_does_no_harm(trial: Trial) -> None:
    """Roost makes all of these calls, whatever the channel's features."""
    expect((interval := trial.channel.interval(trial.service.chat)) >= 0, "interval must be seconds", interval)
    reference = await trial.channel.send(trial.service.chat, "", Post("Working", quiet=True))
    await trial.channel.edit(trial.service.chat, reference, Post("Working"))
    await trial.channel.show_typing(trial.service.chat, "", "")
    expect(len(seen := trial.service.seen()) == 1, "neither an edit nor typing may add a post", seen)
    asked = await trial.shown(Post("May I?", "rm x", request="r_0123456789abcd", buttons=("approve", "deny")))
    expect(asked.buttons or "r_0123456789abcd" in asked.text, "with no buttons, a request must show its id", asked)
    formatted = await trial.shown(_FORMATTED)
    expect("😀 very *plain* linked" in formatted.text, "a formatted post must keep its words", formatted.text)
    expect(_URL in formatted.text or (_URL, "linked") in formatted.styled, "a link must keep its address", formatted)
    with _post_with_a_file() as post:
        shown = await trial.shown(post)
    expect(shown.file == _FILE or _NO_FILE in shown.text, "a post must show its file, or else its text", shown)


async def an_edit_replaces_a_post_and_its_buttons(trial: Trial) -> None:
    asking = Post("May I?", request="r_0123456789abcd", buttons=("approve", "deny"))
    reference = await trial.channel.send(trial.service.chat, "", asking)
    for _ in range(2):  # after a crash it is repeated
        await trial.channel.edit(trial.service.chat, reference, Post("May I?", footer="Approved."))
    seen = trial.service.seen()
    expect(len(seen) == 1 and "Approved." in seen[0].text and not seen[0].buttons, "an edit must replace it", seen)


async def formatting_shows(trial: Trial) -> None:
    styled = set((await trial.shown(_FORMATTED)).styled)
    expect(styled == {("bold", "very"), (_URL, "linked")}, "exactly the runs' styles must show", styled)


async def a_file_is_sent(trial: Trial) -> None:
    with _post_with_a_file() as post:
        seen = await trial.shown(post)
    expect(seen.file == _FILE, "a file must keep its name and content", seen.file)


@contextlib.contextmanager
def _post_with_a_file() -> Iterator[Post]:
    name, data = _FILE
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, stored_name(name, data))).write_bytes(data)
        yield Post(_NO_FILE, file=OutgoingFile(str(path)))


SENDING = (
    Check(text_stays_text),
    Check(the_longest_post_fits),
    Check(a_failure_says_whether_to_try_again),
    Check(what_a_service_lacks_does_no_harm),
    Check(an_edit_replaces_a_post_and_its_buttons, "edits"),
    Check(formatting_shows, "formatting"),
    Check(a_file_is_sent, "files"),
)
