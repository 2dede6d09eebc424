"""An editor's side of `roost mcp`: the official client, as plain calls."""

import contextlib
import json
import sys

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from harness import PATIENCE_S


class Editor:
    def __init__(self, portal, client):
        self._portal = portal
        self._client = client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def call(self, tool, /, **arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        assert not result.is_error and json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def ok(self, tool, /, **arguments):
        reply = self.call(tool, **arguments)
        assert reply["status"] != "error", reply
        return reply

    def refusal(self, tool, /, **arguments):
        reply = self.call(tool, **arguments)
        assert reply.keys() == {"status", "error"} and reply["status"] == "error", reply
        return reply["error"]

    def wait(self, target):
        (result,) = self.ok("wait", targets=[target], timeout=PATIENCE_S)["results"]
        return result

    def ask(self, agent_id, message="go", **arguments):
        return self.wait(self.ok("send_message", agent_id=agent_id, message=message, **arguments)["message_id"])


@contextlib.contextmanager
def connected(target, **options):
    with start_blocking_portal() as portal:
        client = portal.wrap_async_context_manager(Client(target, **options))
        editor = Editor(portal, client.__enter__())
        try:
            yield editor
        finally:
            client.__exit__(None, None, None)  # or a failed assertion would be buried in exception groups


def editor_of(roost, *arguments, **options):
    """It starts the server in the work directory, and ends it on leaving."""
    words = ["-P", "-m", "roost", "mcp", *map(str, arguments)]
    server = StdioServerParameters(command=sys.executable, args=words, env=roost.env, cwd=roost.work)
    return connected(server, **options)
