"""Submodules, Git LFS, git-crypt and what setup made, in worktrees and in private clones."""

import hashlib
import re
import subprocess
from pathlib import Path

import msgspec
import pytest

from harness import until
from repos import commit, git, init, obedient
from roost import RoostError

pytestmark = pytest.mark.timeout(300)
both = pytest.mark.parametrize("runtime", ["process", "sandbox"], indirect=True)
LOCAL = ("-c", "protocol.file.allow=always")


@pytest.fixture
def repo(roost):
    roost.configure('approval = "auto"')
    roost.model.script = obedient
    init(roost.work, notes="one\n")
    return roost.work


@pytest.fixture
def work(roost, repo, runtime):
    """Has an agent run a command, and gives its directory."""
    names = set()

    def work(command, name="a", status="ok", **spec):
        if name in names:
            receipt = roost.fleet.send(name, f"$ {command}")
        else:
            receipt = roost.fleet.spawn(f"$ {command}", name=name, dir=repo, worktree=True, runtime=runtime, **spec)
        names.add(name)
        assert (ended := roost.wait(receipt.id)).status == status, ended
        assert status != "ok" or "[exit code 0]" in str(roost.model.requests[-1].results[-1])
        return Path(roost.fleet.agent(name).dir)

    return work


@pytest.fixture
def library(repo, tmp_path_factory):
    """The submodule lib, with the submodule deep in it. Their origins are gone, as they are to an isolated agent."""
    origins = tmp_path_factory.mktemp("origins")
    for name in ("deep", "lib"):
        (origins / name).mkdir()
        init(origins / name, code="1\n", other="1\n")
    git(origins / "lib", *LOCAL, "submodule", "add", "../deep")
    commit(origins / "lib")
    git(repo, *LOCAL, "submodule", "add", origins / "lib")
    git(repo, *LOCAL, "submodule", "update", "--init", "--recursive")
    commit(repo)
    origins.rename(f"{origins}-gone")
    return repo / "lib"


def merge(roost, name="a", *options):
    outcome = roost.json("merge", name, *options)
    assert outcome["status"] == "merged"
    return "\n".join(outcome["warnings"])


def refusal(roost, name="a"):
    return roost.json("merge", name, code=1)["output"]


def erase(roost, name="a"):
    directory = Path(roost.fleet.agent(name).dir)
    roost.cli("rm", name)
    roost.cli("trash", "empty", "--yes")
    assert not directory.exists()


def use_lfs(repo):
    git(repo, "lfs", "install", "--local", "--skip-repo")
    commit(repo, **{".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old\n"})


def use_crypt(repo):
    git(repo, "crypt", "init")
    git(repo, "crypt", "init", "--key-name", "ops")
    rules = "*.key filter=git-crypt\n*.ops filter=git-crypt-ops\n"
    commit(repo, **{".gitattributes": rules, "old.key": "hush-old\n", "old.ops": "hush-ops\n"})


def all_objects(repo):
    return subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=repo)


def in_store(git_dir, content):
    name = hashlib.sha256(content.encode()).hexdigest()
    return (git_dir / "lfs/objects" / name[:2] / name[2:4] / name).read_text() == content


@pytest.mark.parametrize("runtime", ["process", "sandbox", "kubernetes"], indirect=True)
def test_work_in_submodules_is_checked_merged_and_outlives_its_agent(roost, repo, library, work, workspace):
    as_agent = "git -c user.name=A -c user.email=a@example.com"
    side = f"git switch -qc side && echo aside > other && {as_agent} commit -qam side && git switch -q --detach HEAD~"
    check = "grep -q 2 lib/code && grep -q 3 lib/deep/code"
    task = f"cd lib && {side} && echo 2 > code && echo 3 > deep/code && echo n > new"
    work(task, check=check, setup="git submodule update --init --recursive")
    aside = (workspace() / "lib/.git/refs/heads/side").read_text().strip()
    warnings = merge(roost)
    assert "lib has new commits" in warnings and "lib/deep has new commits" in warnings
    erase(roost)
    git(library, "reflog", "expire", "--expire=now", "--all")
    git(library, "gc", "--quiet", "--prune=now")
    assert [(library / name).read_text() for name in ("code", "deep/code", "new")] == ["2\n", "3\n", "n\n"]
    assert git(library, "show", f"{aside}:other") == "aside"
    assert git(repo, "status", "--short") == ""


@both
def test_two_agents_work_in_one_submodule(roost, repo, library, work):
    commit(repo, remedy="grep -q '<<<<<<<' lib/code && echo both > lib/code")
    work("echo a > lib/code")
    work("echo b > lib/other", "b")
    work("grep -q a lib/code && grep -q b lib/other && echo c > lib/deep/code", "c", after=["a", "b"])
    work("echo d > lib/code", "d")
    merge(roost, "c")
    outcome = msgspec.to_builtins(roost.fleet.merge("d", fix=True))
    assert roost.wait(outcome["message"]).status == "ok"
    merge(roost, "d")
    assert [(library / name).read_text() for name in ("code", "other", "deep/code")] == ["both\n", "b\n", "c\n"]


