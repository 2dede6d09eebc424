"""A terminal agent's screen in colour, as the dashboards follow it."""

import asyncio
import contextlib

import aiohttp
import pytest

from fake_cli import create, reaches, shows
from roost import AsyncFleet, RoostError
from roost.client.terminal import follow_screens
from roost.core import limits

COLOURS = (
    r"seq 2500; printf '\e[H\e[2J\e[1;31mred\e[m \e[2;3;4;7;9;38;2;1;2;255;48;5;200mall\e[m\n"
    r"日本e\314\201\342\200\256!\e[8mhidden\e[m\n\e[44m\e[K\e[m\n\e[?25l\e[?1h\e[?2004hend'; stty raw -echo; cat -v"
)


@contextlib.asynccontextmanager
async def watching(roost):
    connector = aiohttp.UnixConnector(roost.fleet.status().socket)
    async with aiohttp.ClientSession(connector=connector) as session:
        yield await session.ws_connect("http://roost/api/agents/a/terminal?styled=true")


async def next_with(socket, condition):
    while not condition(message := await socket.receive_json(timeout=20)):
        pass
    return message


@pytest.mark.limit("SCREEN_LINES")
def test_a_screen_comes_in_colour_and_takes_input(roost):
    create(roost, COLOURS)
    shows(roost, "end")
    assert "lines" not in roost.json("screen", "a")
    history = roost.fleet.screen("a", styled=True, scrollback=True)
    assert len(history.lines) == limits.SCREEN_LINES
    assert history.lines[-history.rows][0].text == "red"
    assert int(history.lines[1][0].text) == int(history.lines[0][0].text) + 1

    async def use():
        async with watching(roost) as socket:
            screen = await socket.receive_json()
            assert (len(screen["lines"]), screen["cursor"], screen["cursor_visible"]) == (40, [3, 3], False)
            everything = dict.fromkeys(["dim", "italic", "underline", "strike", "inverse"], True)
            assert screen["lines"][:5] == [
                [
                    {"text": "red", "fg": 1, "bold": True},
                    {"text": " "},
                    {"text": "all", "fg": "#0102ff", "bg": 200, **everything},
                ],
                [{"text": "日本", "cells": 4}, {"text": "e\u0301", "cells": 1}, {"text": "!"}, {"text": " " * 6}],
                [{"text": " " * 120, "bg": 4}],
                [{"text": "end"}],
                [],
            ]
            for nonsense in ("[", '{"keys": 1}', '{"columns": 0, "rows": 9999}'):
                await socket.send_str(nonsense)
            await socket.send_json({"keys": ["up", "no-such-key", "esc", "alt-b", "f5", "ctrl-left", "shift-tab"]})
            await socket.send_json({"text": "typed"})
            await socket.send_json({"paste": "a\x1b[201~\x03b"})
            screen = await next_with(socket, lambda screen: screen["text"].endswith("^[[201~"))
            assert screen["text"].endswith("end^[OA^[^[b^[[15~^[[1;5D^[[Ztyped^[[200~a[201~b^[[201~")
            await socket.send_json({"columns": 70, "rows": 20})
            await next_with(socket, lambda screen: (screen["columns"], len(screen["lines"])) == (70, 20))
        async with watching(roost) as socket:
            await next_with(socket, lambda screen: screen["columns"] == 120)
            roost.fleet.stop("a")
            await next_with(socket, lambda message: "ended" in message)
        async with watching(roost) as socket:
            assert "not running" in (await socket.receive_json())["ended"]

    asyncio.run(use())
    assert roost.fleet.agent("a").worker_pid is None


def test_following_holds_up_no_message_and_outlasts_the_supervisor(roost):
    create(roost, "bash --norc")
    reaches(roost, "idle")
    seen = []

    async def follow():
        async for screen in follow_screens(AsyncFleet(environ=roost.env), "a"):
            seen.append(screen.text)
            if len(seen) == 1:
                roost.fleet.send("a", "echo $((6 * 7))")
            elif "\n42\n" in screen.text and "\n42\n" not in seen[-2]:
                roost.fleet.restart()
                roost.fleet.keys("a", "read; echo $((7 * 7)); exit", "enter")
            elif screen.text.endswith("; exit"):
                roost.fleet.keys("a", "enter")

    with pytest.raises(RoostError, match="the program has exited"):
        asyncio.run(asyncio.wait_for(follow(), 30))
    assert "\n49\n" in seen[-1]
