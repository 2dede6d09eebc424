"""Stand-ins for Telegram, Slack and a receiver of webhooks, on loopback. They follow the services' documentation."""

import asyncio
import contextlib
import hmac
import itertools
import json
import re
import struct
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from aiohttp import web

from harness import until
from stored_secrets import files_with

DROP = "drop"
SECRET = "dummy-signing-secret"  # of a webhook
_TELEGRAM_STYLES = {name: name for name in ("bold", "italic", "code", "pre", "text_link")}
_TELEGRAM_STYLES |= {"strikethrough": "strike", "blockquote": "quote"}
_SLACK_PARTS = {"rich_text_section": None, "rich_text_quote": "quote", "rich_text_preformatted": "pre"}
_SLACK_SCOPES = {"chat.postMessage": "chat:write", "chat.update": "chat:write", "reactions.add": "reactions:write"}
_SLACK_SCOPES |= dict.fromkeys(("files.getUploadURLExternal", "files.completeUploadExternal"), "files:write")


@dataclass
class Shown:
    """A bot's message as a person sees it."""

    id: object
    chat: str
    thread: object
    at: float
    text: str = ""
    exact: str = ""  # the part in a fixed width
    buttons: dict = None  # by label
    pings: list = None  # mentions that would go off
    styled: list = field(default_factory=list)  # each a style or a link's address, and its text
    file: tuple = None  # how it is shown, its name and its content


class Service:
    def __init__(self):
        self.calls = []  # each a name, its fields and its time
        self.faults = defaultdict(deque)  # by call: DROP, or a status to answer with, once each
        self.shown = []
        self.files = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        async def start():
            app = web.Application(client_max_size=64 * 2**20)
            app.router.add_route("*", "/{path:.*}", self.handle)
            self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

        self._thread.start()
        self.run(start())
        return self

    def __exit__(self, *_):
        self.run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def fault(self, request, name, fields):
        self.calls.append((name, fields, time.monotonic()))
        fault = self.faults[name].popleft() if self.faults[name] else None
        if fault == DROP:
            request.transport.abort()
            raise asyncio.CancelledError
        return fault

    def times_of(self, name):
        return [at for called, _, at in self.calls if called == name]

    def sees(self, words):
        return until(lambda: next((post for post in self.shown if words in post.text), None), f"a post with {words!r}")

    def sees_file(self, name):
        return until(lambda: next((post for post in self.shown if post.file and post.file[1] == name), None), name)

    def texts(self, chat=None):
        return [post.text for post in self.shown if chat is None or post.chat == str(chat)]


class Hook(Service):
    """Takes any POST, as ntfy or a webhook does."""

    def __init__(self):
        super().__init__()
        self.taken = defaultdict(list)  # by path: headers and body
        self.status = 200

    async def handle(self, request):
        body = await request.read()
        if (status := self.fault(request, request.path, body) or self.status) != 200:
            headers = {"Retry-After": "2"} if status == 429 else {"Location": "/elsewhere"}
            return web.Response(status=status, text=f"no, {request.headers.get('Authorization')}", headers=headers)
        self.taken[request.path].append((request.headers, body))
        return web.Response()


def notices(roost, hook):
    """All that have been caused so far, each with its signature checked."""
    until(lambda: not any(outlet.waiting for outlet in roost.fleet.outlets()), "the outbox to empty")
    for headers, body in hook.taken["/hook"]:
        signed = hmac.new(SECRET.encode(), headers["Roost-Timestamp"].encode() + b"." + body, "sha256")
        assert headers["Roost-Signature"] == f"sha256={signed.hexdigest()}"
    return [json.loads(body) for _, body in hook.taken["/hook"]]


