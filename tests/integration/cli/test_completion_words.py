"""What a shell is offered. tests/real has the shells themselves."""

import scenarios
from roost.testing import call


def offered(roost, line):
    words = {"_ROOST_COMPLETE": "bash_complete", "COMP_WORDS": f"roost {line}", "COMP_CWORD": str(line.count(" ") + 1)}
    done = roost.cli(env=words)
    assert not done.stderr
    return [item.removeprefix("plain,") for item in done.stdout.split()]


def test_names_are_offered_only_by_a_supervisor_that_is_already_running(roost):
    assert offered(roost, "show ") == []
    assert not list(roost.home.iterdir())
    for name in ("ant", "ape", "bee"):
        roost.fleet.create(name)
    assert offered(roost, "stop ant a") == ["ape"]


def test_a_request_is_offered_only_to_the_commands_that_can_decide_it(roost):
    approval = roost.run(call("exec", command="true"), approval="ask").request
    scenarios.hold_up(roost, scenarios.NO_CREDIT, "broke")
    assert [request.kind for request in roost.fleet.requests()] == ["approval", "action"]
    assert [offered(roost, f"{command} ") for command in ("approve", "deny", "answer")] == [[approval], [approval], []]
