"""Runs a turn with MCP or Python tools, and gives what the model saw."""

from pathlib import Path
from typing import NamedTuple


class Turn(NamedTuple):
    results: list[str]
    tools: dict[str, dict]  # as the model was offered them
    warnings: list[str]
    images: list[bytes]


def turn(roost, *calls, name="a", **options):
    """Have an agent make these calls, to a good end."""
    roost.model.script = [*calls, "Done."]
    return finish(roost, roost.fleet.send(name, "go", **options).id)


def finish(roost, message):
    receipt = roost.wait(message)
    assert receipt.status == "ok", receipt
    request, events = roost.model.requests[-1], list(roost.fleet.events(message=message))
    images = [image for event in events if event.type == "tool.finished" for image in event.data.get("images", ())]
    return Turn(
        request.results,
        {tool["function"]["name"]: tool["function"] for tool in request.body["tools"]},
        [warning for event in events if event.type == "message.warned" for warning in event.data["warnings"]],
        [Path(image["path"]).read_bytes() for image in images],
    )


def create(roost, name="a", **spec):
    return roost.fleet.create(name, **{"dir": roost.work, "approval": "auto", **spec})


def worker_pid(roost):
    return roost.events("worker.started")[-1].data["pid"]