class Telegram(Service):
    TOKEN = "7000001:AAdummy-telegram-token-0123456789"
    BOT = {"id": 7000001, "is_bot": True, "first_name": "Roost", "username": "roost_bot"}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.unconfirmed = []
        self.answers = []  # to button presses
        self._ids = itertools.count(1)
        self._news = asyncio.Event()

    def write(self, sender, text=None, *, chat=None, reply_to=None, topic=None, **more):
        chat = {"id": chat or sender, "type": "supergroup" if chat else "private"}
        message = {"message_id": next(self._ids), "from": _user(sender), "chat": chat, "date": int(time.time()), **more}
        if text is not None:
            message["text"] = text
        if topic:
            message |= {"message_thread_id": topic, "is_topic_message": True}
        if reply_to:
            replied_to = {"message_id": reply_to.id, "from": self.BOT, "chat": chat, "date": 1}
            message["reply_to_message"] = replied_to | ({"text": reply_to.text} if reply_to.text else {})
        return self.deliver({"message": message})

    def press(self, sender, post, data):
        message = {"message_id": post.id, "chat": {"id": int(post.chat), "type": "private"}, "date": 1}
        query = {"id": str(next(self._ids)), "from": _user(sender), "message": message, "chat_instance": "1"}
        return self.deliver({"callback_query": query | {"data": data}})

    def deliver(self, update):
        async def add():
            self.unconfirmed.append(update | {"update_id": next(self._ids)})
            self._news.set()

        self.run(add())
        return update

    def drained(self):
        until(lambda: not self.unconfirmed, "every update to be confirmed")

    async def handle(self, request):
        if request.path.startswith(f"/file/bot{self.TOKEN}/"):
            return web.Response(body=self.files[request.path.rpartition("/")[2]])
        token, _, method = request.path.removeprefix("/bot").partition("/")
        fields = await _fields(request)
        try:
            if status := self.fault(request, method, fields) or (token != self.TOKEN and 401):
                raise _Refusal(status, f"refused {request.path}")
            return web.json_response({"ok": True, "result": await getattr(self, method)(**fields)})
        except _Refusal as refusal:
            status, description = refusal.args
            hints = {"parameters": {"retry_after": 2}} if status == 429 else {}
            return web.json_response(
                {"ok": False, "error_code": status, "description": description, **hints}, status=status
            )

    async def getMe(self):
        return self.BOT

    async def getUpdates(self, allowed_updates, timeout=0, offset=0):
        self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= offset]
        if not self.unconfirmed and timeout:
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._news.wait()
        return self.unconfirmed[:100]

    async def sendMessage(self, chat_id, message_thread_id=None, disable_notification=False, **content):
        post = Shown(next(self._ids), str(chat_id), message_thread_id, time.monotonic())
        self._render(post, **content)
        self.shown.append(post)
        return {"message_id": post.id, "chat": {"id": int(chat_id)}, "date": int(time.time())}

    async def sendPhoto(self, chat_id, photo, message_thread_id=None):
        _, data = photo
        if len(data) > 10 * 2**20:
            raise _Refusal(400, "Bad Request: file is too big for a photo")
        if not re.match(rb"(?s)\x89PNG.{20}|\xff\xd8\xff|RIFF|GIF8", data):
            raise _Refusal(400, "Bad Request: IMAGE_PROCESS_FAILED")
        sides = struct.unpack(">II", data[16:24]) if data.startswith(b"\x89PNG") else (1, 1)
        if sum(sides) > 10_000 or max(sides) > 20 * min(sides):
            raise _Refusal(400, "Bad Request: PHOTO_INVALID_DIMENSIONS")
        return self._show_file(chat_id, message_thread_id, ("photo", *photo))

    async def sendDocument(self, chat_id, document, message_thread_id=None):
        if not document[1]:
            raise _Refusal(400, "Bad Request: file must be non-empty")
        if len(document[1]) > 50 * 2**20:
            raise _Refusal(413, "Request Entity Too Large")
        return self._show_file(chat_id, message_thread_id, ("document", *document))

    def _show_file(self, chat_id, thread, file):
        post = Shown(next(self._ids), str(chat_id), thread and int(thread), time.monotonic(), file=file)
        self.shown.append(post)
        return {"message_id": post.id, "chat": {"id": int(chat_id)}, "date": int(time.time())}

    async def editMessageText(self, chat_id, message_id, **content):
        (post,) = (post for post in self.shown if (post.chat, post.id) == (str(chat_id), message_id))
        self._render(post, **content)
        return True

    async def sendChatAction(self, chat_id, action, message_thread_id=None):
        return True

    async def answerCallbackQuery(self, callback_query_id, text):
        assert len(text) <= 200
        self.answers.append(text)
        return True

    async def getFile(self, file_id):
        if file_id not in self.files:
            raise _Refusal(400, "Bad Request: file is too big")
        return {"file_id": file_id, "file_unique_id": "u", "file_path": f"photos/{file_id}"}

    def _render(self, post, text, entities, link_preview_options, reply_markup):
        wide = text.encode("utf-16-le")
        if not text.strip() or len(wide) > 2 * 4096:
            raise _Refusal(400, "Bad Request: message is empty or too long")
        keys = [key for row in reply_markup["inline_keyboard"] for key in row]
        if any(len(key["callback_data"].encode()) > 64 for key in keys):
            raise _Refusal(400, "Bad Request: BUTTON_DATA_INVALID")
        live, styled = wide, []
        _check_entities(entities, wide)
        for entity in sorted(entities, key=lambda entity: entity["offset"])[:100]:
            start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
            styled.append((entity.get("url") or _TELEGRAM_STYLES[entity["type"]], wide[start:end].decode("utf-16-le")))
            if entity["type"] in ("code", "pre", "text_link"):
                live = live[:start] + b" \0" * entity["length"] + live[end:]
        post.exact, post.styled = "".join(words for style, words in styled if style == "pre"), styled
        post.pings = re.findall(r"(?<!\w)@\w+", live.decode("utf-16-le"))
        post.buttons = {key["text"]: key["callback_data"] for key in keys}
        post.text = text


