"""Stand-ins for Telegram, Slack and a receiver of webhooks, on loopback. They follow the services' documentation."""

import asyncio
import contextlib
import hmac
import itertools
import json
import re
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from aiohttp import web

from harness import until
from stored_secrets import files_with

DROP = "drop"
SECRET = "dummy-signing-secret"  # of a webhook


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
            app = web.Application()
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
            message["reply_to_message"] = {"message_id": reply_to.id, "from": self.BOT, "chat": chat, "date": 1}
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
        fields = await request.json()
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
        live, exact = wide, ""
        for entity in entities[:100]:
            start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
            exact += wide[start:end].decode("utf-16-le") if entity["type"] == "pre" else ""
            live = live[:start] + b" \0" * entity["length"] + live[end:]
        post.exact, post.pings = exact, re.findall(r"(?<!\w)@\w+", live.decode("utf-16-le"))
        post.buttons = {key["text"]: key["callback_data"] for key in keys}
        post.text = text


class Slack(Service):
    BOT_TOKEN, APP_TOKEN = "xoxb-dummy-slack-bot-token", "xapp-dummy-slack-app-token"

    def __init__(self):
        super().__init__()
        self.unacknowledged = {}
        self.connections = 0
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
        fields = await request.json()
        if isinstance(fault := self.fault(request, name, fields), str):
            return web.json_response({"ok": False, "error": fault})
        if fault == 429:
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "2"})
        if token != f"Bearer {self.APP_TOKEN if name == 'apps.connections.open' else self.BOT_TOKEN}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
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
        return web.json_response({"ok": True, **answer})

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
        parts = [(part["type"], element) for part in rich["elements"] for element in part["elements"]]
        assert all(element["type"] == "text" and 0 < len(element["text"]) <= 3000 for _, element in parts)
        post.exact = "".join(element["text"] for kind, element in parts if kind == "rich_text_preformatted")
        post.pings = re.findall(r"<[!@#][^>]*>", fields["text"])
        post.buttons = {button["text"]["text"]: button for block in actions for button in block["elements"]}
        post.text = "\n".join(element["text"] for _, element in parts)

    def _ts(self):
        return f"1800000000.{next(self._ids):06}"


class _Refusal(Exception):
    pass


def _user(number):
    return {"id": number, "is_bot": False, "first_name": "Someone"}


def leaks(roost, *tokens):
    """The files of the home that hold one of these."""
    return [path.name for token in tokens for path in files_with(token, roost.home)]
