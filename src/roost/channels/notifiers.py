"""The targets that only take notices: the desktop, ntfy, a webhook and a command. Each raises Trouble."""

import asyncio
import hmac
import html
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

import msgspec

from roost.channels.http import Http, HttpResponse
from roost.channels.protocol import DeliveryError, Notice
from roost.config.outlets import Target
from roost.core import limits
from roost.core.environ import with_home
from roost.core.text import clipped, one_line, printable
from roost.providers.wire import bearer
from roost.system import subprocesses

# Not the user's PATH, which may lead into a directory that an isolated agent can write.
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/opt/homebrew/bin:/run/current-system/sw/bin"
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")


async def notify(target: Target, notice: Notice, token: str, http: Http, environ: Mapping[str, str]) -> None:
    folders = (with_home(folder, environ.get("HOME", "~")) for folder in target.path.split(":") if folder)
    environ = {**environ, "PATH": ":".join((*folders, _SYSTEM_PATH))}
    match target.kind:
        case "ntfy":
            server, _, topic = target.url.rpartition("/")
            _check(await http.post(f"{server}/", _for_ntfy(topic, notice), bearer(token)))
        case "webhook":
            body, now = msgspec.json.encode(notice), str(int(time.time()))
            digest = hmac.new(token.encode(), f"{now}.".encode() + body, "sha256").hexdigest()
            _check(await http.post(target.url, body, {"Roost-Timestamp": now, "Roost-Signature": f"sha256={digest}"}))
        case "desktop":
            await _run(_for_desktop(notice), environ, b"")
        case "command":
            fields = msgspec.structs.asdict(notice) | {
                "text": clipped(printable(notice.text), limits.NOTICE_VARIABLE_CHARS)
            }
            variables = {f"ROOST_NOTICE_{name.upper()}": str(value or "") for name, value in fields.items()}
            await _run(["/bin/sh", "-c", target.command], {**environ, **variables}, msgspec.json.encode(notice) + b"\n")


def _body(notice: Notice, most: int) -> str:
    return "\n\n".join(filter(None, (clipped(printable(notice.text), most), notice.advice))) or notice.title


def _for_ntfy(topic: str, notice: Notice) -> dict[str, object]:
    """As JSON, so that no text goes into a header."""
    most = limits.NTFY_BYTES
    while len(msgspec.json.encode(message := _body(notice, most))) > limits.NTFY_BYTES:
        most = most * 3 // 4
    priority = 3 if notice.cause in ("finished", "scheduled") else 4
    return {"topic": topic, "title": notice.title, "message": message, "priority": priority}


def _for_desktop(notice: Notice) -> list[str]:
    body = _body(notice, limits.DESKTOP_CHARS)
    if sys.platform == "darwin":
        return ["osascript", *(word for line in _APPLESCRIPT for word in ("-e", line)), "--", notice.title, body]
    # notify-send reads backslash escapes in the body, and the desktop reads tags.
    return ["notify-send", "--app-name=Roost", "--", notice.title, html.escape(body, False).replace("\\", "\\\\")]


def _check(answer: HttpResponse) -> None:
    if not 200 <= answer.status < 300:
        said = answer.body[:2000].decode(errors="replace")
        problem = f"HTTP {answer.status}: {said}" if said.strip() else f"HTTP {answer.status}"
        raise DeliveryError(problem, final=answer.status in (400, 413, 422), retry_after=answer.retry_after)


async def _run(argv: Sequence[str], environ: Mapping[str, str], given: bytes) -> None:
    try:
        process = await subprocesses.start(argv, environ, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    except OSError as error:
        raise DeliveryError(
            f"cannot run {argv[0]} ({error.strerror}); install it, or give its directory as path"
        ) from None
    assert process.stdin and process.stderr
    process.stdin.write(given)
    process.stdin.close()
    said = b""
    try:
        async with asyncio.timeout(limits.POST_S):
            while chunk := await process.stderr.read(limits.KIB * 64):
                said = (said + chunk)[-2000:]
            await process.wait()
    except TimeoutError:
        if process.returncode is None:  # else it has only left something in the background
            raise DeliveryError(f"it took more than {limits.POST_S} s") from None
    finally:
        await subprocesses.end(process)
    if process.returncode:
        last_line = said.decode(errors="replace").strip().rpartition("\n")[2]
        raise DeliveryError(f"exit code {process.returncode}: {one_line(last_line, 2000)}".removesuffix(": "))
