"""Checkpoints and `rewind`, for the built-in agent. For other kinds, see hosted/test_hosted_rewinds.py."""

import json
import re
import threading
from pathlib import Path

import pytest

from file_states import files_in
from harness import until
from repos import commit, git, init, obedient, say, untouched, work
from roost import RoostError
from roost.testing import Reply, call

LINES = "".join(f"line {number}\n" for number in range(20))


def in_place(roost, command, **spec):
    roost.model.script = obedient
    receipt = roost.run(text=f"$ {command}", **spec)
    assert receipt.status == "ok", receipt
    return receipt


def refusal(action, *arguments, **options):
    with pytest.raises(RoostError) as raised:
        action(*arguments, **options)
    return raised.value.message


def heard(roost):
    return str(roost.model.requests[-1].body)


def test_a_turn_is_listed_shown_undone_and_redone_with_its_conversation_and_outcome(roost, repo):
    fleet = roost.fleet
    tree = work(roost, "echo one > one", check="! test -e bad", check_retries=0)
    first, branch, before = files_in(tree), git(tree, "rev-parse", "HEAD"), untouched(repo)
    failed = say(roost, "echo two > bad; rm one; ln -s bad link", status="failed")
    second, cost = files_in(tree), fleet.agent("a").cost_usd
    assert failed.turn == 2

    listing = roost.cli("rewind", "a", "--list").stdout
    assert re.search(r"1 +ok +1 file \+1 -0 +passed .* \$ echo one", listing)
    assert re.search(r"2 +failed +3 files \+2 -1 +failed .* \$ echo two", listing)
    patch = roost.cli("diff", "a", "--turn", "2").stdout
    assert "+two" in patch and "-one" in patch and patch == roost.cli("diff", "a@2").stdout

    printed = roost.cli("rewind", "a").stdout
    assert "undid turn 2" in printed and "roost rewind a --to 2" in printed
    assert files_in(tree) == first and git(tree, "rev-parse", "HEAD") == branch and not git(tree, "status", "--short")
    (row,) = fleet.review()
    assert (row.outcome, row.check, row.files, row.ready) == ("ok", "passed", 1, True)
    assert fleet.agent("a").cost_usd == cost and untouched(repo) == before
    assert [entry.undone for entry in fleet.messages("a") if entry.role == "user"] == [False, True]

    assert say(roost, "echo three > three").turn == 3
    assert "echo one" in heard(roost) and "echo two" not in heard(roost) and "From Roost" not in heard(roost)

    redone = fleet.rewind("a@2")
    assert (redone.undone, redone.redone, redone.back) == ([3], [2], 3)
    assert files_in(tree) == second and fleet.agent("a").failure == failed.id
    assert fleet.merge("a").status == "failed"
    say(roost, "rm bad link")
    assert "echo two" in heard(roost) and "echo three" not in heard(roost)
    assert [turn.undone for turn in fleet.turns("a")] == [[], [], ["files", "conversation"], []]

    fleet.rewind("a", 0)
    assert files_in(tree) == files_in(repo) and (fleet.agent("a").work, fleet.agent("a").outcome) == ("none", None)


def test_either_half_is_rewound_alone_and_the_agent_is_told_once(roost, repo):
    tree = work(roost, "echo one > one")
    say(roost, "echo two > two")
    assert roost.json("rewind", "a", "--files")["files"] == ["two"] and not (tree / "two").exists()
    say(roost, "echo three > three")
    assert "echo two" in heard(roost) and "rewound the workspace, which changed two" in heard(roost)
    say(roost, "true")
    assert heard(roost).count("From Roost") == 1

    assert roost.json("rewind", "a", "--to", "1", "--conversation")["files"] == [] and (tree / "three").exists()
    say(roost, "true")
    assert "echo three" not in heard(roost) and "may differ" in heard(roost)


def test_a_persons_edits_in_a_worktree_belong_to_no_turn_and_are_kept_or_set_aside(roost, repo):
    tree = work(roost, "echo one > one")
    (tree / "between").write_text("mine\n")
    say(roost, "echo two > two")
    assert [file.path for file in roost.fleet.diff("a@2").files] == ["two"]
    (tree / "after").write_bytes(b"\0mine")
    roost.fleet.rewind("a")
    assert {"between", "after"} < files_in(tree).keys() and "two" not in files_in(tree)

    (warning,) = roost.fleet.rewind("a", 1).warnings
    assert not {"between", "after"} & files_in(tree).keys()
    aside = Path(warning.rpartition(" ")[2])
    assert files_in(aside / "files").keys() == {"between", "after"}
    git(tree, "apply", aside / "edits.patch")
    assert (tree / "after").read_bytes() == b"\0mine" and (tree / "between").read_text() == "mine\n"

    say(roost, "echo three > three")
    (warning,) = roost.fleet.rewind("a", 1).warnings
    assert "the changes to after, between that no turn made" in warning and roost.fleet.agent("a").warnings == [warning]


