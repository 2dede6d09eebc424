"""The acp kind, against a fake agent. Starting one takes a while, so each test follows one through several things."""

import json
import shlex

import psutil
import pytest

from harness import FAKE_ACP, alive, kill, until


def spawn(roost, text, program=None, **spec):
    return roost.spawn(text=text, kind="acp", program=program or shlex.join(FAKE_ACP), **spec)


def add_profile(roost, lines):
    (roost.home / "profiles").mkdir()
    (roost.home / "profiles/fake.toml").write_text(f"acp = {json.dumps(FAKE_ACP)}\n{lines}\n")


def send(roost, text):
    return roost.fleet.send("a", text)


def tell(roost, text):
    return roost.wait(send(roost, text).id)


def ended(roost, receipt):
    return roost.wait(receipt.id, finished=True)


def the_request(roost, other_than=None):
    (request,) = until(lambda: [r for r in roost.fleet.requests() if r != other_than], "a request")
    return request


def state(roost):
    agent = roost.fleet.agent("a")
    return agent.state, agent.reason


def program_pid(roost):
    return roost.events("program.started")[-1].data["pid"]


def test_a_turn_is_streamed_logged_and_judged_by_its_stop_reason(roost):
    add_profile(roost, 'acp_mode = "careful"\nacp_env = { FROM_PROFILE = "yes" }')
    first = roost.wait(spawn(roost, "say Looking.\ntool 1000000\nsay All \nsay done.", "fake").id)
    assert (first.status, first.reply) == ("ok", "All done.")
    assert (first.input_tokens, first.output_tokens, first.cost_usd) == (100, 20, 0.25)
    steps = [event for event in roost.events() if event.type.startswith(("model.", "tool."))]
    assert [step.data.get("text") or step.data["hint"] for step in steps] == [
        *("Looking.", 'Bash("make")', 'Bash("make")', "All done.")
    ]
    assert steps[2].data["ok"] and 1000 < len(steps[2].data["output"]) < 10_000
    until(lambda: state(roost) == ("done", None))
    assert roost.fleet.agent("a").source == "integration:acp"

    second = tell(roost, "settings")
    assert json.loads(second.reply) == {"mode": "careful", "env": "yes"}
    assert second.cost_usd == 0.25

    for text, status, error in [
        ("say Cut\nstop max_tokens", "limit", "limit of tokens"),
        ("stop max_turn_requests", "limit", "limit of model calls"),
        ("say No\nstop refusal", "failed", "refused"),
        ("stop cancelled", "cancelled", "cancelled its turn"),
        ("stop end_turn", "failed", "no output at all"),
        ("say Retrying (attempt 1/3, waiting 2s)...\nstop end_turn", "failed", "no output at all"),
        ("say Half\nstatus systemError\nsay quota spent", "failed", "error: quota spent"),
        ("say Hm\nstop tired", "failed", "no valid stop reason"),
        ("error out of cheese", "failed", "out of cheese"),
        ("say Half\nstatus systemError\nsay reason: max_output_tokens", "limit", "was cut off"),
    ]:
        receipt = tell(roost, text)
        assert receipt.status == status and error in receipt.error, receipt
    assert tell(roost, "tool 1").status == "ok"
    assert tell(roost, "say First\ntool 1\nstop end_turn").status == "ok"
    assert tell(roost, "garbage").reply == "a\ufffdb\ufffdc"

    held = send(roost, "await listening\nsay Piece\nawait go")
    events = roost.fleet.events(message=held.id, follow=True, deltas=True)
    assert next(events).type == "message.queued"
    (roost.work / "listening").touch()
    assert next(event for event in events if event.type == "text.delta").data["text"] == "Piece"
    events.close()
    assert state(roost) == ("working", None)

    behind = send(roost, "say Next")
    roost.fleet.cancel(held.id)
    assert (ended(roost, held).status, ended(roost, behind).reply) == ("cancelled", "Next")
    assert len(roost.events("program.started")) == 1


