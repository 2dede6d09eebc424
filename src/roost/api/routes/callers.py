"""What `roost mcp` changes on behalf of its callers, who have fewer rights than a person."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from roost.api.routes.shapes import Environ
from roost.api.routing import route
from roost.core.callers import Action, Dispatch
from roost.core.views import Receipt, Token
from roost.supervisor.callers.desk import Caller
from roost.supervisor.inbox import Letter
from roost.supervisor.supervisor import Supervisor


class FromACaller(Struct, kw_only=True):
    offered: Annotated[tuple[str, ...], Meta(description="The directories that the caller may name.")] = ()
    environ: Environ = None

    def caller(self, supervisor: Supervisor) -> Caller:
        return Caller(supervisor.settings.environ if self.environ is None else self.environ, self.offered)


class CallersMessage(FromACaller):
    text: str
    key: str | None = None
    fields: Annotated[dict[str, Any], Meta(description="Those of the spec that a caller may give.")] = {}


@route("POST", "/api/mcp/agents/{name}/messages", 202, scopes=("send",))
async def send_for_a_caller(supervisor: Supervisor, name: str, body: CallersMessage, caller: Token) -> Dispatch:
    """Queue a message, after creating or updating the agent."""
    sender = body.caller(supervisor)
    if caller.scope != "full":
        sender = Caller(supervisor.settings.environ, body.offered, only_sends=True)
    return await supervisor.desk.send(sender, name, Letter(body.text, body.key), body.fields)


class CallersTask(CallersMessage):
    name: str | None = None


@route("POST", "/api/mcp/tasks", 202)
async def spawn_for_a_caller(supervisor: Supervisor, body: CallersTask) -> Dispatch:
    """Create an agent and queue its first message."""
    return await supervisor.desk.spawn(body.caller(supervisor), body.name, Letter(body.text, body.key), body.fields)


class CallersAction(FromACaller):
    action: Action
    target: Annotated[str, Meta(description="An agent or, to cancel, a message.")]


@route("POST", "/api/mcp/actions")
async def act_for_a_caller(supervisor: Supervisor, body: CallersAction) -> list[Receipt]:
    """Stop, start or cancel. Gives the messages that `cancel` ended."""
    return await supervisor.desk.act(body.caller(supervisor), body.action, body.target)
