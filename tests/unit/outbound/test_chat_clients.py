"""The clients of Telegram and Slack against their stand-ins, with no supervisor."""

import asyncio
import os
import struct
from types import SimpleNamespace

import pytest

import chat_services
from roost.channels.http import Http
from roost.channels.kinds import load_kind
from roost.channels.protocol import ChannelAccess, DeliveryError, Post
from roost.channels.slack import Slack
from roost.channels.telegram import Telegram
from roost.core import limits
from roost.home.agent import attachments
from roost.supervisor.features.outbound import formatting
from roost.supervisor.features.outbound.connection import ChannelConnection


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)


@pytest.fixture
def telegram():
    with chat_services.Telegram() as service:
        service.client = lambda http: Telegram(http, ChannelAccess("telegram", service.url, service.TOKEN, ""))
        yield service


@pytest.fixture
def slack():
    with chat_services.Slack() as service:
        access = ChannelAccess("slack", f"{service.url}/api", service.BOT_TOKEN, service.APP_TOKEN)
        service.client = lambda http: Slack(http, access)
        yield service


@pytest.fixture(params=["telegram", "slack"])
def service(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def file(tmp_path):
    return lambda name, data: formatting.for_file(attachments.store(str(tmp_path), name, data))


def use(service, call):
    async def run():
        http = Http()
        try:
            return await call(service.client(http))
        finally:
            await http.close()

    return asyncio.run(run())


def send(service, post):
    use(service, lambda channel: channel.send("7", "", post))
    return service.shown[-1]


def refusal(service, post):
    with pytest.raises(DeliveryError) as raised:
        send(service, post)
    assert raised.value.final and not service.shown
    return str(raised.value)


def received(service):
    """The first message that was written to the stand-in."""

    class First(asyncio.Future):
        def connected(self):
            pass

        async def message(self, incoming):
            self.set_result(incoming)

    async def listen(channel):
        listening = asyncio.create_task(channel.listen(first := First()))
        await asyncio.wait([first, listening], return_when=asyncio.FIRST_COMPLETED)
        listening.cancel()
        return first.result()

    return use(service, listen)


def test_formatting_is_shown_and_alerts_no_one(service):
    source = "😀 **b** *i* ~~s~~ `c` [d](https://a.example/@x) @all <!here>\n> q\n```\n@all\n```\nhttp://localhost/@all"
    post = send(service, *formatting.rendered(source))
    wanted = {("bold", "b"), ("italic", "i"), ("strike", "s"), ("code", "c"), ("quote", "q"), ("pre", "@all")}
    assert {*wanted, ("https://a.example/@x", "d")} <= set(post.styled) and post.pings == []
    assert post.text == "😀 b i s c d (a.example) @all <!here>\nq\n@all\nhttp://localhost/@all"


@pytest.mark.parametrize("count", [30, 60, 150])
def test_telegram_gives_up_formatting_before_it_lets_a_mention_through(telegram, count):
    post = send(telegram, *formatting.rendered("**a" + " @all" * count + "**"))
    assert (post.text, post.pings) == ("a" + " @all" * count, [])


@pytest.mark.parametrize(
    ("data", "shown_as", "calls"),
    [
        (png(800, 600), "photo", 1),
        (png(100, 9000), "document", 2),
        (png(800, 600) + bytes(11 * limits.MIB), "document", 1),
        (b"GIF89a", "document", 1),
        (b"%PDF", "document", 1),
    ],
    ids=["photo", "long", "large", "gif", "pdf"],
)
def test_what_telegram_refuses_as_a_photo_goes_as_a_document(telegram, file, data, shown_as, calls):
    assert send(telegram, file("my-file", data)).file == (shown_as, "my-file", data)
    assert len(telegram.calls) == calls


def test_a_file_that_cannot_be_sent_is_refused_for_good(service, file, tmp_path):
    assert "no empty file" in refusal(service, file("empty", b""))
    service.faults["sendDocument"].append(413)
    service.faults["upload"].append(413)
    post = file("a.txt", b"mine")
    assert "too large" in refusal(service, post)
    os.unlink(post.file.path)
    assert "No such file" in refusal(service, post)
    (tmp_path / "other").write_text("not what was sent")
    os.symlink(tmp_path / "other", post.file.path)
    assert "has been changed" in refusal(service, post)


@pytest.mark.limit("UPLOAD_S")
def test_an_upload_that_hangs(telegram, file, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_S", 0.05)
    telegram.sendDocument = lambda **_: asyncio.Event().wait()
    with pytest.raises(DeliveryError, match="did not answer in time"):
        send(telegram, file("a.txt", b"mine"))


def test_slack_marks_a_message_once_and_needs_no_scope_for_it(slack):
    async def work(channel):
        for message in ("1.1", "1.1", "", "1.2"):
            await channel.show_typing("D1", "", message)
            slack.scopes.discard("reactions:write")
        await channel.send("D1", "", Post("Done."))

    use(slack, work)
    assert (slack.reactions, len(slack.times_of("reactions.add"))) == ([("D1", "1.1", "eyes")], 2)
    assert slack.texts() == ["Done."]


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"voice": {"mime_type": "audio/ogg"}}, "voice.ogg"),
        ({"voice": {"mime_type": "audio/mpeg"}}, "voice.mp3"),
        ({"audio": {"mime_type": "audio/x-m4a", "file_name": "Talk no. 3"}}, "Talk no. 3.m4a"),
        ({"audio": {"mime_type": "audio/mpeg", "file_name": "song.mp3"}}, "song.mp3"),
        ({"video_note": {}}, "video_note.mp4"),
        ({"document": {"file_name": "Makefile"}}, "Makefile"),
    ],
)
def test_telegrams_files_are_named_for_what_they_are(telegram, fields, name):
    telegram.write(7, **{kind: {"file_id": "f", **file} for kind, file in fields.items()})
    assert [file.name for file in received(telegram).files] == [name]


