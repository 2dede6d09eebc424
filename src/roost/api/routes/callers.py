"""What `roost mcp` changes on behalf of its callers, who have fewer rights than a person."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from roost.api.http.access import refusal
from roost.api.http.routing import Environ, route
from roost.api.routes.search import Sought
from roost.core.views import Action, Dispatch, Found, Receipt, Token
from roost.supervisor.app import Supervisor
from roost.supervisor.features.callers.actions import Caller
from roost.supervisor.features.callers.diffs import diff_for_a_caller
from roost.supervisor.fleet.inbox import IncomingMessage


class FromACaller(Struct, kw_only=True):
    """The fields that every request on behalf of a caller has."""

    offered: Annotated[tuple[str, ...], Meta(description="The directories that the caller may name.")] = ()
    environ: Environ = None

    def caller(self, supervisor: Supervisor, token: Token) -> Caller:
        """Work out the caller's rights. Only a full token may choose its directories, or a variable such as PATH."""
        default_environ = supervisor.environments.default
        if token.scope == "full":
            return Caller(default_environ if self.environ is None else self.environ, self.offered)
        if token.scope == "send":
            return Caller(default_environ, self.offered, only_sends=True)
        if self.offered:
            raise refusal(token, "offering a directory, other than through `roost mcp --listen` on the server,")
        return Caller(default_environ, ())


class CallersMessage(FromACaller):
    """A message from a caller of MCP."""

    text: str
    key: str | None = None
    fields: Annotated[dict[str, Any], Meta(description="Those of the spec that a caller may give.")] = {}


@route("POST", "/api/mcp/agents/{name}/messages", 202, scopes=("send", "mcp"))
async def send_for_a_caller(supervisor: Supervisor, name: str, body: CallersMessage, caller: Token) -> Dispatch:
    """Queue a message, after creating or updating the agent."""
    incoming = IncomingMessage(body.text, body.key)
    return await supervisor.callers.send(body.caller(supervisor, caller), name, incoming, body.fields)


class CallersTask(CallersMessage):
    """A task from a caller of MCP, and a name for its agent."""

    name: str | None = None


@route("POST", "/api/mcp/tasks", 202, scopes=("mcp",))
async def spawn_for_a_caller(supervisor: Supervisor, body: CallersTask, caller: Token) -> Dispatch:
    """Create an agent and queue its first message."""
    incoming = IncomingMessage(body.text, body.key)
    return await supervisor.callers.spawn(body.caller(supervisor, caller), body.name, incoming, body.fields)


class CallersAction(FromACaller):
    """An action that a caller of MCP asks for."""

    action: Action
    target: Annotated[str, Meta(description="An agent or, to cancel or retry, a message.")]


@route("POST", "/api/mcp/actions", scopes=("mcp",))
async def act_for_a_caller(supervisor: Supervisor, body: CallersAction, caller: Token) -> list[Receipt]:
    """Stop, start, cancel or retry. Gives the messages that `cancel` ended, or that `retry` lets go on."""
    return await supervisor.callers.act(body.caller(supervisor, caller), body.action, body.target)


class CallersDiff(Struct):
    """The diff of a request, as far as a caller of MCP may see it."""

    diff: Annotated[str, Meta(description="Empty if the request changes no file.")]


@route("GET", "/api/mcp/requests/{id}/diff", scopes=("read", "mcp"))
async def diff_of_a_request(supervisor: Supervisor, id: str) -> CallersDiff:
    """What a request would change, without the lines of files that its agent may not read."""
    return CallersDiff(await supervisor.store.read(lambda db: diff_for_a_caller(db, id, supervisor.home.path)))


@route("POST", "/api/mcp/search", waits=True, scopes=("read", "mcp"))
async def search_for_a_caller(supervisor: Supervisor, body: Sought) -> Found:
    """Search as much of the log as a caller of MCP may read."""
    return await body.find(supervisor, for_a_caller=True)
