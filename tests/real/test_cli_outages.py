"""The real Claude Code and Codex, in a terminal and over ACP, when the world fails them."""

import threading
import time

import pytest

from harness import until
from roost.testing import HttpError, Reply

pytestmark = pytest.mark.timeout(240)


def waits_for(roost, message, cause):
    return until(lambda: (receipt := roost.fleet.result(message)).cause == cause and receipt, f"a wait on {cause}")


def outcome(roost, message):
    receipt = roost.wait(message, finished=True)
    return receipt.status, receipt.reply


@pytest.mark.parametrize("kind", ["terminal", "acp"])
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_work_waits_out_limits_and_an_overload_and_goes_on_after_down(roost, clis, name, kind):
    def send(text):
        return fleet.send("a", text).id

    cli = clis(name)
    cli.never_retry()
    cli.subscribe()
    fleet, never = roost.fleet, threading.Event()
    program = f"{name} 'opening-words'" if kind == "terminal" else name
    fleet.create("a", kind=kind, program=program, dir=roost.work, env={"TZ": "Asia/Kolkata"})
    if kind == "terminal":
        fleet.start("a")
        until(lambda: cli.heard("opening-words") and fleet.agent("a").state == "done", "its own first turn")

    cli.script({"first-task": [HttpError(429, "slow down")]})
    first, second = send("first-task"), send("second-task")
    waits_for(roost, first, "rate_limit")
    cli.script({"first-task": [HttpError(529, "Overloaded")]})
    assert waits_for(roost, first, "overload").cost_usd == 0
    assert (fleet.agent("a").state, fleet.agent("a").reason) == ("blocked", "external_wait")
    assert fleet.result(second).status == "queued" and not cli.heard("second-task")
    reset = (int(time.time()) // 60 + 120) * 60
    cli.script({"first-task": ["One."], "second-task": [cli.usage_limit(reset)]})
    assert outcome(roost, first) == ("ok", "One.")

    limited = waits_for(roost, second, "usage_limit")
    assert (limited.next_try, limited.cost_usd, limited.input_tokens) == (reset, 0, 0)
    if (name, kind) == ("claude", "terminal"):
        until(lambda: "Automatic continue cancelled" in fleet.screen("a").text, "it to leave the waiting to Roost")
    cli.script(
        {
            "second-task": ["Two."],
            "say-too-much": [Reply("Half", stop="length")],
            "say-the-unsayable": [Reply("No", stop="refusal")],
            "third-task": [Reply("Slowly", hold=never)],
        }
    )
    roost.cli("retry", "a")
    assert outcome(roost, second) == ("ok", "Two.")

    assert outcome(roost, send("say-too-much"))[0] == "limit"
    assert outcome(roost, send("say-the-unsayable"))[0] == "failed"

    third, session = send("third-task"), fleet.agent("a").session
    until(lambda: cli.heard("third-task"), "the model to be asked")
    roost.cli("down")
    cli.script({"third-task": ["Three."]})
    roost.cli("up")
    assert outcome(roost, third) == ("ok", "Three.")
    assert cli.heard("One.", "assistant") == 1 and roost.fleet.agent("a").session == session
    assert cli.heard("the agent's worker ended") == 1
    assert cli.heard("opening-words") == (kind == "terminal")


def test_claude_s_menu_at_a_weekly_limit_is_declined_and_its_own_tries_are_a_wait(roost, clis):
    cli, reset = clis("claude"), int(time.time()) + 3 * 86400
    cli.subscribe()
    fleet = roost.fleet
    cli.script({"the-task": [cli.usage_limit(reset, "seven_day")]})
    message = roost.spawn(text="the-task", kind="terminal", program="claude").id
    assert waits_for(roost, message, "usage_limit").next_try == reset
    until(lambda: "What do you want to do?" not in fleet.screen("a").text, "the menu to go")
    assert not fleet.requests()

    cli.script({"the-task": [HttpError(529, "Overloaded")]})
    roost.cli("retry", "a")
    until(lambda: "waiting to try again" in (fleet.result(message).waiting_on or ""), "its own wait to show")
    cli.script({"the-task": ["At last."]})
    assert outcome(roost, message) == ("ok", "At last.")
    assert len({request.model for request in cli.requests}) == 1
