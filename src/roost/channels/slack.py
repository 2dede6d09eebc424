"""Slack: events over Socket Mode, posts through the Web API."""

import contextlib
import html
import re
from functools import partial
from typing import Any

import aiohttp
import msgspec
from msgspec import Struct, field
from yarl import URL

from roost.channels.http import Http
from roost.channels.protocol import DeliveryError, Incoming, IncomingFile, Post, Press, Receiver
from roost.core.text import one_line
from roost.providers.wire import bearer

_FROM_A_PERSON = ("", "file_share", "thread_broadcast")  # other subtypes are edits, joins and the like
# These, and their variants such as restricted_action_thread_locked, are about one post.
# Any other error may pass, or be mended by a person.
_FINAL = (
    *("channel_not_found", "is_archived", "not_in_channel", "restricted_action", "msg_too_long", "no_text"),
    *("invalid_blocks", "invalid_arguments", "message_not_found", "cant_update_message", "edit_window_closed"),
    *("cannot_reply_to_message", "thread_not_found", "too_many_attachments", "posting_to_general_channel_denied"),
)


class _Answer(Struct):
    ok: bool
    error: str = ""
    url: str = ""
    user_id: str = ""
    ts: str = ""


class _Envelope(Struct):
    type: str = ""
    envelope_id: str = ""
    reason: str = ""
    payload: Any = None


class _File(Struct):
    name: str = "file"
    url_private: str = ""
    size: int = 0


class _Event(Struct):
    type: str
    channel: str
    user: str
    ts: str
    text: str = ""
    subtype: str = ""
    bot_id: str | None = None
    channel_type: str = ""
    thread_ts: str = ""
    files: list[_File] = []


class _Named(Struct):
    id: str = ""


class _Action(Struct):
    action_id: str
    value: str


class _Payload(Struct):
    event: _Event | None = None
    user: _Named = field(default_factory=_Named)
    channel: _Named = field(default_factory=_Named)
    actions: list[_Action] = []


