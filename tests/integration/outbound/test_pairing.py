"""`roost notify add` for chat apps, against stand-ins on loopback."""

import json
import re
import signal
import tomllib

import psutil
import pytest

from chat_services import Slack, Telegram, leaks
from harness import PATIENCE_S, kill, until
from pseudo_terminal import Display
from roost import RoostError
from roost.core import limits
from roost.testing import call
from stored_secrets import use_stand_in_keyring

ME, FRIEND, STRANGER, GROUP = 111, 222, 999, -100500
WRONG = "pair-222222222222"
MINE = "# My fleet\nmax_running = 3  # a small machine\n"


@pytest.fixture
def telegram(roost):
    use_stand_in_keyring(roost)
    with Telegram() as service:
        yield service
    assert leaks(roost, Telegram.TOKEN.partition(":")[2]) == []


def add(roost, *arguments, tokens=""):
    """Start `roost notify add`, and give it with the first line that it prints."""
    process = roost.popen("notify", "add", *arguments)
    process.stdin.write(tokens)
    process.stdin.close()
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return process, line


def begin(roost, telegram, **options):
    tokens = {"TELEGRAM_BOT_TOKEN": Telegram.TOKEN}
    return roost.fleet.add_channel("telegram", tokens=tokens, base_url=telegram.url, **options)


def config(roost):
    return tomllib.loads((roost.home / "config.toml").read_text())


def test_from_a_token_to_an_owner_and_a_guest(roost, telegram):
    roost.configure(MINE)
    roost.model.script = lambda request: (
        call("exec", command="true") if (request.prompt, request.step) == ("act", 0) else f"Heard {request.prompt}"
    )
    process, _ = add(roost, "telegram", "--base-url", telegram.url, tokens=f" {Telegram.TOKEN}\r\n")
    link = next(line for line in process.stdout if "t.me" in line)
    code = re.search(r"https://t\.me/roost_bot\?start=([\w-]+) ", link)[1]
    telegram.write(STRANGER, "hello")
    telegram.write(STRANGER, WRONG)
    telegram.drained()
    assert (roost.home / "config.toml").read_text() == MINE and leaks(roost, code) == []

    telegram.write(ME, f"/start {code}")
    telegram.write(STRANGER, code)
    assert process.wait(PATIENCE_S) == 0
    assert process.stdout.read() == f"paired telegram:{ME} as the owner; assistant answers there\n"
    assert (roost.home / "config.toml").read_text() == (
        f'{MINE}\n[channels.telegram]\nbase_url = "{telegram.url}"\nagent = "assistant"\nallow = ["{ME}"]\n\n'
        f'[notify.telegram]\nchat = "telegram:{ME}"\non = ["needs_person", "failed", "cap"]\n'
    )
    assert telegram.sees("You are paired").chat == str(ME)
    assistant = roost.fleet.agent("assistant")
    assert assistant.spec["blueprint"].startswith("roost/assistant") and assistant.dir.startswith(str(roost.home))
    assert [secret.name for secret in roost.fleet.secrets()] == ["TELEGRAM_BOT_TOKEN"]

    # The channel is listening now, and the token is stored.
    process, line = add(roost, "telegram", "--json")
    telegram.write(FRIEND, f"Here: {(second := json.loads(line)['code']).upper()}.")
    guest = json.loads(process.stdout.readline())
    assert (guest["state"], guest["chat"], guest["is_owner"]) == ("paired", f"telegram:{FRIEND}", False)
    assert (
        config(roost)["channels"]["telegram"]["allow"] == [str(ME), str(FRIEND)] and len(config(roost)["notify"]) == 1
    )
    assert list(roost.fleet.agent("assistant").spec["owner_chats"]) == [f"telegram:{ME}"]
    first_polls = [fields for name, fields, _ in telegram.calls if name == "getUpdates" and not fields["timeout"]]
    assert len(first_polls) == 2  # the check of the token, and one listener ever since

    telegram.write(FRIEND, second)
    telegram.sees("a pairing code that does not count")
    earlier = {"message_id": 1, "from": {"id": ME}, "chat": {"id": ME}, "text": code}
    telegram.write(ME, "hello", reply_to_message=earlier)
    telegram.sees("hello")
    roost.wait(roost.fleet.send("assistant", "at the terminal").id)
    roost.fleet.send("assistant", "act")
    assert telegram.sees("assistant needs approval").chat == str(ME)
    assert not any("at the terminal" in text for text in telegram.texts()) and telegram.texts(STRANGER) == []
    assert leaks(roost, code, second, second.upper()) == []


