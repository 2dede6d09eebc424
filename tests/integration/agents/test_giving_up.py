"""An agent of any kind can fail its own message, for good."""

import shlex

import pytest

from harness import FAKE_ACP, kill, until
from roost.testing import Reply, call

QUITTER = """
import roost

class Quitter(roost.Agent):
    def handle(self, message):
        raise roost.GiveUp("no compiler")
"""
GIVE_UP = 'mcp give_up {"reason": "no compiler"}'
TEAM = {"kind": "acp", "program": shlex.join(FAKE_ACP), "team": True}


@pytest.mark.parametrize("kind", ["builtin", "acp", "python"])
def test_no_check_restart_or_dependant_follows(roost, kind):
    (roost.outside / "quitter.py").write_text(QUITTER)
    spec = {
        "builtin": {"approval": "readonly"},
        "acp": {**TEAM, "approval": "ask"},
        "python": {"kind": "python", "program": f"{roost.outside}/quitter.py:Quitter"},
    }[kind]
    script = call("give_up", reason="no compiler"), "Done."
    first = roost.spawn(*script, text=GIVE_UP, check="touch checked", restart_policy="always", **spec)
    second = roost.spawn(name="b", after=[first.id])
    receipt = roost.wait(first.id)
    assert (receipt.status, receipt.error) == ("failed", "it gave up: no compiler")
    assert roost.wait(second.id).status == "cancelled"
    assert not (roost.work / "checked").exists() and not roost.events("turn.restarting")
    assert len(roost.model.requests) == (kind == "builtin")


def test_the_rest_of_the_reply_is_not_run_and_the_chat_goes_on(roost, api):
    calls = [call("give_up", reason="no compiler"), call("exec", command="touch ran")]
    assert roost.run(Reply(calls=calls)).status == "failed"
    roost.model.script = ["Better now."]
    assert roost.wait(roost.fleet.send("a", "I have installed one").id).status == "ok"
    assert not (roost.work / "ran").exists()


def test_a_program_that_has_given_up_is_not_resumed(roost):
    message = roost.spawn(text=f"{GIVE_UP}\nawait never", **TEAM).id
    until(lambda: roost.events("message.given_up"), "it to give up")
    kill(roost.events("worker.started")[0].data["pid"])
    assert roost.wait(message, finished=True).error == "it gave up: no compiler"
    assert len(roost.events("message.handed")) == 1