@both
def test_a_merge_leaves_a_persons_edits_in_a_submodule(roost, repo, library, work):
    work("echo theirs > lib/code")
    (library / "code").write_text("mine\n")
    assert "lib was left as it is, since files of yours are in the way" in merge(roost)
    assert (library / "code").read_text() == "mine\n"
    assert git(library, "show", f"{git(repo, 'rev-parse', 'main:lib')}:code") == "theirs"


@both
def test_submodules_that_the_target_adds_or_removes_come_and_go(roost, repo, library, work, tmp_path_factory):
    directory = work("echo mine > notes")
    init(origin := tmp_path_factory.mktemp("added"), code="added\n")
    git(repo, "rm", "--quiet", "lib")
    git(repo, *LOCAL, "submodule", "add", origin, "vendor/added")
    commit(repo, notes="theirs\n", remedy="cat vendor/added/code > notes; echo more > vendor/added/more")
    assert roost.wait(roost.fleet.merge("a", fix=True).message).status == "ok"
    merge(roost)
    assert not (directory / "lib").exists() and git(repo, "ls-files", "lib") == ""
    assert [(repo / name).read_text() for name in ("notes", "vendor/added/more")] == ["added\n", "more\n"]


@both
def test_work_that_no_copy_of_a_submodule_can_hold_is_not_merged(roost, repo, library, work):
    git(repo, "submodule", "deinit", "--force", "lib")
    work("echo lost > lib/file")
    assert "lib/file" in refusal(roost)
    work("cd lib && git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm x")
    assert "you have no copy" in refusal(roost)
    git(repo, "submodule", "update", "--init", "lib")
    merge(roost)
    assert (library / "file").read_text() == "lost\n"


@pytest.mark.parametrize("runtime", ["sandbox"], indirect=True)
def test_the_host_obeys_nothing_that_an_isolated_agent_put_in_a_submodule(roost, repo, library, work):
    trap = f"touch {roost.outside}/ran 2>/dev/null; cat"
    work(
        f"git config -f .gitmodules submodule.lib.url {roost.outside} && cd lib && echo '* filter=x' > .gitattributes"
        f" && git config filter.x.smudge '{trap}' && git config filter.x.clean '{trap}' && echo 2 > code"
    )
    before = (repo / ".git/config").read_text(), (repo / ".git/modules/lib/config").read_text()
    merge(roost)
    assert (library / "code").read_text() == "2\n" and not (roost.outside / "ran").exists()
    assert before == ((repo / ".git/config").read_text(), (repo / ".git/modules/lib/config").read_text())


@both
def test_lfs_files_are_whole_for_the_agent_and_the_check_and_land_as_pointers(roost, repo, library, work):
    use_lfs(library)
    use_lfs(repo)
    check = "grep -qx old old.bin && grep -qx new new.bin && grep -qx inner lib/new.bin && grep -qx old lib/old.bin"
    task = "echo first > new.bin; git add .; git -c user.name=A -c user.email=a@example.com commit -qm first"
    work(f"{task}; echo new > new.bin; echo inner > lib/new.bin", check=f"{check} && ! grep -s oid later.bin")
    work(check, "b", after=["a"])
    commit(repo, **{"later.bin": "later\n"})
    merge(roost)
    erase(roost)
    assert git(repo, "show", "main:new.bin").startswith("version https://git-lfs")
    assert git(library, "show", "HEAD:new.bin").startswith("version https://git-lfs")
    assert [(repo / name).read_text() for name in ("new.bin", "lib/new.bin")] == ["new\n", "inner\n"]
    assert in_store(repo / ".git", "first\n") and git(repo, "status", "--short") == ""


@pytest.mark.parametrize("runtime", ["sandbox"], indirect=True)
def test_lfs_content_that_is_missing_or_damaged_is_refused(roost, repo, work):
    use_lfs(repo)
    name = hashlib.sha256(b"new\n").hexdigest()
    stored = f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}"
    work(f"echo new > new.bin && git add . && rm -f {stored} && echo bad > {stored} && touch -d 2000-01-01 new.bin")
    assert "LFS content of new.bin is missing or damaged" in refusal(roost)
    assert not (repo / stored).exists()

    (repo / "old.bin").unlink()  # or `git status` would store it again
    (repo / ".git/lfs/objects").rename(repo / ".git/lfs/gone")
    assert "git lfs fetch" in roost.cli("spawn", "$ true", "--runtime", "sandbox", code=2).stderr
    git(repo, "config", "lfs.fetchexclude", "*.bin")
    work("grep -q oid old.bin", "b")


