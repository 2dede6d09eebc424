"""The host's interface to one agent's checkpoints, wherever its files are."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256

from roost.core.errors import RoostError
from roost.core.trees import Diff
from roost.system.background import to_the_end
from roost.workspaces import bundles, places
from roost.workspaces.checkpoints import restoring, saving
from roost.workspaces.checkpoints.store import CheckpointStore
from roost.workspaces.git import explained
from roost.workspaces.requests import Checkpoint, Restore, RestoreReport, SaveCheckpoint, Site
from roost.workspaces.transfer import GitWorker, bad_response, transfer


class Stores:
    """The stores in a home. Agents that work in one directory share one, so each file is stored and read once."""

    def __init__(self, folder: str, locks: places.Locks) -> None:
        self._folder = folder
        self.locks = locks

    @asynccontextmanager
    async def of(self, root: str, environ: Mapping[str, str]) -> AsyncIterator[CheckpointStore]:
        """Yields the store of a directory, with its lock held."""
        path = f"{self._folder}/{_name_for(root)}"
        async with self.locks.worktree(path):
            with explained():
                yield CheckpointStore(path, environ)

    async def diff(self, root: str, environ: Mapping[str, str], old: str, new: str, *, patch: bool) -> Diff:
        async with self.of(root, environ) as store:
            return await store.diff(old, new, patch=patch)

    async def release(self, root: str, environ: Mapping[str, str], agent_id: str) -> None:
        """Frees an agent's checkpoints, and deletes the store if they were the last."""
        async with self.of(root, environ) as store:
            with contextlib.suppress(RoostError):  # another agent's checkpoints may be in it, so it stays
                if await asyncio.to_thread(os.path.isdir, store.path) and not await store.release(agent_id):
                    await asyncio.to_thread(places.delete_directory, store.path)


class AgentSite:
    """Saves and restores one agent's files.

    An isolated agent's files are read and written only in its worker, which has a store of its own. The host checks
    and keeps a copy of each checkpoint, so that the agent cannot destroy one.
    """

    def __init__(
        self, stores: Stores, agent_id: str, site: Site, environ: Mapping[str, str], worker: GitWorker | None
    ) -> None:
        self._stores = stores
        self._agent_id = agent_id
        self._site = site
        self._environ = environ
        self._worker = worker
        self.root = site.root

    def store(self) -> contextlib.AbstractAsyncContextManager[CheckpointStore]:
        return self._stores.of(self.root, self._environ)

    async def save(self, previous: str | None, *, afresh: bool, also: Collection[str] = ()) -> Checkpoint:
        """As `saving.save`, and keeps the checkpoint. `previous` is one that the agent has kept, if any."""
        async with self.store() as store:
            if self._worker:
                tree, names = self._site.tree, list(map(os.fsencode, also))
                known = [commit for commit in (previous, tree and tree.base) if commit]
                request = SaveCheckpoint(self._site, self._store_in(self._worker), known, afresh, names)
                saved = await self._save_in_worker(store, self._worker, request)
            else:
                saved = await saving.save(await self._directory(store), afresh=afresh, also=also)
            if saved.commit != previous:
                await store.keep(self._agent_id, saved.commit)
            return saved

    async def apply(self, onto: str, steps: Sequence[tuple[str, str]]) -> str:
        """As `CheckpointStore.apply`, and keeps the result."""
        async with self.store() as store:
            await store.keep(self._agent_id, commit := await store.apply(onto, steps))
            return commit

    async def restore(self, old: str, new: str, heads: Sequence[str], set_aside: str) -> RestoreReport:
        async with self.store() as store, self._stores.locks.worktree(self.root):
            if not (worker := self._worker):
                request = Restore(self._site, store.path, old, new, list(heads))
                return await to_the_end(restoring.restore(await self._directory(store), request, set_aside))
            async with transfer(worker, self._stores.locks) as exchange:
                await bundles.write_snapshots(await store.git(), exchange.outgoing, [new], [old])
                request = Restore(self._site, self._store_in(worker), old, new, list(heads))
                response = await exchange.ask(request)
            if not response.restored:
                raise bad_response("it does not say that the files are restored")
            return response.restored

    async def copy_from(self, root: str, commits: Sequence[str], scratch: str) -> None:
        """Keeps checkpoints of another directory here too. This store must exist."""
        async with self._stores.of(root, self._environ) as source:
            known = [self._site.tree.base] if self._site.tree else []
            await bundles.write_snapshots(await source.git(), scratch, commits, known)
        async with self.store() as store:
            await bundles.read(await store.git(), scratch)
            await store.keep(self._agent_id, *commits)
            await asyncio.to_thread(os.unlink, scratch)

    async def _directory(self, store: CheckpointStore) -> saving.Directory:
        tree, repository = self._site.tree, None
        if tree and tree.private:  # it has no worker, so its agent has yet to run
            repository = places.at_clone(tree.path, self._environ)
        elif tree:
            repository = await places.at_worktree(tree.repo, tree.path, self._environ)
        return await saving.Directory.open(self._site, store, repository)

    async def _save_in_worker(self, store: CheckpointStore, worker: GitWorker, request: SaveCheckpoint) -> Checkpoint:
        tree = self._site.tree
        async with transfer(worker, self._stores.locks) as exchange:
            response = await exchange.ask(request)
            if not (saved := response.checkpoint):
                raise bad_response("it names no checkpoint")
            if response.bundled or saved.commit not in request.known:
                await store.create(saved.commit, tree.repo if tree else None)
                await bundles.read_untrusted(await store.git(), exchange.incoming, [saved.commit])
            return saved

    def _store_in(self, worker: GitWorker) -> str:
        return f"{worker.home}/.roost-checkpoints/{_name_for(self.root)}"


def _name_for(root: str) -> str:
    return sha256(os.fsencode(root)).hexdigest()[:16]
