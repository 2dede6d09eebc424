"""Apprise targets, with the real library and a receiver on loopback."""

import asyncio
import json
import socket
import tomllib

import psutil
import pytest

from chat_services import Telegram, leaks
from harness import until
from roost.channels import notifiers
from roost.channels.apprise_sender import send
from roost.channels.protocol import DeliveryError, Notice
from roost.config.outlets import Target
from roost.core import limits
from stored_secrets import use_stand_in_keyring

KEY = "dummy0123456789abcdef"


def received(hook):
    return [json.loads(body) for _, body in hook.taken[f"/{KEY}"]]


def test_a_url_is_checked_stored_and_used_and_never_shown(roost, hook):
    use_stand_in_keyring(roost)
    url = f"{hook.url.replace('http', 'json')}/{KEY}"
    refusal = roost.cli("notify", "add", "apprise", input=f"nosuch://{KEY}", code=1).stderr
    assert "does not accept the URL" in refusal and KEY not in refusal
    assert roost.fleet.secrets() == [] and not (roost.home / "config.toml").exists()

    roost.cli("notify", "add", "apprise", "--on", "finished", input=f"{url}\n")
    table = {"url_env": "APPRISE_URL", "on": ["finished"]}
    assert tomllib.loads((roost.home / "config.toml").read_text()) == {"notify": {"apprise": table}}
    hook.faults[f"/{KEY}"].append(500)
    done = roost.run(f'<b>é</b> *x* \\n :smile: "$(true)" {KEY}')
    until(lambda: len(received(hook)) == 2, "the second try")
    assert [(each["title"], each["message"]) for each in received(hook)] == [
        ("Roost: a test", "If you can read this, notify.apprise works."),
        ("a finished", f'<b>é</b> *x* \\n :smile: "$(true)" [key hidden]\n\nroost result {done.id}'),
    ]
    assert "Apprise could not deliver it" in (roost.home / "roost.log").read_text() and leaks(roost, KEY) == []
    if psutil.LINUX:  # requests, which Apprise loads, has this compiled part
        assert not any(
            "charset_normalizer" in each.path for each in psutil.Process(roost.fleet.status().pid).memory_maps()
        )


@pytest.mark.cold_start
def test_without_the_extras_posts_wait_and_a_variable_still_pairs(roost, hook):
    (roost.outside / "sitecustomize.py").write_text("import sys\nsys.modules.update(apprise=None, keyring=None)\n")
    roost.env |= {"PYTHONPATH": str(roost.outside), "APPRISE_URL": f"{hook.url.replace('http', 'json')}/{KEY}"}
    assert "roost-agents[notify]" in roost.cli("notify", "add", "apprise", code=2).stderr
    roost.configure(f'{hook.config}[notify.apprise]\nurl_env = "APPRISE_URL"\n')
    roost.run("Done.")
    until(lambda: hook.taken["/hook"], "the other target's post")
    apprise = roost.fleet.outlets()[1]
    assert (apprise.state, apprise.waiting, apprise.failed) == ("failing", 1, 0) and "install" in apprise.error

    with Telegram() as telegram:
        refusal = roost.cli("notify", "add", "telegram", "--base-url", telegram.url, code=2).stderr
        assert "export TELEGRAM_BOT_TOKEN" in refusal and "roost-agents[secrets]" in refusal
        roost.env["TELEGRAM_BOT_TOKEN"] = Telegram.TOKEN
        pairing = roost.fleet.add_channel("telegram", base_url=telegram.url, agent=False)
        assert "will not survive a reboot" in pairing.warnings[0]
        telegram.write(1, pairing.code)
        assert roost.fleet.wait_for_pairing(pairing.id).is_owner
        telegram.sees("You are paired with Roost. Notifications")


@pytest.mark.parametrize(
    ("query", "text", "shown"),
    [
        ("format=html", "<b>x</b>", "&lt;b&gt;x&lt;/b&gt;"),
        ("format=markdown", "*x*", r"\*x\*"),
        ("", "@everyone <@123> me@example.com", "@\u200beveryone <@\u200b123> me@example.com"),
    ],
)
def test_text_stays_text(hook, query, text, shown):
    assert send(f"{hook.url.replace('http', 'json')}/{KEY}?{query}", "title", text) == ""
    assert received(hook)[0]["message"] == shown


def test_an_error_repeats_no_part_of_the_url(hook):
    url = f"{hook.url.replace('http', 'json')}/{KEY}"
    problem = send(f"{url}?method=hunter22", "title", "text")
    assert "does not accept the URL" in problem and "hunter22" not in problem.lower() and KEY not in problem
    hook.status = 500
    assert "500" in send(f"{url}?optional=yes", "title", "text")


@pytest.mark.limit("POST_S")
def test_a_service_that_never_answers_is_left_with_no_process_behind(monkeypatch):
    monkeypatch.setattr(limits, "POST_S", 0.5)
    notice = Notice(id="n1", cause="test", time=0, title="title", text="text")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"json://127.0.0.1:{silent.getsockname()[1]}/?rto=600"
        with pytest.raises(DeliveryError, match=r"more than 0\.5 s") as raised:
            asyncio.run(notifiers.apprise(notifiers.Notification(Target("apprise"), notice, url, None, {})))
    programs = (child.as_dict(["cmdline"])["cmdline"] or () for child in psutil.Process().children())
    assert not raised.value.final and not any("roost.channels.apprise_sender" in words for words in programs)
