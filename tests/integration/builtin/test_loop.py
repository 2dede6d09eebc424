"""The built-in agent's turn, in every wire format where that matters."""

import json
import subprocess
import sys
import threading
from itertools import pairwise

import pytest

from harness import alive, until
from roost.testing import HttpError, Reply, ToolCall, call


def test_run_makes_a_failing_test_pass(roost, api):
    (roost.work / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (roost.work / "test_calc.py").write_text("from calc import add\nassert add(2, 3) == 5\n")
    subprocess.run(["git", "init", "-q"], cwd=roost.work, env=roost.env, check=True)
    test = call("exec", command="python -B test_calc.py")
    fix = call("edit_file", path="calc.py", old_text="a - b", new_text="a + b")
    look = Reply("Looking.", [call("grep", pattern="def add"), call("read_file", path="calc.py")], thinking="Hm.")
    roost.model.script = [test, look, fix, test, "Fixed it."]

    done = roost.cli("run", "make the failing test pass", "--allow", "exec(python *)")

    assert (done.stdout, done.stderr) == ("Fixed it.\n", "")
    failed, found, source, _, passed = roost.model.requests[-1].results
    assert failed.endswith("AssertionError\n[exit code 1]")
    assert (found, source) == ("calc.py:1:def add(a, b):", "def add(a, b):\n    return a - b\n")
    assert passed == "[exit code 0]"
    assert subprocess.run([sys.executable, "-B", "test_calc.py"], cwd=roost.work).returncode == 0
    (agent,) = roost.json("ls")
    assert agent["name"].startswith("make-the-failing-test-")
    assert (agent["state"], agent["outcome"], agent["input_tokens"], agent["output_tokens"]) == ("done", "ok", 500, 100)
    assert {request.api for request in roost.model.requests} == {api}


def test_each_request_begins_with_the_last_until_the_spec_changes(roost, api):
    roost.run(Reply(calls=[call("list_dir")], thinking="secret plan"), "One.")
    roost.kill_supervisor()
    roost.wait(roost.fleet.send("a", "again").id)
    field = "input" if api == "openai-responses" else "messages"
    bodies = [request.body for request in roost.model.requests]
    for earlier, later in zip(bodies, bodies[1:], strict=False):  # noqa: RUF007
        assert json.dumps({**later, field: later[field][: len(earlier[field])]}) == json.dumps(earlier)
    assert "secret plan" in json.dumps(bodies[-1])

    roost.fleet.update("a", system_prompt="Be brief.")
    roost.wait(roost.fleet.send("a", "once more").id)
    first_of_epoch = json.dumps(roost.model.requests[4].body)
    assert "Be brief." in first_of_epoch
    assert "One." in first_of_epoch
    assert "secret plan" not in first_of_epoch


def test_a_conversation_moves_between_providers(roost):
    roost.run(Reply(calls=[call("list_dir"), call("list_dir", path="/")], thinking="Hm."), "Done.")
    roost.cli("set", "a", "--model", "anthropic:other")
    assert roost.cli("send", "a", "again", "--wait").stdout == "Done.\n"
    assert (roost.model.requests[-1].api, roost.model.requests[-1].body["model"]) == ("anthropic", "other")


def test_bad_calls_go_back_to_the_model_as_the_exact_error(roost, api):
    calls = [
        ToolCall("exec", '{"command": "touch x'),
        ToolCall("exec", "[" * 5000),
        call("exec", cmd="touch x"),
        call("read_file"),
        call("read_file", path=7),
        call("read_file", path="a\0b"),
        call("raed_file", path="x"),
        call("write_file", path="x", content="y"),
    ]
    results = roost.results(Reply(calls=calls), tools=["exec", "read_file"])
    expected = ["truncated", "Expected `object`", "unknown field `cmd`", "missing required field `path`"]
    expected += ["Expected `str`, got `int`", "null", "did you mean 'read_file'", "no tool 'write_file'"]
    for result, words in zip(results, expected, strict=True):
        assert words in result
    assert not list(roost.work.iterdir())
    assert roost.fleet.agent("a").worker_pid is None


def test_a_reply_that_was_cut_or_refused_is_never_ok_and_runs_nothing(roost, api):
    touch = call("exec", command="touch x")
    (result,) = roost.results(Reply(calls=[touch], stop="length"))
    assert "Not run" in result
    cut = roost.run(Reply("The first half", stop="length"), name="b")
    assert (cut.status, cut.reply) == ("limit", "The first half")
    assert roost.run(Reply("No.", [touch], stop="refusal"), name="c").status == "failed"
    assert not list(roost.work.iterdir())


@pytest.mark.parametrize(
    ("last", "ending"), [("It fails.", ("ok", "It fails.")), ("", ("failed", "It should pass."))], ids=["once", "twice"]
)
def test_an_empty_reply_earns_one_nudge_and_is_never_ok(roost, api, last, ending):
    steps = [Reply("It should pass.", [call("exec", command="exit 1")]), Reply(thinking="Hm."), Reply(last), "Next."]
    roost.model.script = lambda request: steps.pop(0)
    receipt = roost.run()
    assert (receipt.status, receipt.reply) == ending
    assert "reply was empty" in roost.model.requests[2].prompt

    assert roost.wait(roost.fleet.send("a", "again").id).reply == "Next."
    histories = [request.body["input" if api == "openai-responses" else "messages"] for request in roost.model.requests]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(histories))
    roles = [item.get("role") for item in histories[-1]]
    assert not {("user", "user"), ("tool", "user"), ("assistant", "assistant")} & set(pairwise(roles))