def _check_entities(entities, wide):
    """Telegram refuses a bad range or address. It drops an entity that is nested against its rules; here that fails."""
    for entity in entities:
        start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
        if entity["type"] not in _TELEGRAM_STYLES or not 0 <= start < end <= len(wide):
            raise _Refusal(400, "Bad Request: can't parse entities")
        try:
            wide[start:end].decode("utf-16-le")
        except UnicodeDecodeError:
            raise _Refusal(400, "Bad Request: entity begins or ends in a middle of a UTF-16 symbol") from None
        if entity["type"] == "text_link" and not re.match(r"(?i)https?://[^/?#]+\.", entity["url"]):
            raise _Refusal(400, f"Bad Request: entity URL '{entity['url']}' is invalid: Wrong HTTP URL")
    for a, b in itertools.combinations(sorted(entities, key=lambda entity: (entity["offset"], -entity["length"])), 2):
        kinds, end = {a["type"], b["type"]}, a["offset"] + a["length"]
        may_nest = len(kinds) == 2 and "pre" not in kinds and ("code" not in kinds or "blockquote" in kinds)
        if b["offset"] < end and not (may_nest and b["offset"] + b["length"] <= end):
            raise _Refusal(400, "Bad Request: ENTITY_BOUNDS_INVALID")


