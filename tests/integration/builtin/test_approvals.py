"""Approvals and questions: what waits for a person, and what an answer covers."""

from roost.core.tools import TOOLS
from roost.testing import Reply, call


def decide_all(roost, receipt, decide):
    """Gives the requests that the message made, once it has ended."""
    asked = []
    while not (receipt := roost.wait(receipt.id)).ended:
        (request,) = roost.fleet.requests()
        asked.append(request)
        decide(request.id)
    return asked


def test_a_command_waits_for_a_person_and_holds_no_slot(roost):
    roost.configure("max_running = 1")
    roost.model.script = lambda r: call("exec", command="touch x") if (r.prompt, r.step) == ("go", 0) else "Done."
    done = roost.cli("run", "go", "--name", "a", code=3)
    (request,) = roost.json("requests")
    assert (request["agent"], request["kind"], request["text"]) == ("a", "approval", "touch x")
    assert f"roost approve {request['id']}" in done.stderr
    agent = roost.json("show", "a")
    assert (agent["state"], agent["reason"], agent["worker_pid"]) == ("blocked", "approval", None)

    assert roost.cli("send", "a", "hello", "--chat", "side", "--wait").stdout == "Done.\n"
    behind = roost.json("send", "a", "later", "--wait", code=3)
    assert (behind["status"], behind["request"]) == ("queued", request["id"])
    roost.cli("wait", "a", "--finished", "--timeout", "0.1", code=124)
    assert not (roost.work / "x").exists()

    roost.cli("approve", request["id"])
    assert roost.cli("wait", "a").stdout == "Done.\n"
    assert (roost.work / "x").exists()
    assert roost.json("requests") == []


def test_a_denial_reaches_the_model_with_its_reason(roost):
    receipt = roost.run(call("exec", command="touch x"), "Fine.", approval="ask")
    roost.cli("deny", receipt.request, "use the Makefile")
    assert roost.wait(receipt.id).status == "ok"
    assert roost.model.requests[-1].results == ["The user denied this call. They said: use the Makefile"]
    assert not (roost.work / "x").exists()


def test_a_question_is_answered(roost):
    receipt = roost.run(call("ask_user", question="Which colour?"), "Blue it is.")
    assert (receipt.reason, roost.fleet.requests()[0].text) == ("question", "Which colour?")
    assert "roost answer" in roost.cli("approve", receipt.request, code=2).stderr
    roost.cli("answer", receipt.request, "-", input="blue")
    assert roost.wait(receipt.id).reply == "Blue it is."
    assert roost.model.requests[-1].results == ["blue"]


def test_always_covers_that_call_at_once_and_no_other(roost):
    commands = ["echo * >> f", "echo * >> f", "echo anything >> f"]
    receipt = roost.spawn(*(call("exec", command=command) for command in commands), "Done.", approval="ask")
    asked = decide_all(roost, receipt, lambda request: roost.cli("approve", request, "--always"))
    assert [request.text for request in asked] == ["echo * >> f", "echo anything >> f"]
    assert roost.wait(roost.fleet.send("a", "again").id).status == "ok"


def test_a_pattern_does_not_cover_a_compound_command_by_its_first_word(roost):
    covered = ["echo", "echo 'a; b' 2>&1 | wc -l", "echo a && echo b"]
    beyond = ["echo a; touch x", "echo a\ntouch x", "echo $(touch x)", "echo `touch x`", "echo a > x", "echoes"]
    calls = [call("exec", command=command) for command in covered + beyond]
    receipt = roost.spawn(Reply(calls=calls), "Done.", approval="ask", allow=["exec(echo *)", "exec(wc *)"])
    assert [request.text for request in decide_all(roost, receipt, roost.fleet.deny)] == beyond
    assert not (roost.work / "x").exists()


def test_file_tools_ask_before_they_leave_the_workspace(roost):
    secret = roost.outside / "secret"
    secret.write_text("classified\n")
    (roost.work / "link").symlink_to(secret)
    (roost.work / "door").symlink_to(roost.outside)
    (roost.work / "dangling").symlink_to(roost.outside / "planted")
    (roost.work / ".git").mkdir()
    (roost.work / ".git/config").write_text("[core]")
    free = [call("write_file", path="sub/../inside", content="x"), call("read_file", path=".git/config")]
    reads = [call("read_file", path=path) for path in ("../outside/secret", str(secret), "~/secret", "link")]
    reads += [
        call("list_dir", path="door"),
        call("grep", pattern="c", path=".."),
        call("glob", pattern="*", path="door"),
    ]
    paths = ["dangling", "door/planted", "../work-too/planted", ".git/hooks/pre-commit", "sub/.GIT"]
    writes = [call("write_file", path=path, content="x") for path in paths]
    writes += [call("edit_file", path="link", old_text="classified", new_text="x")]

    receipt = roost.spawn(Reply(calls=free + reads + writes), "Done.", approval="ask")
    asked = decide_all(roost, receipt, roost.fleet.deny)

    assert len(asked) == len(reads + writes)
    assert asked[3].text == f"Read {secret}"
    assert asked[-1].text == f"edit_file {secret} (+1 -1)\n@@ -1,1 +1,1 @@\n-classified\n+x"
    assert "classified" not in "".join(roost.model.requests[-1].results)
    assert [path.name for path in roost.outside.iterdir()] == ["secret"]
    assert (roost.work / "inside").exists()


def test_a_home_inside_the_workspace_is_not_edited_without_asking(roost):
    paths = ["home/config.toml", "HOME/profiles/x.toml", "homework"]
    writes = [call("write_file", path=path, content="") for path in paths]
    receipt = roost.spawn(Reply(calls=writes), "Done.", approval="ask", dir=roost.home.parent)
    assert len(decide_all(roost, receipt, roost.fleet.deny)) == 2
    assert [(roost.home.parent / path).exists() for path in paths] == [False, False, True]

    assert roost.run(writes[2], "Done.", name="own", approval="ask", dir=None).status == "ok"
    assert len(list(roost.home.glob("agents/*/workspace/homework"))) == 1


def test_an_approval_is_for_the_place_that_was_shown(roost):
    for name in ("shown", "other"):
        (roost.outside / name).write_text(name)
    link = roost.work / "link"
    link.symlink_to(roost.outside / "shown")
    receipt = roost.run(call("read_file", path="link"), "Done.", approval="ask")
    link.unlink()
    link.symlink_to(roost.outside / "other")
    roost.fleet.approve(receipt.request)
    (again,) = decide_all(roost, receipt, roost.fleet.approve)
    assert again.text.endswith("/other")
    assert roost.model.requests[-1].results == ["other"]


def test_a_read_only_agent_can_change_nothing(roost):
    calls = [call("exec", command="touch x"), call("write_file", path="x", content=""), call("list_dir")]
    assert roost.results(Reply(calls=calls), approval="readonly", allow=["exec"])[2] == "[The directory is empty]"
    offered = {tool["function"]["name"] for tool in roost.model.requests[0].body["tools"]}
    assert TOOLS.keys() - offered == {"exec", "background", "write_file", "edit_file"}


def test_cancelling_expires_the_request(roost):
    receipt = roost.run(call("exec", command="touch x"), approval="ask")
    roost.cli("cancel", "a")
    assert roost.json("requests") == []
    assert "expired" in roost.cli("approve", receipt.request, code=2).stderr
    assert not (roost.work / "x").exists()
