"""The git layer, against real repositories."""

import asyncio
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import msgspec
import pytest

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.workspaces import sidecars
from roost.workspaces.merging import Work
from roost.workspaces.workspaces import Workspaces

LINES = "".join(f"{number}\n" for number in range(20))


class Bench:
    """A repository with one commit, and a home beside it."""

    def __init__(self, root):
        self.root, self.home, self.spaces = root, root / "the home", Workspaces()
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(root), "GIT_CONFIG_NOSYSTEM": "1"}
        self.repo = self.init("my repo")

    def git(self, where, *arguments, check=True):
        command = ["git", "-c", "user.name=U", "-c", "user.email=u@example.com", "-c", "protocol.file.allow=always"]
        done = subprocess.run([*command, *arguments], cwd=where, env=self.environ, capture_output=True)
        assert done.returncode == 0 or not check, done.stderr
        return os.fsdecode(done.stdout).rstrip()

    def init(self, name, *options):
        self.git(self.root, "init", "-b", "main", *options, name)
        self.commit(self.root / name, {"a": LINES, "b": "b\n", "src/c": "c\n", ".gitignore": "*.log\n"})
        return self.root / name

    def commit(self, where, files):
        write(where, files)
        self.git(where, "add", "-A")
        self.git(where, "commit", "-m", "change")
        return self.git(where, "rev-parse", "HEAD")

    def state(self):
        names = [self.git(self.repo, *command.split()) for command in ("for-each-ref", "worktree list")]
        return names, (self.repo / ".git/index").read_bytes(), sorted(self.home.glob("*"))

    async def create(self, name, directory=None, **options):
        options = {"branch": f"roost/{name}", "unique": True, "environ": self.environ, **options}
        tree, self.warnings = await self.spaces.create(str(directory or self.repo), str(self.home / name), **options)
        return tree

    async def changes(self, where):
        return {file.path: file.status for file in (await self.spaces.diff(where, self.environ, patch=False)).files}

    def save(self, tree):
        return self.spaces.save(tree, "save", self.environ)

    def take_in(self, tree, commit, leave=True):
        return self.spaces.take_in(tree, commit, self.environ, leave_conflicts=leave)

    async def merge(self, tree, *, into=None, squash=False):
        """The steps of a merge that has no gates. Gives the branch that it moved, or None if that had it all."""
        async with self.spaces.merging(tree, self.environ, into=into) as merge:
            step = await merge.add(Work(await self.save(tree)), "merge", squash=squash)
            assert not step.conflicts
            if step.commit:
                assert await self.landing(merge).blocked_by() == []
                self.warnings = await self.landing(merge).land()
            return step.commit and merge.target

    async def preview(self, tree):
        merge = await self.spaces.preview(tree, self.environ)
        return merge, await merge.add(Work(await self.save(tree)))

    def landing(self, merge):
        return self.spaces.landing(merge.tree, self.environ, merge.target, merge.target_commit, merge.commit)


def write(where, files):
    for name, content in files.items():
        path = Path(where, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if content is None else path.write_text(content)


def read(where, name):
    return Path(where, name).read_text()


def exists(where, name=""):
    return os.path.lexists(Path(where, name))


def refused(words):
    return pytest.raises(RoostError, match=words)


def in_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path.resolve())


