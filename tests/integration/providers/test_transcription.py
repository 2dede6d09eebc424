"""Audio that comes with a message is transcribed once, is paid for, and never costs the message."""

import threading

import pytest

from harness import FAKE_ACP, until
from roost.core.environ import KEY_MASK
from roost.testing import Reply, call
from transcriptions import KEY, USD_PER_MINUTE, Transcriptions, refusal, write_wav

KEYED = 'api_key_env = "EARS_KEY"\nheaders = {x-team = "blue"}'
PRICED = f"usd_per_minute = {USD_PER_MINUTE}"
FREE_MODEL = '[prices."openai:scripted"]\ninput = 0\noutput = 0\n'


@pytest.fixture
def server(roost):
    with Transcriptions() as running:
        roost.env["EARS_KEY"] = KEY
        roost.configure(running.config(provider=KEYED, table=PRICED) + FREE_MODEL)
        yield running


@pytest.fixture
def memo(roost):
    return write_wav(roost.outside / "memo.opus")  # a name that OpenAI refuses


def test_it_is_done_once_through_an_approval_and_a_kill_and_is_masked_and_counted(roost, server, memo):
    server.text = f"Buy oat milk. {KEY}\x1b[2J"
    receipt = roost.run(call("exec", command="true"), "Done.", attach=[memo, memo], approval="ask")
    roost.kill_supervisor()
    roost.fleet.approve(receipt.request)
    receipt = roost.wait(receipt.id)
    assert (receipt.status, receipt.warnings, receipt.estimated_usd) == ("ok", [], 0)
    assert roost.model.requests[-1].prompt.count(f"-memo.opus:]\nBuy oat milk. {KEY_MASK}\\x1b[2J") == 1
    (sent,) = server.calls
    assert (sent.name, sent.headers["x-team"]) == ("audio.wav", "blue")
    assert receipt.cost_usd == roost.json("cost")[0]["cost_usd"] == pytest.approx(server.usd) == pytest.approx(0.03)
    assert KEY not in str(roost.events())
    assert "Buy oat milk." in roost.cli("search", "oat").stdout
    roost.model.script = ["Done."]
    roost.fleet.fork("a", name="fork")
    roost.wait(roost.fleet.send("fork", "and?").id)
    assert "Buy oat milk." in str(roost.model.requests[-1].body) and len(server.calls) == 1

    # Audio that was meant to steer gets a turn of its own, since only a turn's start transcribes.
    hold = threading.Event()
    roost.model.script = lambda request: Reply("Done.", hold=hold)
    roost.fleet.send("a", "slow")
    until(lambda: roost.model.requests[-1].prompt == "slow", "the turn to begin")
    steering = roost.fleet.send("a", "and this", attach=[memo], steer=True)
    hold.set()
    assert roost.wait(steering.id).status == "ok" and "Buy oat milk." in roost.model.requests[-1].prompt


def test_a_call_that_a_kill_or_a_cancellation_cuts_off_is_counted(roost, server, memo):
    server.answer.clear()
    message = roost.spawn("Done.", attach=[memo]).id
    until(lambda: server.billed_seconds == 3, "the first call")
    assert roost.fleet.agent("a").activity == "transcribing memo.opus"
    roost.kill_supervisor()
    roost.fleet.up()
    until(lambda: server.billed_seconds == 6, "the second call")
    server.answer.set()
    receipt = roost.wait(message)
    assert (receipt.status, receipt.cost_usd, receipt.estimated_usd) == ("ok", *map(pytest.approx, (0.06, 0.03)))
    assert len(roost.events("message.transcribed")) == 1

    server.answer.clear()
    message = roost.fleet.send("a", "again", attach=[memo]).id
    until(lambda: server.billed_seconds == 9, "the third call")
    roost.fleet.cancel(message)
    until(lambda: roost.fleet.agent("a").cost_usd == pytest.approx(server.usd), "the cut call to be counted")


