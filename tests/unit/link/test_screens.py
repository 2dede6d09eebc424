"""A screen that a worker sends is checked before it is used."""

import asyncio

import pytest

from roost import RoostError
from roost.supervisor.hosted.watching import styled_screen


@pytest.mark.parametrize(
    "lines",
    [None, "[]", "{", '[[{"text":"abc"}]]', '[[{"text":"a","fg":"red;top:0"}]]', '[[{"text":"a","bg":256}]]'],
)
def test_a_senseless_screen_from_a_worker_is_refused(lines):
    class Worker:
        secrets = ()

        async def ask(self, *_):
            drawn = f'{{"text":"","title":"","columns":2,"rows":1,"cursor":[0,0],"lines":{self.lines}}}'
            return {"styled": drawn.encode()} if self.lines else {"text": "as an older worker answers"}

    worker = Worker()
    worker.lines = r'[[{"text":"a\u001b"}]]'
    assert asyncio.run(styled_screen(worker)).text == "a"
    worker.lines = lines
    with pytest.raises(RoostError, match="malformed"):
        asyncio.run(styled_screen(worker))
