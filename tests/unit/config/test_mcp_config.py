"""MCP servers' configuration, as other clients write it."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.config.mcp import parse_servers
from roost.config.mcp_variables import expand
from roost.core.extensions import McpServer
from strategies import made_of, some


@some
@given(made_of("${A}", "${B}", "$", "{", "}", "\\1", "x", most=4), st.sampled_from(["${A}", "${env:A}", "${A:-}"]))
def test_a_variables_value_goes_in_as_it_is(value, reference):
    server = McpServer("s", command="x", args=(f"<{reference}>",))
    assert expand(server, {"A": value, "B": "other"}, "/w", "/h").args == (f"<{value}>",)


@pytest.mark.parametrize(
    "shape",
    [
        '{"mcpServers": {%s}, "theme": 1}',
        '/* a\n"b */ {"inputs": [], "servers": {%s,},} // c',
        "{%s}",
        '{"mcp": {%s}, "model": "m"}',
        '{"mcp_servers": {%s}}',
        '{"mcp": {"servers": {%s}}}',
        '{"context_servers": {%s, "_note": "n"}}',
        '{"amp.mcpServers": {%s}, "mcp": {"allowed": []}}',
    ],
)
def test_every_shape_of_config_means_the_same(shape):
    (server,) = parse_servers(
        shape % '"a": {"command": "x", "args": ["//", 8, ",]",], "timeout": 60000}'
    ).servers.values()
    assert (server.name, server.command, server.args, server.timeout) == ("a", "x", ("//", "8", ",]"), 60)


@pytest.mark.parametrize("key", ["disabledTools", "disabled-tools", "Disabled_Tools", "excludeTools", "exclude_tools"])
def test_no_common_spelling_of_a_key_lets_a_disabled_tool_through(key):
    spelled, plain = (parse_servers({"a": {"command": "x", name: ["rm"]}}) for name in (key, "disabledTools"))
    assert spelled == plain != parse_servers({"a": {"command": "x"}})


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ('{"command": "x",\n"args": "y"}', "line 5: server 'b': args: expected `array"),
        ('{"command": "x",\n"type": "ws"}', "line 5: server 'b': type must be"),
        ('{\n"url": "example.com"}', "line 5: server 'b': its URL must start"),
        ('{"comand": "x"}', "line 4: server 'b': it needs a"),
        ('{"type": "http", "url": ""}', "line 4: server 'b': it needs a .url."),
        ('{"command": "x",\n"timeout": "1M"}', "server 'b': timeout: write a number of seconds"),
        ('{"command": ["x", "{env:KEY}"]}', "line 4: server 'b': only opencode .* write [$]{NAME}"),
    ],
)
def test_a_bad_entry_names_its_line(entry, problem):
    servers, problems = parse_servers(
        f'{{"mcpServers": {{ /*\n*/\n"a": {{"command": "x", "args": [],}},\n"b": {entry}}}}}'
    )
    assert servers == {"a": McpServer("a", "x"), "b": None} and re.search(problem, problems["b"])


def test_curly_quotes_are_named():
    with pytest.raises(ValueError, match=r"line 2: .* curly quotes"):
        parse_servers('{"a":\n{\u201ccommand\u201d: 1}}')


LOCAL, REMOTE = McpServer("a", "npx", ("-y", "s")), McpServer("a", url="https://a.example")


@pytest.mark.parametrize(
    ("entry", "meant"),
    [
        ({"type": "local", "command": "npx", "args": ["-y", "s"], "tools": ["*"], "timeout": 0}, LOCAL),
        ({"type": "local", "command": ["npx", "-y", "s"], "enabled": True}, LOCAL),
        ({"command": {"path": "npx", "args": ["-y", "s"], "env": None}, "settings": {}}, LOCAL),
        ({"command": "npx -y 's'", "url": None, "timeout": "5m"}, LOCAL),
        ({"command": "/My Tools/s", "environment": {"N": 1}}, McpServer("a", "/My Tools/s", env={"N": "1"})),
        *(({"type": kind, "url": REMOTE.url}, REMOTE) for kind in ("remote", "streamable-http", "streamableHttp")),
        ({"httpUrl": REMOTE.url, "command": ""}, REMOTE),
        ({"transport": {"type": "sse", "url": REMOTE.url}}, McpServer("a", url=REMOTE.url, sse=True)),
        ({"command": "x", "enabled": False, "args": "unfinished"}, None),
    ],
)
def test_an_entry_as_other_clients_write_it(entry, meant):
    for config in ({"mcpServers": {"a": entry}}, {"mcpServers": [{"name": "a", **entry}]}):
        assert parse_servers(config) == ({"a": meant}, {})


@given(st.lists(st.text('/*,]}"\\ \n\xa0')))
def test_text_is_never_taken_for_a_comment_or_a_trailing_comma(args):
    config = json.dumps({"a": {"command": "x", "args": args}}, ensure_ascii=False)
    assert parse_servers(config).servers["a"].args == tuple(args)


@pytest.mark.parametrize(
    ("limit", "only"),
    [
        ({"includeTools": ["a", "b(path)"]}, ("a", "b")),
        ({"includeTools": "a, b"}, ("a", "b")),
        ({"includeTools": []}, None),
        *(({"tools": every}, ()) for every in (["*"], "*", [], [{"name": "a"}], "Reads the news")),
    ],
)
def test_a_limit_on_tools_never_gives_more_than_it_names(limit, only):
    servers, problems = parse_servers({"s": {"command": "x", **limit}})
    assert (servers["s"] and servers["s"].only_tools, problems) == (only, {})