@in_loop
async def test_a_worktree_is_made_compared_and_saved_without_touching_the_checkout(bench):
    odd = os.fsdecode(b"caf\xe9") if sys.platform == "linux" else "caf\\xe9"
    write(bench.root, {"outside": "secret", "hook": f"#!/bin/sh\ntouch '{bench.root}/ran'\n"})
    (bench.root / "hook").chmod(0o755)
    for hook in ("post-checkout", "pre-commit", "reference-transaction", "post-index-change"):
        shutil.copy(bench.root / "hook", bench.repo / ".git/hooks" / hook)
    for key in ("diff.external", "core.fsmonitor", "gpg.program"):
        bench.git(bench.repo, "config", key, str(bench.root / "hook"))
    bench.git(bench.repo, "config", "commit.gpgSign", "true")
    write(bench.repo, {"b": "dirty\n", ".env": "KEY=1", "src/deep/.env": "KEY=2", "new/x.log": ""})
    (bench.repo / "link.env").symlink_to(bench.root / "outside")
    index = (bench.repo / ".git/index").read_bytes()

    tree = await bench.create("one", bench.repo / "new", copy=["**/*.env", "nope"])
    assert msgspec.json.decode(msgspec.json.encode(tree), type=Tree) == tree
    assert (tree.checkout, tree.subdir, tree.branch, tree.target) == (str(bench.repo), "new", "roost/one", "main")
    assert tree.copied == (".env", "src/deep/.env") and exists(tree.path, "new") and read(tree.path, "b") == "b\n"
    left, unmatched, skipped = bench.warnings
    assert "uncommitted" in left and ": b, link.env" in left and "'nope'" in unmatched and "link.env" in skipped
    assert await bench.changes(tree) == {}

    write(tree.path, {"a": None, "moved": LINES, "b": "b\nmore\n", "-x y": "", odd: "\0", "x.log": "", "src/c": None})
    diff = await bench.spaces.diff(tree, bench.environ, patch=True)
    expected = {"moved": "renamed", "b": "modified", "-x y": "added", "caf\\xe9": "added", "src/c": "deleted"}
    assert {file.path: file.status for file in diff.files} == expected
    assert (diff.added, diff.removed) == (1, 1) and "+more\n" in diff.patch and msgspec.json.encode(diff)
    saved = await bench.save(tree)
    assert await bench.save(tree) == saved and await bench.changes(tree) == expected
    assert (await bench.changes(str(bench.repo / "src")))["b"] == "modified"
    assert (bench.repo / ".git/index").read_bytes() == index and not exists(bench.root, "ran")
    assert bench.git(tree.path, "status", "--porcelain") == "?? .env\n?? src/"
    assert bench.git(bench.repo, "log", "-1", "--format=%an", "roost/one") == "Roost"


@in_loop
async def test_bad_input_is_refused_and_leaves_nothing(bench):
    bench.git(bench.root, "init", "unborn")
    write(bench.root, {"plain/x": "", "broken/.git/HEAD": "junk", "my repo/inner/.git/HEAD": "junk"})
    before = bench.state()
    for words, options in {
        "not in a git repository": {"directory": bench.root / "plain"},
        "not a directory": {"directory": bench.root / "missing"},
        "no commit": {"directory": bench.root / "unborn"},
        "broken/.git": {"directory": bench.root / "broken"},
        "inner/.git": {"directory": bench.repo / "inner"},
        "own directory": {"directory": bench.repo / ".git"},
        "no branch, tag or commit": {"base": "--all"},
        "already exists": {"branch": "main", "unique": False},
        "main already exists": {"branch": "main/x", "unique": False},
        "not a valid branch": {"branch": "-f", "unique": False},
        "inside the checkout": {"copy": ["../x"]},
        "install git": {"environ": {"PATH": str(bench.root)}},
    }.items():
        with refused(words):
            await bench.create("x", **options)
        assert bench.state() == before
    for environ in (bench.environ, {"PATH": str(bench.root)}):
        assert not await bench.spaces.in_repository(str(bench.root / "plain"), environ)
        with refused("git"):
            await bench.spaces.in_repository(str(bench.root / "broken"), environ)


@in_loop
async def test_many_at_once_get_valid_branches_of_their_own(bench):
    trees = await asyncio.gather(*(bench.create(f"n{number}", branch="roost/same") for number in range(30)))
    assert len({tree.branch for tree in trees}) == 30 and all(read(tree.path, "a") == LINES for tree in trees)
    await asyncio.gather(*(bench.spaces.release(tree, bench.environ) for tree in trees))
    assert bench.git(bench.repo, "branch") == "* main"
    for name in ("a..b", "a.lock", "a.", "a...lock"):
        tree = await bench.create(name)
        assert bench.git(tree.path, "branch", "--show-current") == tree.branch
        await bench.spaces.discard(tree.path, bench.environ)
    bench.git(bench.repo, "branch", "roost")
    assert (await bench.create("x")).branch == "roost-x"


