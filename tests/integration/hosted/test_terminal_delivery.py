"""Messages into terminals: what is typed when, and what the receipt may claim."""

import shlex
import sys

import psutil
import pytest

from fake_cli import create, install, reaches, say, shows, turns
from harness import alive, kill, until
from stored_secrets import files_with

LONG = "\n".join(f"line {n} \u2014 \u00a7 \u00d7" for n in range(120))


def test_a_shell_takes_commands_but_nothing_proves_their_end(roost):
    done = roost.cli("run", "echo $((6 * 7))", "--name", "a", "--terminal", "bash --norc", code=1)
    assert done.stdout == "42\n"
    assert "unconfirmed" in done.stderr
    receipt = roost.fleet.send("a", "echo $$ > pid; sleep 600")
    until(lambda: roost.fleet.agent("a").program == "sleep")
    assert roost.fleet.result(receipt.id).status == "running"
    roost.cli("cancel", "a")
    assert say(roost, "echo again").reply == "again"


def test_a_key_for_a_program_in_a_shell_leaves_no_draft_and_a_plain_question_is_a_request(roost):
    create(roost, "bash --norc")
    reaches(roost, "idle")
    roost.cli("keys", "a", "bash -c 'read -sn1; :' | cat", "enter")
    until(lambda: roost.fleet.agent("a").state != "idle")
    roost.cli("keys", "a", "q")
    asking = say(roost, 'read -p "Continue? [y/N] " answer; echo got $answer')
    roost.cli("answer", asking.request, "maybe")
    assert roost.wait(asking.id).reply.endswith("got maybe")


def test_the_enter_after_an_answer_does_not_answer_the_next_question(roost):
    create(roost, "bash --norc")
    first = say(roost, "read -n1 -p 'Plan? [y/n] ' a; echo; read -p 'Delete? [Y/n] ' b; echo got $a,$b")
    roost.fleet.answer(first.request, "y")
    (second,) = until(lambda: [request for request in roost.fleet.requests() if request.id != first.request])
    assert second.text.endswith("Delete? [Y/n]")
    roost.fleet.answer(second.id, "n")
    assert roost.wait(first.id, finished=True).reply.endswith("got y,n")


def test_what_only_looks_like_a_prompt_or_a_menu(roost):
    create(roost, "bash --norc")
    assert say(roost, "printf '####'; sleep 1; echo done").reply.endswith("####done")
    create(roost, "sh", name="plain")  # it has no line editor, so nothing is drawn as it takes a line
    assert say(roost, "sleep 0.5; echo late", name="plain").reply == "late"
    create(roost, "python -q", name="repl", env={"PYTHON_BASIC_REPL": "1"})
    assert say(roost, r"print('1. apples\n2. pears')", name="repl").reply == "1. apples\n2. pears"


def test_keys_typed_ahead_in_a_plain_shell_are_a_draft(roost):
    create(roost, "sh")
    first = roost.fleet.send("a", "sh -c 'echo $$ > pid; until [ -e go ]; do sleep 0.02; done'")
    roost.pid_in("pid")
    roost.cli("keys", "a", "echo abc")
    (roost.work / "go").touch()
    roost.wait(first.id)
    (held,) = roost.fleet.wait(roost.fleet.send("a", "xyz").id, timeout=2)
    assert held.status == "queued"


def test_a_shell_does_not_run_what_was_meant_for_a_cli_that_has_quit(roost):
    install(roost, profile=True)
    create(roost, "bash --norc")
    reaches(roost, "idle")
    roost.cli("keys", "a", "tui osc", "enter")
    until(lambda: roost.fleet.agent("a").program == "tui")
    roost.fleet.send("a", "crash")
    second = roost.fleet.send("a", "touch ran")
    until(lambda: "tui has quit" in (roost.fleet.result(second.id).waiting_on or ""))
    assert not (roost.work / "ran").exists()


def test_a_file_that_may_be_edited_does_not_approve_a_command_that_names_it(roost):
    install(roost, profile=True)
    create(roost, "tui osc")
    assert say(roost, "confuse").reason == "approval"
    assert not (roost.work / "config").exists()


def test_a_done_that_is_only_repeated_proves_nothing(roost):
    install(roost)
    create(roost, "tui osc repeat slow-enter")
    for text in ("say one", "say two"):
        assert say(roost, text).status == "ok"
        assert turns(roost)[-1]["text"] == text