class Slack(Service):
    BOT_TOKEN, APP_TOKEN = "xoxb-dummy-slack-bot-token", "xapp-dummy-slack-app-token"

    def __init__(self):
        super().__init__()
        self.unacknowledged = {}
        self.connections = 0
        self.scopes = {"chat:write", "files:write", "reactions:write"}
        self.reactions = []  # each a chat, a message and an emoji
        self._uploads = {}
        self._socket = None
        self._ids = itertools.count(1)

    def write(self, user, text, *, channel="D1", types=("message",), **more):
        event = {"user": user, "text": text, "channel": channel, "ts": self._ts(), **more}
        for kind in types:
            place = {"channel_type": "im" if channel[0] == "D" else "channel"} if kind == "message" else {}
            payload = {"type": "event_callback", "event_id": f"Ev{next(self._ids)}"}
            self.deliver("events_api", payload | {"event": event | place | {"type": kind}})
        return event["ts"]

    def press(self, user, post, label):
        payload = {"type": "block_actions", "user": {"id": user}, "channel": {"id": post.chat}}
        self.deliver("interactive", payload | {"actions": [post.buttons[label]]})

    def deliver(self, kind, payload):
        async def deliver():
            envelope = {"type": kind, "envelope_id": f"e{next(self._ids)}", "payload": payload, "retry_attempt": 0}
            self.unacknowledged[envelope["envelope_id"]] = envelope
            if self._socket is not None:
                await self._socket.send_json(envelope)

        self.run(deliver())

    def hang_up(self, *, warn):
        async def hang_up():
            socket, self._socket = self._socket, None
            if warn:
                await socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
            else:
                self._transport.abort()

        self.run(hang_up())

    def drained(self):
        until(lambda: not self.unacknowledged, "every envelope to be acknowledged")

    async def handle(self, request):
        name, token = request.path.rpartition("/")[2], request.headers.get("Authorization")
        if name == "link":
            return await self._serve(request)
        if request.path.startswith("/files/"):
            if token == f"Bearer {self.BOT_TOKEN}" and name in self.files:
                return web.Response(body=self.files[name])
            # Without the right to a file, Slack either leads to its sign-in page or gives that with a 200.
            status = self.fault(request, "file", name) or 200
            return web.Response(status=status, text="<!DOCTYPE html><title>Slack</title>", content_type="text/html")
        fields = await _fields(request)
        if request.path.startswith("/upload/"):
            if status := self.fault(request, "upload", name):
                return web.Response(status=status)
            self._uploads[name]["data"] = fields["file"][1]
            return web.Response(text="OK")
        if isinstance(fault := self.fault(request, name, fields), str):
            return web.json_response({"ok": False, "error": fault})
        if fault == 429:
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "2"})
        if token != f"Bearer {self.APP_TOKEN if name == 'apps.connections.open' else self.BOT_TOKEN}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if (needed := _SLACK_SCOPES.get(name)) and needed not in self.scopes:
            return web.json_response({"ok": False, "error": "missing_scope", "needed": needed})
        try:
            return web.json_response({"ok": True, **await self._answer(request, name, fields)})
        except _Refusal as refusal:
            return web.json_response({"ok": False, "error": refusal.args[0]})

    async def _answer(self, request, name, fields):
        answer = {}
        if name == "apps.connections.open":
            answer = {"url": f"{self.url.replace('http', 'ws')}/link?ticket=1"}
        elif name == "auth.test":
            answer = {"user_id": "UBOT"}
        elif name == "chat.postMessage":
            post = Shown(self._ts(), fields["channel"], fields.get("thread_ts"), time.monotonic())
            self._render(post, fields)
            self.shown.append(post)
            answer = {"ts": post.id}
            echo = {"type": "message", "channel": post.chat, "user": "UBOT", "bot_id": "B1", "ts": post.id}
            if self._socket is not None:
                await self._socket.send_json({"type": "events_api", "envelope_id": "echo", "payload": {"event": echo}})
        elif name == "chat.update":
            self._render(next(post for post in self.shown if post.id == fields["ts"]), fields)
        elif name == "reactions.add":
            if (reaction := (fields["channel"], fields["timestamp"], fields["name"])) in self.reactions:
                raise _Refusal("already_reacted")
            self.reactions.append(reaction)
        elif name == "files.getUploadURLExternal":
            if request.content_type == "application/json" or not int(fields["length"]):
                raise _Refusal("invalid_arguments")
            self._uploads[file_id := f"F{next(self._ids)}"] = fields
            answer = {"file_id": file_id, "upload_url": f"{self.url}/upload/{file_id}"}
        elif name == "files.completeUploadExternal":
            (file,) = json.loads(fields["files"])
            upload = self._uploads.pop(file["id"], {})
            if "data" not in upload or len(upload["data"]) != int(upload["length"]):
                raise _Refusal("file_not_found")
            place, file = (fields["channel_id"], fields.get("thread_ts")), ("file", upload["filename"], upload["data"])
            self.shown.append(Shown(self._ts(), *place, time.monotonic(), file=file))
        return answer

    async def _serve(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self._socket, self._transport = socket, request.transport
        self.connections += 1
        try:
            for envelope in list(self.unacknowledged.values()):
                await socket.send_json(envelope | {"retry_attempt": 1})
            async for frame in socket:
                self.unacknowledged.pop(frame.json()["envelope_id"], None)
        finally:
            self._socket = None if self._socket is socket else self._socket
        return socket

    def _render(self, post, fields):
        rich, *actions = fields["blocks"]
        texts, styled = [], []
        for part in rich["elements"]:
            if part["type"] not in _SLACK_PARTS or not part["elements"]:
                raise _Refusal("invalid_blocks")
            texts.append("".join(element["text"] for element in part["elements"]))
            styled += [(_SLACK_PARTS[part["type"]], texts[-1])] if _SLACK_PARTS[part["type"]] else []
            for element in part["elements"]:
                styles, link = element.get("style", {}), [element["url"]] if element["type"] == "link" else []
                is_known = element["type"] in ("text", "link") and styles.keys() <= {"bold", "italic", "strike", "code"}
                if not is_known or not all(0 < len(value) <= 3000 for value in (element["text"], *link)):
                    raise _Refusal("invalid_blocks")
                styled += [(style, element["text"]) for style in (*link, *styles)]
        if not texts:
            raise _Refusal("invalid_blocks")
        post.exact, post.styled = "".join(words for style, words in styled if style == "pre"), styled
        post.pings = re.findall(r"<[!@#][^>]*>", fields["text"])
        post.buttons = {button["text"]["text"]: button for block in actions for button in block["elements"]}
        post.text = "\n".join(texts)

    def _ts(self):
        return f"1800000000.{next(self._ids):06}"


class _Refusal(Exception):
    pass


async def _fields(request):
    """The fields of a JSON body or a form. A file is its name and its content."""
    if request.content_type == "application/json":
        return await request.json()
    form = await request.post()
    return {
        name: value if isinstance(value, str) else (value.filename, value.file.read()) for name, value in form.items()
    }


def _user(number):
    return {"id": number, "is_bot": False, "first_name": "Someone"}


def leaks(roost, *tokens):
    """The files of the home that hold one of these."""
    return [path.name for token in tokens for path in files_with(token, roost.home)]
