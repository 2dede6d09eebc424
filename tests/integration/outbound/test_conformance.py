"""The conformance checks: Telegram, Slack and the example plug-in pass them, and faulty channels do not."""

import json
import runpy
import sys
from subprocess import DEVNULL

import pytest

from channel_plugins import EXAMPLE, SOURCE, add_distribution, install_example
from chat_services import Slack, Telegram
from harness import until
from paths import DOCS
from roost import RoostError
from roost.channels import conformance
from roost.channels.conformance import Seen
from roost.channels.kinds import load_kind
from roost.channels.protocol import ChannelAccess
from stored_secrets import use_stand_in_keyring

RelayServer = runpy.run_path(EXAMPLE / "relay_server.py")["RelayServer"]  # its folder stays off the path


class Adapter:
    """What the two stand-ins have in common as a `StandIn`."""

    def __init__(self, service):
        self.service = service

    def seen(self):
        return [
            Seen(post.text, post.pings or (), list(post.buttons or ()), post.styled, post.file and post.file[1:])
            for post in self.service.shown
            if post.chat == self.chat
        ]


class OnTelegram(Adapter):
    user = chat = "111"

    @property
    def access(self):
        return ChannelAccess("telegram", self.service.url, Telegram.TOKEN, "")

    def write(self, text):
        self.service.write(111, text)

    def unacknowledged(self):
        return len(self.service.unconfirmed)

    def fail_next_post(self, trouble):
        self.service.faults["sendMessage"].append({"outage": 502, "rate_limit": 429, "refusal": 403}[trouble])

    def write_in_group(self, text, *, mention):
        self.service.write(111, f"@roost_bot {text}" if mention else text, chat=-100500)

    def attach(self, name, data):
        self.service.files["f1"] = data
        self.service.write(111, document={"file_id": "f1", "file_name": name})

    def reply(self, text):
        self.service.write(111, text, reply_to=self.service.shown[-1])

    def press(self, button):
        self.service.press(111, post := self.service.shown[-1], post.buttons[button.title()])


class OnSlack(Adapter):
    user, chat = "UME", "D1"

    @property
    def access(self):
        return ChannelAccess("slack", f"{self.service.url}/api", Slack.BOT_TOKEN, Slack.APP_TOKEN)

    def write(self, text):
        self.service.write("UME", text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))

    def unacknowledged(self):
        return len(self.service.unacknowledged)

    def fail_next_post(self, trouble):
        faults = {"outage": "service_unavailable", "rate_limit": 429, "refusal": "channel_not_found"}
        self.service.faults["chat.postMessage"].append(faults[trouble])

    def write_in_group(self, text, *, mention):
        types = ("message", "app_mention") if mention else ("message",)
        self.service.write("UME", f"<@UBOT> {text}" if mention else text, channel="C1", types=types)

    def attach(self, name, data):
        self.service.files["f1"] = data
        file = {"name": name, "url_private": f"{self.service.url}/files/f1", "size": len(data)}
        self.service.write("UME", "", subtype="file_share", files=[file])

    def reply(self, text):
        self.service.write("UME", text, thread_ts=self.service.shown[-1].id)

    def press(self, button):
        self.service.press("UME", self.service.shown[-1], button.title())


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path, into which plug-ins can be installed."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("roost_relay", None)


@pytest.fixture
def relay():
    with RelayServer() as server:
        yield server


@pytest.mark.parametrize("check", conformance.checks(*conformance.FEATURES), ids=str)
@pytest.mark.parametrize(("service", "adapter"), [(Telegram, OnTelegram), (Slack, OnSlack)], ids=["telegram", "slack"])
def test_roosts_own_channels_pass(service, adapter, check):
    with service() as running:
        check(service.__name__.lower(), adapter(running))


