"""Slack: events over Socket Mode, posts through the Web API."""

import contextlib
import html
import re
from collections import deque
from functools import partial
from typing import Any

import aiohttp
import msgspec
from msgspec import Struct, field
from yarl import URL

from roost.channels.http import Http
from roost.channels.protocol import (
    ButtonPress,
    ChannelAccess,
    ChatMessage,
    DeliveryError,
    IncomingFile,
    OutgoingFile,
    Post,
    Receiver,
    Run,
)
from roost.core.text import one_line
from roost.providers.wire import bearer

_HUMAN_SUBTYPES = ("", "file_share", "thread_broadcast")  # other subtypes are edits, joins and the like
# Errors about one post, which is given up. They are prefixes, to cover restricted_action_thread_locked and the like.
# Any other error may pass, or be fixed by a person.
_FINAL_ERRORS = (
    *("channel_not_found", "is_archived", "not_in_channel", "restricted_action", "msg_too_long", "no_text"),
    *("invalid_blocks", "invalid_arguments", "message_not_found", "cant_update_message", "edit_window_closed"),
    *("cannot_reply_to_message", "thread_not_found", "too_many_attachments", "posting_to_general_channel_denied"),
    *("msg_blocks_too_long", "file_upload", "file_type_not_allowed", "storage_limit_reached"),
)
_ELEMENTS = {"text": "rich_text_section", "quote": "rich_text_quote", "code": "rich_text_preformatted"}


class _ApiResult(Struct):
    ok: bool
    error: str = ""
    url: str = ""
    user: str = ""
    user_id: str = ""
    ts: str = ""
    needed: str = ""  # a scope
    upload_url: str = ""
    file_id: str = ""


class _Envelope(Struct):
    type: str = ""
    envelope_id: str = ""
    reason: str = ""
    payload: Any = None


class _File(Struct):
    name: str = "file"
    url_private: str = ""
    size: int = 0
    subtype: str | None = None