def test_permissions_become_requests_one_at_a_time(roost):
    command = "printf '%s  x' \"$HOME\" > out"
    message = spawn(roost, f"exec {command} | rm -r b", approval="ask", allow=["exec(make *)"])
    first = the_request(roost)
    assert (first.text, first.tool, first.message) == (command, "exec", message.id)
    until(lambda: state(roost) == ("blocked", "approval"))
    roost.kill_supervisor()
    roost.fleet.approve(first.id, always=True)
    second = the_request(roost)
    assert second.text == "rm -r b"
    roost.fleet.deny(second.id)
    assert ended(roost, message).reply == "allow_once reject_once"
    assert [event.data["ok"] for event in roost.events("tool.finished")] == [True, False]

    for covered in (f"exec {command}", "exec make all", "edit inside"):
        assert tell(roost, covered).reply == "allow_once"
    (roost.work / "link").symlink_to(roost.outside)
    for text, shown, tool in [
        ("edit link/file", f"edit {roost.outside}/file", "write_file"),
        ("edit a b", f"edit {roost.work}/a, {roost.work}/b", None),
        ("elsewhere make all", "make all\n(in /)", None),
    ]:
        message = send(roost, text)
        request = the_request(roost)
        assert (request.text, request.tool) == (shown, tool)
        roost.fleet.cancel(message.id)
        assert ended(roost, message).status == "cancelled" and not roost.fleet.requests()

    message = send(roost, "withdraw now\nawait go\nsay Never mind")
    the_request(roost)
    (roost.work / "now").touch()
    until(lambda: state(roost) == ("working", None) and not roost.fleet.requests())
    (roost.work / "go").touch()
    assert ended(roost, message).reply == "Never mind"
    assert len(roost.events("program.started")) == 1


def test_a_turn_outlives_the_supervisor_and_a_conversation_its_worker(roost):
    message = spawn(roost, "say One\ntouch began\nawait go\ntool 1\nsay Two\ntouch finished")
    until((roost.work / "began").exists)
    roost.kill_supervisor()
    (roost.work / "go").touch()
    until((roost.work / "finished").exists)
    receipt = ended(roost, message)
    assert (receipt.status, receipt.reply) == ("ok", "Two")
    assert [event.data["text"] for event in roost.events("model.replied")] == ["One", "Two"]
    session, pid = roost.fleet.agent("a").session, program_pid(roost)

    message = send(roost, "child pid\nawait again\nrecall")
    child = roost.pid_in("pid")
    kill(roost.fleet.agent("a").worker_pid)
    until(lambda: len(roost.events("program.started")) == 2, "it to be started again")
    (roost.work / "again").touch()
    assert ended(roost, message).reply.startswith("say One\nchild pid\n[You were interrupted")
    assert not alive(pid) and not alive(child)
    assert roost.events("program.started")[-1].data["resumed"] == session == roost.fleet.agent("a").session
    assert "Replayed" not in repr(roost.events())

    (roost.work / "pid").unlink()
    receipt = tell(roost, "child pid\nsay So far\ndie out of memory")
    assert (receipt.status, receipt.reply) == ("failed", "So far")
    assert "exited with code 3" in receipt.error and receipt.error.endswith("out of memory")
    assert not alive(roost.pid_in("pid"))
    until(lambda: state(roost) == ("exited", None))

    (roost.work / session).unlink()
    receipt = tell(roost, "touch delivered")
    assert receipt.status == "failed" and f"could not resume its conversation {session}" in receipt.error
    assert tell(roost, "recall").reply == "recall\n"
    assert roost.fleet.agent("a").session not in (None, session)


def test_a_login_is_waited_for_and_the_agent_sleeps_when_it_can_come_back(roost):
    (logged_out := roost.work / "logged-out").touch()
    message = spawn(roost, "say In")
    waiting = roost.wait(message.id)
    assert (waiting.status, waiting.needs_a_person) == ("queued", True)
    assert state(roost) == ("blocked", "authentication")
    assert "log in with its own CLI" in roost.fleet.agent("a").waiting_on
    assert "attach" not in waiting.waiting_on
    logged_out.unlink()
    assert ended(roost, message).reply == "In"

    logged_out.touch()
    refused = roost.wait(send(roost, "recall").id)
    assert (refused.ended, refused.cause, refused.needs_a_person) == (False, "login", True)
    assert "log in with its own CLI" in refused.waiting_on
    assert state(roost) == ("blocked", "authentication")
    logged_out.unlink()
    roost.fleet.update("a", idle_timeout=0.1)
    assert ended(roost, refused).reply.startswith("say In\n[You were interrupted")

    until(lambda: not roost.fleet.agent("a").worker_pid, "it to sleep")
    assert state(roost) == ("done", None) and not alive(program_pid(roost))