def test_think_blocks_stay_out_of_the_stream_and_the_reply(roost):
    hold = threading.Event()
    roost.fleet.create("a")
    roost.model.script = [Reply("<think>\nI wonder\n</think>\n\nUse a `<think>` tag.", hold=hold)]
    events = roost.fleet.events("a", follow=True, deltas=True)
    next(events)
    receipt = roost.fleet.send("a", "go")
    streamed = ""
    while not streamed.endswith("tag."):
        if (event := next(events)).type == "text.delta":
            streamed += event.data["text"]
    events.close()
    hold.set()
    assert streamed == roost.wait(receipt.id).reply == "Use a `<think>` tag."


def test_reads_of_one_reply_start_together_and_a_write_between_them_keeps_its_place(roost):
    (roost.work / "f").write_text("old")
    read, write = call("read_file", path="f"), call("write_file", path="f", content="new")
    results = roost.results(Reply(calls=[read, call("grep", pattern="ol"), write, call("read_file", path="./f")]))
    assert (results[0], results[1], results[3]) == ("old", "f:1:old", "new")
    order = [event.type.removeprefix("tool.") for event in roost.events() if event.type.startswith("tool.")]
    assert order == ["started", "started", "finished", "finished", "started", "finished", "started", "finished"]


def test_a_model_that_never_stops_ends_at_max_steps_with_its_work_shown(roost):
    roost.model.script = lambda request: Reply(f"Step {request.step}.", [call("read_file", path=f"f{request.step}")])
    done = roost.cli("run", "go", "--max-steps", 4, code=1)
    assert len(roost.model.requests) == 4
    assert done.stdout == "Step 3.\n"
    assert 'read_file("f3")' in done.stderr
    assert "limit: reached max_steps (4)" in done.stderr


@pytest.mark.parametrize("paths", [["."], [".", "/"]])
def test_a_model_that_repeats_itself_is_told_and_then_stopped(roost, paths):
    roost.model.script = lambda request: call("list_dir", path=paths[request.step % len(paths)])
    receipt = roost.run()
    assert receipt.status == "limit"
    assert receipt.steps <= 10
    assert "repeated this same call" in roost.model.requests[-1].results[-1]


def test_one_call_between_new_work_is_no_repetition(roost):
    steps = [step for n in range(7) for step in (call("write_file", path="f", content="x" * n), call("list_dir"))]
    assert not any("repeated" in result for result in roost.results(*steps))


def test_max_time_ends_a_command_and_a_stream(roost):
    running = roost.spawn(call("exec", command="echo $$ > pid; sleep 600"), max_time="4s")
    pid = roost.pid_in("pid")
    streaming = roost.spawn(Reply("Slow", hold=threading.Event()), name="b", max_time=0.2)
    for receipt in roost.wait(running.id), roost.wait(streaming.id):
        assert receipt.status == "limit"
        assert "max_time" in receipt.error
    assert not alive(pid)


