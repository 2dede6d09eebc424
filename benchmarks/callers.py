"""How long `send_message` keeps an editor waiting."""

import asyncio
import time
from pathlib import Path
from statistics import median

from benchmarks.stage import Stage
from benchmarks.workload import Invalid

CALLS = 30


def send_to_a_new_agent(stage: Stage) -> float:
    home = Path(stage.env["ROOST_HOME"])
    home.mkdir()
    (home / "config.toml").write_text('[docker]\ncommand = "/nonexistent"\n')  # only an engine that is named is used
    return asyncio.run(_send(stage))


def send_to_an_agent(stage: Stage) -> float:
    for number in range(1 + CALLS):
        stage.fleet.create(f"agent-{number}", open_to_mcp=True)
    return asyncio.run(_send(stage))


async def _send(stage: Stage) -> float:
    """One call follows another at once, so each competes with the turns before it."""
    from mcp import Client, StdioServerParameters

    turns = [stage.model.announce() for _ in range(1 + CALLS)]
    times, messages = [], []
    server = StdioServerParameters(command="roost", args=["mcp"], env=stage.env, cwd=stage.work)
    async with Client(server) as client:
        for number, turn in enumerate(turns):
            began = time.perf_counter()
            result = await client.call_tool("send_message", {"agent_id": f"agent-{number}", "message": turn.prompt})
            times.append(1000 * (time.perf_counter() - began))
            if (reply := result.structured_content)["status"] != "dispatched":
                raise Invalid(f"the call gave {reply!r}")
            messages.append(reply["message_id"])
    if [receipt.reply for receipt in stage.fleet.wait(*messages)] != [turn.reply for turn in turns]:
        raise Invalid("a turn did not end with its reply")
    return median(times[1:])  # the first warms up
