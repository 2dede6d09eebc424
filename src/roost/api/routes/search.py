"""Searching the log."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import route
from roost.core import limits
from roost.core.views import Found, Token
from roost.supervisor.app import Supervisor


class Sought(Struct):
    """What to search for: a text or a file."""

    text: Annotated[str, Meta(description='Words and "quoted phrases", all of which a hit has.')] = ""
    file: Annotated[str | None, Meta(description="A file or a folder: absolute, or relative to a repository.")] = None
    agent: Annotated[str | None, Meta(description="Search only this agent.")] = None
    limit: Annotated[int, Meta(ge=1, le=limits.SEARCH_HITS)] = 50

    async def find(self, supervisor: Supervisor, *, for_a_caller: bool) -> Found:
        return await supervisor.search.find(self.text, self.file, self.agent, self.limit, for_a_caller=for_a_caller)


@route("GET", "/api/search", scopes=("read", "mcp"))
async def search(supervisor: Supervisor, query: Sought, caller: Token) -> Found:
    """Find messages, replies and commands, or the turns that changed a file, newest first."""
    return await query.find(supervisor, for_a_caller=caller.scope == "mcp")


@route("POST", "/api/search", waits=True, scopes=("read", "mcp"))
async def search_by_body(supervisor: Supervisor, body: Sought, caller: Token) -> Found:
    """The same search, for any text: a URL is short, and may hold only printable characters."""
    return await search(supervisor, body, caller)
