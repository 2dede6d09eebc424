"""Creates and populates checkouts: their files, git-crypt keys, LFS objects and repositories for submodules.

A submodule gets a repository of its own. A linked worktree of the user's would not do, since `git submodule update`
in it points the user's copy at the agent's files.
"""

import asyncio
import contextlib
import os
import shutil
from dataclasses import dataclass, field

from roost.core.errors import RoostError
from roost.workspaces import bundles, filters, git_crypt, gitlinks, lfs, places, sidecars, submodules
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, shown, summarize_paths
from roost.workspaces.gitlinks import UserSubmodules


@dataclass
class HostPopulator:
    """Populates a worktree, or a private clone before its agent first runs, from the user's repositories."""

    top: str
    copies: UserSubmodules
    private: bool = False
    may_have_keys: bool = True
    filters: set[str] = field(default_factory=set)
    submodules: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    async def check_out(self, git: Git, source: Git) -> None:
        await self.prepare(git, source, "HEAD")
        await check_out(git, self.submodule)

    async def submodule(self, path: str, commit: str) -> None:
        """Gives a submodule a repository with the commit, or adds a warning."""
        copy = await self.copies.holding(path, commit)
        if git := await gitlinks.checked_out_at(Git(self.top, self.copies.environ), path):
            if copy and not await git.commit_of(commit):
                await sidecars.copy_commit(copy, git, commit, await git.commit_of("HEAD"))
        elif copy and shown(path) == path:
            git = await init_repository(copy, f"{self.top}/{path}", "main")
            if self.private:
                await _fetch(git, places.git_file(copy), commit)
            else:
                await _share_repository(git, copy)
            await self.prepare(git, copy, commit)
            self.submodules.append(path)
        else:
            self.warnings.append(
                f"the submodule {shown(path)} is left empty, since your checkout lacks its commit or keeps its .git "
                "apart; to include it, run `git submodule update --init --recursive` and `git submodule absorbgitdirs`"
            )

    async def prepare(self, git: Git, source: Git, commit: str) -> None:
        """Sets up the filters that a commit uses, and raises if one cannot work."""
        names = await filters.used(git, commit)
        self.filters |= names
        where = shown(source.directory)
        if filters.LFS in names:
            await lfs.check_installed(source)
        if filters.LFS in names and self.private:
            await lfs.configure(git)
            missing = await sidecars.import_lfs_objects(git, await lfs.store(source), commit)
            if missing and not await lfs.is_partial(source):
                fix = f"run `git lfs fetch` for that commit in {where}"
                raise RoostError(
                    "invalid_input", f"an isolated agent cannot download {summarize_paths(missing)} from LFS; {fix}"
                )
        if not (encrypting := names - {filters.LFS}):
            return
        common = await source.line("rev-parse", "--path-format=absolute", "--git-common-dir")
        keys = await git_crypt.keys_for(encrypting, [places.git_file(source), common])
        if keys and not self.may_have_keys:
            raise RoostError(
                "invalid_input",
                f"{where} uses git-crypt, whose key an isolated agent gets only if you say so; "
                f"add `--copy {git_crypt.KEYS_PATTERN}`, "
                "or start from a locked checkout to leave those files encrypted",
            )
        await git_crypt.unlock(git, keys, configure=self.private)
        if len(keys) < len(encrypting):
            self.warnings.append(f"git-crypt is locked in {where}, so the agent can neither read nor change its files")