@pytest.mark.parametrize("step", ["update-ref", "worktree", "read-tree"])
@in_loop
async def test_a_create_that_is_cancelled_or_killed_is_undone(bench, step):
    def after_the_step(action):
        script = (
            f'#!/bin/sh\n{shutil.which("git")} "$@" || exit\n[ "$3$4" != update-ref-d -a "$3" = {step} ] || exit 0\n'
        )
        write(bench.root, {"bin/git": script + action})
        (bench.root / "bin/git").chmod(0o755)
        return bench.environ | {"PATH": f"{bench.root}/bin:{bench.environ['PATH']}"}

    before = bench.state()
    environ = after_the_step('touch "$HOME/there"; until [ -e "$HOME/go" ]; do sleep 0.01; done')
    creating = asyncio.create_task(bench.create("x", environ=environ))
    while not exists(bench.root, "there"):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    creating.cancel()
    write(bench.root, {"go": ""})
    with pytest.raises(asyncio.CancelledError):
        await creating
    assert bench.state() == before

    program = (
        "import asyncio, os, sys; from roost.workspaces.workspaces import Workspaces\n"
        "asyncio.run(Workspaces().create(*sys.argv[1:], branch='x', unique=False, environ=os.environ))"
    )
    arguments = ("-c", program, bench.repo, bench.home / "x")
    killed = await asyncio.create_subprocess_exec(sys.executable, *arguments, env=after_the_step("kill -9 $PPID"))
    assert await killed.wait() == -9 and bench.git(bench.repo, "branch", "--list", "x")
    await bench.spaces.discard(str(bench.home / "x"), bench.environ)
    assert bench.state() == before


@pytest.mark.parametrize("layout", ["linked", "submodule", "separate", "sparse", "shallow", "detached", "bare", "home"])
@in_loop
async def test_unusual_layouts_go_from_spawn_to_merge(bench, layout):
    where, into = bench.root / "other", None
    match layout:
        case "linked":
            bench.git(bench.repo, "worktree", "add", "-b", "side", where)
        case "submodule":
            bench.git(bench.repo, "submodule", "add", bench.init("library"), "sub")
            bench.commit(bench.repo, {})
            assert read((await bench.create("outer")).path, "sub/b") == "b\n"
            where = bench.repo / "sub"
        case "separate":
            bench.init("other", "--separate-git-dir", bench.root / "elsewhere")
        case "sparse":
            bench.git(bench.init("other"), "sparse-checkout", "set", "--sparse-index", "docs")
        case "shallow":
            bench.commit(bench.repo, {"second": ""})
            bench.git(bench.root, "clone", "--depth=1", bench.repo.as_uri(), where)
        case "detached":
            bench.git(bench.init("other"), "checkout", "--detach")
            into = "main"
        case "bare":
            bench.git(bench.root, "clone", "--bare", bench.repo, where)
        case "home":
            where, bench.home = bench.repo, bench.repo / ".roost"
    tree = await bench.create("x", where)
    assert bench.warnings == [] and exists(tree.path, "src/c") == (layout != "sparse")
    write(tree.path, {"b": "new\n", "lib/d": "d\n"})
    assert await bench.changes(tree) == {"b": "modified", "lib/d": "added"}
    if into:
        with refused("name one to merge into"):
            await bench.merge(tree)
    target = await bench.merge(tree, into=into, squash=True)
    assert bench.git(where, "diff", "--name-only", tree.base, target) == "b\nlib/d"
    if layout != "bare":
        assert read(where, "b") == ("b\n" if into else "new\n") and not bench.git(where, "status", "-s", "-uno")
    await bench.spaces.release(tree, bench.environ)
    assert bool(bench.git(where, "branch", "--list", "roost/x")) == bool(into)


