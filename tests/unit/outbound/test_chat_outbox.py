"""What a commit queues for a chat, and what the sender does with a post that does not get through."""

import asyncio
from functools import partial

import pytest

from roost.channels.protocol import DeliveryError
from roost.config.config import parse_config
from roost.core import events as e
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.store.store import Store
from roost.store.transaction import Subject
from roost.supervisor.features.outbound import formatting, sender, writer


class Chat:
    """Takes any text, and a file once it has been through all of its troubles."""

    def __init__(self, troubles):
        self.troubles = list(troubles)
        self.trouble = None
        self.texts = []
        self.is_done = asyncio.Event()

    async def serves(self, address):
        return True

    def delay_for(self, address):
        return 0.0

    def is_reachable(self, address):
        return self.trouble != "outage"

    async def deliver(self, address, body, replacing):
        if (post := formatting.decoded(body)).file and self.troubles:
            self.trouble = self.troubles.pop(0)
            raise DeliveryError(self.trouble, retry_after=0.001 if self.trouble == "rate limit" else 0.0)
        self.texts.append(formatting.as_text(post))
        if post.text == "The end.":
            self.is_done.set()


def chat_after(tmp_path, *events, quiet=False, troubles=()):
    def log(db):
        db.emit(Subject("a1", "bot"), e.AgentCreated(ResolvedSpec(Spec(), None, {})))
        for event in (e.MessageQueued("hi", quiet=quiet), e.MessageStarted("hi"), *events, e.MessageTold("The end.")):
            db.emit(Subject("a1", "bot", "m1", "telegram:7"), event)

    async def run():
        store, chat = Store(str(tmp_path / "db"), lambda _: None), Chat(troubles)
        store.derive = partial(writer.queue_posts, parse_config({"channels": {"telegram": {"allow": [7]}}}), str)
        posting = sender.OutboxSender(store, chat)
        try:
            await store.write(log)
            posting.wake()
            await asyncio.wait_for(chat.is_done.wait(), 60)
        finally:
            await posting.close()
            await store.close()
        return chat

    return asyncio.run(run())


def test_audio_that_was_not_transcribed_gets_a_plain_line(tmp_path):
    events = e.AudioTranscribed("/a.ogg", "some words"), e.AudioTranscribed("/b.ogg", error="it is *too* long")
    assert chat_after(tmp_path, *events).texts == ["[Not transcribed: it is *too* long]", "The end."]


def test_an_early_turn_of_a_quiet_run_is_posted_only_if_it_fails(tmp_path):
    turns = e.TurnEnded("ok", "NOTHING_TO_REPORT", None, None), e.TurnEnded("failed", None, "no", None)
    assert chat_after(tmp_path, *turns, quiet=True).texts == ["[A turn ended failed: no. bot goes on.]", "The end."]


@pytest.mark.parametrize(
    ("troubles", "shown"),
    [
        (["broken"] * 10, ["[my-report.pdf could not be sent: broken]", "[b.txt]"]),
        (["broken"] * 19, ["[my-report.pdf could not be sent: broken]", "[b.txt]"]),
        (["outage"] * 30 + ["broken"] * 9, ["[my-report.pdf]", "[b.txt]"]),
        (["rate limit"] * 12, ["[my-report.pdf]", "[b.txt]"]),
    ],
    ids=["ten failures", "each file has ten", "an outage", "a rate limit"],
)
def test_a_file_gives_way_to_a_line_only_if_it_is_itself_the_trouble(tmp_path, monkeypatch, troubles, shown):
    monkeypatch.setattr(sender, "_FIRST_RETRY_S", 0.0)
    files = e.Attachment("/0123-my-report.pdf", None), e.Attachment("/0123-b.txt", None)
    assert chat_after(tmp_path, e.MessageTold("", files), troubles=troubles).texts == [*shown, "The end."]
