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
from roost.channels.protocol import ButtonPress, ChannelAccess, ChatMessage, DeliveryError, IncomingFile, Post, Receiver
from roost.core.text import one_line
from roost.providers.wire import bearer

_HUMAN_SUBTYPES = ("", "file_share", "thread_broadcast")  # other subtypes are edits, joins and the like
# Errors about one post, which is given up. They are prefixes, to cover restricted_action_thread_locked and the like.
# Any other error may pass, or be fixed by a person.
_FINAL_ERRORS = (
    *("channel_not_found", "is_archived", "not_in_channel", "restricted_action", "msg_too_long", "no_text"),
    *("invalid_blocks", "invalid_arguments", "message_not_found", "cant_update_message", "edit_window_closed"),
    *("cannot_reply_to_message", "thread_not_found", "too_many_attachments", "posting_to_general_channel_denied"),
)


class _ApiResult(Struct):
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


class _Identified(Struct):
    id: str = ""


class _Action(Struct):
    action_id: str
    value: str


class _Payload(Struct):
    event: _Event | None = None
    user: _Identified = field(default_factory=_Identified)
    channel: _Identified = field(default_factory=_Identified)
    actions: list[_Action] = []


class Slack:
    """The `Channel` for a Slack app."""

    def __init__(self, http: Http, access: ChannelAccess) -> None:
        self._http = http
        self._base_url = access.base_url
        self._bot_token = access.token
        self._app_token = access.app_token
        self._bot_id = ""

    def interval(self, chat: str) -> float:
        return 1.0

    async def identify(self) -> None:
        self._bot_id = (await self._call("auth.test", {})).user_id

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
                    ephemeral = await self._dispatch(envelope, receiver)
                    await socket.send_json({"envelope_id": envelope.envelope_id})
                    if ephemeral:
                        with contextlib.suppress(DeliveryError):
                            await self._call("chat.postEphemeral", ephemeral)
        raise DeliveryError("the connection to Slack was lost")

    async def send(self, chat: str, thread: str, post: Post) -> str:
        fields = {"channel": chat, **_content(post), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return (await self._call("chat.postMessage", fields | ({"thread_ts": thread} if thread else {}))).ts

    async def edit(self, chat: str, reference: str, post: Post) -> None:
        await self._call("chat.update", {"channel": chat, "ts": reference, **_content(post)})

    async def show_typing(self, chat: str, thread: str, message: str) -> None:
        """Do nothing: Slack has no typing indicator for an ordinary bot."""

    async def _dispatch(self, envelope: _Envelope, receiver: Receiver) -> dict[str, str] | None:
        """Pass an event to the receiver. For a button, return the reply that only its presser is to see."""
        try:
            payload = msgspec.convert(envelope.payload, _Payload)
        except msgspec.ValidationError:
            return None  # an event of some other shape
        if (event := payload.event) and event.type in ("message", "app_mention"):
            if event.subtype in _HUMAN_SUBTYPES and not event.bot_id:
                await receiver.message(self._incoming(event))
        elif payload.actions:
            user, chat, action = payload.user.id, payload.channel.id, payload.actions[0]
            if reply := await receiver.press(ButtonPress(user, chat, action.value, action.action_id)):
                return {"channel": chat, "user": user, "text": html.escape(reply, quote=False)}
        return None

    def _incoming(self, event: _Event) -> ChatMessage:
        text, mentions = re.subn(rf"<@{re.escape(self._bot_id)}(\|[^<>]*)?>", "", event.text)
        direct = event.channel_type == "im"
        return ChatMessage(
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
        """Fetch a file. Without permission, Slack redirects to its sign-in page, or sends that as the file."""
        if not self._is_hosted_by_slack(file.url_private):
            raise DeliveryError("it is not kept by Slack", final=True)
        advice = "check that the app has the scope files:read"
        try:
            data = await self._http.download(file.url_private, bearer(self._bot_token))
        except DeliveryError as error:
            if str(error).startswith(("HTTP 302", "HTTP 403")):
                raise DeliveryError(f"{error}; {advice}", final=True) from None
            raise
        if len(data) != file.size and re.match(rb"(?i)\s*<(!doctype )?html", data):
            raise DeliveryError(f"Slack gave a web page instead; {advice}", final=True)
        return data

    def _is_hosted_by_slack(self, url: str) -> bool:
        """Whether a file is hosted by Slack. A shared file may be anywhere, and the token goes only to Slack."""
        try:
            return URL(url).origin() in (URL(self._base_url).origin(), URL("https://files.slack.com"))
        except ValueError:
            return False

    async def _call(self, method: str, fields: dict[str, Any], token: str = "") -> _ApiResult:
        response = await self._http.post(f"{self._base_url}/{method}", fields, bearer(token or self._bot_token))
        if not (result := response.read(_ApiResult)).ok:
            problem = f"Slack answered {method} with {result.error}"
            raise DeliveryError(problem, final=result.error.startswith(_FINAL_ERRORS), retry_after=response.retry_after)
        return result


def _envelope(frame: aiohttp.WSMessage) -> _Envelope:
    try:
        return msgspec.json.decode(frame.data, type=_Envelope)
    except (msgspec.DecodeError, TypeError, RecursionError):
        return _Envelope()


def _as_typed(text: str) -> str:
    """Undo Slack's markup of links and its escapes, giving the text as the person typed it."""

    def address(link: re.Match[str]) -> str:
        url, _, label = link[1].partition("|")
        return url if not label else label if url.endswith(label) else f"{label} ({url})"

    text = re.sub(r"<((?:https?|mailto):[^<>]*)>", address, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _content(post: Post) -> dict[str, Any]:
    """Build a post as rich text blocks, in which Slack finds no markup or mention. `text` is the push notice."""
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
