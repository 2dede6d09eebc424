"""The OAuth settings of an MCP server, and the names and commands of logins."""

import shlex

import pytest

from roost.config.mcp import parse_servers
from roost.config.mcp_oauth import oauth_settings
from roost.config.mcp_variables import variables_of
from roost.core.mcp_logins import OAuthSettings, holds_a_login, login_command, secret_name
from roost.core.secrets import check_name


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({}, OAuthSettings()),
        ({"oauth": False, "auth": "oauth"}, OAuthSettings()),
        ({"oauth": {"enabled": True, "clientId": None, "scopes": ["a", "b"]}}, OAuthSettings(scopes=("a", "b"))),
        (
            {"oauth": {"clientId": 12, "callbackPort": "80"}},
            OAuthSettings("12", "", (), "http://localhost:80/callback"),
        ),
        ({"oauth": {"client_id": "i", "scope": "a, b c"}}, OAuthSettings("i", scopes=("a", "b", "c"))),
        ({"auth": {"CLIENT_ID": "i ", "CLIENT_SECRET": "${env:S}"}}, OAuthSettings("i", "hush")),
        ({"oauth": {"redirectUri": "http://localhost:7/x"}}, OAuthSettings(redirect_uri="http://localhost:7/x")),
    ],
)
def test_settings_are_read_as_other_clients_write_them(entry, expected):
    assert oauth_settings(entry, {"S": "hush"}) == expected


@pytest.mark.parametrize(
    ("oauth", "problem"),
    [
        ({"clientSecret": "hush"}, 'needs its "clientId"'),
        ({"clientId": "i", "clientSecret": ["hush"]}, "clientSecret: expected `str`"),
        ({"clientId": "${NOPE}"}, "NOPE is not set"),
        ({"callbackPort": 70000}, "callbackPort: expected"),
        ({"redirectUri": "cursor://hush"}, "redirectUri: write a URL"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(oauth, problem):
    with pytest.raises(ValueError, match=problem) as raised:
        oauth_settings({"oauth": oauth}, {})
    assert "hush" not in str(raised.value)


def test_what_a_worker_gets_of_an_entry_has_no_oauth_setting():
    entry = {"url": "https://a.example", "oauth": {"clientId": "${ID}", "clientSecret": "hush"}}
    server = parse_servers({"a": entry}).servers["a"]
    assert "hush" not in repr(server) and not variables_of([server])


def test_each_url_has_a_secret_of_its_own():
    urls = [
        "https://a.example/k3y",
        "https://a.example/k3y/",
        "http://a.example/k3y",
        "https://é" + "x" * 300,
        "http://[",
    ]
    names = set(map(secret_name, urls))
    assert len(names) == len(urls)
    for name in names:
        check_name(name)
        assert holds_a_login(name) and "k3y" not in name.lower()
    assert not holds_a_login("MCP_LOGIN_TOKEN")


def test_a_name_stays_one_word_of_the_command():
    assert shlex.split(login_command("my docs; $(x)", "a"))[3:] == ["my docs; $(x)", "--agent", "a"]
    assert login_command("-x", "a") == "roost mcp login --agent a -- -x"
