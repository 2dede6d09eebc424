"""Fetches from and pushes to a remote of the user's repository."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.credentials.github import helper_for
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git

_FETCHED = "refs/roost/fetched/"
_TOKEN = "ROOST_FORGE_TOKEN"


async def remote_for(git: Git, branch: str | None) -> tuple[str, list[str]]:
    """Returns the remote that a branch goes to, with its URL as it is written and as git rewrites it."""
    names = (await git.line("remote")).split()
    tracked = await git.line("config", f"branch.{branch}.remote", ok=(0, 1)) if branch else ""
    if not (name := next((one for one in (tracked, "origin") if one in names), names[0] if len(names) == 1 else None)):
        problem = "has several remotes, and none is called origin" if names else "has no remote"
        raise RoostError("invalid_input", f"the repository {problem}; add one with `git remote add origin URL`")
    return name, [await git.line("config", f"remote.{name}.url"), await git.line("remote", "get-url", "--", name)]


@dataclass(frozen=True)
class Remote:
    """A remote, and a token that git offers to one server only. The token is in no argument and no file."""

    git: Git
    name: str
    server: str
    token: str
    variables: Mapping[str, str]  # for SSH and proxies

    async def tips(self, *patterns: str) -> dict[str, str]:
        """Returns the tips of its branches that match."""
        listed = await self._run("ls-remote", "--heads", "--", self.name, *(HEADS + pattern for pattern in patterns))
        return {name: tip for tip, name in re.findall(rf"(?m)^(\w+)\t{HEADS}(.+)$", listed)}

    async def fetch(self, branch: str, tip: str) -> None:
        """Makes sure that the repository has this tip of a branch. None of the user's refs moves."""
        await self._fetch(HEADS + branch, tip)

    async def fetch_pull(self, number: int) -> str | None:
        """Returns the last commit that a pull request had while it was open. Its branch may have moved since."""
        ref = f"refs/pull/{number}/head"
        if tip := (await self._run("ls-remote", "--", self.name, ref)).partition("\t")[0]:
            await self._fetch(ref, tip)
        return tip or None

    async def push(self, commit: str, branch: str, expected: str | None, *, has_lfs: bool) -> None:
        """Moves a branch to the commit, but only if it is still at `expected`, or else does not exist."""
        if has_lfs:  # which is a hook's job, and no hook runs
            await self._run("lfs", "push", self.name, commit)
        lease = f"--force-with-lease={HEADS}{branch}:{expected or ''}"
        options = ("--porcelain", "--no-follow-tags", "--recurse-submodules=no", "--no-signed", lease)
        await self._run("push", *options, "--", self.name, f"{commit}:{HEADS}{branch}")

    async def _fetch(self, ref: str, tip: str) -> None:
        if not await self.git.commit_of(tip):
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
            await self._run("fetch", *options, "--", self.name, f"+{ref}:{_FETCHED}{tip}")
            if not await self.git.commit_of(tip):
                raise RoostError("unavailable", f"{ref} was rewritten while it was being fetched; try again")

    async def _run(self, command: str, *arguments: str) -> str:
        # An empty helper drops the others, which git would ask to store the token.
        helpers = [
            word for helper in ("", helper_for(_TOKEN)) for word in ("-c", f"credential.{self.server}.helper={helper}")
        ]
        git = self.git.using(f"remote.{self.name}.mirror=false", **self.variables, **{_TOKEN: self.token})
        result = await git.run(*helpers, command, *arguments, ok=ANY_STATUS)
        output = result.output.decode(errors="replace")
        if not result.status:
            return output
        rejections = re.findall(r"(?m)^!\t\S+\t(.*)$", output)
        said = one_line(re.sub(r"//[^/\s]*@", "//", " ".join([*rejections, result.stderr])), 600)
        if "stale info" in output:
            raise RoostError("unavailable", "someone has pushed to the branch just now; try again")
        if rejections or re.search(r"denied|Authentication failed|error: 40[13]", said, re.I):
            fix = "check that your token or SSH key may push there, and the repository's rules for branches"
            raise RoostError("forbidden", f"{self.name} refused the {command}: {said}; {fix}")
        raise RoostError("unavailable", f"git {command} failed for {self.name}: {said}")