@in_loop
async def test_what_has_vanished_never_leads_git_to_an_enclosing_repository(bench):
    bench.home = bench.repo / ".roost"
    unlinked, gone = await bench.create("unlinked"), await bench.create("gone")
    orphan = await bench.create("orphan", bench.init("other"))
    bench.commit(gone.path, {"work": ""})
    bench.git(bench.repo, "worktree", "add", bench.root / "unmounted")
    write(unlinked.path, {".git": None, "b": "changed"})
    for path in (gone.path, bench.root / "other", bench.root / "unmounted"):
        shutil.rmtree(path)
    before = bench.state()
    for tree, words in ((unlinked, "no longer a worktree"), (gone, "worktree .* is gone"), (orphan, "repository")):
        for attempt in (bench.changes, bench.save, bench.merge):
            with refused(words):
                await attempt(tree)
    assert bench.state() == before
    for tree in (unlinked, gone, orphan):
        await bench.spaces.release(tree, bench.environ)
    assert bench.git(bench.repo, "branch", "--format=%(refname:short)").split() == ["main", "roost/gone", "unmounted"]
    assert os.listdir(bench.repo / ".git/worktrees") == ["unmounted"]


@in_loop
async def test_a_repository_that_needs_lfs_is_refused_where_that_is_not_set_up(bench):
    bench.commit(bench.repo, {"src/.gitattributes": "# *.psd filter=lfs\n"})
    await bench.create("x")
    bench.commit(bench.repo, {"src/.gitattributes": "*.psd filter=lfs\n"})
    before = bench.state()
    with refused("git lfs install"):
        await bench.create("y")
    assert bench.state() == before


@in_loop
async def test_a_submodule_whose_configuration_lies_among_the_files_is_not_used(bench):
    bench.init("my repo/sub")
    bench.git(bench.repo, "submodule", "add", "./sub", "sub")
    bench.commit(bench.repo, {})
    assert os.listdir(Path((await bench.create("x")).path, "sub")) == [] and "absorbgitdirs" in bench.warnings[0]
    bench.git(bench.repo, "submodule", "absorbgitdirs")
    write(bench.repo, {"sub/b": "uncommitted\n"})
    assert read((await bench.create("y")).path, "sub/b") == "b\n" and "sub/b" in bench.warnings[0]


@pytest.mark.parametrize("name, method", [("../x", ZIP_STORED), ("0" * 64 + ".bundle", ZIP_DEFLATED)])
def test_a_parcel_is_refused_if_it_has_other_names_or_could_grow(tmp_path, name, method):
    with ZipFile(tmp_path / "parcel.zip", "w", method) as archive:
        archive.writestr(name, "x")
    with refused("damaged"):
        sidecars.unpack(str(tmp_path / "parcel.zip"), str(tmp_path / "out"))
    assert os.listdir(tmp_path) == ["parcel.zip"]


@in_loop
async def test_saving_copes_with_what_an_agent_does_to_git(bench):
    tree = await bench.create("x")
    bench.git(tree.path, "switch", "-c", "feature")
    bench.init(f"{tree.path}/added")
    feature = bench.commit(tree.path, {"b": "feature\n"})
    bench.git(tree.path, "init", "fresh")
    write(tree.path, {"fresh/f": "f\n", "fresh/x.log": ""})
    seen = await bench.changes(tree)
    saved = await bench.save(tree)
    assert {"b", "fresh/f", "added/src/c"} < set(seen) and "fresh/x.log" not in seen
    assert bench.git(tree.path, "diff", "--name-only", "main", "roost/x").split() == sorted(seen)
    assert bench.git(tree.path, "rev-parse", "feature", "roost/x").split() == [feature, saved]

    bench.git(tree.path, "checkout", "--detach")
    ahead = bench.commit(tree.path, {"b": "detached\n"})
    assert await bench.save(tree) == ahead == bench.git(tree.path, "rev-parse", "roost/x")
    bench.git(tree.path, "checkout", "--detach", "HEAD~")
    with refused("commits that it lacks"):
        await bench.save(tree)

    other = await bench.create("y")
    bench.commit(other.path, {"b": "theirs\n"})
    bench.commit(bench.repo, {"b": "main\n"})
    bench.git(other.path, "rebase", "main", check=False)
    with refused("middle of `git rebase`"):
        await bench.save(other)


