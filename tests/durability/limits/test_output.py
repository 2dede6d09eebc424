"""What goes out to a person: notifications, chats and screens."""

import asyncio
import json
import shlex
import sys
from types import SimpleNamespace

import aiohttp
import pytest

from chat_services import Hook, Telegram
from harness import until
from limit_checks import shrunk
from roost import RoostError
from roost.core import events, limits
from roost.supervisor.hosted.watching import styled_screen
from roost.worker.hosting.outbox import Outbox
from roost.worker.network.calls import GatewayCalls


def emptied(roost):
    until(lambda: not any(outlet.waiting for outlet in roost.fleet.outlets()), "the outbox to empty")


@pytest.mark.skipif(sys.platform != "linux", reason="its stand-in is for notify-send")
@pytest.mark.limit("NOTICE_CHARS", "NOTICE_VARIABLE_CHARS", "DESKTOP_CHARS", "NTFY_BYTES", "CHAT_NOTICE_CHARS")
@pytest.mark.limit("CHAT_REPLY_CHARS")
def test_texts_are_whole_or_say_what_is_left_out(roost, name):
    (program := roost.work / "notify-send").write_text(f'#!/bin/sh\necho "$@" > {roost.work}/desktop')
    program.chmod(0o755)
    roost.env["TELEGRAM_BOT_TOKEN"] = Telegram.TOKEN
    roost.model.script = lambda request: "Z" * int(request.prompt)
    roost.fleet.create(name)
    with Hook() as hook, Telegram() as telegram:
        chat = f'[channels.telegram]\nbase_url = "{telegram.url}"\nallow = [7]\nagent = "{name}"\nprogress = false\n'
        roost.configure(f"""{chat}
            [notify.phone]
            chat = "telegram:7"
            [notify.ntfy]
            url = "{hook.url}/topic"
            [notify.desktop]
            path = "{roost.work}"
            [notify.command]
            command = 'cd {roost.work}; cat > input; echo "$ROOST_NOTICE_TEXT" > variable'
        """)
        for most, told in (
            (limits.DESKTOP_CHARS, (roost.work / "desktop").read_text),
            (limits.CHAT_NOTICE_CHARS, lambda: telegram.texts()[-1]),
            (limits.NOTICE_VARIABLE_CHARS, (roost.work / "variable").read_text),
            (limits.NOTICE_CHARS, (roost.work / "input").read_text),
        ):
            for more in (0, 1):
                roost.wait(roost.fleet.send(name, str(most + more)).id)
                emptied(roost)
                assert (told().count("Z"), "[1 characters left out" in told()) == (most, bool(more))
        sizes = [len(json.dumps(json.loads(body)["message"])) for _, body in hook.taken["/"]]
        assert len(sizes) == 8 and limits.NTFY_BYTES * 0.7 < max(sizes) <= limits.NTFY_BYTES

        roost.configure(chat)
        telegram.shown.clear()
        with shrunk(roost, CHAT_REPLY_CHARS=5000):  # Telegram takes a post a second
            telegram.write(7, "5001")
            telegram.sees("[1 characters left out")
            emptied(roost)
        assert "".join(telegram.texts()).count("Z") == 5000
        roost.configure("")
        roost.fleet.outlets()


@pytest.mark.limit("POST_S")
def test_a_post_that_hangs(roost):
    roost.configure("[notify.command]\ncommand = 'sleep 600'")
    with shrunk(roost, POST_S=0.1):
        (outlet,) = roost.fleet.test_outlets()
    assert "more than 0.1 s" in outlet.error


@pytest.mark.limit("TERMINAL_CELLS", "SCREEN_RUNS", "VIEWER_BACKLOG_BYTES")
def test_a_terminal(roost, name):
    side, flood = limits.TERMINAL_CELLS, 6 * limits.VIEWER_BACKLOG_BYTES
    rows = limits.SCREEN_RUNS // 400 + 1
    code = f"""
input()
print(('\\033[31mx\\033[32my' * 200 + '\\n') * {rows} + 'painted')
open('painted', 'w')
input()
print('\\r'.join(['f' * 400] * {flood // 400}) + '\\033[2Jflooded')
open('flooded', 'w')
input()"""
    program = shlex.join([sys.executable, "-S", "-c", f"exec({code!r})"])
    roost.fleet.create(name, kind="terminal", program=program, runtime="process", dir=roost.work)

    def go_on_until(word):
        roost.fleet.keys(name, "enter")
        until(lambda: (roost.work / word).exists() and word in roost.fleet.screen(name).text)

    async def view():
        url = f"http://roost/api/agents/{name}/terminal?rows={side}&columns="
        async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(roost.fleet.status().socket)) as session:
            async with session.get(f"{url}{side + 1}") as response:
                assert (response.status, "500" in await response.text()) == (400, True)
            viewer = await session.ws_connect(f"{url}{side}")
            await viewer.receive()
            go_on_until("painted")
            screen = roost.fleet.screen(name, styled=True)
            first, *coloured = (line for line in screen.lines if line and line[0].text[0] == "x")
            assert (screen.columns, screen.rows, len(first), len(coloured[-1])) == (side, side, 1, 400)
            assert limits.SCREEN_RUNS - 1000 < sum(map(len, screen.lines)) <= limits.SCREEN_RUNS

            go_on_until("flooded")  # meanwhile the viewer reads nothing
            seen = b""
            while b"flooded" not in seen:
                seen += await viewer.receive_bytes()
            assert len(seen) < flood - limits.VIEWER_BACKLOG_BYTES

    asyncio.run(view())
    roost.fleet.stop(name)


@pytest.mark.limit("SCROLLBACK_LINES")
def test_scrollback(roost, name):
    """It goes a page at a time, so the figure is rough."""
    program = f"seq {2 * limits.SCROLLBACK_LINES}; echo end; cat"
    roost.fleet.create(name, kind="terminal", program=program, runtime="process")
    until(lambda: "end" in roost.fleet.screen(name).text)
    kept = roost.fleet.screen(name, scrollback=True).text.splitlines()
    assert len(kept) == pytest.approx(limits.SCROLLBACK_LINES, rel=0.1)
    roost.fleet.stop(name)


@pytest.mark.limit("SCREEN_BYTES")
def test_a_screen_from_a_worker():
    class Worker:
        secrets = ()

        async def ask(self, *_):
            drawn = b'{"text":"","title":"","columns":2,"rows":1,"cursor":[0,0],"lines":[[]]}'
            return {"styled": drawn.ljust(self.size)}

    worker = Worker()
    worker.size = limits.SCREEN_BYTES
    assert asyncio.run(styled_screen(worker)).rows == 1
    worker.size += 1
    with pytest.raises(RoostError, match="8 MiB"):
        asyncio.run(styled_screen(worker))


@pytest.mark.limit("HELD_NOTES")
def test_a_worker_without_a_supervisor_drops_tool_calls_and_nothing_else():
    outbox, sent = Outbox(None, GatewayCalls()), []
    for _ in range(limits.HELD_NOTES + 1):
        outbox.note(events.ToolFinished("c", "exec", "exec(true)", True, ""))
    outbox.note(events.MessageEnded("ok", "Done.", None))
    outbox.connect(SimpleNamespace(send=sent.append))
    assert [note.event for note in sent] == ["tool.finished"] * limits.HELD_NOTES + ["message.warned", "message.ended"]
