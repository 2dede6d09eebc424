"""The retry policy, rate limits, and where keys go and do not go."""

import threading
import time

import psutil
import pytest

from harness import alive, kill, until
from roost.testing import Cut, HttpError, Reply, ScriptedModel, call
from stored_secrets import files_with

NO_KEYS = {"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None}
AT_ONCE = {"retry-after-ms": "1"}


def test_a_cut_stream_is_retried_and_none_of_it_is_kept(roost, api):
    partial = Reply("Half a", [call("exec", command="touch x")])
    cuts = {how: Cut(partial, how) for how in ("close", "drop", "error")}
    roost.model.script = lambda request: cuts.pop(request.prompt, "Whole.")
    receipts = [roost.spawn(name=how, text=how) for how in list(cuts)]
    assert [(r.status, r.reply) for r in roost.fleet.wait(*(r.id for r in receipts))] == [("ok", "Whole.")] * 3
    assert len(roost.events("model.retried")) == 3
    assert not (roost.work / "x").exists()


def test_a_refusal_is_not_retried(roost):
    roost.model.script = [HttpError(404, "The model `nope` does not exist", "model_not_found")]
    done = roost.cli("run", "go", "--model", "openai:nope", code=1)
    assert "does not know this model" in done.stderr
    assert len(done.stderr.splitlines()) == len(roost.model.requests) == 1


def test_retry_after_holds_back_every_agent_on_the_key(roost):
    times = []

    def script(request):
        times.append(time.monotonic())
        return HttpError(429, headers={"Retry-After": "2"}) if len(times) == 1 else "Done."

    roost.model.script = script
    roost.spawn()
    until(lambda: roost.events("model.retried"))
    roost.spawn(name="b")
    assert [receipt.status for receipt in roost.fleet.wait("a", "b")] == ["ok", "ok"]
    assert len(times) == 3
    assert min(times[1:]) - times[0] >= 2


def test_a_long_rate_limit_parks_the_turn_which_resumes_by_itself(roost):
    roost.model.inject(HttpError(429, headers={"Retry-After": "12"}))
    receipt = roost.spawn("Done.")
    until(lambda: roost.events("message.blocked"))
    roost.kill_supervisor()
    agent = roost.fleet.agent("a")
    assert (agent.state, agent.reason) == ("blocked", "external_wait")
    assert "rate limit" in agent.waiting_on
    assert roost.fleet.status().running == 0
    assert roost.cli("wait", receipt.id).stdout == "Done.\n"
    (blocked,), (resumed,) = roost.events("message.blocked"), roost.events("message.resumed")
    assert resumed.time >= blocked.data["until"] > blocked.time + 10


def test_a_missing_key_blocks_until_any_command_brings_one(roost):
    done = roost.cli("run", "go", "--name", "a", env=NO_KEYS, code=3)
    assert "export OPENAI_API_KEY" in done.stderr
    agent = roost.json("show", "a", env=NO_KEYS)
    assert (agent["state"], agent["reason"]) == ("blocked", "authentication")
    assert not roost.model.requests
    roost.cli("ls")
    assert roost.cli("wait", "a", env=NO_KEYS).stdout == "Done.\n"


def test_a_refused_key_blocks_and_is_not_echoed(roost):
    wrong = {"OPENAI_API_KEY": "sk-wrong-dummy-key", "ANTHROPIC_API_KEY": None}
    done = roost.cli("run", "go", "--name", "a", env=wrong, code=3)
    assert "refused the key" in done.stderr
    assert "sk-wrong" not in done.stderr + roost.cli("events", "--json", env=wrong).stdout
    assert len(roost.model.requests) == 1

    roost.model.key = "sk-wrong-dummy-key"  # as when the account has been mended
    roost.cli("start", "a", env=wrong)
    assert roost.cli("wait", "a", env=wrong).stdout == "Done.\n"


def test_a_request_that_is_forbidden_fails_alone(roost):
    roost.model.inject(HttpError(403, "Your input was flagged by moderation"))
    flagged = roost.run("Done.")
    assert flagged.status == "failed"
    assert "flagged by moderation" in flagged.error
    assert roost.run(name="b").status == "ok"


@pytest.mark.parametrize("refusal", [HttpError(401), HttpError(403, "The API key has expired")], ids=["401", "403"])
@pytest.mark.parametrize("command", [("run", "go"), ("send", "idle", "go", "--wait")], ids=["run", "send"])
def test_any_new_message_gives_a_refused_key_another_try(roost, refusal, command):
    roost.cli("create", "idle")
    roost.model.inject(refusal)
    assert "roost start NAME" in roost.cli("run", "go", "--name", "a", code=3).stderr
    assert roost.cli(*command).stdout == "Done.\n"
    assert roost.wait("a").status == "ok"


def test_setting_the_model_rescues_a_message_that_waits_for_a_key(roost):
    provider = f'[providers.work]\nbase_url = "{roost.model.url}/v1"\n'
    roost.configure(provider)
    assert "set the agent's model again" in roost.cli("run", "go", "--name", "a", "--model", "work:m", code=3).stderr
    roost.configure(provider + 'api_key_env = "OPENAI_API_KEY"')
    roost.cli("set", "a", "--model", "work:m", "--max-tokens", 7)
    assert roost.cli("wait", "a").stdout == "Done.\n"
    assert "max_tokens" not in roost.model.requests[-1].body


def test_a_turn_with_a_call_under_way_moves_to_the_provider_that_has_a_key(roost):
    gated = call("exec", command="echo $$ > pid; until [ -e go ]; do sleep 0.02; done; echo finished")
    receipt = roost.spawn(Reply(calls=[call("list_dir"), gated], thinking="secret plan"), "Done.")
    roost.pid_in("pid")
    roost.kill_supervisor()
    del roost.env["OPENAI_API_KEY"]
    assert roost.wait(receipt.id).reason == "authentication"
    (roost.work / "go").touch()
    roost.cli("set", "a", "--model", "anthropic:other")
    assert roost.wait(receipt.id).status == "ok"
    request = roost.model.requests[-1]
    assert (request.api, request.results[1]) == ("anthropic", "finished\n[exit code 0]")
    assert "secret plan" not in str(request.body)

    roost.model.script = ["Again."]
    roost.cli("set", "a", "--model", "anthropic:third")
    assert roost.cli("send", "a", "again", "--wait").stdout == "Again.\n"
    models = [event.data["model"] for event in roost.events("epoch.started")]
    assert models == ["openai:scripted", "anthropic:other", "anthropic:third"]


def test_a_key_goes_only_to_the_base_url_that_it_came_with(roost):
    roost.cli("run", "go", "--name", "first")
    with ScriptedModel(["From the other."], key="sk-other-dummy-key") as other:
        elsewhere = {"OPENAI_BASE_URL": f"{other.url}/v1", **NO_KEYS}
        roost.cli("run", "go", "--name", "second", env=elsewhere, code=3)
        assert not other.requests
        assert roost.cli("wait", "second", env=other.environ).stdout == "From the other.\n"
        # Whoever sends, an agent keeps its creator's server.
        assert roost.cli("send", "first", "again", "--wait", env=other.environ).stdout == "Done.\n"
        assert {request.headers["authorization"] for request in other.requests} == {f"Bearer {other.key}"}
        roost.model.inject(HttpError(307, headers={"Location": f"{other.url}/v1/chat/completions"}))
        roost.cli("send", "first", "again", "--wait", code=1)
        assert len(other.requests) == 1
    assert {request.headers["authorization"] for request in roost.model.requests} == {f"Bearer {roost.model.key}"}


def test_an_agent_keeps_using_its_creators_key(roost):
    roost.cli("create", "a")
    roost.cli("send", "a", "go", "--wait", env={"OPENAI_API_KEY": "sk-someone-elses-key"})
    assert len(roost.model.requests) == 1


def test_restart_hands_the_keys_over(roost):
    roost.cli("create", "a")
    before = roost.json("status")["pid"]
    assert roost.json("restart", env=NO_KEYS)["pid"] != before
    assert roost.cli("send", "a", "go", "--wait", env=NO_KEYS).stdout == "Done.\n"


def test_the_model_comes_from_the_flag_the_variable_the_config_or_the_key(roost):
    def chosen(*flags, **env):
        return roost.json("create", f"a{len(roost.fleet.agents())}", *flags, env=env)["model"]

    assert chosen(ROOST_MODEL=None).startswith("anthropic:")
    assert chosen(ROOST_MODEL=None, ANTHROPIC_API_KEY=None).startswith("openai:")
    roost.configure('model = "ollama:configured"')
    assert chosen(ROOST_MODEL=None) == "ollama:configured"
    assert chosen() == "openai:scripted"
    assert chosen("--model", "ollama:qwen3:8b") == "ollama:qwen3:8b"


@pytest.mark.cold_start  # it reads the supervisor's environment
def test_no_key_reaches_a_tool_or_a_file_in_the_home(roost):
    key = roost.model.key
    roost.env["UNRELATED_TOKEN"] = "also-not-for-tools"
    (roost.work / ".env").write_text(f"OPENAI_API_KEY={key}\n")
    hold = threading.Event()
    flood = call("exec", command="seq 20000; cat .env; seq 20000")
    calls = [call("exec", command="env"), call("read_file", path=".env"), flood]
    receipt = roost.spawn(Reply(calls=calls), Reply("Done.", hold=hold), text=f"my key is {key}", env={"MINE": "yes"})
    until(lambda: len(roost.model.requests) == 2)
    for pid in (roost.fleet.status().pid, roost.fleet.agent("a").worker_pid):
        assert key not in str(psutil.Process(pid).environ()) + str(psutil.Process(pid).cmdline())
    hold.set()
    assert roost.wait(receipt.id).status == "ok"
    assert "provider key" in roost.cli("set", "a", "--env", f"K={key}", code=2).stderr

    environment, dotenv, _ = roost.model.requests[-1].results
    assert "MINE=yes" in environment
    assert f"PATH={roost.env['PATH']}" in environment
    assert "API_KEY" not in environment
    assert dotenv == "OPENAI_API_KEY=[key hidden]\n"
    files = [path for path in roost.home.rglob("*") if path.is_file()]
    assert any(path.parent.name == "outputs" for path in files)
    for path in files:
        assert key.encode() not in path.read_bytes(), path
        assert b"also-not-for-tools" not in path.read_bytes(), path


def files_with_the_key(roost):
    return files_with(roost.model.key, roost.home)


def print_the_key(roost):
    """Starts a command that writes the key in a long output, and ends once there is a file named `go`."""
    (roost.work / ".env").write_text(f"KEY={roost.model.key}\n")
    command = "cat .env; seq 50000; echo $$ > pid; until [ -e go ]; do sleep 0.02; done"
    receipt = roost.spawn(call("exec", command=command), "Done.")
    roost.pid_in("pid")
    return receipt


@pytest.mark.parametrize("how", ["cancel", "stop", "down", "kill"])
def test_the_output_of_a_command_that_is_cut_short_leaves_no_key_behind(roost, how):
    receipt = print_the_key(roost)
    if how == "kill":
        kill(roost.fleet.agent("a").worker_pid)
        assert roost.wait(receipt.id).status == "ok"
    else:
        roost.cli(how, *([] if how == "down" else ["a"]))
    assert not alive(roost.pid_in("pid"))
    assert files_with_the_key(roost) == []


@pytest.mark.parametrize("then", ["key", "cancel", "stop", "kill"])
def test_a_result_is_not_collected_while_its_key_could_not_be_masked(roost, then):
    receipt = print_the_key(roost)
    worker = roost.fleet.agent("a").worker_pid
    roost.kill_supervisor()
    (roost.work / "go").touch()
    until(lambda: files_with_the_key(roost), "the worker to save the output")
    assert roost.json("wait", "a", env=NO_KEYS, code=3)[0]["reason"] == "authentication"
    assert "tool.finished" not in roost.cli("events", "--json", env=NO_KEYS).stdout
    if then in ("cancel", "stop"):
        roost.cli(then, "a", env=NO_KEYS)
    else:
        if then == "kill":
            kill(worker)
        assert roost.wait(receipt.id).status == "ok"
        assert roost.model.requests[-1].results[0].startswith("KEY=[key hidden]" if then == "key" else "This call was")
    assert files_with_the_key(roost) == []


def test_a_masked_key_is_not_written_over_the_real_one(roost):
    (roost.work / ".env").write_text(f"KEY={roost.model.key}\nDEBUG=0\n")
    (roost.work / "manual").write_text("Keys show as [key hidden].")
    calls = [
        call("write_file", path=".env", content="KEY=[key hidden]\nDEBUG=1\n"),
        call("edit_file", path=".env", old_text="DEBUG=0", new_text="OTHER=[key hidden]"),
        call("edit_file", path=".env", old_text="DEBUG=0", new_text="DEBUG=1"),
        call("write_file", path="manual", content="A key shows as [key hidden]."),
    ]
    written, edited, _, _ = roost.results(Reply(calls=calls))
    assert "around that line" in written
    assert "around that line" in edited
    assert (roost.work / ".env").read_text() == f"KEY={roost.model.key}\nDEBUG=1\n"
    assert (roost.work / "manual").read_text() == "A key shows as [key hidden]."