@dataclass(frozen=True)
class WorkerPopulator:
    """Populates an isolated agent's clone, or a fresh checkout of it, from a sidecar. It runs in the worker."""

    top: str
    clone: Git
    sidecar: str

    async def prepare(self, git: Git, commit: str, donor: Git | None) -> None:
        names = await filters.used(git, commit)
        if filters.LFS in names:
            await lfs.configure(git)
            await sidecars.import_lfs_objects(git, self.sidecar, commit)
        if donor:
            await git_crypt.unlock(git, await git_crypt.keys_for(names, [places.git_file(donor)]), configure=True)

    async def submodule(self, path: str, commit: str) -> None:
        bundle, donor = sidecars.bundle_of(self.sidecar, path), None
        if not (git := await gitlinks.checked_out_at(Git(self.top, self.clone.environ), path)):
            donor = await gitlinks.checked_out_at(self.clone, path)
            if not (await asyncio.to_thread(os.path.exists, bundle) or (donor and await donor.commit_of(commit))):
                return
            git = await init_repository(donor or self.clone, f"{self.top}/{path}", "main")
            if donor:
                await asyncio.to_thread(add_alternate, git, donor)
        await bundles.read(git, bundle)
        if await git.commit_of(commit):
            await self.prepare(git, commit, donor)


async def check_out(git: Git, provide: submodules.ProvideSubmodule) -> None:
    await git.run("read-tree", "--reset", "-u", "HEAD")
    await submodules.sync(git, provide)


def add_alternate(git: Git, donor: Git) -> None:
    """Makes `donor` an alternate object store, which Git LFS follows too. It blocks."""
    places.write_small_file(places.git_file(git, "objects/info/alternates"), places.git_file(donor, "objects"))
    with contextlib.suppress(FileNotFoundError):
        shutil.copyfile(places.git_file(donor, "shallow"), places.git_file(git, "shallow"))


async def _share_repository(git: Git, copy: Git) -> None:
    """Shares the objects, settings, remotes and tags of the user's copy with a new repository."""
    await asyncio.to_thread(add_alternate, git, copy)
    await git.run("config", "--local", "include.path", places.git_file(copy, "config"))
    refs = await copy.run("for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags", "refs/remotes")
    await git.run("update-ref", "--stdin", feed=refs.output)


_COPIED_SETTINGS = r"^(user\.(name|email)|core\.(autocrlf|eol))$"


async def clone_branch(source: Git, repo: str, path: str, branch: str) -> Git:
    """Clones one branch, with no checkout and no link back to the user's repository.

    The returned Git reads only the config that the agent's git will read.
    """
    git = await init_repository(source, path, branch)
    await _fetch(git, repo, f"{HEADS}{branch}:{HEADS}{branch}")
    return git.using(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")


async def _fetch(git: Git, repo: str, refspec: str) -> None:
    options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow", "--update-head-ok")
    settings = ("protocol.file.allow=always", "protocol.version=2", "fetch.unpackLimit=1")
    await git.using(*settings, GIT_REFLOG_ACTION="roost").run("fetch", *options, "--", repo, refspec)


async def init_repository(source: Git, path: str, branch: str) -> Git:
    """Creates an empty repository with the source's identity, line endings and ignore rules."""
    object_format = await source.line("rev-parse", "--show-object-format")
    init = ("init", "--quiet", "--template=", f"--object-format={object_format}", f"--initial-branch={branch}")
    await Git("/", source.environ).run(*init, "--", path)
    git = places.at_clone(path, source.environ)
    listed = await source.line("config", "-z", "--get-regexp", _COPIED_SETTINGS, ok=(0, 1))
    for entry in listed.split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        await git.run("config", "--local", "--", key, value if has_value else "true")
    config_home = source.environ.get("XDG_CONFIG_HOME") or f"{source.environ.get('HOME', '')}/.config"
    global_excludes = (
        await source.line("config", "--type=path", "core.excludesFile", ok=(0, 1)) or f"{config_home}/git/ignore"
    )
    local_excludes = await source.line("rev-parse", "--path-format=absolute", "--git-path", "info/exclude")
    await asyncio.to_thread(_write_excludes, git, [os.path.join(source.directory, global_excludes), local_excludes])
    return git


def _write_excludes(git: Git, lists: list[str]) -> None:
    os.makedirs(places.git_file(git, "info"), exist_ok=True)
    rules = (places.read_small_file(path).removeprefix("\ufeff") for path in lists)
    places.write_small_file(places.git_file(git, "info/exclude"), "\n".join(rules))