def test_in_a_checkout_only_the_agents_lines_are_undone_and_the_repository_is_not_written(roost):
    init(roost.work, text=LINES, other="other\n", **{".gitignore": "ignored*\n", "ignored-but-tracked": ""})
    git(roost.work, "add", "--force", "ignored-but-tracked")
    (roost.work / "other").write_text("staged\n")
    git(roost.work, "add", "other")
    (roost.work / "draft").write_text("untracked\n")
    repository, start = files_in(roost.work / ".git"), files_in(roost.work)
    in_place(roost, "sed -i 's/^line 2$/agent/' text; rm draft; echo x | tee new ignored ignored-but-tracked")
    assert [file.path for file in roost.fleet.diff("a@1").files] == ["draft", "ignored-but-tracked", "new", "text"]

    text = roost.work / "text"
    text.write_text(text.read_text().replace("agent", "person"))
    edited = files_in(roost.work)
    assert "the same lines of text have been edited" in roost.cli("rewind", "a", code=2).stderr
    assert files_in(roost.work) == edited and roost.fleet.turns("a")[0].undone == []

    text.write_text(text.read_text().replace("person", "agent").replace("line 15", "person"))
    roost.fleet.rewind("a")
    mine = {"text": (LINES.replace("line 15", "person").encode(), start["text"][1]), "ignored": edited["ignored"]}
    assert files_in(roost.work) == start | mine
    roost.fleet.rewind("a", 1)
    assert text.read_text() == LINES.replace("line 15", "person").replace("line 2\n", "agent\n")
    assert files_in(roost.work / ".git") == repository


def test_what_a_person_changes_while_a_turn_waits_for_them_is_not_the_turns(roost):
    text = roost.work / "text"
    text.write_text(LINES)
    edit = call("exec", command="sed -i 's/^line 2$/agent/' text")
    steps = edit, call("ask_user", question="Well?"), call("exec", command="touch later"), "Done."
    asked = roost.run(*steps)
    text.write_text(text.read_text().replace("line 15", "person"))
    (roost.work / "mine").touch()
    roost.fleet.answer(asked.request, "Go on.")
    roost.wait(asked.id)
    assert roost.fleet.rewind("a").files == ["later", "text"] and text.read_text() == LINES.replace("line 15", "person")

    asked = roost.wait(roost.fleet.send("a", "again").id)
    text.write_text(text.read_text().replace("agent", "also mine"))
    roost.fleet.answer(asked.request, "Go on.")
    assert "edited while it waited" in roost.wait(asked.id).warnings[0]
    assert "edited while it waited" in refusal(roost.fleet.rewind, "a")


def test_undoing_a_turn_that_a_restart_interrupted_warns_of_it(roost):
    waiting = roost.spawn(call("exec", command="touch begun; until test -e go; do sleep 0.05; done"), "Done.")
    until((roost.work / "begun").exists)
    roost.kill_supervisor()
    (roost.work / "go").touch()
    roost.wait(waiting.id)
    assert "the supervisor was down during turn 1" in roost.fleet.rewind("a").warnings[0]


def test_a_turn_that_only_read_has_the_edits_made_before_it(roost, repo):
    tree = work(roost, "echo one > one")
    commit(tree, mine="by hand")
    roost.model.inject("I only read.")
    say(roost, "nothing")
    say(roost, "echo three > three")
    assert roost.fleet.rewind("a", 2).files == ["three"]


def test_a_turn_is_undone_together_with_one_that_waited_for_its_child_meanwhile(roost, repo):
    def script(request):
        if request.prompt == "go":
            return [call("exec", command="touch one"), call("spawn", task="slow", child="kid"), "Waiting."][
                request.step
            ]
        return obedient(request) if request.prompt.startswith("$") else Reply("Found.", hold=found)

    roost.model.script, found = script, threading.Event()
    first = roost.spawn(worktree=True)
    until(lambda: roost.fleet.result(first.id).waiting_on == "its child kid")
    say(roost, "touch two")
    found.set()
    roost.wait(first.id)
    rewound = roost.fleet.rewind("a")
    assert (rewound.undone, rewound.files, roost.fleet.agent("a").work) == ([1, 2], ["one", "two"], "none")
    assert roost.fleet.rewind("a", rewound.back).redone == [1, 2]


