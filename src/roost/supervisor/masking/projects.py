"""The credentials in the `.env` files of agents' projects, which are masked like keys."""

import asyncio
import os
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from weakref import WeakValueDictionary

from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.core.trees import Tree
from roost.home.agent.env_files import EnvSource, checkout_of, credentials_below, setup_ended_at
from roost.home.isolation.exposure import check_unexposed
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.store import Store


class ProjectSecrets:
    """Finds the values in `.env` files that look like credentials and are not committed."""

    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store
        self._hidden: set[str] = set()
        # By repository and base: the values that are committed there, and so are no secrets.
        self._tracked = lru_cache(maxsize=1024)(lambda repository, base: set[str]())
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by repository

    async def scan(self, resolved: ResolvedSpec) -> list[tuple[str, str]]:
        """Reads the project's files now, and returns the origin and value of each secret that is new."""
        if not (directory := resolved.spec.dir):
            return []
        resolved = await self._owners_spec(directory, resolved)
        sources = await asyncio.to_thread(self._read, directory, resolved)
        if not (found := sources.keys() - self._hidden):
            return []
        tree = resolved.tree
        repository, base = (tree.repo, tree.base) if tree else (directory, resolved.spec.base or "HEAD")
        tracked = self._tracked(repository, base)
        async with self._locks.setdefault(repository, asyncio.Lock()):
            if new := found - self._hidden - tracked:
                tracked |= await self._committed(new, repository, base, resolved)
            secrets = new - tracked
            self._hidden |= secrets
        return [(sources[secret][0], form) for secret in secrets for form in (secret, sources[secret][1]) if form]

    async def _owners_spec(self, directory: str, resolved: ResolvedSpec) -> ResolvedSpec:
        """Returns the spec of the agent in whose worktree `directory` lies. A child may work in its parent's."""
        if resolved.tree or not (owner_id := self._worktree_owner(directory)):
            return resolved
        owner = await self._store.read(partial(Queries.agent, agent_id=owner_id))
        return owner.resolved if owner else resolved

    def _worktree_owner(self, directory: str) -> str | None:
        owner_id = directory.removeprefix(self._home.agent_dir("")).partition("/")[0]
        return owner_id if owner_id and holds(self._home.files(owner_id, None).worktree, directory) else None

    def _read(self, directory: str, resolved: ResolvedSpec) -> dict[str, EnvSource]:
        """Reads the .env files, also in the checkout behind a worktree, which the agent can reach. Blocks."""
        if tree := resolved.tree:
            roots = [tree.checkout and os.path.join(tree.checkout, tree.subdir), tree.checkout, tree.path]
        else:
            roots = [None if holds(self._home.agent_dir(""), directory) else checkout_of(directory)]
        found: dict[str, EnvSource] = {}
        not_projects = "/", resolved.environ.get("HOME")
        for root in dict.fromkeys(os.path.normpath(root) for root in (directory, *roots) if root):
            is_ours = not resolved.spec.isolated or bool(tree and not holds(tree.path, root))
            counts = self._from_the_user(tree) if tree and holds(tree.path, root) else None
            deep = root not in not_projects
            found |= credentials_below(root, (self._home.path,), deep=deep, follow_links=is_ours, counts=counts)
        return found

    def _from_the_user(self, tree: Tree) -> Callable[[str, float], bool]:
        """Returns a test of whether a worktree's file came from `copy` or `setup`. The agent's own are no secret."""
        owner_id = self._worktree_owner(tree.path)
        began = setup_ended_at(self._home.files(owner_id, None)) if owner_id else 0.0
        return lambda path, changed_at: changed_at <= began or os.path.relpath(path, tree.path) in tree.copied

    async def _committed(self, values: Collection[str], repository: str, base: str, resolved: ResolvedSpec) -> set[str]:
        """Returns the values that are committed at `base`: none, if git cannot tell or must not be run."""
        from roost.workspaces.git import Git
        from roost.workspaces.places import at_repo

        try:
            if resolved.tree:
                git = at_repo(repository, resolved.host_environ)
            elif self._worktree_owner(repository):  # it may be the clone of an isolated agent
                return set()
            else:
                await asyncio.to_thread(check_unexposed, self._home, repository)
                git = Git(repository, resolved.host_environ)
            if not (commit := await git.commit_of(base)):
                return set()
            search = "grep", "--fixed-strings", "--only-matching", "--text", "--no-color", "-h", "-f", "-"
            matches = await git.line(*search, commit, "--", ":/", feed="\n".join(values).encode(), ok=(0, 1))
        except RoostError:
            return set()
        return {value for value in values if value in matches}
