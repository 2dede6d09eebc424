"""Logins to remote MCP servers by OAuth. The tests play the browser."""

import asyncio
import json
import re
import shlex
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import msgspec
import pytest
from mcp.client.oauth import OAuthError
from mcp.shared.auth import OAuthClientInformationFull

from harness import PATIENCE_S, until
from oauth_server import OAuthServer, consent, parameter, visit
from roost import RoostError
from roost.core.mcp_logins import OAuthSettings, secret_name
from roost.credentials import oauth
from roost.credentials.oauth_messages import Finish, Start
from roost.credentials.secrets_file import VaultRequest
from roost.testing import call
from stored_secrets import MASK, files_with, run, use_stand_in_keyring
from tool_turns import create, finish, turn

WHOAMI = call("mcp_docs_whoami")
SERVED = f"read with {MASK}"


@pytest.fixture
def server(roost):
    use_stand_in_keyring(roost)
    with OAuthServer() as served:
        write(roost, docs={"url": served.url})
        yield served


def write(roost, **servers):
    (roost.home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def log_in(roost, name="docs", **options):
    started = roost.fleet.start_mcp_login(name, port=8123, **options)
    return roost.fleet.finish_mcp_login(consent(started.url))


def obtain(url, browse=consent):
    """Takes a login's steps in this process. Each that Roost takes loads the SDK, which is most of a test's time."""
    started = asyncio.run(oauth.take(Start(url, {}, OAuthSettings(), 8123)))
    return asyncio.run(oauth.take(Finish(url, {}, started.pending, browse(started.shown.url))))


def start_logged_in(roost, server):
    request = msgspec.json.encode(VaultRequest(None, secret_name(server.url), obtain(server.url)))
    (roost.home / "run").mkdir(mode=0o700)
    vault = [sys.executable, "-P", "-m", "roost.credentials.vault", roost.home]
    subprocess.run(vault, input=request, env=roost.env, stdout=subprocess.DEVNULL, check=True)
    (secret,) = roost.fleet.secrets()
    return secret.name


def link_from(process):
    return next(line.strip() for line in process.stderr if line.startswith("http"))


def refusal(action, *arguments, **options):
    with pytest.raises(RoostError) as raised:
        action(*arguments, **options)
    return raised.value.message


def test_the_command_in_the_warning_logs_in_and_no_token_gets_out(roost, server, tmp_path):
    create(roost, runtime="task")  # so that one worker loads the SDK
    (warning,) = turn(roost).warnings
    command = re.search("it needs a login; run `roost (.*?)`", warning)[1]
    assert command == "mcp login docs --agent a"

    browser = roost.outside / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {roost.outside}/opened\n')
    browser.chmod(0o755)
    process = roost.popen(*shlex.split(command), "--json", env={"BROWSER": str(browser)})
    opened = roost.outside / "opened"
    link = until(lambda: opened.exists() and opened.read_text().strip(), "the browser")
    address = consent(link)
    visit(address.replace(parameter(address, "state"), "forged"))
    assert any("not that of an open login" in line for line in process.stderr)
    assert "Close this tab" in visit(address).text
    assert process.wait(PATIENCE_S) == 0
    login = json.loads(process.stdout.read())
    assert (login["state"], login["scopes"]) == ("ready", ["read"])
    assert [(each.name, each.state) for each in roost.fleet.secrets()] == [(login["secret"], "ready")]
    assert "not that of an open login" in refusal(roost.fleet.finish_mcp_login, address)
    assert "are for `roost mcp login`" in refusal(roost.fleet.set_secret, login["secret"], "anything")

    roost.fleet.update("a", secrets=[login["secret"]])
    done = turn(roost, WHOAMI, run("env"), run(f"cat {roost.outside}/keyring.json"))
    assert (done.results[0], done.warnings) == (SERVED, [])
    assert MASK not in done.results[1] and "MCP_LOGIN" not in done.results[1] and MASK in done.results[2]
    roost.fleet.snapshot("a", tmp_path / "a.roost")
    (client,) = server.clients.values()
    for secret in filter(None, (*server.issued, client.client_secret)):
        assert files_with(secret, tmp_path) == [roost.outside / "keyring.json"]
        assert not any(secret in json.dumps(request.body) for request in roost.model.requests)
    assert "pydantic_core" not in Path(f"/proc/{roost.fleet.status().pid}/maps").read_text()

    with OAuthServer() as other:
        create(
            roost, "b", runtime="task", mcp_config={"docs": {"url": other.url}, "near": {"url": f"{server.url}?v=2"}}
        )
        assert ["it needs a login" in warning for warning in turn(roost, name="b").warnings] == [True, True]
        assert {header for _, header, _ in other.requests} == {None}

    assert roost.json("mcp", "logout", "docs") == login | {"state": "removed", "scopes": []}
    assert not server.refresh and not roost.fleet.secrets()
    assert "it needs a login" in turn(roost).warnings[0]
    assert "there is no login" in roost.cli("mcp", "logout", "docs", code=2).stderr


def test_a_token_is_renewed_within_a_turn_once_for_all_and_through_a_kill(roost, server):
    start_logged_in(roost, server)
    for name in "abc":
        (roost.work / name).mkdir()
        create(roost, name, dir=roost.work / name, runtime="task")  # so that one worker loads the SDK

    server.access.clear()  # before its time, so that only a 401 tells
    server.lifetime = 6
    roost.model.script = [call("mcp_docs_outlast"), WHOAMI, "Done."]
    message = roost.fleet.send("a", "go").id
    until(lambda: server.lifetime > 6, "the first call")
    renewals, seen = len(server.spent), len(server.requests) - 1
    assert finish(roost, message).results == ["expired", SERVED]
    assert len(server.spent) == renewals + 1
    later = [(header, session) for path, header, session in server.requests[seen:] if path == "/mcp"]
    assert later[-1][0] == f"Bearer {server.issued[-2]}" and len({session for _, session in later}) == 1

    done = turn(roost, run(f"cat {roost.outside}/keyring.json"), call("mcp_docs_drop_tokens"), WHOAMI)
    assert MASK in done.results[0] and not any(token in done.results[0] for token in server.issued)
    assert "HTTP 401; it refused the login" in done.results[2]
    renewals = len(server.spent)
    roost.model.script = [WHOAMI, "Done."]
    for message in [roost.fleet.send(name, "go").id for name in "abc"]:
        assert finish(roost, message).warnings == []
    assert len(server.spent) == renewals + 1

    server.access.clear()
    server.may_answer.clear()
    message = roost.fleet.send("a", "go").id
    until(lambda: len(server.spent) == renewals + 2, "the refresh token to be spent")
    roost.kill_supervisor()
    roost.fleet.status()  # the next one reads the old tokens
    server.may_answer.set()
    assert finish(roost, message)[::2] == ([SERVED], [])
    assert (len(server.spent), server.reused) == (renewals + 2, [])


def test_a_login_outlasts_an_outage_but_not_its_revocation(roost, server):
    start_logged_in(roost, server)
    for name in "ab":
        create(roost, name, runtime="task")

    server.access.clear()
    server.is_down = True
    assert "could not be renewed: the token request failed with HTTP 503" in turn(roost).warnings[0]
    server.is_down = False
    assert turn(roost, WHOAMI).results == [SERVED]

    server.access.clear()
    server.refresh.clear()
    for name in "ab":
        (warning,) = turn(roost, name=name).warnings
        assert warning.endswith(f"has expired or been revoked; run `roost mcp login docs --agent {name}`")
    assert not roost.fleet.secrets()
    log_in(roost)
    assert turn(roost, WHOAMI).results == [SERVED]


def test_a_registered_client_a_pasted_address_and_a_locked_file(roost, tmp_path):
    roost.env |= {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring", "APP_SECRET": "dummy-client-secret"}
    with OAuthServer(registers=False, sse=True) as server, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        server.clients["app"] = OAuthClientInformationFull(
            client_id="app",
            client_secret="dummy-client-secret",
            token_endpoint_auth_method="client_secret_basic",
            redirect_uris=[f"http://localhost:{port}/callback"],
            scope="read write",
        )
        roost.env["DOCS"] = server.origin
        app = {"clientId": "app", "clientSecret": "${APP_SECRET}", "scopes": ["read", "write"], "callbackPort": port}
        create(roost, mcp_config={"docs": {"type": "sse", "url": "${DOCS}/sse", "oauth": app}})
        assert "--agent" in roost.cli("mcp", "login", "docs", code=2).stderr
        assert "need a password" in roost.cli("mcp", "login", "docs", "--agent", "a", code=2).stderr

        process = roost.popen("mcp", "login", "docs", "--agent", "a", env={"ROOST_PASSWORD": "for the test"})
        address = consent(link_from(process))
        process.stdin.write(f"{address[:30]}\n '{address}' \r\n")
        process.stdin.close()
        said = process.stderr.read()
        assert process.wait(PATIENCE_S) == 0 and "cannot listen" in said and "give the whole address" in said, said
        assert turn(roost, WHOAMI).results == [f"read write with {MASK}"]

        roost.kill_supervisor()
        server.access.clear()
        assert "its login is stored, but the secrets are locked; run `roost secret unlock`" in turn(roost).warnings[0]
        roost.fleet.unlock("for the test")
        assert turn(roost, WHOAMI).results == [f"read write with {MASK}"] and len(server.spent) == 1
        assert "HTTP 401; it refused the login" in turn(roost, call("mcp_docs_drop_tokens"), WHOAMI).results[1]
        assert not any(files_with(secret, tmp_path) for secret in ("dummy-client-secret", *server.issued))


class WantsAKey(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_error(401)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def test_what_a_server_refuses_is_explained():
    def why(*arguments):
        with pytest.raises(OAuthError) as raised:
            obtain(*arguments)
        return oauth.explained(raised.value).message

    def for_another_verifier(link):
        return consent(link.replace(parameter(link, "code_challenge"), "A" * 43))

    with OAuthServer(protected=False) as open_to_all:
        assert "does not offer OAuth; check its URL" in why(open_to_all.url)
    with HTTPServer(("127.0.0.1", 0), WantsAKey) as keyed:
        threading.Thread(target=keyed.serve_forever, args=[0.01], daemon=True).start()
        assert 'if it takes a token, put that in its "headers"' in why(f"http://127.0.0.1:{keyed.server_port}/mcp")
        keyed.shutdown()
    with OAuthServer() as server:
        assert "'invalid_grant'; check the server's entry" in why(server.url, for_another_verifier)
        assert not server.issued


def test_a_login_that_cannot_work_says_why_and_stores_nothing(roost, server):
    write(
        roost,
        docs={"url": server.url},
        header={"url": server.url, "headers": {"authorization": "Bearer x"}},
        local={"command": "true"},
        off={"url": server.url, "disabled": True},
        unset={"url": server.url, "oauth": {"clientId": "${NOT_SET}"}},
    )
    for name, expected in {
        "header": "has an Authorization header",
        "local": 'only a server with a "url"',
        "off": "is disabled",
        "unset": "NOT_SET is not set",
        "doc": "did you mean 'docs'",
    }.items():
        assert expected in refusal(log_in, roost, name)

    server.consents = False
    process = roost.popen("mcp", "login", "docs")
    visit(consent(link_from(process)))
    assert process.wait(PATIENCE_S) == 2 and "access was refused in the browser" in process.stderr.read()
    assert not roost.fleet.secrets() and not server.issued


def test_an_isolated_agent_gets_the_access_token_only_if_it_is_granted(roost, server):
    secret = start_logged_in(roost, server)
    create(roost, runtime="sandbox", allow_hosts=[server.origin.removeprefix("http://")])
    assert f"add `--secrets {secret}`" in turn(roost).warnings[0]
    assert not any(header for path, header, _ in server.requests if path == "/mcp")
    roost.fleet.update("a", secrets=[secret])
    served, variables = turn(roost, WHOAMI, run("env")).results
    assert served == SERVED and "MCP_LOGIN" not in variables
