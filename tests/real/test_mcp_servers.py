"""The MCP project's own reference server, over each transport, and one made with its Python SDK."""

import contextlib
import socket
import subprocess
import sys

import pytest

from components import component
from harness import until
from roost.testing import call
from tool_turns import create, turn


def command(transport):
    script = component("everything", "node_modules/@modelcontextprotocol/server-everything/dist/index.js")
    return [str(component("node", "bin/node")), str(script), transport]


@contextlib.contextmanager
def serving(transport, port):
    def listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command(transport), env={"PORT": str(port)}, stdout=subprocess.DEVNULL) as server:
        try:
            until(listening, "the server")
            yield
        finally:
            server.kill()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def check_tools(roost):
    done = turn(
        roost,
        call("mcp_all_echo", message="héllo"),
        call("mcp_all_get-tiny-image"),
        call("mcp_all_trigger-long-running-operation", duration=600, steps=1),
        call("mcp_all_get-sum", a=2, b=3),
    )
    echo, _, slow, total = done.results
    assert (echo, total, done.warnings) == ("Echo: héllo", "The sum of 2 and 3 is 5.", [])
    assert [image[:4] for image in done.images] == [b"\x89PNG"]
    assert "timed out after 3 s" in slow


def test_stdio(roost):
    program, *args = command("stdio")
    create(roost, mcp_config={"mcpServers": {"all": {"command": program, "args": args, "timeout": 3}}})
    check_tools(roost)


@pytest.mark.parametrize(
    ("transport", "kind", "path"), [("streamableHttp", "http", "mcp"), ("sse", "sse", "sse"), ("sse", None, "sse")]
)
def test_http_through_a_restart_and_an_outage(roost, port, transport, kind, path):
    entry = {"type": kind, "url": f"http://127.0.0.1:{port}/{path}", "timeout": 3}
    create(roost, mcp_config={"servers": {"all": entry}})
    with serving(transport, port):
        check_tools(roost)
    with serving(transport, port):
        done = turn(roost, call("mcp_all_echo", message="again"))
        assert (done.results, done.warnings) == (["Echo: again"], [])
    (warning,) = turn(roost).warnings
    assert warning.startswith("MCP server all is unavailable") and "that it is running" in warning


def test_a_server_made_with_the_python_sdk(roost):
    source = """
from mcp.server import MCPServer
server = MCPServer("sums")
@server.tool()
def add(a: int, b: int) -> int:
    return a + b
server.run()
"""
    create(roost, mcp_config={"sums": {"command": sys.executable, "args": ["-c", source]}})
    assert turn(roost, call("mcp_sums_add", a=2, b=3)).results == ["5"]
