"""What a commit queues for a chat, and what the sender does with a post that does not get through."""

import asyncio
from functools import partial

from roost.channels.protocol import DeliveryError
from roost.config.config import parse_config
from roost.core import events as e
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.store.store import Store
from roost.store.transaction import Subject
from roost.supervisor.features.outbound import formatting, sender, writer


class Chat:
    """Takes any text, and never a file."""

    def __init__(self):
        self.texts = []
        self.uploads = 0
        self.is_done = asyncio.Event()

    async def serves(self, address):
        return True

    def delay_for(self, address):
        return 0.0

    async def deliver(self, address, body, replacing):
        if (post := formatting.decoded(body)).file:
            self.uploads += 1
            raise DeliveryError("the connection broke")
        self.texts.append(post.text)
        if post.text == "The end.":
            self.is_done.set()


def chat_after(tmp_path, *events, quiet=False):
    def log(db):
        db.emit(Subject("a1", "bot"), e.AgentCreated(ResolvedSpec(Spec(), None, {})))
        for event in (e.MessageQueued("hi", quiet=quiet), e.MessageStarted("hi"), *events, e.MessageTold("The end.")):
            db.emit(Subject("a1", "bot", "m1", "telegram:7"), event)

    async def run():
        store, chat = Store(str(tmp_path / "db"), lambda _: None), Chat()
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


def test_a_file_that_never_gets_through_gives_way_to_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "_FIRST_RETRY_S", 0.0)
    chat = chat_after(tmp_path, e.MessageTold("", (e.Attachment("/0123-my-report.pdf", None),)))
    assert (chat.uploads, chat.texts) == (10, ["[my-report.pdf could not be sent: the connection broke]", "The end."])
