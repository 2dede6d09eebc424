"""A write never undoes a change unseen, and a request shows what it would do to the file as it is."""

import re
import shlex

import pytest

from chat_services import notices
from harness import FAKE_ACP, kill
from mcp_editor import editor_of
from repos import init
from roost.core import limits
from roost.testing import Reply, call
from roost.worker import diffs

KEY = "dummy-4f9a7c21e8b35d60"
READ = call("read_file", path="notes")
WRITE = call("write_file", path="notes", content="the agent's\n")
EDIT = call("edit_file", path="notes", old_text="one", new_text="ONE")
CONFIG = "".join(f"line {number}\n" for number in range(1, 9)) + "port = 80\nadmin = 8010\n"


def told(roost, *steps):
    """What the model hears of these calls, in a further message."""
    roost.model.script = [*steps, "Done."]
    assert roost.wait(roost.fleet.send("a", "again").id).status == "ok"
    return roost.model.requests[-1].results


def asked(roost, receipt):
    assert roost.wait(receipt.id).reason == "approval"
    (request,) = roost.fleet.requests()
    return request


@pytest.mark.parametrize("runtime", ["process", "task"])
def test_a_file_that_changed_since_it_was_read_has_to_be_read_again(roost, runtime):
    (notes := roost.work / "notes").write_text("one\n")
    (roost.work / "alias").symlink_to("notes")
    roost.results(call("list_dir"), READ, runtime=runtime)  # the second is a quick read
    notes.write_text("one\nmine\n")
    worker = roost.fleet.agent("a").worker_pid
    roost.kill_supervisor()
    kill(worker)

    *refused, _, hasty = told(
        roost, WRITE, EDIT, call("write_file", path="alias", content=""), Reply(calls=[READ, WRITE])
    )
    assert all("has changed since you read" in result for result in (*refused, hasty))
    assert notes.read_text() == "one\nmine\n"

    notes.touch()
    assert told(roost, Reply(calls=[EDIT, WRITE])) == [f"Edited {notes} at line 1.", f"Wrote 12 bytes to {notes}."]
    notes.write_text("mine again\n")
    assert "has changed" in told(roost, WRITE)[0]
    notes.unlink()
    assert told(roost, WRITE)[0].startswith("Wrote")


def test_after_its_own_command_only_one_exact_edit_goes_ahead(roost):
    (notes := roost.work / "notes").write_text("one\n")
    everywhere = call("edit_file", path="notes", old_text="o", new_text="0", replace_all=True)
    _, _, *refused, edited = roost.results(READ, call("exec", command="echo two >> notes"), WRITE, everywhere, EDIT)
    assert ["while one of your commands ran" in result for result in refused] == [True, True]
    assert edited.startswith("Edited") and notes.read_text() == "ONE\ntwo\n"


@pytest.mark.parametrize("first", [call("list_dir"), EDIT, call("read_file", path="notes", limit=1)])
def test_what_is_replaced_unread_is_kept(roost, first):
    (roost.work / "notes").write_text("one\nmine\n")
    _, written = roost.results(first, WRITE)
    with open(re.search(r"kept in (\S+)\.", written)[1]) as copy:
        assert copy.read().lower() == "one\nmine\n"
    assert (roost.work / "notes").read_text() == "the agent's\n"


