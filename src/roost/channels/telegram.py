"""Telegram's Bot API, by long polling."""

import contextlib
import os
import re
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from roost.channels.http import Http, bounded_wait
from roost.channels.protocol import (
    ButtonPress,
    ChannelAccess,
    ChatMessage,
    DeliveryError,
    IncomingFile,
    OutgoingFile,
    Post,
    Receiver,
)
from roost.channels.telegram_text import content_of
from roost.core import limits
from roost.core.slash_commands import command_in
from roost.core.text import one_line

T = TypeVar("T")

_POLL_S = 50
_PHOTO_BYTES = 10_000_000
_PHOTO_TYPES = ("image/png", "image/jpeg", "image/webp")  # as a photo, a GIF would stop moving
_AUDIO_SUFFIXES = {
    "audio/ogg": ".ogg",
    "audio/mpeg": ".mp3",
    "audio/mp4": ".m4a",
    "audio/m4a": ".m4a",
    "audio/x-m4a": ".m4a",
    "audio/flac": ".flac",
    "audio/x-flac": ".flac",
    "audio/wav": ".wav",
    "audio/x-wav": ".wav",
}
# Things that a person does in a private chat, which come as messages though nothing was sent.
_CHAT_CHANGES = {"pinned_message", "message_auto_delete_timer_changed", "chat_background_set", "write_access_allowed"}
_ADVICE = {
    401: "; check the bot's token",
    404: "; check the bot's token and base_url",
    409: "; another program uses this bot, or it has a webhook",
}


class _ErrorParameters(Struct):
    retry_after: float = 0
    migrate_to_chat_id: int | None = None


class _ApiResult(Struct):
    ok: bool
    result: Any = None
    description: str = ""
    parameters: _ErrorParameters = field(default_factory=_ErrorParameters)


class _User(Struct):
    id: int = 0
    is_bot: bool = False
    username: str = ""


class _Chat(Struct):
    id: int
    type: str = ""


class _File(Struct):
    file_id: str
    file_name: str = ""
    file_path: str = ""
    mime_type: str = ""


class _Location(Struct):
    latitude: float
    longitude: float


class _Venue(Struct):
    title: str = ""
    address: str = ""


class _Contact(Struct):
    first_name: str = ""
    last_name: str = ""
    phone_number: str = ""


class _Sticker(Struct):
    emoji: str = ""


class _Quote(Struct):
    text: str = ""


class _Message(Struct):
    message_id: int
    chat: _Chat
    date: int = 0
    sender: _User = field(name="from", default_factory=_User)
    message_thread_id: int = 0
    is_topic_message: bool = False
    reply_to_message: "_Message | None" = None
    text: str = ""
    caption: str = ""
    forward_origin: Any = None
    photo: list[_File] = []  # one picture, in rising sizes
    document: _File | None = None
    video: _File | None = None
    audio: _File | None = None
    voice: _File | None = None
    video_note: _File | None = None
    quote: _Quote | None = None  # the part of the post that the person chose
    location: _Location | None = None  # a venue has one too
    venue: _Venue | None = None
    contact: _Contact | None = None
    sticker: _Sticker | None = None


class _Callback(Struct):
    id: str
    sender: _User = field(name="from")
    message: _Message
    data: str


class _Update(Struct):
    update_id: int
    message: Any = None
    callback_query: Any = None