@in_loop
async def test_a_merge_lands_only_when_nothing_is_in_the_way(bench):
    write(bench.repo, {"env.log": "KEY=1"})
    tree = await bench.create("x", copy=["env.log"])
    bench.commit(bench.repo, {"later": "1\n"})
    write(bench.repo, {"later": "stashed\n"})
    bench.git(bench.repo, "stash")
    bench.git(bench.repo, "config", "merge.autoStash", "true")
    bench.git(bench.repo, "config", "branch.main.mergeOptions", "--squash")
    write(tree.path, dict.fromkeys(["a", "b", "src/c", "new", "forced.log", "dir/f", "file"], "agent\n"))
    bench.git(tree.path, "add", "-f", "forced.log")
    mine = dict.fromkeys(["a", "b", "dir", "file/inner", "forced.log", "new", "src/c"], "mine\n")
    write(bench.repo, {**mine, "later": "unrelated\n"})
    bench.git(bench.repo, "add", "b", "later")
    bench.git(bench.repo, "update-index", "--assume-unchanged", "src/c")
    bench.git(bench.repo, "worktree", "add", "--detach", f"{tree.path}-aside")  # as a crash leaves it

    merge, _ = await bench.preview(tree)
    async with bench.spaces.fresh_checkout(tree, f"{tree.path}-aside", merge.commit, bench.environ) as aside:
        assert [read(aside, name) for name in ("a", "later", "env.log")] == ["agent\n", "1\n", "KEY=1"]
        assert len((await merge.brought(patch=False)).files) == 7
        before = bench.state()
        assert await bench.landing(merge).blocked_by() == list(mine)
        assert bench.state() == before and all(read(bench.repo, name) == "mine\n" for name in mine)
        with refused("would be overwritten"):  # as if they had been saved just after that look
            await bench.landing(merge).land()
        assert all(read(bench.repo, name) == "mine\n" for name in mine)
        bench.git(bench.repo, "update-index", "--no-assume-unchanged", "src/c")
        write(bench.repo, dict.fromkeys(mine))
        bench.git(bench.repo, "checkout", "HEAD", "--", "a", "b", "src/c")
        bench.commit(aside, {"by the check": ""})
        assert await bench.landing(merge).blocked_by() == await bench.landing(merge).land() == []
    assert not exists(aside) and "aside" not in bench.git(bench.repo, "worktree", "list")
    assert read(bench.repo, "file") == "agent\n" and not exists(bench.repo, "by the check")
    assert bench.git(bench.repo, "status", "-s") == "M  later" and bench.git(bench.repo, "stash", "list")
    assert not await bench.merge(tree) and await bench.changes(tree) == {}

    write(tree.path, {"more": ""})
    merge, _ = await bench.preview(tree)
    bench.commit(bench.repo, {})
    with refused("moving"):
        await bench.landing(merge).land()
    bench.git(bench.repo, "bisect", "start", "HEAD", "HEAD~3")
    with refused("being bisected"):
        await bench.merge(tree)
    bench.git(bench.repo, "bisect", "reset")
    bench.git(bench.repo, "rebase", "--exec", "false", "HEAD~", check=False)
    with refused("being rebased"):
        await bench.merge(tree)