def test_a_filter_with_no_prompt_gets_its_messages(roost):
    create(roost, "sed -u s/^/got:/")
    assert [say(roost, text).reply for text in ("one", "two")] == ["got:one", "got:two"]
    too_long = say(roost, "x" * 5000)
    assert (too_long.status, too_long.error[:13]) == ("failed", "not delivered")
    assert roost.fleet.agent("a").state != "idle"


@pytest.mark.parametrize("profile", [False, True])
def test_a_long_paste_is_one_identical_turn_though_enter_is_ignored_at_first(roost, profile):
    install(roost, profile=profile)
    create(roost, "tui osc slow-enter")
    assert say(roost, LONG).status == "ok"
    assert say(roost, "no \x1b[201~\rway out").status == "ok"
    assert [turn["text"] for turn in turns(roost)] == [LONG, r"no \x1b[201~\rway out"]


def test_a_message_that_never_goes_in_is_visibly_undelivered_and_not_retyped(roost):
    install(roost)
    create(roost, "tui osc deaf")
    receipt = say(roost, "hello")
    assert receipt.status == "unconfirmed"
    assert "not seen to be submitted" in receipt.error
    behind = roost.fleet.send("a", "next")
    until(lambda: "draft" in (roost.fleet.result(behind.id).waiting_on or ""))
    assert roost.fleet.screen("a").text.count("(pasted)") == 1


@pytest.mark.parametrize("profile", [False, True])
def test_a_persons_draft_is_never_joined_to_a_message(roost, profile):
    install(roost, profile=profile)
    create(roost, "tui osc")
    reaches(roost, "idle")
    roost.cli("keys", "a", "abc")
    receipt = roost.fleet.send("a", "xyz")
    (held,) = roost.fleet.wait(receipt.id, timeout=2)
    assert held.status == "queued"
    assert "draft" in held.waiting_on
    roost.cli("keys", "a", "enter")
    assert roost.wait(receipt.id).status == "ok"
    assert [turn["text"] for turn in turns(roost)] == ["abc", "xyz"]


def test_a_message_waits_out_a_first_run_screen_and_says_why(roost):
    install(roost)
    receipt = roost.json("spawn", "say hi", "--name", "a", "--terminal", "tui osc first-run")
    until(lambda: roost.fleet.agent("a").program)
    shows(roost, "Welcome")
    (held,) = roost.fleet.wait(receipt["id"], timeout=1.5)
    assert held.status == "queued"
    assert "no input box" in held.waiting_on
    assert roost.fleet.agent("a").state not in ("idle", "done")
    roost.cli("keys", "a", "enter")
    assert roost.wait(receipt["id"]).reply.endswith("re: hi\n[ready]")


@pytest.mark.parametrize("program", ["tui", "tui osc"])
def test_nothing_is_typed_into_a_menu_that_no_rule_knows(roost, program):
    install(roost)
    create(roost, program)
    first, second = roost.fleet.send("a", "menu"), roost.fleet.send("a", "say later")
    held = roost.wait(first.id)
    assert (held.status, roost.fleet.agent("a").state) == ("running", "blocked")
    assert "2. Pears" in roost.fleet.requests()[0].text
    assert roost.fleet.result(second.id).status == "queued"
    roost.cli("keys", "a", "2")
    assert "re: later" in roost.wait(second.id, finished=True).reply
    assert roost.fleet.requests() == []


@pytest.mark.parametrize("program", ["tui", "tui osc"])
def test_hooks_give_the_reply_and_requests_carry_the_exact_command(roost, program):
    install(roost, profile=True)
    create(roost, program, allow=["exec(touch free)"])
    receipt = say(roost, "run touch free then touch  asked")
    (request,) = roost.fleet.requests()
    assert (request.id, request.kind, request.text) == (receipt.request, "approval", "touch  asked")
    assert roost.fleet.agent("a").reason == "approval"
    until(lambda: roost.fleet.status().running == 0, "its slot to be free, once its files are saved")
    roost.kill_supervisor()
    roost.cli("approve", request.id)
    assert roost.cli("wait", "a").stdout == "re: touch free then touch  asked\n"
    assert 'exec("touch asked")' in roost.cli("show", "a").stdout

    denied = say(roost, "run touch never")
    roost.cli("deny", denied.request)
    assert roost.wait(denied.id).status in ("cancelled", "unconfirmed")
    assert {path.name for path in roost.work.iterdir()} == {"free", "asked", "turns.jsonl"}