def test_trouble_is_explained_and_the_turn_goes_on(roost, server, memo):
    def errors(*files, calls):
        before = len(server.calls)
        receipt = roost.wait(roost.fleet.send("a", "listen", attach=files, create={}).id)
        found = [event.data["error"] for event in roost.events("message.transcribed") if event.message == receipt.id]
        assert (receipt.status, len(server.calls) - before) == ("ok", calls)
        for error in filter(None, found):
            assert error in roost.model.requests[-1].prompt and error in "".join(receipt.warnings)
        return " | ".join(map(str, found))

    roost.model.script = ["Done."]
    files = {"empty.ogg": b"", "text.mp3": b"words", "old.amr": b"#!AMR\n", "film.mp4": b"\0\0\0\x18ftypisom"}
    for name, data in files.items():
        (roost.outside / name).write_bytes(data)
    empty, text, old, fine = errors(*(roost.outside / name for name in files), memo, calls=3).split(" | ")
    assert "is empty" in empty and "corrupted" in text and "as MP3, M4A, Ogg or WAV" in old and fine == "None"
    server.faults.append(refusal(413, "too much"))
    assert "shorter parts" in errors(memo, calls=1)
    server.faults.append(refusal(503, "busy"))
    assert errors(memo, calls=2) == "None"
    server.faults.extend([refusal(500, "down")] * 3)
    assert errors(memo, write_wav(roost.outside / "other.wav", 1), calls=3).count("send it again later") == 2
    server.key = "another"
    assert f"refused the key (HTTP 401: Incorrect API key provided: Bearer {KEY_MASK})" in errors(memo, calls=1)
    server.key = KEY
    assert errors(memo, calls=1) == "None"
    assert roost.fleet.agent("a").cost_usd == pytest.approx(server.usd)

    roost.configure(server.config("whisper-9", provider=KEYED))
    assert "check model under [transcription]" in errors(memo, calls=1)
    roost.configure(server.config(provider='api_key_env = "UNSET_KEY"'))
    assert "export UNSET_KEY" in errors(memo, calls=0)
    roost.configure(server.config(table="timeout = 0.2"))
    server.answer.clear()
    assert "raise timeout" in errors(memo, calls=1)
    roost.configure("")
    assert "no transcriber is set up" in errors(memo, calls=0)
    assert "warning: memo.opus was not transcribed" in roost.cli("send", "a", "hi", "--attach", memo, "--wait").stderr


def test_a_price_is_known_free_or_unknown_and_a_cap_holds(roost, server, memo):
    long = write_wav(roost.outside / "long.wav", 20)
    receipt = roost.run("Done.", attach=[long, memo], budget_usd=0.1)
    (warning,) = receipt.warnings
    assert "long.wav" in warning and "could cost $0.2" in warning and "send the audio again" in warning
    assert (receipt.status, receipt.cost_usd, len(server.calls)) == ("ok", pytest.approx(0.03), 1)

    roost.configure(server.config(provider=KEYED) + FREE_MODEL)
    assert "set usd_per_minute" in roost.run(name="capped", attach=[memo], budget_usd=1).warnings[0]
    assert len(server.calls) == 1
    assert roost.run(name="unpriced", attach=[memo]).cost_usd is None

    by_token = '[prices."ears:gpt-4o-transcribe"]\ninput = 100\noutput = 1000\n'
    roost.configure(server.config("gpt-4o-transcribe", provider=KEYED) + by_token + FREE_MODEL)
    assert roost.run(name="by-token", attach=[memo]).cost_usd == pytest.approx(0.01)

    roost.configure(server.config("whisper-large-v3-turbo", provider=KEYED, table=PRICED) + FREE_MODEL)
    receipt = roost.run(name="unreported", attach=[memo])
    assert receipt.cost_usd == receipt.estimated_usd == pytest.approx(0.03)

    roost.configure(server.config() + FREE_MODEL)
    receipt = roost.run(name="local", attach=[memo], budget_usd=0.001)
    assert (receipt.cost_usd, receipt.warnings) == (0, [])
    assert "authorization" not in server.calls[-1].headers


def test_a_program_that_reads_prose_gets_the_words_and_a_shell_costs_nothing(roost, server, memo):
    server.text = "say I heard you"
    receipt = roost.run(kind="acp", program=" ".join(FAKE_ACP), attach=[memo])
    assert (receipt.reply, receipt.cost_usd) == ("I heard you", pytest.approx(0.25 + server.usd))
    receipt = roost.run(name="shell", text="echo mine", kind="terminal", program="sh", attach=[memo])
    assert (receipt.reply, len(server.calls)) == ("mine", 1)