def test_merged_work_cannot_be_undone_though_another_undo_had_committed_it_again(roost, repo):
    work(roost, "echo one > one")
    say(roost, "echo side > side", chat="side")
    roost.fleet.rewind("a", chat="main")
    assert roost.fleet.merge("a").files == ["side"]
    assert "turn 2 of a is on main already" in refusal(roost.fleet.rewind, "a")


def test_what_setup_made_is_no_work_again_once_a_change_to_it_is_undone(roost, repo):
    work(roost, "echo more >> made", setup="echo x > made")
    roost.fleet.rewind("a", 0)
    assert roost.fleet.agent("a").work == "none"


def test_files_come_back_as_they_were_on_disk_whatever_git_would_make_of_them(roost, repo):
    (repo / "crlf.txt").write_bytes(b"one\ntwo\n")
    commit(repo, **{".gitattributes": "*.txt text eol=crlf\n*.auto text=auto\n"})
    odd = r"""printf 'a\r\nb\n' > mixed.auto; echo key > private; chmod 600 private; echo x > "$(printf 'caf\351')"
        git init -q nested; echo inner > nested/file; mkdir folder; echo x > folder/file; echo x > file; mkfifo pipe"""
    tree = work(roost, odd.replace("\n", ";"))
    (tree / "pipe").unlink()
    first = files_in(tree)
    assert first["crlf.txt"][0] == b"one\r\ntwo\r\n"
    say(
        roost,
        "rm -r caf* crlf.txt mixed.auto file folder nested/file; chmod 640 private; "
        "ln -s .. folder; mkdir file; touch file/x",
    )
    second = files_in(tree)
    roost.fleet.rewind("a")
    assert files_in(tree) == first
    roost.fleet.rewind("a", 2)
    assert files_in(tree) == second


def test_a_change_of_ignore_rules_neither_deletes_nor_commits_what_was_ignored(roost, repo):
    commit(repo, **{".gitignore": "precious\n"})
    tree = work(roost, "echo mine > precious")
    say(roost, "echo modules > .gitignore; mkdir modules; echo big > modules/file")
    kept, warning = roost.fleet.rewind("a").warnings
    assert kept.startswith("precious is still there")
    assert (tree / "precious").read_text() == "mine\n" and not roost.fleet.diff("a").files
    assert Path(warning.rpartition(" ")[2], "modules/file").read_text() == "big\n"


def test_a_file_is_left_alone_from_when_git_ignores_it(roost):
    init(roost.work, **{".gitignore": ".env\n"})
    (roost.work / ".env").write_text("mine\n")
    in_place(roost, "git add --force .env; echo one > data.db")
    git(roost.work, "reset", "--quiet")
    say(roost, "echo data.db >> .gitignore; echo two >> data.db")
    say(roost, "echo three >> data.db")
    assert [turn.files for turn in roost.fleet.turns("a")] == [2, 2, 0]
    assert roost.fleet.rewind("a").files == []
    (roost.work / "data.db").write_text("one\ntwo\n")
    roost.fleet.rewind("a", 0)
    assert files_in(roost.work).keys() == {".gitignore", ".env"} and (roost.work / ".env").read_text() == "mine\n"


def test_an_undone_merge_leaves_the_branch_though_a_person_has_committed_since(roost, repo):
    tree = work(roost, "echo one > one")
    commit(repo, colleague="their work\n")
    say(roost, "git -c user.name=A -c user.email=a@example.com merge -q --no-edit main; echo oops > oops")
    commit(tree, note="mine")
    roost.fleet.rewind("a")
    assert roost.fleet.merge("a").ok and {"colleague", "note", "one"} < files_in(repo).keys()
    assert not git(repo, "log", "--oneline", "--", "oops")

    say(roost, "echo two > two")
    commit(repo, later="later\n")
    git(tree, "merge", "--quiet", "--no-edit", "main")
    assert "merged into roost/a since turn 3" in refusal(roost.fleet.rewind, "a")


def test_a_submodule_goes_back_with_the_branch(roost, repo):
    (library := roost.outside / "library").mkdir()
    pinned = init(library, code="good\n")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", str(library), "library")
    commit(repo)
    tree = work(roost, "echo one > one")
    say(roost, "echo bad > library/code")
    assert roost.fleet.rewind("a").files == ["library/code"] and git(tree / "library", "rev-parse", "HEAD") == pinned
    assert roost.fleet.merge("a").files == ["one"]