def test_a_request_needs_no_message_and_closes_when_answered_in_the_terminal(roost):
    install(roost, profile=True)
    create(roost, "tui osc")
    reaches(roost, "idle")
    roost.cli("keys", "a", "run touch x then touch y", "enter")
    reaches(roost, "blocked")
    roost.cli("wait", "a", code=3)
    (first,) = roost.fleet.requests()
    roost.cli("keys", "a", "1")
    (second,) = until(lambda: [request for request in roost.fleet.requests() if request.text == "touch y"])
    assert "in the agent's terminal" in roost.cli("approve", first.id, code=2).stderr
    assert not (roost.work / "y").exists()
    roost.cli("approve", second.id)
    roost.cli("wait", "a", "--finished")
    assert (roost.work / "y").exists()


def test_an_escape_that_fires_no_hook_is_noticed(roost):
    install(roost, profile=True)
    create(roost, "tui")
    receipt = roost.fleet.send("a", "wait never")
    until(lambda: roost.fleet.agent("a").source == "integration:hook")
    shows(roost, "[busy]")
    roost.cli("keys", "a", "esc")
    assert roost.wait(receipt.id).status == "unconfirmed"
    assert roost.fleet.agent("a").source == "manifest:tui"


def test_cancel_and_max_time_interrupt_the_program(roost):
    install(roost, profile=True)
    create(roost, "tui osc")
    roost.fleet.send("a", "wait never")
    until(lambda: turns(roost))
    roost.cli("cancel", "a")
    roost.fleet.update("a", max_time=2)
    assert say(roost, "wait never").status == "limit"
    roost.fleet.update("a", max_time=None)
    assert say(roost, "say hi").reply == "re: hi"
    assert len(roost.events("program.started")) == 1


def test_a_message_stays_open_while_its_background_task_runs(roost):
    install(roost, profile=True)
    create(roost, "tui osc")
    receipt = roost.fleet.send("a", "background go")
    until(lambda: roost.fleet.agent("a").activity == "in the background: make")
    assert roost.fleet.wait(receipt.id, timeout=1)[0].status == "running"
    (roost.work / "go").touch()
    assert roost.wait(receipt.id).reply == "re: go"


def test_a_turn_that_ends_while_the_supervisor_is_dead_is_collected_once(roost):
    install(roost, profile=True)
    create(roost, "tui osc")
    first, second = roost.fleet.send("a", "wait go"), roost.fleet.send("a", "say two")
    until(lambda: turns(roost))
    roost.kill_supervisor()
    (roost.work / "go").touch()
    assert [receipt.reply for receipt in roost.fleet.wait(first.id, second.id)] == ["re: go", "re: two"]
    assert [turn["text"] for turn in turns(roost)] == ["wait go", "say two"]


@pytest.mark.parametrize("point", ["after:message.started", "after:message.handed", "before:message.ended"])
def test_a_message_is_typed_once_wherever_the_supervisor_dies(roost, point):
    install(roost, profile=True)
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": f"{point}:1"})["pid"])
    create(roost, "tui osc")
    receipt = roost.fleet.send("a", "say hi")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    kill(supervisor.pid)
    assert roost.wait(receipt.id).reply == "re: hi"
    assert len(turns(roost)) == len(roost.events("model.replied")) == 1


@pytest.mark.parametrize("reboot", [False, True])
def test_a_message_goes_on_in_its_conversation_after_its_worker_dies(roost, reboot):
    install(roost, profile=True)
    roost.env["TUI_API_KEY"] = "tui-dummy-key-0123"
    create(roost, "tui osc")
    receipt = say(roost, "run touch x")
    worker = roost.fleet.agent("a").worker_pid
    if reboot:
        roost.kill_supervisor()
    kill(worker)
    if reboot:
        assert "TUI_API_KEY" in roost.cli("wait", receipt.id, env={"TUI_API_KEY": None}, code=3).stderr
    (again,) = until(lambda: [r for r in roost.fleet.requests() if r.kind == "approval" and r.id != receipt.request])
    assert len(roost.fleet.requests()) == 1
    roost.fleet.approve(again.id)
    assert roost.wait(receipt.id, finished=True).status == "ok"
    assert turns(roost)[-1]["text"].startswith("[You were interrupted")
    assert (turns(roost)[-1]["argv"][:3], turns(roost)[-1]["key"]) == (["--resume", "s1", "osc"], "tui-dummy-key-0123")
    assert not files_with("tui-dummy-key", roost.home)