HERE = {"location": {"latitude": 48.8584, "longitude": 2.2945}}
FORWARDED = {"forward_origin": {"type": "hidden_user", "date": 1}}
EARLIER = {"message_id": 5, "chat": {"id": 7}}


@pytest.mark.parametrize(
    ("fields", "described", "quoted"),
    [
        (HERE, "[Location: latitude 48.8584, longitude 2.2945]", ""),
        (
            {**HERE, "venue": {"title": "Tower", "address": "Paris\nFrance"}},
            "[Location: Tower, Paris France; latitude 48.8584, longitude 2.2945]",
            "",
        ),
        ({"contact": {"first_name": "Ada", "phone_number": "+15550100"}}, "[Contact: Ada, +15550100]", ""),
        ({"sticker": {"emoji": "👍"}}, "[Sticker: 👍]", ""),
        ({"poll": {"question": "?"}}, "", ""),
        ({"reply_to_message": EARLIER | {"text": "all of it"}}, "", "all of it"),
        ({"text": "/new", **FORWARDED}, "", "/new"),
        (HERE | FORWARDED, "", "[Location: latitude 48.8584, longitude 2.2945]"),
        ({"voice": {"file_id": "v"}, **FORWARDED}, "", "[voice.ogg, which is attached]"),
        ({"reply_to_message": EARLIER | {"text": "all of it"}, "quote": {"text": "of"}}, "", "of"),
        (
            {"reply_to_message": EARLIER | {"caption": "look", "photo": [{"file_id": "p"}]}},
            "",
            "look\n[photo.jpg, which is not attached here]",
        ),
        ({"reply_to_message": EARLIER | {"text": "opener"}, "topic": 5}, "", ""),
    ],
)
def test_what_else_a_telegram_message_holds(telegram, fields, described, quoted):
    telegram.write(7, **fields)
    incoming = received(telegram)
    assert (incoming.text, incoming.described, incoming.quoted) == ("", described, quoted)


def test_pinning_a_post_on_telegram_is_not_a_message(telegram):
    telegram.write(7, pinned_message=EARLIER)
    telegram.write(7, "hello")
    assert received(telegram).text == "hello"


def test_a_channel_is_up_only_while_its_service_answers(telegram):
    async def run():
        means = load_kind("telegram"), ChannelAccess("telegram", telegram.url, telegram.TOKEN, "")
        connection = ChannelConnection("telegram", means, SimpleNamespace(describe=str), http := Http(), None, None)
        states, listening = [connection.is_up], asyncio.create_task(connection.listen())
        for _ in range(2):
            await asyncio.wait_for(connection.has_tried.wait(), 60)
            states.append(connection.is_up)
            connection.has_tried.clear()
        listening.cancel()
        await http.close()
        return states

    telegram.faults["getMe"].append(502)
    assert asyncio.run(run()) == [False, False, True]


def test_slacks_audio_clips_and_forwarded_messages(slack):
    files = [{"name": "audio_message.mp4", "subtype": "slack_audio"}, {"name": "film.mp4"}]
    slack.write("UME", "", files=files, attachments=[{"is_share": True, "text": "a &lt; b"}, {"text": "a web page"}])
    incoming = received(slack)
    assert ([file.name for file in incoming.files], incoming.quoted) == (["audio_message.m4a", "film.mp4"], "a < b")