def test_a_turn_that_deleted_its_directory_is_undone(roost):
    (folder := roost.work / "folder").mkdir()
    (folder / "file").write_text("text")
    roost.model.script = obedient
    assert roost.run(text=f"$ rm -r {folder}", dir=folder).status == "failed"
    roost.fleet.rewind("a")
    assert (folder / "file").read_text() == "text"


def test_of_overlapping_turns_the_one_that_ended_last_has_the_files(roost, repo):
    tree = work(roost, "true")
    slow = roost.fleet.send("a", "$ touch begun; until test -e side; do sleep 0.05; done; rm begun; touch slow")
    until((tree / "begun").exists)
    say(roost, "true", chat="side")
    (tree / "side").touch()
    roost.wait(slow.id)
    roost.fleet.rewind("a", 1)
    roost.fleet.rewind("a", 3)
    assert (tree / "slow").exists()


def test_what_no_checkpoint_holds_is_not_replaced(roost):
    init(roost.work, build="a script\n", **{".gitignore": "*.o\n"})
    in_place(roost, "rm build; mkdir build; echo x | tee build/a.o build/b")
    before = files_in(roost.work)
    assert "build/a.o" in refusal(roost.fleet.rewind, "a") and files_in(roost.work) == before
    (roost.work / "build/a.o").unlink()
    assert roost.fleet.rewind("a").undone == [1] and (roost.work / "build").read_text() == "a script\n"


def test_a_turn_that_only_reads_saves_nothing_and_erasing_frees_the_checkpoints(roost):
    (roost.work / "file").write_text("text")
    roost.results(call("read_file", path="file"), name="reader")
    assert not (roost.home / "checkpoints").exists() and roost.fleet.diff("reader@1").files == []

    in_place(roost, "echo only-of-a > file")
    in_place(roost, "echo by-b > file", name="b")
    in_place(roost, "echo again > file", name="c")
    (store,) = (roost.home / "checkpoints").iterdir()
    for name in ("a", "b"):
        assert "only-of-a" in git(store, "log", "--all", "-p")
        roost.fleet.remove(name)
        assert roost.fleet.diff(f"{name}@1").files
        roost.fleet.purge(name)
    assert "only-of-a" not in git(store, "log", "--all", "-p") and git(store, "fsck", "--unreachable") == ""
    roost.fleet.rewind("c")
    assert (roost.work / "file").read_text() == "by-b\n"
    roost.fleet.remove("c")
    roost.fleet.purge("c")
    assert not store.exists()


def test_the_users_gc_takes_nothing_from_a_checkpoint(roost, repo):
    tree = work(roost, "true")
    (tree / "draft").write_text("only staged\n")
    git(tree, "add", "draft")
    say(roost, "git rm -qf draft")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--quiet", "--prune=now")
    roost.fleet.rewind("a")
    assert (tree / "draft").read_text() == "only staged\n"


@pytest.mark.limit("CHECKPOINT_BYTES")
def test_past_the_limit_it_says_once_that_there_is_no_undo(roost):
    with open(roost.work / "large", "wb") as file:
        file.truncate(2**30 + 1)
    (warning,) = in_place(roost, "echo one > one").warnings
    assert "cannot be undone" in warning and "1 GiB" in warning and ".gitignore" in warning
    assert not say(roost, "echo two > two").warnings
    assert "turn 2 of a has no checkpoint" in refusal(roost.fleet.rewind, "a")
    assert roost.fleet.rewind("a", only="conversation").undone == [2]
    (roost.work / ".gitignore").write_text("large\n")
    say(roost, "echo three > three")
    assert [turn.files for turn in roost.fleet.turns("a")] == [None, None, 1]


def test_dependants_become_stale_and_a_dependant_forgets_the_work_that_it_loses(roost, repo):
    work(roost, "echo one > one")
    tree = work(roost, "echo own > own", name="b")
    say(roost, "echo two > two")
    say(roost, "true", name="b", after=["a"])
    roost.fleet.rewind("a")
    assert roost.fleet.agent("b").work == "stale"
    assert "merged in for that turn: the work of a; `roost rewind b --to 1`" in roost.fleet.rewind("b").warnings[0]
    roost.fleet.rewind("b", 1)
    assert not (tree / "one").exists() and roost.fleet.agent("b").work == "unmerged"
    assert roost.fleet.merge("b").parents == [] and not (repo / "one").exists()