def test_only_a_program_that_can_be_resumed_is_put_to_sleep(roost):
    install(roost, profile=True)
    create(roost, "bash --norc", name="shell", idle_timeout=0)
    say(roost, "kept=yes", name="shell")
    roost.wait(roost.spawn(text="say hi", kind="terminal", program="tui osc", idle_timeout=0.2).id)
    until(lambda: roost.fleet.agent("a").worker_pid is None)
    assert roost.fleet.agent("a").state == "done"
    assert say(roost, "say again").status == "ok"
    assert "--resume" in turns(roost)[-1]["argv"]
    assert say(roost, "echo $kept", name="shell").reply == "yes"


def test_programs_that_misbehave(roost):
    install(roost)
    flood = shlex.join(
        [sys.executable, "-c", "import os\nfor _ in range(3000): os.write(1, b'\\xff\\xfeflood\\n' * 1000)\nexit(4)"]
    )
    programs = {"missing": "no-such-program", "quick": "echo goodbye; exit 7", "flood": flood, "crash": "tui osc"}
    for name, program in programs.items():
        roost.spawn(name=name, text="crash", kind="terminal", program=program)
    missing, quick, flooded, crashed = roost.fleet.wait(*programs)
    assert {receipt.status for receipt in (missing, quick, flooded, crashed)} == {"failed"}
    assert "not found on the agent's PATH" in missing.error
    assert quick.error.endswith("code 7; its last output: goodbye")
    assert "\ufffdflood" in flooded.error
    assert "out of cheese" in crashed.error
    assert {agent.state for agent in roost.fleet.agents()} == {"exited"}
    assert psutil.Process(roost.fleet.agent("flood").worker_pid).memory_info().rss < 100 * 2**20
    assert 1000 < len(roost.fleet.screen("flood", scrollback=True).text.splitlines()) < 6000


def test_stop_ends_what_was_started_in_the_terminal(roost):
    create(roost, "bash --norc")
    say(roost, "setsid -f sh -c 'echo $$ > pid; exec sleep 600'")
    pid = roost.pid_in("pid")
    roost.cli("stop", "a")
    assert not alive(pid)


def test_what_another_program_cannot_be_held_to_is_refused(roost):
    for flags in (["--max-steps", "3"], ["--approval", "readonly"], ["--model", "x"], ["--acp", "x"]):
        roost.cli("create", "a", "--terminal", "cat", *flags, code=2)
    assert "quotation" in roost.cli("create", "a", "--terminal", "cat 'x", code=2).stderr
    roost.cli("create", "a", "--terminal", "cat")
    assert "--chat" in roost.cli("send", "a", "hi", "--chat", "other", code=2).stderr
    (roost.home / "profiles").mkdir()
    (roost.home / "profiles/claude.toml").write_text('[[rules]]\nstate = "idle"\nbotom = "x"')
    assert "claude.toml: unknown key 'botom'; did you mean 'bottom'" in roost.cli("create", "b", code=2).stderr


@pytest.mark.cold_start  # it measures the supervisor's memory
def test_twenty_flooding_terminals_can_be_listed_and_stopped(roost):
    flood = "import time\nwhile True: print('flood\\n' * 100, end='', flush=True); time.sleep(0.05)"
    names = [f"t{number}" for number in range(20)]
    for name in names:
        create(roost, shlex.join([sys.executable, "-S", "-c", flood]), name=name)
    until(lambda: {agent.state for agent in roost.fleet.agents()} == {"working"})
    until(lambda: len(roost.fleet.screen("t0", scrollback=True).text.splitlines()) > 4000)
    pids = [roost.fleet.status().pid, *(agent.worker_pid for agent in roost.fleet.agents())]
    assert max(psutil.Process(pid).memory_info().rss for pid in pids) < 100 * 2**20
    assert len(roost.events()) < 10 * len(names), "output is not logged"
    assert {agent["state"] for agent in roost.json("stop", *names)} == {"exited"}
    assert not any(map(alive, pids[1:]))
