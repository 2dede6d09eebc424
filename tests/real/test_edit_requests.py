"""The edits that the real Claude Code and Codex ask leave for, in a terminal and over ACP."""

import pytest

from harness import until
from roost.testing import call
from roost.worker.diffs import CHANGED_MEANWHILE

pytestmark = pytest.mark.timeout(180)
kinds = pytest.mark.parametrize("kind", ["terminal", "acp"])

CONFIG = "".join(f"line {number}\n" for number in range(1, 49)) + "port = 80\nadmin = 8010\n"
HUNK = "@@ -47,4 +47,4 @@\n line 47\n line 48\n port = 80\n-admin = 8010\n+admin = 8030"


def asked(roost, message):
    """On a busy machine, a CLI may say that it is blocked well before it draws its dialog."""
    assert roost.wait(message).reason == "approval"
    (request,) = until(lambda: [each for each in roost.fleet.requests() if each.kind == "approval"], "its request")
    return request


def patch(*lines):
    return call(
        "exec_command", cmd="\n".join(["apply_patch <<'END'", "*** Begin Patch", *lines, "*** End Patch", "END"])
    )


@kinds
def test_claude_code(roost, clis, kind):
    (file := roost.outside / "config").write_text(CONFIG)
    edit = call("Edit", file_path=str(file), old_string="801", new_string="803", replace_all=True)
    write = call("Write", file_path=str(file), content="x\n")
    clis("claude").script({"change-it": [call("Read", file_path=str(file)), edit, write, "Changed."]})
    message = roost.spawn(text="change-it", kind=kind, program="claude", approval="ask").id
    roost.fleet.approve(asked(roost, message).id)

    request = asked(roost, message)
    assert request.text == f"edit_file {file} (+1 -1)\n{HUNK}"
    roost.fleet.approve(request.id)
    request = asked(roost, message)
    assert request.text.startswith(f"write_file {file} (+1 -50)\n@@ -1,50 +1,1 @@\n-line 1\n")

    file.write_text("mine\n")
    roost.fleet.approve(request.id)
    request = asked(roost, message)
    assert request.text == f"write_file {file} (+1 -1)\n@@ -1,1 +1,1 @@\n-mine\n+x\n{CHANGED_MEANWHILE}"
    roost.fleet.deny(request.id)
    assert roost.wait(message).ended and file.read_text() == "mine\n"


@kinds
def test_codex(roost, clis, kind):
    file, other, moved = (roost.outside / name for name in ("config", "other", "moved"))
    file.write_text(CONFIG)
    other.write_text("old\n")
    edit = patch(f"*** Update File: {file}", "@@", "-admin = 8010", "+admin = 8030", f"*** Add File: {other}", "+new")
    move = patch(
        "*** Update File: ../outside/config", f"*** Move to: {moved}", "@@", "-line 1", f"*** Delete File: {other}"
    )
    clis("codex").script({"change-it": [edit, move, "Changed."]})
    message = roost.spawn(text="change-it", kind=kind, program="codex", approval="ask").id

    request = asked(roost, message)
    assert request.text == f"edit_file {file} (+1 -1)\n{HUNK}\nwrite_file {other} (+1 -1)\n@@ -1,1 +1,1 @@\n-old\n+new"
    other.write_text("mine\n")
    roost.fleet.approve(request.id)
    request = asked(roost, message)
    assert request.text.endswith(f"\n-mine\n+new\n{CHANGED_MEANWHILE}") and file.read_text() == CONFIG
    roost.fleet.approve(request.id)

    request = asked(roost, message)
    assert request.text == (
        f"move {file} to {moved} (+0 -1)\n@@ -1,4 +1,3 @@\n-line 1\n line 2\n line 3\n line 4\n"
        f"delete {other} (deleted, +0 -1)\n@@ -1,1 +0,0 @@\n-new"
    )
    roost.fleet.approve(request.id)
    assert roost.wait(message).status == "ok"
    assert moved.read_text() == CONFIG.replace("8010", "8030").removeprefix("line 1\n") and not other.exists()


def test_a_patch_for_another_directory_is_not_compared_with_the_wrong_file(roost, clis):
    for directory in (roost.work, roost.outside):
        (directory / "config").write_text(f"in {directory.name}\n{CONFIG}")
    command = patch("*** Update File: config", "@@", "-admin = 8010", "+admin = 8030").arguments["cmd"]
    clis("codex").script({"change-it": [call("exec_command", cmd=command, workdir=str(roost.outside)), "Changed."]})
    request = asked(roost, roost.spawn(text="change-it", kind="terminal", program="codex", approval="ask").id)
    assert f"{roost.outside}/config" in request.text and f"{roost.work}/config" not in request.text
    assert "-admin = 8010\n+admin = 8030" in request.text