def test_what_has_yet_to_start_comes_after_the_turn_that_stands_and_an_undone_task_is_not_the_task(roost, repo):
    work(roost, "echo one > one")
    say(roost, "echo two > two")
    roost.fleet.create("b", dir=repo, worktree=True)
    gate = roost.spawn(name="gate", text="$ until test -e go; do sleep 0.05; done", worktree=False)
    waiting = roost.fleet.send("b", "$ ls", after=["a", gate.id])
    roost.fleet.rewind("a")
    (repo / "go").touch()
    assert roost.wait(waiting.id).status == "ok" and "echo two" not in heard(roost)
    assert roost.fleet.agent("b").work != "stale" and "two" not in files_in(roost.fleet.agent("b").dir)

    roost.fleet.rewind("a", 0)
    say(roost, "echo other > other")
    assert next(row.task for row in roost.fleet.review() if row.agent == "a") == "$ echo other > other"


def test_bad_input_is_refused_with_its_cause_and_changes_nothing(roost, repo):
    fleet = roost.fleet
    fleet.create("fresh")
    assert "no turn to undo" in refusal(fleet.rewind, "fresh") and "had none" in refusal(fleet.rewind, "fresh", 0)
    tree = work(roost, "echo one > one")
    for arguments, why in (
        (["rewind", "a", "--to", "7"], "a has no turn 7"),
        (["rewind", "a@x"], "names no turn"),
        (["rewind", "a@1", "--to", "2"], "two turns"),
        (["diff", "a@0"], "no turn 0"),
        (["diff", "a@1", "--since-review"], "leave out"),
    ):
        assert why in roost.cli(*arguments, code=2).stderr

    assert fleet.merge("a", squash=True).ok
    assert "turn 1 of a is on main already" in refusal(fleet.rewind, "a")
    say(roost, "echo two > two")
    git(repo, "update-ref", "refs/remotes/origin/theirs", "roost/a")
    assert "turn 2 of a is on origin/theirs already" in refusal(fleet.rewind, "a")

    running = fleet.send("a", "$ touch begun; until test -e go; do sleep 0.05; done")
    until((tree / "begun").exists)
    assert "still at work" in refusal(fleet.rewind, "a") and "has not ended" in refusal(fleet.diff, "a@3")
    fleet.cancel(running.id)
    assert fleet.rewind("a").files == ["begun"] and (tree / "two").exists()


def test_facts_from_undone_turns_leave_the_memory_and_return_with_them(roost, tmp_path):
    def script(request):
        if "<transcript>" in request.prompt:
            facts = [f"Likes {what}" for what in re.findall(r"I like (\w+)", request.prompt)]
            return json.dumps({"history": f"They talked. {facts}", "remember": facts, "summary": ""})
        if request.prompt.startswith("note") and not request.step:
            return call("edit_file", path=str(memory), old_text="- By hand", new_text="- By hand\n- Owns a cat")
        return "Fine."

    roost.model.script, memory = script, tmp_path / "data/MEMORY.md"
    memory.parent.mkdir()
    memory.write_text("- By hand\n")
    roost.run(text="I like tea", data_dir=memory.parent)
    for text in ("/new", "hello", "I like plums", "note my cat", "/new"):
        assert roost.wait(roost.fleet.send("a", text).id).status == "ok"
    whole = sorted(memory.read_text().splitlines())
    assert whole == ["- By hand", "- Likes plums", "- Likes tea", "- Owns a cat"]

    roost.fleet.rewind("a", 2)
    assert memory.read_text() == "- By hand\n- Likes tea\n"
    assert "plums" not in memory.with_name("HISTORY.md").read_text()
    roost.wait(roost.fleet.send("a", "what do I like?").id)
    assert "plums" not in heard(roost) and "cat" not in roost.model.requests[-1].system.partition("# Memory")[2]

    roost.fleet.rewind("a", 4)
    assert sorted(memory.read_text().splitlines()) == whole


def test_undo_in_a_chat_leaves_the_other_chats_alone(roost):
    in_place(roost, "echo main > main")
    say(roost, "echo side > side", chat="side")
    printed = roost.cli("chat", "a", input="/undo\n$ true\n")
    assert "undid turn 1" in printed.stderr and "echo main" not in heard(roost)
    assert files_in(roost.work).keys() == {"side"}
    say(roost, "true", chat="side")
    assert "echo side" in heard(roost)