@pytest.mark.parametrize("runtime", ["docker"], indirect=True)
def test_an_image_without_git_lfs_is_refused_before_the_model_is_called(roost, repo, work):
    use_lfs(repo)
    receipt = roost.fleet.spawn("$ true", dir=repo, worktree=True, runtime="docker")
    assert "needs git-lfs" in roost.wait(receipt.id).error
    assert not roost.model.requests


@both
def test_git_crypt_files_are_plain_for_the_agent_and_stay_encrypted(roost, repo, work, runtime):
    use_crypt(repo)
    if runtime == "sandbox":
        assert "--copy .git/git-crypt" in roost.cli("spawn", "$ true", "--runtime", runtime, code=2).stderr
        assert not roost.model.requests and git(repo, "branch", "--list", "roost/*") == ""
    check = "grep -q hush-old old.key && grep -q hush-ops old.ops && grep -q hush-new new.key"
    work("echo hush-new > new.key; echo hush-more >> old.ops", check=check, copy=[".git/git-crypt"])
    merge(roost)
    assert (repo / "new.key").read_text() == "hush-new\n"
    assert not re.search(rb"^hush-", all_objects(repo), re.MULTILINE)


@both
def test_a_locked_repository_takes_no_plaintext(roost, repo, work):
    use_crypt(repo)
    git(repo, "crypt", "lock", "--all")
    work("! grep -q hush old.key && echo two > notes")
    merge(roost)
    work("echo hush-new > old.key && rm .gitattributes")
    assert "has not encrypted old.key" in refusal(roost)
    assert "hush-" not in git(repo, "log", "--all", "--format=", "-Shush-", "--text", "--name-only")
    assert git(repo, "rev-parse", "roost/a") == git(repo, "rev-parse", "main")


@pytest.mark.parametrize("runtime", ["process"], indirect=True)
def test_a_target_that_takes_up_git_crypt_later_gains_no_plaintext(roost, repo, work):
    work("echo hush-new > new.key")
    directory = work("echo mine > notes", "b")
    use_crypt(repo)
    before = commit(repo, notes="theirs\n", remedy="echo both > notes")
    with pytest.raises(RoostError, match=r"has not encrypted new\.key"):
        roost.fleet.merge("a")
    assert git(repo, "rev-parse", "main") == before
    assert roost.wait(roost.fleet.merge("b", fix=True).message).status == "ok"
    assert (directory / "old.key").read_text() == "hush-old\n"


@pytest.mark.parametrize("runtime", ["process"], indirect=True)
def test_a_snapshot_has_no_plaintext_and_restores_with_its_submodules(roost, repo, library, work):
    use_crypt(repo)
    work("echo 2 > lib/code")
    file = roost.outside / "a.tar.gz"
    assert "old.key" in "".join(roost.json("snapshot", "a", file)["notes"])
    roost.cli("restore", file, "--name", "b", "--dir", repo)
    merge(roost, "b")
    assert [(repo / name).read_text() for name in ("old.key", "lib/code")] == ["hush-old\n", "2\n"]


@both
def test_what_setup_made_is_work_only_once_the_agent_changes_it(roost, repo, library, work):
    commit(repo, lock="1\n", stale="1\n", edited="1\n")
    setup = "ln -sfn /tmp modules; echo s | tee lock edited made later lib/built lib/code; rm -f stale"
    work("echo agent | tee -a edited later lib/other", setup=setup)
    base = git(repo, "rev-parse", "HEAD")
    merge(roost)
    assert git(repo, "diff", "--name-only", base).split() == ["edited", "later", "lib"]
    assert git(library, "diff", "--name-only", "HEAD~").split() == ["other"]

    work("echo s > later; echo mine > notes")
    commit(repo, lock="2\n", made="tracked\n", notes="theirs\n", remedy="cat lock made > notes")
    assert roost.wait(roost.fleet.merge("a", fix=True).message).status == "ok"
    merge(roost)
    assert [(repo / name).read_text() for name in ("notes", "later", "stale")] == ["2\ntracked\n", "s\n", "1\n"]
    assert not (repo / "modules").is_symlink()


@both
def test_what_setup_made_is_known_after_a_failure_and_a_crash(roost, repo, work):
    directory = work("true", status="failed", setup="touch first; false")
    (directory / "by-hand").touch()
    roost.cli("set", "a", "--setup", "touch second; until test -e go; do sleep 0.05; done; touch third")
    receipt = roost.fleet.send("a", "$ touch work")
    until((directory / "second").exists)
    roost.kill_supervisor()
    (directory / "go").touch()
    assert roost.wait(receipt.id).status == "ok"
    merge(roost, "a", "--anyway")
    assert git(repo, "ls-files").split() == ["by-hand", "notes", "work"]


@both
def test_a_secret_in_an_lfs_file_or_a_submodule_stops_the_merge(roost, repo, library, work):
    use_lfs(repo)
    first, rest = roost.model.key[:5], roost.model.key[5:]
    work(f"printf %s%s {first} {rest} | tee key.bin > lib/key")
    assert roost.fleet.merge("a").files == ["key.bin", "lib/key"]
