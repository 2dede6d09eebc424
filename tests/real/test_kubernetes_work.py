"""An agent's files go to its volume once, and come back whole."""

import os
import shutil
import stat
from pathlib import Path

import pytest

import fake_cli
from harness import kill, until
from paths import FAKES
from repos import commit, git, init, obedient
from roost import RoostError
from roost.testing import call

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.parametrize("runtime", ["kubernetes"], indirect=True),
    pytest.mark.usefixtures("runtime"),
]


def tell(roost, command, name="a", **options):
    roost.model.script = obedient
    receipt = roost.wait(roost.fleet.send(name, f"$ {command}", **options).id)
    assert receipt.status == "ok", receipt
    output = roost.model.requests[-1].results[-1]
    assert output.endswith("[exit code 0]"), output
    return output.removesuffix("[exit code 0]")


def claims(namespace):
    return [claim for claim in namespace.list("persistentvolumeclaims") if "deletionTimestamp" not in claim["metadata"]]


def test_run_in_a_repository_gets_a_clone_whose_work_is_passed_on_merged_and_archived(roost, namespace):
    init(roost.work, notes="one\n", **{"AGENTS.md": "Use tabs.", ".gitignore": "*.log\n"})
    roost.model.script = obedient
    task = "$ echo two >> notes; head -c 3000000 /dev/urandom > big; echo Use spaces. > AGENTS.md"
    ran = roost.cli("run", task, "--name", "a", "--runtime", "kubernetes")
    assert "so it has a clone" in ran.stderr
    assert (git(roost.work, "status", "--short"), "Use tabs." in roost.model.requests[0].system) == ("", True)

    # Meanwhile: to pass its work on, an agent in the trash needs a volume once more.
    gone = roost.spawn("No tool is needed.", name="gone", runtime="kubernetes")
    roost.wait(gone.id)
    roost.fleet.remove("gone")
    roost.model.script = obedient
    heir = roost.spawn(name="heir", text="$ true", runtime="sandbox", worktree=True, after=gone.id)

    roost.cli("spawn", "$ cp big twin", "--name", "b", "--after", "a", "--runtime", "kubernetes", "--check", "ls twin")
    assert roost.wait("b").check == "passed"
    assert "Use spaces." in next(each for each in roost.model.requests if "twin" in each.prompt).system
    assert roost.wait(heir.id).status == "ok"
    assert len(claims(namespace)) == 2
    commit(roost.work, meanwhile="the user's\n")
    assert roost.fleet.merge("b").status == "merged"
    assert (roost.work / "twin").read_bytes() == (roost.work / "big").read_bytes()
    assert (roost.work / "twin").stat().st_size == 3000000
    assert tell(roost, "ls -A ~ ../outputs", "b").split()[-2:] == [".roost", ".roost-checkpoints"]  # none of the merge

    tell(roost, "echo new > latest; echo noise > build.log")
    roost.fleet.snapshot("a", roost.outside / "a.tgz")
    roost.fleet.restore(roost.outside / "a.tgz", name="c")
    assert tell(roost, "git status --short; cat latest notes; test ! -e build.log", "c") == "new\none\ntwo\n"


def test_rm_saves_everything_and_only_then_releases_the_volume(roost, namespace):
    (roost.work / "given").write_text("given\n")
    agent = roost.fleet.create("a", dir=roost.work, runtime="kubernetes")
    assert "so it has a copy" in agent.warnings[0]
    made = """
        rm given; printf '#!/bin/sh\\necho ran' > run; chmod +x run; ln -s /etc/passwd out; mkfifo pipe
        mkdir -p shut/empty many ../tools; echo hidden > shut/file; chmod 0 shut/file shut; touch many/{1..300} $'\\xff'
        echo login > ~/.token; echo planted > ../MEMORY.md; echo 'raise SystemExit' > ../tools/planted.py
    """
    tell(roost, made.strip().replace("\n", ";"))

    namespace.kubectl("delete", "rolebindings", "--all")
    refused = roost.cli("rm", "a", code=1).stderr
    assert "a is in the trash, but its volume is kept" in refused
    assert "and its files on a volume. `roost trash empty a`" in roost.cli("trash", "empty", "--yes").stderr
    roost.cli("trash", "empty", "a", "--yes", code=1)
    assert (len(claims(namespace)), [each.name for each in roost.fleet.trash()]) == (1, ["a"])

    namespace.kubectl("create", "rolebinding", "again", "--role=roost", f"--serviceaccount={namespace.name}:roost")
    roost.fleet.restart()
    until(lambda: not claims(namespace), "the volume to be released")
    saved = Path(agent.dir)
    assert sorted(os.listdir(os.fsencode(saved))) == [b"many", b"out", b"run", b"shut", b"\xff"]
    assert (os.readlink(saved / "out"), stat.S_IMODE((saved / "run").stat().st_mode)) == ("/etc/passwd", 0o755)
    assert not {"MEMORY.md", "tools"} & {*os.listdir(agent.data_dir)}
    assert os.listdir(roost.work) == ["given"]

    roost.fleet.untrash("a")
    seen = tell(roost, "./run; cat shut/file ~/.token ../MEMORY.md; ls many | wc -l; ls -d shut/empty; test ! -e given")
    assert seen.split() == ["ran", "hidden", "login", "planted", "300", "shut/empty"]

    removing = roost.popen("rm", "a")
    roost.fleet.purge(until(roost.fleet.trash)[0].id)
    assert removing.wait() == 0, removing.stderr.read()
    assert (claims(namespace), os.listdir(roost.home / "volumes")) == ([], [])


