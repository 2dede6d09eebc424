"""The real Claude Code and Codex, each leading a team."""

import json
import shlex

import pytest

from clis import is_side_request
from harness import FAKE_ACP, until
from roost.testing import ToolCall, call

pytestmark = pytest.mark.timeout(180)


def lead(roost, cli, turns):
    """The same server plays the children."""
    cli.script(turns)
    as_leader = roost.model.script
    roost.model.script = lambda request: (
        f"Did {request.prompt}."
        if request.prompt.startswith("part ") and not is_side_request(request)
        else as_leader(request)
    )


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_cli_in_a_terminal_leads_a_team_with_one_slot(roost, clis, name):
    def use(tool, **arguments):
        return call(f"mcp__roost__{tool}", **arguments) if name == "claude" else ToolCall(tool, arguments, "mcp__roost")

    cli, fleet = clis(name), roost.fleet
    roost.configure("max_running = 1\n")
    send = use("send_message", agent_id="one", message="part one")
    spawn = use("spawn_agent", agent_id="two", task="part two")
    turns = {"lead-them": [send, spawn, use("wait", targets=["one"]), "Sent."], "[Your child": ["Gathered."]}
    typed = [use("send_message", agent_id="one", message="part 3"), use("wait", targets=["one"])]
    lead(roost, cli, turns | {"by-hand": [*typed, "Waited."]})
    message = roost.spawn(text="lead-them", kind="terminal", program=name, team=True, approval="ask").id
    assert roost.wait(message).reason == "approval"
    (request,) = fleet.requests()
    assert "part two" in request.text and [agent.name for agent in fleet.agents()] == ["a", "one"]
    fleet.approve(request.id)
    receipt = roost.wait(message, finished=True)
    assert (receipt.status, receipt.reply) == ("ok", "Gathered.")
    assert (cli.heard("Did part one."), cli.heard("Did part two.")) == (1, 1)

    fleet.keys("a", "\x1b[200~by-hand\x1b[201~", literal=True)  # after quick typing, Codex takes Enter for a new line
    until(lambda: "by-hand" in fleet.screen("a").text, "the draft")
    fleet.keys("a", "enter")
    until(lambda: cli.heard("Did part 3.", "result"), "a turn that a person typed to have waited")


def test_claude_code_leads_a_team_over_acp(roost, clis):
    send = call("mcp__roost__send_message", agent_id="one", message="part one")
    lead(roost, cli := clis("claude"), {"lead-them": [send, "Sent."], "[Your child": ["Gathered."]})
    receipt = roost.wait(roost.spawn(text="lead-them", kind="acp", program="claude", team=True).id, finished=True)
    assert (receipt.status, receipt.reply, cli.heard("Did part one.")) == ("ok", "Gathered.", 1)


@pytest.mark.parametrize(("name", "kind"), [("claude", "terminal"), ("claude", "acp"), ("codex", "terminal")])
def test_a_cli_gives_up_with_no_approval(roost, clis, name, kind):
    why = {"reason": "no compiler"}
    use = call("mcp__roost__give_up", **why) if name == "claude" else ToolCall("give_up", why, "mcp__roost")
    clis(name).script({"port-it": [use, "Sorry."]})
    receipt = roost.run(text="port-it", kind=kind, program=name, team=True, approval="ask")
    assert (receipt.status, receipt.error) == ("failed", "it gave up: no compiler"), roost.fleet.requests()


def test_an_isolated_leaders_children_are_isolated_too(roost):
    roost.model.script = ["Helped."]
    text = "mcp send_message " + json.dumps({"agent_id": "one", "message": "help"})
    spec = {"kind": "acp", "program": shlex.join(FAKE_ACP), "runtime": "sandbox", "mounts": [FAKE_ACP[-1]]}
    assert "Helped." in roost.wait(roost.spawn(text=text, team=True, network=False, **spec).id).reply
    child = roost.fleet.agent("one")
    assert (child.parent, child.runtime, child.spec["network"]) == ("a", "sandbox", False)