def test_retention_deletes_long_outputs_and_spares_what_was_replaced(roost):
    (roost.work / "notes").write_text("mine\n")
    roost.results(WRITE, call("exec", command="seq 100000"), check="seq 100000")
    roost.fleet.stop("a")
    assert roost.fleet.prune(outputs=0, agents=0, trash=0).files == 2
    (copy,) = roost.home.glob("agents/*/outputs/*")
    roost.cli("rm", "a")
    assert copy.read_text() == "mine\n" and str(copy) in roost.fleet.trash()[0].only_copies[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_that_holds_a_key_is_edited_and_never_replaced(roost, encoding):
    (env := roost.work / ".env").write_text(f"API_KEY={KEY}\nPORT=1\n", encoding)
    wipe = call("write_file", path=".env", content="PORT=2\n")
    edit = call("edit_file", path=".env", old_text="PORT=1", new_text="PORT=2")
    unread, _, read, _ = roost.results(wipe, call("read_file", path=".env"), wipe, edit)
    assert unread == read and "Use edit_file" in read
    assert env.read_text(encoding) == f"API_KEY={KEY}\nPORT=2\n"


@pytest.mark.parametrize("kind", ["builtin", "acp"])
def test_a_request_masks_a_key_that_was_added_while_it_waited(roost, kind):
    init(roost.work)
    (folder := roost.work / "sub").mkdir()
    (env := roost.work / ".env").write_text("PORT=1\n")
    spec = {"kind": kind, "program": shlex.join(FAKE_ACP)} if kind == "acp" else {}
    edit = call("edit_file", path=str(env), old_text="PORT=1", new_text="PORT=2")
    receipt = roost.spawn(edit, text=f"replace {env} PORT=1 PORT=2", dir=folder, approval="ask", **spec)
    first = asked(roost, receipt)
    env.write_text(f"PORT=1\nAPI_KEY={KEY}\n")
    roost.fleet.approve(first.id)
    assert " API_KEY=[key hidden]\n" in asked(roost, receipt).text


def test_a_request_has_the_diff_and_is_made_again_if_the_file_changes(roost):
    (file := roost.outside / "config").write_text(CONFIG)
    edit = call("edit_file", path=str(file), old_text="801", new_text="803", replace_all=True)
    receipt = roost.spawn(edit, call("write_file", path=str(file), content="x"), "Done.", approval="ask")
    first = asked(roost, receipt)
    assert first.text == (
        f"edit_file {file} (+1 -1)\n@@ -7,4 +7,4 @@\n line 7\n line 8\n port = 80\n-admin = 8010\n+admin = 8030"
    )
    assert "│ +admin = 8030" in roost.cli("requests").stdout
    assert "admin" not in roost.wait(receipt.id).waiting_on  # which a parent's model reads

    file.write_text(changed := f"{CONFIG}other = 18015\nkey = {roost.env['OPENAI_API_KEY']}\n")
    roost.kill_supervisor()
    roost.fleet.approve(first.id)
    again = asked(roost, receipt)
    assert again.text.endswith(f"+other = 18035\n key = [key hidden]\n{diffs.CHANGED_MEANWHILE}")
    assert file.read_text() == changed

    roost.fleet.approve(again.id)
    assert roost.wait(receipt.id).status == "ok"
    assert "holds a key or secret" in roost.model.requests[-1].results[-1]  # so nobody is asked
    assert file.read_text() == changed.replace("801", "803")


def test_a_notification_has_the_diff(roost, hook):
    roost.configure(hook.config)
    (file := roost.outside / "config").write_text(CONFIG)
    request = asked(roost, roost.spawn(call("write_file", path=str(file), content=""), approval="ask"))
    assert "-admin = 8010" in request.text == notices(roost, hook)[0]["text"]


def test_an_edit_that_would_fail_tells_the_model_nothing_of_a_file_unasked(roost):
    (file := roost.outside / "config").write_text(CONFIG)
    edit = call("edit_file", path=str(file), old_text="admin = 1", new_text="x")
    request = asked(roost, roost.spawn(edit, "Done.", approval="ask"))
    assert "old_text was not found" in request.text and request.text.endswith("\n-admin = 1\n+x")


@pytest.mark.limit("REQUEST_DIFF_CHARS")
def test_a_long_diff_is_cut_and_says_so(roost):
    (file := roost.outside / "long").write_text("".join(f"line {number}\n" for number in range(50_000)))
    request = asked(roost, roost.spawn(call("write_file", path=str(file), content=""), approval="ask"))
    kept, _, remark = request.text.rpartition("\n")
    assert kept.startswith(f"write_file {file} (+0 -50000)\n")
    assert limits.REQUEST_DIFF_CHARS - 20 < len(kept) <= limits.REQUEST_DIFF_CHARS
    assert "is cut here" in remark and remark.endswith(f"in {50_001 - kept.count(chr(10)):,} lines.]")


def test_an_acp_agent_shows_its_diff_and_is_asked_again(roost):
    (file := roost.outside / "config").write_text(CONFIG)
    program = shlex.join(FAKE_ACP)
    receipt = roost.spawn(text=f"replace {file} 8010 8030", kind="acp", program=program, approval="ask")
    first = asked(roost, receipt)
    assert first.text.endswith(" port = 80\n-admin = 8010\n+admin = 8030")
    file.write_text(f"{CONFIG}key = {roost.env['OPENAI_API_KEY']}\n")
    roost.fleet.approve(first.id)
    again = asked(roost, receipt)
    assert again.text.endswith(f"+admin = 8030\n key = [key hidden]\n{diffs.CHANGED_MEANWHILE}")
    roost.fleet.approve(again.id)
    assert roost.wait(receipt.id).reply == "allow_once"


def test_a_caller_of_mcp_sees_the_diff_of_a_file_only_if_the_agent_may_read_it(roost):
    (file := roost.outside / "config").write_text(CONFIG)
    wipe = call("write_file", path=str(file), content="")
    receipt = roost.spawn(wipe, call("read_file", path=str(file)), wipe, approval="ask")
    with editor_of(roost) as editor:
        request = asked(roost, receipt)
        result = editor.ok("get_result", message_id=receipt.id)
        assert result["diff"].startswith(f"write_file {file} (+0 -10)\n[Its lines") and "admin" not in str(result)
        roost.fleet.deny(request.id)
        roost.fleet.approve(asked(roost, receipt).id)
        request = asked(roost, receipt)
        assert editor.ok("wait", targets=["a"])["results"][0]["diff"] == request.text