class Slack:
    def __init__(self, http: Http, base_url: str, bot_token: str, app_token: str) -> None:
        self._http = http
        self._base_url = base_url
        self._bot_token = bot_token
        self._app_token = app_token
        self._me = ""

    def interval(self, chat: str) -> float:
        return 1.0

    async def identify(self) -> None:
        self._me = (await self._call("auth.test", {})).user_id

    async def listen(self, receiver: Receiver) -> None:
        await self.identify()
        async with self._http.socket((await self._call("apps.connections.open", {}, self._app_token)).url) as socket:
            async for frame in socket:
                envelope = _envelope(frame)
                if envelope.type == "hello":
                    receiver.connected()
                elif envelope.type == "disconnect" and envelope.reason == "link_disabled":
                    raise DeliveryError("Socket Mode is turned off; turn it on in the app's settings")
                elif envelope.type == "disconnect":
                    return
                elif envelope.envelope_id:
                    aside = await self._take(envelope, receiver)
                    await socket.send_json({"envelope_id": envelope.envelope_id})
                    if aside:
                        with contextlib.suppress(DeliveryError):
                            await self._call("chat.postEphemeral", aside)
        raise DeliveryError("the connection to Slack was lost")

    async def send(self, chat: str, thread: str, post: Post) -> str:
        fields = {"channel": chat, **_content(post), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return (await self._call("chat.postMessage", fields | ({"thread_ts": thread} if thread else {}))).ts

    async def edit(self, chat: str, reference: str, post: Post) -> None:
        await self._call("chat.update", {"channel": chat, "ts": reference, **_content(post)})

    async def show_typing(self, chat: str, thread: str) -> None:
        """Slack gives an ordinary bot no such sign."""

    async def _take(self, envelope: _Envelope, receiver: Receiver) -> dict[str, str] | None:
        """Gives what to tell only the person who pressed a button."""
        try:
            payload = msgspec.convert(envelope.payload, _Payload)
        except msgspec.ValidationError:
            return None  # an event of some other shape
        if (event := payload.event) and event.type in ("message", "app_mention"):
            if event.subtype in _FROM_A_PERSON and not event.bot_id:
                await receiver.message(self._incoming(event))
        elif payload.actions:
            user, chat, action = payload.user.id, payload.channel.id, payload.actions[0]
            if told := await receiver.press(Press(user, chat, action.value, action.action_id)):
                return {"channel": chat, "user": user, "text": html.escape(told, quote=False)}
        return None

    def _incoming(self, event: _Event) -> Incoming:
        text, mentions = re.subn(rf"<@{re.escape(self._me)}(\|[^<>]*)?>", "", event.text)
        direct = event.channel_type == "im"
        return Incoming(
            id=event.ts,  # not the event's id: a mention comes as two events
            sender=event.user,
            chat=event.channel,
            thread=event.thread_ts or ("" if direct else event.ts),
            text=_as_typed(text).strip(),
            files=[IncomingFile(file.name, partial(self._download, file)) for file in event.files],
            replies_to=event.thread_ts,
            addressed=direct or mentions > 0,
        )

    async def _download(self, file: _File) -> bytes:
        """A bot that may not read the file is led to the sign-in page, or given that as if it were the file."""
        if not self._keeps(file.url_private):
            raise DeliveryError("it is not kept by Slack", final=True)
        advice = "check that the app has the scope files:read"
        try:
            data = await self._http.download(file.url_private, bearer(self._bot_token))
        except DeliveryError as trouble:
            if str(trouble).startswith(("HTTP 302", "HTTP 403")):
                raise DeliveryError(f"{trouble}; {advice}", final=True) from None
            raise
        if len(data) != file.size and re.match(rb"(?i)\s*<(!doctype )?html", data):
            raise DeliveryError(f"Slack gave a web page instead; {advice}", final=True)
        return data

    def _keeps(self, url: str) -> bool:
        """A shared file may be kept anywhere, and the token goes only to Slack."""
        try:
            return URL(url).origin() in (URL(self._base_url).origin(), URL("https://files.slack.com"))
        except ValueError:
            return False

    async def _call(self, method: str, fields: dict[str, Any], token: str = "") -> _Answer:
        response = await self._http.post(f"{self._base_url}/{method}", fields, bearer(token or self._bot_token))
        if not (answer := response.read(_Answer)).ok:
            problem = f"Slack answered {method} with {answer.error}"
            raise DeliveryError(problem, final=answer.error.startswith(_FINAL), retry_after=response.retry_after)
        return answer


def _envelope(frame: aiohttp.WSMessage) -> _Envelope:
    try:
        return msgspec.json.decode(frame.data, type=_Envelope)
    except (msgspec.DecodeError, TypeError, RecursionError):
        return _Envelope()


def _as_typed(text: str) -> str:
    def address(link: re.Match[str]) -> str:
        url, _, label = link[1].partition("|")
        return url if not label else label if url.endswith(label) else f"{label} ({url})"

    text = re.sub(r"<((?:https?|mailto):[^<>]*)>", address, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _content(post: Post) -> dict[str, Any]:
    """Slack finds no markup and no mention in the text of a rich text block. `text` is only for the push notice."""
    parts = (("section", post.text), ("preformatted", post.exact), ("section", post.footer))
    elements = [
        {"type": f"rich_text_{kind}", "elements": [{"type": "text", "text": text}]} for kind, text in parts if text
    ]
    blocks: list[dict[str, Any]] = [{"type": "rich_text", "elements": elements}]
    buttons = [
        {
            "type": "button",
            "action_id": name,
            "value": post.request,
            "text": {"type": "plain_text", "text": name.title()},
        }
        for name in post.buttons
    ]
    if buttons:
        blocks.append({"type": "actions", "elements": buttons})
    return {
        "blocks": blocks,
        "text": html.escape(one_line(f"{post.text} {post.exact}", 300), quote=False),
        "parse": "none",
    }
