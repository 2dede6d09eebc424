"""Setting up a model: the questions of a first `roost chat`, and `set_default_model`."""

import tomllib

import pytest

from pseudo_terminal import Display
from roost import RoostError
from roost.testing import HttpError, call
from stored_secrets import files_with, use_stand_in_keyring

CTRL_D = "\x04"
WRONG = "sk-wrong-0123456789"


@pytest.fixture
def new_user(roost):
    """Nothing is exported but the address of the scripted server, so that no call can go elsewhere."""
    for name in ("ROOST_MODEL", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        del roost.env[name]
    roost.model.script = lambda request: call("list_dir", path=".") if "list_dir" in request.prompt else "Hello there."
    return roost


def answer(screen, *pairs):
    for question, typed in pairs:
        times = screen.asked[question] = screen.asked.get(question, 0) + 1
        screen.expect(question, times)
        screen.type(f"{typed}\r")


def start(roost):
    screen = Display(roost, "chat", size=(24, 200))
    screen.asked = {}
    return screen


def say_hello_and_leave(screen):
    screen.expect("/help lists")
    screen.expect(" · ")
    times = screen.shown.count("Hello there.") + 1
    screen.type("hi\r")
    screen.expect("Hello there.", times)
    screen.type(CTRL_D)
    assert screen.finish() == 0


def reboot(roost):
    roost.fleet.down()
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        del roost.env[name]


def config_of(roost):
    return tomllib.loads((roost.home / "config.toml").read_text())


def test_a_wrong_key_and_then_the_right_one(new_user):
    roost = new_user
    use_stand_in_keyring(roost)
    assert "no model is chosen; export a key" in roost.cli("chat", input="hi\n", code=2).stderr
    roost.configure("# mine\n[web]\nallow_private = true\n")
    screen = start(roost)
    answer(screen, ("Provider", "nobody"), ("Provider", "OpenAI"), ("(hidden)", WRONG), ("Model [", "scripted"))
    screen.expect("refused the key")
    assert roost.fleet.secrets() == [] and "model" not in config_of(roost)
    answer(screen, ("Provider [openai]", ""), ("(hidden)", f" {roost.model.key} "), ("Model [", "scripted"))
    say_hello_and_leave(screen)
    assert WRONG.encode() not in screen.text and roost.model.key.encode() not in screen.text
    assert files_with(WRONG, roost.home, roost.outside) == files_with(roost.model.key, roost.home) == []
    assert "# mine" in (roost.home / "config.toml").read_text()
    assert config_of(roost)["providers"] == {"openai": {"base_url": f"{roost.model.url}/v1"}}

    reboot(roost)
    assert roost.cli("chat", input="hi\n").stdout == "Hello there.\n"
    assert "is not set here" not in roost.cli("doctor").stdout
    assert roost.cli("run", "hi").stdout == "Hello there.\n"


def test_without_a_keyring_a_password_opens_the_key(new_user):
    roost = new_user
    roost.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    screen = start(roost)
    answer(screen, ("Provider", "anthropic"), ("(hidden)", roost.model.key), ("Model [", "scripted"))
    answer(screen, ("New password", "open sesame 1"), ("The same again", "open sesame 1"))
    say_hello_and_leave(screen)
    assert config_of(roost)["providers"]["anthropic"]["base_url"] == roost.model.url

    reboot(roost)
    screen = start(roost)
    answer(screen, ("Password of", "not that one"), ("Password of", "open sesame 1"))
    say_hello_and_leave(screen)
    assert "password is wrong" in screen.shown


def test_the_password_is_asked_for_whatever_is_locked(roost):
    """A bot's token is not the agent's, yet no reminder reaches the phone without it."""
    roost.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    roost.fleet.set_secret("TELEGRAM_BOT_TOKEN", WRONG, password="open sesame 1")
    roost.fleet.down()
    for typed, state in (("", "locked"), ("open sesame 1", "ready")):
        screen = start(roost)
        answer(screen, ("Password of", typed))
        screen.expect("/help lists")
        assert [secret.state for secret in roost.fleet.secrets()] == [state]


def test_without_the_extra_only_a_local_server_can_be_set_up(new_user, tmp_path):
    roost = new_user
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['keyring'] = None\n")
    roost.env["PYTHONPATH"] = str(tmp_path)
    screen = start(roost)
    answer(screen, ("Provider", "openai"))
    assert screen.finish() == 2
    assert "install it with" in screen.shown and "(hidden)" not in screen.shown

    roost.model.key = ""
    screen = start(roost)
    answer(screen, ("Provider", "ollama"), ("Address [", f"{roost.model.url}/v1"), ("Model:", "qwen3:8b"))
    say_hello_and_leave(screen)
    assert config_of(roost) == {
        "model": "ollama:qwen3:8b",
        "providers": {"ollama": {"base_url": f"{roost.model.url}/v1"}},
    }


def test_what_is_not_proved_is_not_stored(new_user):
    roost = new_user
    use_stand_in_keyring(roost)

    def refusal(model, **options):
        with pytest.raises(RoostError) as raised:
            roost.fleet.set_default_model(model, **options)
        assert roost.fleet.secrets() == [] and not (roost.home / "config.toml").exists()
        return raised.value.message

    for key in ("openrouter", "export KEY=sk-1", "sk-\u200b0123456789"):
        assert "does not look like a key" in refusal("openai:scripted", key=key)
    assert "takes no key" in refusal("ollama:m", key=WRONG, base_url=roost.model.url)
    assert "unknown provider" in refusal("opnai:m", key=WRONG)
    assert "names another address" in refusal("openai:m", key=WRONG, base_url=roost.model.url)
    assert roost.model.requests == []

    roost.model.inject(HttpError(404, "no such model"), "I have no tools.")
    assert "no such model" in refusal("openai:scripted", key=roost.model.key)
    assert "did not call the tool" in refusal("openai:scripted", key=roost.model.key)
    assert "refused the key" in refusal("openai:scripted", key=WRONG), "though the key before it is still held"