class Telegram:
    """The `Channel` for a Telegram bot."""

    def __init__(self, http: Http, access: ChannelAccess) -> None:
        self._http = http
        self._methods = f"{access.base_url}/bot{access.token}"
        self._files = f"{access.base_url}/file/bot{access.token}"
        self._bot = _User()

    def interval(self, chat: str) -> float:
        return 3.0 if chat.startswith("-") else 1.0

    async def identify(self) -> str:
        self._bot = await self._call("getMe", {}, _User)
        return self._bot.username

    async def listen(self, receiver: Receiver) -> None:
        await self.identify()
        params: dict[str, Any] = {"allowed_updates": ["message", "callback_query"], "timeout": 0}
        while True:
            updates = await self._call("getUpdates", params, list[_Update], _POLL_S + limits.POST_S)
            receiver.connected()
            # An offset confirms all before it. None is kept after that, since ids start afresh after a silent week.
            params = {"allowed_updates": params["allowed_updates"], "timeout": _POLL_S}
            for update in updates:
                await self._dispatch(update, receiver)
                params["offset"] = update.update_id + 1

    async def send(self, chat: str, thread: str, post: Post) -> str:
        if post.file:
            return await self._send_file({"chat_id": chat, **_topic(thread)}, post.file)
        fields = {"chat_id": chat, **_topic(thread), **content_of(post), "disable_notification": post.quiet}
        return str((await self._call("sendMessage", fields, _Message)).message_id)

    async def edit(self, chat: str, reference: str, post: Post) -> None:
        fields = {"chat_id": chat, "message_id": int(reference), **content_of(post)}
        try:
            await self._call("editMessageText", fields, object)
        except DeliveryError as error:
            if "message is not modified" not in str(error):
                raise

    async def show_typing(self, chat: str, thread: str, message: str) -> None:
        await self._call("sendChatAction", {"chat_id": chat, **_topic(thread), "action": "typing"}, object)

    async def _send_file(self, fields: dict[str, Any], file: OutgoingFile) -> str:
        data = await file.read()
        if not data:
            raise DeliveryError("Telegram takes no empty file", final=True)
        if file.media_type in _PHOTO_TYPES and len(data) <= _PHOTO_BYTES:
            try:
                return str(
                    (await self._call("sendPhoto", fields, _Message, file=("photo", file.name, data))).message_id
                )
            except DeliveryError as error:
                if not error.final:  # or else it may only be too long or too wide for a photo
                    raise
        return str((await self._call("sendDocument", fields, _Message, file=("document", file.name, data))).message_id)

    async def _dispatch(self, update: _Update, receiver: Receiver) -> None:
        try:
            message = msgspec.convert(update.message, _Message | None)
            callback = msgspec.convert(update.callback_query, _Callback | None)
        except msgspec.ValidationError:
            return  # skipped, or it would come again for a day, ahead of everything else
        if message and not message.sender.is_bot and _CHAT_CHANGES.isdisjoint(update.message):
            await receiver.message(self._incoming(message))
        elif callback:
            button, _, request = callback.data.partition(":")
            press = ButtonPress(str(callback.sender.id), str(callback.message.chat.id), request, button)
            if reply := await receiver.press(press):
                with contextlib.suppress(DeliveryError):  # it is too late for this after a restart
                    fields = {"callback_query_id": callback.id, "text": one_line(reply, 190)}
                    await self._call("answerCallbackQuery", fields, object)

    def _incoming(self, message: _Message) -> ChatMessage:
        written, replied_to = message.text or message.caption, message.reply_to_message
        username = re.escape(self._bot.username)
        text, mentions = re.subn(rf"(?i)@{username}\b", "", written)
        # Every message in a topic counts as a reply to the one that opened it.
        opener = message.message_thread_id if message.is_topic_message else None
        answered = replied_to if replied_to and replied_to.message_id != opener else None
        to_me = answered and answered.sender.id == self._bot.id
        quoted = message.quote.text if message.quote else _as_quoted(answered, "not attached here") if answered else ""
        described = _described(message)
        if message.forward_origin:  # someone else's words, even if spoken, which are neither a command nor an answer
            text, mentions, described, quoted = "", 0, "", _as_quoted(message, "attached")
        is_command = re.fullmatch(r"/\w+", text) or command_in(text, hosted=False)
        return ChatMessage(
            id=f"{message.message_id}.{message.date}",  # another bot counts the same chat's messages from 1 again
            sender=str(message.sender.id),
            chat=str(message.chat.id),
            thread=str(opener or ""),
            text="/help" if text.strip() == "/start" else text.strip(),
            files=[IncomingFile(name, partial(self._download, file.file_id)) for name, file in _files(message)],
            replies_to=str(replied_to.message_id) if replied_to else "",
            private=message.chat.type == "private",
            addressed=bool(message.chat.type == "private" or mentions or to_me or is_command),
            quoted=quoted,
            described=described,
        )

    async def _download(self, file_id: str) -> bytes:
        file = await self._call("getFile", {"file_id": file_id}, _File)
        return await self._http.download(f"{self._files}/{file.file_path}")

    async def _call(
        self,
        method: str,
        fields: dict[str, Any],
        shape: type[T],
        timeout_s: float = limits.POST_S,
        file: tuple[str, str, bytes] | None = None,
    ) -> T:
        """Call a method. A `file` is its field, its name and its content."""
        url = f"{self._methods}/{method}"
        if file:
            response = await self._http.upload(url, {name: str(value) for name, value in fields.items()}, *file)
        else:
            response = await self._http.post(url, fields, timeout_s=timeout_s)
        answer = response.read(_ApiResult)
        if answer.ok:
            try:
                return msgspec.convert(answer.result, shape)
            except msgspec.ValidationError:
                raise DeliveryError(f"the answer to {method} is not Telegram's; check base_url") from None
        if (moved := answer.parameters.migrate_to_chat_id) and isinstance(fields.get("chat_id"), str):
            # Only once, since the new id is an int.
            return await self._call(method, fields | {"chat_id": moved}, shape, file=file)
        raise DeliveryError(
            f"Telegram answered {response.status}: {answer.description}{_ADVICE.get(response.status, '')}",
            final=response.status in (400, 403),
            retry_after=bounded_wait(answer.parameters.retry_after) or response.retry_after,
        )


def _topic(thread: str) -> dict[str, int]:
    return {"message_thread_id": int(thread)} if thread.isdecimal() else {}


def _files(message: _Message) -> list[tuple[str, _File]]:
    """Return a message's files, each under a name whose suffix says what it is."""
    files = {
        ("photo", ".jpg"): message.photo[-1] if message.photo else None,
        ("file", ""): message.document,
        ("video", ".mp4"): message.video,
        ("audio", ".mp3"): message.audio,
        ("voice", ".ogg"): message.voice,
        ("video_note", ".mp4"): message.video_note,
    }
    named = []
    for (stem, usual), file in files.items():
        if file:
            name = file.file_name or stem
            has_suffix = os.path.splitext(name)[1][1:].isalnum()
            named.append((name if has_suffix else name + _AUDIO_SUFFIXES.get(file.mime_type, usual), file))
    return named


def _described(message: _Message) -> str:
    if place := message.location:
        name = one_line(f"{message.venue.title}, {message.venue.address}", 400) + "; " if message.venue else ""
        return f"[Location: {name}latitude {place.latitude}, longitude {place.longitude}]"
    if person := message.contact:
        name = one_line(f"{person.first_name} {person.last_name}", 200)
        return f"[Contact: {name}, {one_line(person.phone_number, 40)}]"
    return f"[Sticker: {one_line(message.sticker.emoji, 20)}]" if message.sticker and message.sticker.emoji else ""


def _as_quoted(message: _Message, files_are: str) -> str:
    files = [f"[{name}, which is {files_are}]" for name, _ in _files(message)]
    return "\n".join(filter(None, (message.text, message.caption, _described(message), *files)))