class _Attachment(Struct):
    text: str | None = None
    is_share: bool = False  # a forwarded message
    is_msg_unfurl: bool = False  # one that the text links to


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
    attachments: list[_Attachment] | None = None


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
        self._marked: deque[tuple[str, str]] = deque(maxlen=100)

    def interval(self, chat: str) -> float:
        return 1.0

    async def identify(self) -> str:
        bot = await self._call("auth.test", {})
        self._bot_id = bot.user_id
        return bot.user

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
        if post.file:
            return await self._send_file(chat, thread, post.file)
        fields = {"channel": chat, **_content(post), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return (await self._call("chat.postMessage", fields | ({"thread_ts": thread} if thread else {}))).ts

    async def edit(self, chat: str, reference: str, post: Post) -> None:
        await self._call("chat.update", {"channel": chat, "ts": reference, **_content(post)})

    async def show_typing(self, chat: str, thread: str, message: str) -> None:
        """React to the message, once. Slack has no typing indicator that a bot can show outside a thread."""
        if message and (chat, message) not in self._marked:
            self._marked.append((chat, message))
            with contextlib.suppress(DeliveryError):  # its scope is optional, and its rate limit is not that of posts
                await self._call("reactions.add", {"channel": chat, "timestamp": message, "name": "eyes"})

    async def _send_file(self, chat: str, thread: str, file: OutgoingFile) -> str:
        """Upload a file and share it. No one sees it before the last step, so all of this is safe to repeat."""
        if not (data := await file.read()):
            raise DeliveryError("Slack takes no empty file", final=True)
        place = await self._call("files.getUploadURLExternal", {"filename": file.name, "length": str(len(data))})
        if not self._is_hosted_by_slack(place.upload_url):
            raise DeliveryError("the address to upload it to is not Slack's", final=True)
        if (response := await self._http.upload(place.upload_url, {}, "file", file.name, data)).status != 200:
            raise DeliveryError(
                f"Slack answered the upload with HTTP {response.status}", retry_after=response.retry_after
            )
        files = msgspec.json.encode([{"id": place.file_id, "title": file.name}]).decode()
        where = {"channel_id": chat} | ({"thread_ts": thread} if thread else {})
        await self._call("files.completeUploadExternal", {"files": files, **where})
        return place.file_id

    async def _dispatch(self, envelope: _Envelope, receiver: Receiver) -> dict[str, str] | None:
        """Pass an event to the receiver. For a button, return the reply that only its presser is to see."""
        try:
            payload = msgspec.convert(envelope.payload, _Payload)
        except msgspec.ValidationError:
            return None  # an event of some other shape
        if (event := payload.event) and event.type in ("message", "app_mention"):
            if event.subtype in _HUMAN_SUBTYPES and not event.bot_id and event.user != self._bot_id:
                await receiver.message(self._incoming(event))
        elif payload.actions:
            user, chat, action = payload.user.id, payload.channel.id, payload.actions[0]
            if reply := await receiver.press(ButtonPress(user, chat, action.value, action.action_id)):
                return {"channel": chat, "user": user, "text": html.escape(reply, quote=False)}
        return None

    def _incoming(self, event: _Event) -> ChatMessage:
        text, mentions = re.subn(rf"<@{re.escape(self._bot_id)}(\|[^<>]*)?>", "", event.text)
        direct = event.channel_type == "im"
        shared = [post.text for post in event.attachments or () if post.text and (post.is_share or post.is_msg_unfurl)]
        return ChatMessage(
            id=event.ts,  # not the event's id: a mention comes as two events
            sender=event.user,
            chat=event.channel,
            thread=event.thread_ts or ("" if direct else event.ts),
            text=_as_typed(text).strip(),
            files=[IncomingFile(_name_of(file), partial(self._download, file)) for file in event.files],
            replies_to=event.thread_ts,
            private=direct,
            addressed=direct or mentions > 0,
            quoted=_as_typed("\n\n".join(shared)),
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
        is_for_a_file = method.startswith("files.")
        post = self._http.post_form if is_for_a_file else self._http.post  # not all of those read JSON
        response = await post(f"{self._base_url}/{method}", fields, bearer(token or self._bot_token))
        if not (result := response.read(_ApiResult)).ok:
            problem = f"Slack answered {method} with {result.error}"
            problem += f"; give the app the scope {result.needed}" if result.needed else ""
            # Text waits for a missing scope, but a file must not hold up the text behind it.
            final = result.error.startswith(_FINAL_ERRORS) or (is_for_a_file and result.error == "missing_scope")
            raise DeliveryError(problem, final=final, retry_after=response.retry_after)
        return result


def _envelope(frame: aiohttp.WSMessage) -> _Envelope:
    try:
        return msgspec.json.decode(frame.data, type=_Envelope)
    except (msgspec.DecodeError, TypeError, RecursionError):
        return _Envelope()


def _name_of(file: _File) -> str:
    """Return a file's name. Slack names some audio clips as if they were videos."""
    return re.sub(r"\.mp4$", ".m4a", file.name) if file.subtype == "slack_audio" else file.name


def _as_typed(text: str) -> str:
    """Undo Slack's markup of links and its escapes, giving the text as the person typed it."""

    def address(link: re.Match[str]) -> str:
        url, _, label = link[1].partition("|")
        return url if not label else label if url.endswith(label) else f"{label} ({url})"

    text = re.sub(r"<((?:https?|mailto):[^<>]*)>", address, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _content(post: Post) -> dict[str, Any]:
    """Build a post as rich text blocks, in which Slack finds no markup or mention. `text` is the push notice."""
    parts = [(block.kind, block.runs) for block in post.blocks] or [("text", (Run(post.text),))]
    parts += [("code", (Run(post.exact),)), ("text", (Run(post.footer),))]
    elements = [
        {"type": _ELEMENTS[kind], "elements": list(map(_element, runs))} for kind, runs in parts if runs[0].text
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


def _element(run: Run) -> dict[str, Any]:
    element = {"type": "link", "url": run.url, "text": run.text} if run.url else {"type": "text", "text": run.text}
    return {**element, "style": dict.fromkeys(run.styles, True)} if run.styles else element