@pytest.mark.parametrize("check", conformance.checks("groups"), ids=str)
def test_the_example_passes(site, relay, check):
    install_example(site)
    check("relay", relay)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        (
            "await receiver.message(incoming)",
            "await __import__('asyncio').gather(receiver.message(incoming), return_exceptions=True)",
            "must come again",
        ),
        ("id=message.id,\n", "id=message.text,\n", "with its own id"),
        ("id=message.id,\n", "id=__import__('uuid').uuid4().hex,\n", "the same id each time"),
        ("private=message.direct", "private=True", "a group must not be private"),
        ("post.exact, ", "", "must show as they are"),
        ("text=text)", "text=text[:1000])", "must show whole"),
        (", *commands", "", "must show its id"),
        ("final=response.status == 400", "final=response.status == 401", "must not be final"),
        ("final=response.status == 400", "final=False", "only a refusal is final"),
        (", retry_after=response.retry_after", "", "must set retry_after"),
        ("HTTP {response.status}", "{self._access.base_url}", "must not repeat a URL"),
    ],
)
def test_a_faulty_channel_fails(site, right, wrong, complaint):
    assert SOURCE.count(right) == 1
    install_example(site, SOURCE.replace(right, wrong))
    with pytest.raises(AssertionError, match=complaint):
        for check in conformance.checks("groups"):
            with RelayServer() as server:
                check("relay", server)


@pytest.mark.parametrize("feature", ["edits", "formatting", "files", "buttons"])
def test_a_feature_that_is_only_claimed_fails(site, relay, feature):
    install_example(site)
    (check,) = (check for check in conformance.checks(feature) if check.feature)
    with pytest.raises(AssertionError):
        check("relay", relay)


def test_the_guide_shows_the_example_which_is_under_100_lines():
    files = [(EXAMPLE / name).read_text() for name in ("pyproject.toml", "roost_relay.py", "test_relay.py")]
    guide = (DOCS / "guides/channel-plugins.md").read_text()
    assert all(text in guide for text in files) and "".join(files[:2]).count("\n") < 100


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("import no_such_library", "roost-relay is broken .*no_such_library"),
        ("raise SystemExit(1)", "roost-relay is broken .SystemExit"),
        ("KIND = 5", "is not a ChannelType"),
        (SOURCE.replace("class Relay", "class Other"), "no attribute 'Relay'"),
    ],
    ids=["import", "exit", "type", "factory"],
)
def test_a_broken_plug_in_is_named(site, source, problem):
    install_example(site, source)
    with pytest.raises(RoostError, match=problem):
        load_kind("relay")


def test_a_package_cannot_take_over_a_kind(site):
    install_example(site)
    add_distribution(site, "other", {"roost.channels": dict.fromkeys(("relay", "telegram"), "roost_relay:KIND")})
    assert load_kind("telegram").blame == "Roost"
    with pytest.raises(RoostError, match="other and roost-relay both"):
        load_kind("relay")
    with pytest.raises(RoostError, match="did you mean 'telegram'"):
        load_kind("telegarm")


def test_a_missing_plug_in_holds_up_only_its_own_posts_and_then_carries_a_chat(roost, hook, relay, site):
    use_stand_in_keyring(roost)
    roost.env |= {"PYTHONPATH": f"{roost.env['PYTHONPATH']}:{site}", "RELAY_TOKEN": relay.access.token}
    table = f'[channels.relay]\nbase_url = "{relay.access.base_url}"\n[notify.me]\nchat = "relay:{relay.chat}"\n'
    roost.configure(hook.config + table)
    roost.model.script = lambda request: f"Heard {request.prompt}"
    roost.run(name="early")
    until(lambda: hook.taken["/hook"], "the other target's post")
    assert "no plug-in for the channel kind 'relay' is installed" in roost.cli("notify").stderr

    def target():
        return next(outlet for outlet in roost.fleet.outlets() if outlet.name == "notify.me")

    def sees(words):
        until(lambda: any(words in post.text for post in relay.seen()), f"a post with {words!r}")

    crashing = SOURCE.replace("        # Relay has no buttons", f"        open({str(site / 'mended')!r}).close()\n#")
    install_example(site, crashing)
    until(lambda: "a bug in the plug-in roost-relay" in str(target().error), "the crash to show")
    assert (target().waiting, target().failed) == (1, 0)
    (site / "mended").touch()
    roost.fleet.test_outlets("channels.relay")
    sees("early finished")

    roost.configure("")
    assert "needs base_url" in roost.cli("notify", "add", "relay", code=2).stderr
    adding = roost.popen("notify", "add", "relay", "--base-url", relay.access.base_url, "--json", stdin=DEVNULL)
    relay.write(json.loads(adding.stdout.readline())["code"])
    assert json.loads(adding.stdout.readline())["chat"] == "relay:dm1"
    relay.write("hello")
    sees("Heard hello")
    log = roost.home / "roost.log"
    assert "FileNotFoundError" in log.read_text()
    log.write_text("")  # or the harness would take that traceback for Roost's own
