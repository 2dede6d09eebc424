"""The notifiers of `TARGET_TYPES`: the desktop, ntfy, a webhook, a command and Apprise. Each raises DeliveryError."""

import asyncio
import hmac
import html
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from roost.channels.http import Http, HttpResponse
from roost.channels.protocol import DeliveryError, Notice
from roost.config.outlets import Target
from roost.core import limits
from roost.core.environ import for_downloads, for_worker, with_home
from roost.core.errors import RoostError
from roost.core.text import clipped, one_line, printable
from roost.providers.wire import bearer
from roost.system import extras, subprocesses

# Not the user's PATH, which may lead into a directory that an isolated agent can write.
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/opt/homebrew/bin:/run/current-system/sw/bin"
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")


class Notification(NamedTuple):
    """A notice for one target, with all that its notifier needs to deliver it."""

    target: Target
    notice: Notice
    token: str
    http: Http
    environ: Mapping[str, str]


async def ntfy(notification: Notification) -> None:
    server, _, topic = notification.target.url.rpartition("/")
    fields = _ntfy_fields(topic, notification.notice)
    _check(await notification.http.post(f"{server}/", fields, bearer(notification.token)))


async def webhook(notification: Notification) -> None:
    body, now = msgspec.json.encode(notification.notice), str(int(time.time()))
    digest = hmac.new(notification.token.encode(), f"{now}.".encode() + body, "sha256").hexdigest()
    headers = {"Roost-Timestamp": now, "Roost-Signature": f"sha256={digest}"}
    _check(await notification.http.post(notification.target.url, body, headers))


async def desktop(notification: Notification) -> None:
    await _run(_desktop_argv(notification.notice), _program_environ(notification), b"")


async def command(notification: Notification) -> None:
    notice = notification.notice
    fields = msgspec.structs.asdict(notice) | {"text": clipped(printable(notice.text), limits.NOTICE_VARIABLE_CHARS)}
    variables = {f"ROOST_NOTICE_{name.upper()}": str(value or "") for name, value in fields.items()}
    environ = _program_environ(notification) | variables
    await _run(["/bin/sh", "-c", notification.target.command], environ, msgspec.json.encode(notice) + b"\n")


async def apprise(notification: Notification) -> None:
    notice = notification.notice
    request = msgspec.json.encode((notification.token, notice.title, _body(notice, limits.CHAT_NOTICE_CHARS)))
    environ = _program_environ(notification) | for_downloads(os.environ) | for_worker(os.environ)
    environ["PATH"] = _SYSTEM_PATH
    try:
        extras.require("notify", "an Apprise URL")
        problem = await subprocesses.run_module("roost.channels.apprise_sender", [], environ, limits.POST_S, request)
    except TimeoutError:
        raise DeliveryError(f"it took more than {limits.POST_S} s") from None
    except (OSError, RoostError) as error:
        raise DeliveryError(str(error)) from None
    if problem:
        raise DeliveryError(problem.decode())


def _program_environ(notification: Notification) -> dict[str, str]:
    home = notification.environ.get("HOME", "~")
    folders = (with_home(folder, home) for folder in notification.target.path.split(":") if folder)
    return {**notification.environ, "PATH": ":".join((*folders, _SYSTEM_PATH))}


def _body(notice: Notice, max_chars: int) -> str:
    return "\n\n".join(filter(None, (clipped(printable(notice.text), max_chars), notice.advice))) or notice.title


def _ntfy_fields(topic: str, notice: Notice) -> dict[str, object]:
    """Build the request for ntfy. It is JSON, so that no text goes into a header."""
    max_chars = limits.NTFY_BYTES
    while len(msgspec.json.encode(message := _body(notice, max_chars))) > limits.NTFY_BYTES:
        max_chars = max_chars * 3 // 4
    priority = 3 if notice.cause in ("finished", "scheduled") else 4
    return {"topic": topic, "title": notice.title, "message": message, "priority": priority}


def _desktop_argv(notice: Notice) -> list[str]:
    body = _body(notice, limits.DESKTOP_CHARS)
    if sys.platform == "darwin":
        return ["osascript", *(word for line in _APPLESCRIPT for word in ("-e", line)), "--", notice.title, body]
    # notify-send reads backslash escapes in the body, and the desktop reads tags.
    return ["notify-send", "--app-name=Roost", "--", notice.title, html.escape(body, False).replace("\\", "\\\\")]


def _check(response: HttpResponse) -> None:
    if not 200 <= response.status < 300:
        output = response.body[:2000].decode(errors="replace")
        problem = f"HTTP {response.status}: {output}" if output.strip() else f"HTTP {response.status}"
        raise DeliveryError(problem, final=response.status in (400, 413, 422), retry_after=response.retry_after)


async def _run(argv: Sequence[str], environ: Mapping[str, str], stdin: bytes) -> None:
    try:
        process = await subprocesses.start(argv, environ, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    except OSError as error:
        raise DeliveryError(
            f"cannot run {argv[0]} ({error.strerror}); install it, or give its directory as path"
        ) from None
    assert process.stdin and process.stderr
    process.stdin.write(stdin)
    process.stdin.close()
    output = b""
    try:
        async with asyncio.timeout(limits.POST_S):
            while chunk := await process.stderr.read(limits.KIB * 64):
                output = (output + chunk)[-2000:]
            await process.wait()
    except TimeoutError:
        if process.returncode is None:  # else it has only left something in the background
            raise DeliveryError(f"it took more than {limits.POST_S} s") from None
    finally:
        await subprocesses.end(process)
    if process.returncode:
        last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
        raise DeliveryError(f"exit code {process.returncode}: {one_line(last_line, 2000)}".removesuffix(": "))