def test_a_new_user_is_asked_for_the_token_and_then_for_a_model(roost, telegram):
    for name in ("ROOST_MODEL", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        del roost.env[name]
    roost.model.script = lambda request: call("list_dir", path=".") if "list_dir" in request.prompt else "Hello there."
    command = "notify", "add", "telegram", "--base-url", telegram.url
    assert "run `roost chat` once" in roost.cli(*command, input=Telegram.TOKEN, code=2).stderr
    roost.cli("secret", "rm", "TELEGRAM_BOT_TOKEN")

    screen = Display(roost, *command, size=(24, 200))
    answers = {"@BotFather": Telegram.TOKEN, "Provider": "openai", "Key for": roost.model.key, "Model [": "scripted"}
    for question, typed in answers.items():
        screen.expect(question)
        screen.type(f"{typed}\r")
    screen.expect("Ctrl-C cancels")
    telegram.write(ME, re.search(r"pair-\w+", screen.shown)[0])
    assert screen.finish() == 0 and Telegram.TOKEN.encode() not in screen.text
    telegram.write(ME, "hi")
    telegram.sees("Hello there.")


@pytest.mark.limit("PAIRING_S", "PAIRING_TRIES", "PAIRING_TRIES_IN_ALL")
def test_a_pairing_that_ends_badly_lets_no_one_in(roost, telegram):
    refusal = roost.cli("notify", "add", "telegram", "--base-url", telegram.url, input="1:a-wrong-token", code=1).stderr
    assert "check the bot's token" in refusal and "a-wrong-token" not in refusal
    assert "pipe in TELEGRAM_BOT_TOKEN" in roost.cli("notify", "add", "telegram", code=2).stderr
    assert "shows in `ps`" in roost.cli("notify", "add", "telegram", Telegram.TOKEN, code=2).stderr
    for options, problem in [({"agent": "nobody"}, "no agent 'nobody'"), ({"on": ["finish"]}, "did you mean")]:
        with pytest.raises(RoostError, match=problem):
            begin(roost, telegram, **options)
    assert (roost.fleet.secrets(), roost.fleet.agents()) == ([], [])

    process, line = add(roost, "telegram", "--base-url", telegram.url, "--no-agent", "--json", tokens=Telegram.TOKEN)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 130
    telegram.write(ME, json.loads(line)["code"])

    replaced, in_a_group = begin(roost, telegram, agent=False), begin(roost, telegram, agent=False)
    assert roost.fleet.wait_for_pairing(replaced.id).state == "cancelled"
    telegram.write(ME, replaced.code)
    telegram.write(ME, in_a_group.code, chat=GROUP)
    assert "sent in a group" in roost.fleet.wait_for_pairing(in_a_group.id).error

    guessed = begin(roost, telegram, agent=False)
    for text in [*[WRONG] * limits.PAIRING_TRIES, guessed.code]:
        telegram.write(STRANGER, text)
    for sender in range(1000, 1000 + limits.PAIRING_TRIES_IN_ALL - limits.PAIRING_TRIES):
        telegram.write(sender, WRONG)
    assert "too many wrong codes" in roost.fleet.wait_for_pairing(guessed.id).error

    late = begin(roost, telegram, agent=False)
    roost.kill_supervisor()
    records = json.loads((file := roost.home / "run/pairings.json").read_text())
    records[late.id]["pairing"]["expires_at"] -= limits.PAIRING_S
    file.write_text(json.dumps(records))
    telegram.write(ME, late.code)
    assert roost.fleet.wait_for_pairing(late.id).state == "expired"
    assert not (roost.home / "config.toml").exists() and (roost.fleet.agents(), telegram.shown) == ([], [])


def test_a_pairing_survives_a_kill_before_and_after_its_code_arrives(roost, telegram):
    pairing = begin(roost, telegram)
    roost.kill_supervisor()
    roost.env["ROOST_PAUSE_AT"] = "before:agent.changed:1"  # the config has the person, but the agent has no owner
    roost.fleet.up()
    supervisor = psutil.Process(roost.fleet.status().pid)
    telegram.write(ME, pairing.code)
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED, "the supervisor to reach the point")
    kill(supervisor.pid)
    del roost.env["ROOST_PAUSE_AT"]

    paired = roost.fleet.wait_for_pairing(pairing.id)
    assert (paired.state, paired.is_owner, paired.warnings) == ("paired", True, ())
    assert list(roost.fleet.agent("assistant").spec["owner_chats"]) == [f"telegram:{ME}"]
    telegram.drained()  # the code has come a second time, and now from someone who is allowed
    until(lambda: not any(outlet.waiting for outlet in roost.fleet.outlets()), "the outbox to empty")
    assert [text.partition(".")[0] for text in telegram.texts()] == ["You are paired with Roost"]
    assert roost.events("message.queued") == [] and config(roost)["channels"]["telegram"]["allow"] == [str(ME)]


def test_slack_with_no_keyring_for_an_agent_that_has_an_owner(roost):
    roost.env |= {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring", "ROOST_PASSWORD": "a dummy password"}
    roost.fleet.create("bot", owner_chats=["telegram:1"])
    with Slack() as slack:
        flags = "slack", "--name", "work", "--base-url", f"{slack.url}/api", "--agent", "bot", "--json"
        refusal = roost.cli("notify", "add", *flags, input=f"{Slack.BOT_TOKEN}\nxapp-a-wrong-token\n", code=1)
        assert "invalid_auth" in refusal.stderr and roost.fleet.secrets() == []
        process, line = add(roost, *flags, tokens=f"{Slack.BOT_TOKEN}\n{Slack.APP_TOKEN}\n")
        assert "locked after a reboot" in json.loads(line)["warnings"][0]
        slack.write("UME", json.loads(line)["code"])
        assert json.loads(process.stdout.readline())["is_owner"] is False and "notify" not in config(roost)
        assert slack.sees("Write here to talk to bot").chat == "D1"

        again = roost.fleet.add_channel("slack", name="work", owner=True)
        slack.write("UME", again.code)
        assert roost.fleet.wait_for_pairing(again.id).is_owner
        assert list(roost.fleet.agent("bot").spec["owner_chats"]) == ["telegram:1", "work:D1"]
        assert config(roost)["notify"]["work"]["chat"] == "work:D1"

        as_a_guest = roost.fleet.add_channel("slack", name="work", owner=False)
        slack.write("UME", as_a_guest.code)
        assert roost.fleet.wait_for_pairing(as_a_guest.id).state == "paired" and not config(roost).get("notify")
    assert list(roost.fleet.agent("bot").spec["owner_chats"]) == ["telegram:1"]
    work = config(roost)["channels"]["work"]
    assert (work["allow"], work["app_token_env"]) == (["UME"], "SLACK_APP_TOKEN_WORK")
    assert leaks(roost, Slack.BOT_TOKEN, Slack.APP_TOKEN) == []