def test_an_agent_that_ignores_a_cancellation_is_ended(roost):
    message = spawn(roost, "say Busy\ntouch began\nhang", shlex.join([*FAKE_ACP, "--forgetful"]))
    until((roost.work / "began").exists)
    pid = program_pid(roost)
    roost.fleet.cancel(message.id)
    after = tell(roost, "say Hello")
    assert not alive(pid)
    assert "did not stop" in roost.events("program.exited")[0].data["detail"]
    assert (after.status, after.reply) == ("ok", "Hello")  # in a new conversation, since this one loads none
    assert len(roost.events("program.started")) == 2 and not roost.events("session.identified")


@pytest.mark.limit("PROGRAM_LINE_BYTES", "ACP_TURN_CHARS")
def test_bad_programs_end_with_a_clear_status_in_bounded_memory(roost):
    def outcome(program, text="say Hello", **spec):
        roost.fleet.update("a", program=program, **spec)
        receipt = ended(roost, send(roost, text))
        assert receipt.status == "failed" and len(receipt.error) < 10_000, receipt
        until(lambda: state(roost) == ("exited", None))
        return receipt.error

    roost.fleet.create("a", kind="acp", program="true", dir=roost.work)
    assert "was not found on the agent's PATH" in outcome("no-such-agent")
    worker = psutil.Process(roost.fleet.agent("a").worker_pid)
    before = worker.memory_info().rss
    error = outcome(r"printf 'bad \377\033]0;flag\n' >&2; exit 7")
    assert "exited with code 7" in error and error.endswith("bad \ufffd\\x1b]0;flag")
    error = outcome("yes usage")
    assert "not ACP" in error and error.endswith("usage")
    assert "a line of over 16 MiB" in outcome("cat /dev/zero")
    assert "over 8 MiB of text" in outcome(shlex.join(FAKE_ACP), "babble")
    add_profile(roost, 'acp_mode = "reckless"')
    assert "refused the mode 'reckless'" in outcome("fake")
    error = outcome("yes stuck >&2; true", env={"ROOST_ACP_START_TIMEOUT": "0.5"})
    assert "did not answer within 0.5 s" in error and "stuck" in error
    assert worker.memory_info().rss - before < 150 * 2**20 and not worker.children()


def test_an_end_with_no_last_word_proves_nothing_from_pi(roost):
    (roost.home / "profiles").mkdir()
    (roost.home / "profiles/pi.toml").write_text(f"acp = {json.dumps(FAKE_ACP)}")
    done = roost.cli("run", "say First\ntool 1\nstop end_turn", "--acp", "pi", "--approval", "auto", code=1)
    assert "unconfirmed" in done.stderr
    assert "may have broken off" in done.stderr


def test_an_agent_that_asks_is_authenticated_and_one_without_load_is_resumed(roost):
    program = shlex.join([*FAKE_ACP, "--resume", "--auth=browser,typed-api-key,api-key"])
    assert roost.wait(spawn(roost, "say One.", program, env={"FAKE_KEY": "dummy"}).id).reply == "One."
    session = roost.fleet.agent("a").session
    roost.fleet.stop("a")
    assert tell(roost, "recall").reply == "say One.\nrecall\n"
    assert session and roost.fleet.agent("a").session == session
    assert (roost.work / "ways-tried").read_text() == "api-key\n" * 2


def test_only_a_profile_chooses_a_way_to_authenticate_that_takes_no_key(roost):
    keyless = spawn(roost, "say Hi.", shlex.join([*FAKE_ACP, "--auth=browser,its-api-key"]), name="keyless")
    mistaken = spawn(roost, "say Hi.", shlex.join([*FAKE_ACP, "--auth=api-key"]), name="b", env={"OTHER_KEY": "dummy"})
    for receipt, fix in ((keyless, "acp_auth in its profile to one of browser"), (mistaken, "FAKE_KEY is not set")):
        blocked = roost.wait(receipt.id)
        assert blocked.reason == "authentication" and fix in blocked.waiting_on
    add_profile(roost, 'acp_auth = "sso"')
    assert roost.wait(spawn(roost, "say Hi.", "fake --auth=browser,sso").id).reply == "Hi."
    (roost.home / "profiles/never.toml").write_text(f'acp = {json.dumps(FAKE_ACP)}\nacp_auth = ""')
    assert (
        roost.wait(
            spawn(roost, "say Hi.", "never --auth=its-api-key", name="never", env={"FAKE_KEY": "dummy"}).id
        ).reason
        == "authentication"
    )
    assert set((roost.work / "ways-tried").read_text().split()) == {"api-key", "sso"}
