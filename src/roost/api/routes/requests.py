"""Approvals and questions."""

from msgspec import Struct

from roost.api.http.routing import MessageText, route
from roost.core.views import Request
from roost.supervisor.app import Supervisor


@route("GET", "/api/requests")
async def list_requests(supervisor: Supervisor) -> list[Request]:
    """List what waits for a person, oldest first: approvals, questions, and actions such as a login."""
    return await supervisor.requests.open()


@route("GET", "/api/requests/{id}")
async def get_request(supervisor: Supervisor, id: str) -> Request:
    """Fetch a request. Here and below, an open one may also be named by its agent or the beginning of its id."""
    return await supervisor.requests.find(id)


class Approval(Struct):
    """Whether the approval also holds for later calls."""

    always: bool = False


@route("POST", "/api/requests/{id}/approve")
async def approve(supervisor: Supervisor, id: str, body: Approval) -> Request:
    """Let a call run. With `always`, the request's pattern joins the agent's `allow`."""
    return await supervisor.requests.decide(id, "approved", always=body.always)


class Denial(Struct):
    """The reason to give the model, if any."""

    reason: str | None = None


@route("POST", "/api/requests/{id}/deny")
async def deny(supervisor: Supervisor, id: str, body: Denial) -> Request:
    """Refuse a call, or decline a question. The model is told, and goes on."""
    return await supervisor.requests.decide(id, "denied", body.reason)


class Answer(Struct):
    """The answer to a question."""

    text: MessageText


@route("POST", "/api/requests/{id}/answer")
async def answer(supervisor: Supervisor, id: str, body: Answer) -> Request:
    """Answer a question."""
    return await supervisor.requests.decide(id, "answered", body.text)
