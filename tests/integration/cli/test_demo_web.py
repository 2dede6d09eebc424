"""The dashboard's demo leaves a fleet to explore, and cleans up after itself."""

import signal
from pathlib import Path

import psutil

from harness import alive, until
from roost import Fleet


def test_the_web_demo_leaves_a_fleet_to_explore_and_then_nothing(roost):
    env = {**dict.fromkeys(roost.model.environ), "TMPDIR": str(roost.outside)}
    demo = roost.popen("demo", "--web", "--no-open", env=env)
    try:
        assert demo.stdout.readline().startswith("http://")
        home = next(line for line in demo.stderr if "ROOST_HOME=" in line).strip().partition("=")[2]
        fleet = Fleet(home, environ={"PATH": roost.env["PATH"]})
        agents = {agent.name: agent for agent in fleet.agents()}
        assert len(agents) == 15
        assert {agent.kind for agent in agents.values()} == {"builtin", "terminal", "python"}
        assert [agent.warnings for agent in agents.values() if agent.warnings] == []
        assert {agent.name for agent in agents.values() if agent.outcome == "failed"} == {
            "tax-rounding",
            "translate-catalog",
        }
        assert agents["review-cart"].parent == "security-review"
        assert (agents["backfill-orders"].state, agents["backfill-orders"].queued) == ("working", 2)
        assert agents["weekly-digest"].unread
        assert agents["weekly-digest"].cost_usd > 0
        assert "Refunds come first" in Path(agents["weekly-digest"].data_dir, "MEMORY.md").read_text()

        requests = {request.tool: request for request in fleet.requests()}
        fleet.approve(requests["exec"].id)
        fleet.deny(requests["edit_file"].id)
        fleet.answer(requests["ask_user"].id, "after it")
        messages = [requests[tool].message for tool in ("exec", "edit_file", "ask_user")]
        messages += [fleet.spawn("something new").id, fleet.send("shop-console", "hello").id]
        merges = [fleet.merge(name) for name in ("discount-codes", "fix-pagination")]
        assert [(merge.status, len(merge.files)) for merge in merges] == [("merged", 3), ("merged", 2)]
        assert [fleet.merge("tax-rounding", anyway=anyway).status for anyway in (False, True)] == [
            "failed",
            "check_failed",
        ]
        expected = ("deleted 1,284", "denied", "after it", "something new", "stock")
        for receipt, words in zip(fleet.wait(*messages), expected, strict=True):
            assert words in receipt.reply
            assert "scripted" in receipt.reply

        roots = [psutil.Process(pid) for pid in (fleet.status().pid, *(a.worker_pid for a in fleet.agents())) if pid]
        pids = [process.pid for root in roots for process in (root, *root.children(recursive=True))]
    finally:
        demo.send_signal(signal.SIGHUP)
        code = demo.wait(60)
    assert code == 0
    until(lambda: not any(map(alive, pids)))
    assert not list(roost.outside.iterdir()) + list(roost.home.iterdir())