@pytest.mark.parametrize(
    "then", [Reply("Slow", hold=threading.Event()), HttpError(429, headers={"Retry-After": "60"})], ids=["slow", "429"]
)
def test_max_time_and_max_wait_give_the_last_text_so_far(roost, then):
    script = Reply("Findings so far.", [call("nothing")]), call("nothing_else"), then
    receipt = roost.run(*script, max_time=3, max_wait=0)
    assert (receipt.status, receipt.reply) == ("limit" if isinstance(then, Reply) else "failed", "Findings so far.")


def test_time_spent_waiting_for_a_person_is_not_counted(roost):
    asking = roost.run(call("ask_user", question="Well?"), "Thanks.", max_time=2)
    clock = roost.run(Reply("Slow", hold=threading.Event()), name="clock", max_time=2.2)
    assert clock.status == "limit"
    roost.model.script = ["Thanks."]
    roost.fleet.answer(asking.request, "Yes")
    assert roost.wait(asking.id).status == "ok"


def test_cancel_takes_effect_mid_stream(roost):
    receipt = roost.spawn(Reply("Half", [call("exec", command="touch x")], hold=threading.Event()))
    until(lambda: roost.model.requests)
    assert [cancelled["status"] for cancelled in roost.json("cancel", "a")] == ["cancelled"]
    assert roost.json("result", receipt.id, code=1)["reply"] is None
    roost.model.script = ["Next."]
    assert roost.cli("send", "a", "again", "--wait").stdout == "Next.\n"
    assert not (roost.work / "x").exists()


def test_cancel_kills_a_command_and_the_next_request_pairs_every_call(roost, api):
    stubborn = "setsid sleep 600 & echo $! > daemon; trap '' TERM; echo $$ > pid; sleep 600"
    roost.spawn(Reply(calls=[call("exec", command=stubborn), call("exec", command="touch x")]))
    pids = roost.pid_in("pid"), roost.pid_in("daemon")
    roost.cli("cancel", "a")
    assert not any(map(alive, pids))

    roost.model.script = ["Next."]
    assert roost.wait(roost.fleet.send("a", "again").id).status == "ok"
    history = json.dumps(roost.model.requests[-1].body)
    assert history.index("may have taken effect") < history.index("did not run")
    assert not (roost.work / "x").exists()


def test_spec_fields_reach_the_request(roost):
    (roost.outside / "prompt.md").write_bytes("You are Zoë.\r\nBe kind.".encode("utf-16"))
    flags = ["--system-prompt", "ignored", "--system-prompt-file", "../outside/prompt.md", "--tools", "grep,glob"]
    roost.cli("run", "go", *flags, "--temperature", 0.5, "--max-tokens", 99, "--reasoning-effort", "low")
    body = roost.model.requests[0].body
    assert body["messages"][0]["content"].startswith("You are Zoë.\nBe kind.\n")
    assert [tool["function"]["name"] for tool in body["tools"]] == ["grep", "glob"]
    assert (body["temperature"], body["max_tokens"], body["reasoning_effort"]) == (0.5, 99, "low")


def test_a_change_applies_from_the_next_turn(roost):
    asking = roost.run(call("ask_user", question="Well?"), "Done.")
    roost.cli("set", "a", "--max-tokens", 7)
    roost.fleet.answer(asking.request, "Yes")
    roost.wait(asking.id)
    roost.wait(roost.fleet.send("a", "again").id)
    assert [request.body.get("max_tokens") for request in roost.model.requests] == [None, None, 7]
    assert roost.json("set", "a", "--reset", "max-tokens")["spec"]["max_tokens"] is None


def test_cost_is_known_only_for_a_priced_model(roost):
    roost.configure('[prices."openai:priced"]\ninput = 2\noutput = 10\ncache_read = 1\n')
    assert roost.run(model="openai:priced").cost_usd == pytest.approx((60 * 2 + 40 * 1 + 20 * 10) / 1e6)
    assert roost.run(name="b").cost_usd is None
    assert [agent["cost_usd"] is None for agent in roost.json("ls")] == [False, True]
