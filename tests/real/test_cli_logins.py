"""`roost login` with the real CLIs, what they do in the sandbox without it, and how it reaches each runtime."""

import re
import threading
from urllib.parse import parse_qs, urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

import login_cli
from harness import until
from login_service import CODE, login_service
from pseudo_terminal import Screen
from roost.testing import Reply

pytestmark = pytest.mark.timeout(180)


@pytest.fixture
def service(roost, clis, tmp_path):
    """The variables that lead to the login servers. No key is left, so only a login lets a CLI use the model."""
    (folder := tmp_path / "service").mkdir()
    with login_service(folder, roost.model.key) as variables:
        yield variables


def without_a_key(roost, clis, name):
    cli = clis(name)
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        del roost.env[variable]
    roost.configure(f'[prices."program:{name}"]\ninput = 1000\noutput = 1000\n')
    if name == "codex":  # its skeleton leads it to the scripted server, with its login
        own = (cli.home / ".codex/config.toml").read_text().partition("[projects")[0]
        (config := roost.home / "skel/codex/.codex/config.toml").parent.mkdir(parents=True)
        config.write_text(own.replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true"))
    return cli


def log_in(roost, service, name):
    """Does what a person and their browser would, and gives the command's exit code."""
    before = dict(roost.env)
    roost.env |= service
    screen = Screen(roost, "login", name, size=(24, 1000))
    roost.env = before
    screen.expect("Paste code here" if name == "claude" else "headless machine")
    address = re.search(r"https://[^\s\x1b\x07]*authorize[^\s\x1b\x07]*", screen.text.decode())[0]
    query = {key: values[0] for key, values in parse_qs(urlsplit(address).query).items()}
    if name == "claude":
        screen.type(f"{CODE}#{query.get('state', 'state')}\r")
    else:
        assert urlsplit(query["redirect_uri"]).hostname in ("127.0.0.1", "localhost")
        build_opener(ProxyHandler({})).open(f"{query['redirect_uri']}?code={CODE}&state={query['state']}").close()
    code = screen.finish()
    assert roost.model.key.encode() not in screen.text
    return code


def reaching(service):
    return {"env": service, "mounts": [service["SSL_CERT_FILE"]]}


@pytest.mark.parametrize(
    ("kind", "name", "online", "symptom"),
    [
        ("terminal", "claude", False, "exited with"),
        ("terminal", "claude", True, "its first-run screens"),
        ("terminal", "codex", True, "it asks for a login"),
        ("acp", "claude", True, "is not logged in"),
        ("acp", "codex", True, "is not logged in"),
    ],
)
def test_a_cli_without_a_login_names_the_command_and_goes_on_after_it(
    roost, clis, service, kind, name, online, symptom
):
    cli = without_a_key(roost, clis, name)
    own_files = {file: file.read_bytes() for file in cli.home.rglob("*") if file.is_file()}
    # The servers are on the host's loopback.
    spec = {"kind": kind, "program": name, "runtime": "sandbox", "host_network": True}
    spec |= reaching(service) if online else {}
    message = roost.spawn(**spec).id
    waiting = roost.wait(message)
    assert (waiting.ended, waiting.needs_a_person) == (False, True)
    assert symptom in waiting.waiting_on and f"`roost login {name}`" in waiting.waiting_on

    assert log_in(roost, service, name) == 0
    done = roost.wait(message, finished=True)
    assert (done.status, done.reply) == ("ok", "Done."), done.error
    assert done.notional_usd == done.known_usd > 0

    later = roost.run(name="b", **spec)
    assert (later.status, later.reply) == ("ok", "Done.")
    assert own_files == {file: file.read_bytes() for file in cli.home.rglob("*") if file.is_file()}


def test_the_estimate_for_a_subscribers_call_that_was_cut_off_is_notional_too(roost, clis):
    cli = clis("claude")
    cli.subscribe()
    roost.configure('[prices."program:claude"]\ninput = 1000\noutput = 1000\n')
    cli.script({"begin": [cli.shell("true"), Reply("Held.", hold=threading.Event())]})
    message = roost.spawn(text="begin", kind="terminal", program="claude").id
    until(lambda: len(cli.requests) == 2 and roost.fleet.result(message).known_usd, "its first call to be counted")
    roost.fleet.cancel(message)
    cut = roost.wait(message, finished=True)
    assert cut.notional_usd == pytest.approx(cut.known_usd) and 0 < cut.estimated_usd < cut.known_usd


@pytest.mark.parametrize("runtime", ["docker", "kubernetes"], indirect=True)
def test_a_login_reaches_a_home_that_exists_already(roost, runtime):
    login_cli.install(roost)
    message = roost.spawn(text="say hello", kind="terminal", program="bin/cli", runtime=runtime).id
    waiting = until(lambda: (now := roost.fleet.result(message)).cause and now, "it to wait for a login")
    assert "`roost login cli`" in waiting.waiting_on
    login_cli.log_in(roost, "one")
    assert roost.wait(message, finished=True).reply == "re: hello"
