"""Telegram's Bot API, by long polling."""

import contextlib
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
    Post,
    Receiver,
    utf16_units,
)
from roost.core import limits
from roost.core.text import one_line

T = TypeVar("T")

_POLL_S = 50
_MAX_ENTITIES = 90  # past 100, Telegram ignores them
# Telegram finds mentions and commands even in plain text, but not inside code.
_MENTION_OR_COMMAND = re.compile(r"(?<!\w)@\w+|(?<![\w/<>])/\w+(?![\w/])", re.ASCII)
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

    async def identify(self) -> None:
        self._bot = await self._call("getMe", {}, _User)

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
        fields = {"chat_id": chat, **_topic(thread), **_content(post), "disable_notification": post.quiet}
        return str((await self._call("sendMessage", fields, _Message)).message_id)

    async def edit(self, chat: str, reference: str, post: Post) -> None:
        fields = {"chat_id": chat, "message_id": int(reference), **_content(post)}
        try:
            await self._call("editMessageText", fields, object)
        except DeliveryError as error:
            if "message is not modified" not in str(error):
                raise

    async def show_typing(self, chat: str, thread: str, message: str) -> None:
        await self._call("sendChatAction", {"chat_id": chat, **_topic(thread), "action": "typing"}, object)

    async def _dispatch(self, update: _Update, receiver: Receiver) -> None:
        try:
            message = msgspec.convert(update.message, _Message | None)
            callback = msgspec.convert(update.callback_query, _Callback | None)
        except msgspec.ValidationError:
            return  # skipped, or it would come again for a day, ahead of everything else
        if message and not message.sender.is_bot:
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
        to_me = replied_to and replied_to.sender.id == self._bot.id and replied_to.message_id != opener
        photo = message.photo[-1] if message.photo else None
        files = {"photo.jpg": photo, "file": message.document, "video.mp4": message.video, "audio.mp3": message.audio}
        return ChatMessage(
            id=f"{message.message_id}.{message.date}",  # another bot counts the same chat's messages from 1 again
            sender=str(message.sender.id),
            chat=str(message.chat.id),
            thread=str(opener or ""),
            text="/help" if text.strip() == "/start" else text.strip(),
            files=[
                IncomingFile(file.file_name or default_name, partial(self._download, file.file_id))
                for default_name, file in files.items()
                if file
            ],
            replies_to=str(replied_to.message_id) if replied_to else "",
            addressed=bool(message.chat.type == "private" or mentions or to_me or re.fullmatch(r"/\w+", text)),
        )

    async def _download(self, file_id: str) -> bytes:
        file = await self._call("getFile", {"file_id": file_id}, _File)
        return await self._http.download(f"{self._files}/{file.file_path}")

    async def _call(self, method: str, fields: dict[str, Any], shape: type[T], timeout_s: float = limits.POST_S) -> T:
        response = await self._http.post(f"{self._methods}/{method}", fields, timeout_s=timeout_s)
        answer = response.read(_ApiResult)
        if answer.ok:
            try:
                return msgspec.convert(answer.result, shape)
            except msgspec.ValidationError:
                raise DeliveryError(f"the answer to {method} is not Telegram's; check base_url") from None
        if (moved := answer.parameters.migrate_to_chat_id) and isinstance(fields.get("chat_id"), str):
            return await self._call(method, fields | {"chat_id": moved}, shape)  # only once: the new id is an int
        raise DeliveryError(
            f"Telegram answered {response.status}: {answer.description}{_ADVICE.get(response.status, '')}",
            final=response.status in (400, 403),
            retry_after=bounded_wait(answer.parameters.retry_after) or response.retry_after,
        )


def _topic(thread: str) -> dict[str, int]:
    return {"message_thread_id": int(thread)} if thread.isdecimal() else {}


def _content(post: Post) -> dict[str, Any]:
    """Build the fields of a post. With no parse_mode, nothing in the text is markup."""

    def entity(kind: str, start: int, end: int) -> dict[str, Any]:
        return {"type": kind, "offset": utf16_units(text[:start]), "length": utf16_units(text[start:end])}

    text = "\n".join(filter(None, (post.text, post.exact, post.footer)))
    entities = [entity("code", *word.span()) for word in _MENTION_OR_COMMAND.finditer(post.text)]
    if len(entities) > _MAX_ENTITIES:
        entities = [entity("pre", 0, len(post.text))]
    if post.exact:
        start = len(post.text) + 1 if post.text else 0
        entities.append(entity("pre", start, start + len(post.exact)))
    buttons = [{"text": button.title(), "callback_data": f"{button}:{post.request}"} for button in post.buttons]
    return {
        "text": text,
        "entities": entities,
        "link_preview_options": {"is_disabled": True},  # or Telegram would fetch any URL that a model writes
        "reply_markup": {"inline_keyboard": [buttons] if buttons else []},
    }