@in_loop
async def test_a_conflict_changes_nothing_until_it_is_handed_back(bench):
    tree = await bench.create("x")
    write(tree.path, {"b": "agent\n", "src/c": None})
    main = bench.commit(bench.repo, {"b": "user\n", "src/c": "kept\n", "extra": ""})
    merge, step = await bench.preview(tree)
    assert (step.conflicts, step.commit, merge.commit) == (["b", "src/c"], None, main)
    assert await bench.take_in(tree, main, leave=False) == ["b", "src/c"] and read(tree.path, "b") == "agent\n"
    for _ in range(2):
        assert await bench.take_in(tree, main) == ["b", "src/c"]
        assert bench.git(tree.path, "status", "-s").split("\n") == ["UU b", "A  extra", "DU src/c"]
    assert await bench.changes(tree) == {"b": "modified"}
    bench.git(tree.path, "add", "b")
    with refused("markers remain in b;"):
        await bench.merge(tree)
    write(tree.path, {"b": "both\n"})
    await bench.merge(tree)
    assert read(bench.repo, "b") == "both\n" and await bench.take_in(tree, main) == []


@in_loop
async def test_work_that_follows_a_squash_has_no_false_conflicts(bench):
    first, early = await bench.create("first"), await bench.create("early")
    write(first.path, {"b": "one\n"})
    work = await bench.save(first)
    assert await bench.take_in(early, work) == []
    await bench.merge(first, squash=True)
    assert not await bench.merge(first, squash=True) and await bench.changes(first) == {}

    write(early.path, {"b": "two\n"})
    await bench.merge(early, squash=True)
    late = await bench.create("late")
    assert await bench.take_in(late, work) == [] and read(late.path, "b") == "two\n"
    assert not await bench.merge(first)

    write(first.path, {"a": "more\n"})
    write(late.path, {"b": "three\n"})
    assert await bench.changes(first) == {"a": "modified"}
    await asyncio.gather(bench.merge(first, squash=True), bench.merge(late, squash=True))
    assert (read(bench.repo, "a"), read(bench.repo, "b")) == ("more\n", "three\n")
    assert bench.git(bench.repo, "rev-list", "--count", "main") == "5"
    for tree in (first, early, late):
        await bench.spaces.release(tree, bench.environ)
    assert bench.git(bench.repo, "branch") == "* main"


@in_loop
async def test_a_base_sets_the_start_and_only_a_branch_sets_the_target(bench):
    bench.git(bench.repo, "switch", "-c", "side")
    side = bench.commit(bench.repo, {"side": ""})
    bench.git(bench.repo, "tag", "v1")
    bench.git(bench.repo, "switch", "main")
    branched, tagged = await bench.create("x", base="side"), await bench.create("y", base="v1")
    assert (branched.base, branched.target, tagged.base, tagged.target) == (side, "side", side, "main")
    bench.commit(bench.repo, {"later": ""})
    write(tagged.path, {"b": None, "b/inside": "", "src/c": None})
    (bench.home / "y/src").rmdir()
    (bench.home / "y/src").symlink_to("a")
    expected = {"b": "deleted", "b/inside": "added", "src": "added", "src/c": "deleted", "side": "added"}
    assert await bench.changes(tagged) == expected
    await bench.merge(tagged)
    assert (bench.repo / "src").is_symlink() and exists(bench.repo, "b/inside")


@in_loop
async def test_a_conflict_outside_a_sparse_checkout_is_shown_to_the_agent(bench):
    full = await bench.create("full")
    bench.commit(bench.repo, {"src/c": "user\n"})
    bench.git(bench.repo, "sparse-checkout", "set", "docs")
    sparse = await bench.create("sparse")
    assert await bench.take_in(sparse, bench.commit(full.path, {"src/c": "agent\n"})) == ["src/c"]
    assert "<<<<<<<" in read(sparse.path, "src/c")
    write(sparse.path, {"src/c": "both\n"})
    await bench.merge(sparse)
    assert bench.git(bench.repo, "show", "main:src/c") == "both"
