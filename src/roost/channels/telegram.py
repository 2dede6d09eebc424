"""Telegram's Bot API, by long polling."""

import contextlib
import re
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from roost.channels.http import Http, bounded_wait
from roost.channels.protocol import DeliveryError, Incoming, IncomingFile, Post, Press, Receiver, units
from roost.core import limits
from roost.core.text import one_line

T = TypeVar("T")

_POLL_S = 50
_MOST_ENTITIES = 90  # past 100, Telegram ignores them
# Telegram finds mentions and commands even in plain text, but not inside code.
_LIVE_WORD = re.compile(r"(?<!\w)@\w+|(?<![\w/<>])/\w+(?![\w/])", re.ASCII)
_ADVICE = {
    401: "; check the bot's token",
    404: "; check the bot's token and base_url",
    409: "; another program uses this bot, or it has a webhook",
}


class _Hints(Struct):
    retry_after: float = 0
    migrate_to_chat_id: int | None = None


class _Answer(Struct):
    ok: bool
    result: Any = None
    description: str = ""
    parameters: _Hints = field(default_factory=_Hints)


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
    photo: list[_File] = []  # one picture, in rising sizes
    document: _File | None = None
    video: _File | None = None
    audio: _File | None = None


class _Callback(Struct):
    id: str
    sender: _User = field(name="from")
    message: _Message
    data: str


class _Numbered(Struct):
    update_id: int
    message: Any = None
    callback_query: Any = None


class Telegram:
    def __init__(self, http: Http, base_url: str, token: str) -> None:
        self._http = http
        self._methods = f"{base_url}/bot{token}"
        self._files = f"{base_url}/file/bot{token}"
        self._me = _User()

    def interval(self, chat: str) -> float:
        return 3.0 if chat.startswith("-") else 1.0

    async def identify(self) -> None:
        self._me = await self._call("getMe", {}, _User)

    async def listen(self, receiver: Receiver) -> None:
        await self.identify()
        asked: dict[str, Any] = {"allowed_updates": ["message", "callback_query"], "timeout": 0}
        while True:
            updates = await self._call("getUpdates", asked, list[_Numbered], _POLL_S + limits.POST_S)
            receiver.connected()
            # An offset confirms all before it. None is kept after that, since ids start afresh after a silent week.
            asked = {"allowed_updates": asked["allowed_updates"], "timeout": _POLL_S}
            for update in updates:
                await self._take(update, receiver)
                asked["offset"] = update.update_id + 1

    async def send(self, chat: str, thread: str, post: Post) -> str:
        fields = {"chat_id": chat, **_topic(thread), **_content(post), "disable_notification": post.quiet}
        return str((await self._call("sendMessage", fields, _Message)).message_id)

    async def edit(self, chat: str, reference: str, post: Post) -> None:
        try:
            await self._call(
                "editMessageText", {"chat_id": chat, "message_id": int(reference), **_content(post)}, object
            )
        except DeliveryError as trouble:
            if "message is not modified" not in str(trouble):
                raise

    async def show_typing(self, chat: str, thread: str) -> None:
        await self._call("sendChatAction", {"chat_id": chat, **_topic(thread), "action": "typing"}, object)

    async def _take(self, update: _Numbered, receiver: Receiver) -> None:
        try:
            message = msgspec.convert(update.message, _Message | None)
            callback = msgspec.convert(update.callback_query, _Callback | None)
        except msgspec.ValidationError:
            return  # it would come again for a day, ahead of everything else
        if message and not message.sender.is_bot:
            await receiver.message(self._incoming(message))
        elif callback:
            button, _, request = callback.data.partition(":")
            if told := await receiver.press(
                Press(str(callback.sender.id), str(callback.message.chat.id), request, button)
            ):
                with contextlib.suppress(DeliveryError):  # it is too late for this after a restart
                    fields = {"callback_query_id": callback.id, "text": one_line(told, 190)}
                    await self._call("answerCallbackQuery", fields, object)

    def _incoming(self, message: _Message) -> Incoming:
        written, me, earlier = message.text or message.caption, re.escape(self._me.username), message.reply_to_message
        text, mentions = re.subn(rf"(?i)@{me}\b", "", written)
        # Every message in a topic counts as a reply to the one that opened it.
        opener = message.message_thread_id if message.is_topic_message else None
        to_me = earlier and earlier.sender.id == self._me.id and earlier.message_id != opener
        photo = message.photo[-1] if message.photo else None
        files = {"photo.jpg": photo, "file": message.document, "video.mp4": message.video, "audio.mp3": message.audio}
        return Incoming(
            id=f"{message.message_id}.{message.date}",  # another bot counts the same chat's messages from 1 again
            sender=str(message.sender.id),
            chat=str(message.chat.id),
            thread=str(opener or ""),
            text="/help" if text.strip() == "/start" else text.strip(),
            files=[
                IncomingFile(file.file_name or usual, partial(self._download, file.file_id))
                for usual, file in files.items()
                if file
            ],
            replies_to=str(earlier.message_id) if earlier else "",
            addressed=bool(message.chat.type == "private" or mentions or to_me or re.fullmatch(r"/\w+", text)),
        )

    async def _download(self, file_id: str) -> bytes:
        file = await self._call("getFile", {"file_id": file_id}, _File)
        return await self._http.download(f"{self._files}/{file.file_path}")

    async def _call(self, method: str, fields: dict[str, Any], shape: type[T], limit_s: float = limits.POST_S) -> T:
        response = await self._http.post(f"{self._methods}/{method}", fields, limit_s=limit_s)
        answer = response.read(_Answer)
        if answer.ok:
            try:
                return msgspec.convert(answer.result, shape)
            except msgspec.ValidationError:
                raise DeliveryError(f"the answer to {method} is not Telegram's; check base_url") from None
        if (moved := answer.parameters.migrate_to_chat_id) and isinstance(fields.get("chat_id"), str):
            return await self._call(method, fields | {"chat_id": moved}, shape)  # once, since this id is no text
        raise DeliveryError(
            f"Telegram answered {response.status}: {answer.description}{_ADVICE.get(response.status, '')}",
            final=response.status in (400, 403),
            retry_after=bounded_wait(answer.parameters.retry_after) or response.retry_after,
        )


def _topic(thread: str) -> dict[str, int]:
    return {"message_thread_id": int(thread)} if thread.isdecimal() else {}


def _content(post: Post) -> dict[str, Any]:
    """With no parse_mode, nothing in the text is markup."""

    def entity(kind: str, start: int, end: int) -> dict[str, Any]:
        return {"type": kind, "offset": units(text[:start]), "length": units(text[start:end])}

    text = "\n".join(filter(None, (post.text, post.exact, post.footer)))
    entities = [entity("code", *word.span()) for word in _LIVE_WORD.finditer(post.text)]
    if len(entities) > _MOST_ENTITIES:
        entities = [entity("pre", 0, len(post.text))]
    if post.exact:
        entities.append(entity("pre", start := len(post.text) + bool(post.text), start + len(post.exact)))
    buttons = [{"text": button.title(), "callback_data": f"{button}:{post.request}"} for button in post.buttons]
    return {
        "text": text,
        "entities": entities,
        "link_preview_options": {"is_disabled": True},  # or Telegram would fetch any URL that a model writes
        "reply_markup": {"inline_keyboard": [buttons] if buttons else []},
    }