def test_a_lost_volume_is_said_to_be_lost(roost, namespace, workspace):
    (roost.work / "given").write_text("given\n")
    roost.fleet.create("a", dir=roost.work, runtime="kubernetes")
    tell(roost, "echo work > made")
    roost.fleet.stop("a")
    for path in workspace().parent.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "its volume is gone or empty" in roost.wait(roost.fleet.send("a", "$ ls").id).waiting_on
    roost.fleet.stop("a")
    namespace.kubectl("delete", "persistentvolumeclaims", "--all")
    assert "its volume is gone or empty" in roost.wait(roost.fleet.send("a", "$ ls").id).waiting_on
    assert "its volume was lost" in roost.cli("rm", "a").stderr
    roost.fleet.untrash("a")
    assert tell(roost, "ls") == "given\n"


def test_a_supervisor_that_dies_while_it_fills_a_volume_fills_it_again(roost, namespace):
    for number in range(32):
        with open(roost.work / f"part{number}", "wb") as file:
            file.truncate(2**20)
    receipt = roost.spawn(call("exec", command="cat part* | wc -c; ls -A .."), "Done.", runtime="kubernetes")
    supervisor = roost.fleet.status().pid
    claim = until(lambda: next((claim for claim in claims(namespace) if "volumeName" in claim["spec"]), None))
    until(lambda: any((namespace.volume(claim) / place / "workspace/part0").exists() for place in (".roost-draft", "")))
    kill(supervisor)
    assert roost.wait(receipt.id).status == "ok"
    size, *on_the_volume = roost.model.requests[-1].results[0].split()[:-3]
    assert (int(size), on_the_volume) == (2**25, [".roost-volume", "home", "outputs", "workspace"])


def test_the_work_comes_along_when_the_runtime_changes(roost, namespace):
    roost.fleet.create("a", approval="auto")
    tell(roost, "echo process > trail")
    roost.fleet.update("a", runtime="kubernetes")
    tell(roost, "echo pod >> trail")
    roost.fleet.update("a", runtime="process")
    assert not claims(namespace)
    tell(roost, "echo process >> trail")
    roost.fleet.update("a", runtime="kubernetes")
    assert tell(roost, "cat trail").split() == ["process", "pod", "process"]


def test_a_child_shares_its_parents_workspace_which_stays_until_both_are_removed(roost, namespace):
    def script(request):
        if request.prompt == "go" and not request.step:
            return call("spawn", task="$ echo child >> shared; echo own > ~/own", child="kid")
        return obedient(request) if request.prompt.startswith("$") else "Done."

    (roost.work / "shared").write_text("given\n")
    roost.model.script = script
    assert roost.run(runtime="kubernetes").status == "ok"  # the parent has had no need of a worker
    assert tell(roost, "cat shared; test ! -e ~/own") == "given\nchild\n"
    with pytest.raises(RoostError, match="kid works in the directory of a"):
        roost.fleet.update("a", runtime="process")
    with pytest.raises(RoostError, match="a child works on its parent's volume"):
        roost.fleet.update("kid", runtime="process")
    parent = roost.fleet.remove("a")
    tell(roost, "echo orphan >> shared; test ! -e ../home", "kid")
    child = roost.fleet.remove("kid")
    assert (claims(namespace), Path(parent.dir, "shared").read_text()) == ([], "given\nchild\norphan\n")
    assert Path(child.data_dir, "home/own").read_text() == "own\n"


def test_a_running_program_has_its_skeleton_mounts_and_later_attachments(roost, namespace):
    fake_cli.install(roost, profile=True)
    (roost.home / "skel/tui").mkdir(parents=True)
    (roost.home / "skel/tui/trust.json").write_text('"{workspace}"')
    (roost.outside / "data").mkdir()
    (roost.outside / "data/table").write_text("rows")
    (roost.outside / "letter").write_text("Dear agent")
    (roost.work / "tui").write_text("#!/usr/bin/env python3\n" + (FAKES / "tui.py").read_text())
    (roost.work / "tui").chmod(0o755)
    agent = fake_cli.create(roost, "./tui", runtime="kubernetes", mounts=[f"{roost.outside}/data:/data"])
    assert roost.wait(roost.fleet.send("a", "say hi", attach=roost.outside / "letter").id).status == "ok"
    look = f"cat /data/table {agent.data_dir}/home/trust.json {agent.data_dir}/outputs/*letter"
    seen = namespace.kubectl("exec", roost.fleet.agent("a").container, "--", "sh", "-c", look)
    assert seen == f'rows"{agent.dir}"Dear agent'


def test_what_cannot_go_to_a_pod_is_refused_and_leaves_nothing(roost, namespace):
    def refusal(*arguments):
        return roost.cli(*arguments, "--runtime", "kubernetes", code=2).stderr

    roost.fleet.create("here", dir=roost.work)
    assert "`roost snapshot` and `roost restore --runtime`" in refusal("set", "here")
    assert "leave out :rw" in refusal("create", "a", "--mounts", f"{roost.work}:rw")
    assert "holds your home" in refusal("create", "a", "--dir", roost.outside)
    with open(roost.work / "huge", "wb") as file:
        file.truncate(2**30 + 1)
    assert "over the limit of 1 GiB" in refusal("create", "a")
    assert not [path for path in (roost.home / "agents").glob("a_*") if path.name != roost.fleet.agent("here").id]
    assert not claims(namespace)
