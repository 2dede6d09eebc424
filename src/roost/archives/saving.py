"""Writes a snapshot of an idle agent."""

import asyncio
import contextlib
import json
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec

from roost.archives import format, history
from roost.archives.listing import ArchiveListing
from roost.archives.masking import Masker
from roost.archives.tarball import Packer, publish
from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.spec import fields_where, is_inline
from roost.core.views import Snapshot
from roost.home.files import read_text
from roost.home.isolation.exposure import check_unexposed
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow
from roost.store.store import Store
from roost.system.background import to_the_end
from roost.workspaces import portable
from roost.workspaces.git import GitMissing


class Saving:
    """Writes one snapshot of one agent."""

    def __init__(self, home: Home, store: Store, agent: AgentRow, masker: Masker, scratch: str) -> None:
        self._home, self._store, self._agent, self._masker, self._scratch = home, store, agent, masker, scratch
        self._resolved = resolved = agent.resolved
        self._files = home.files(agent.id, resolved.spec.data_dir, resolved.parents_data)
        self._top = resolved.tree.path if resolved.tree else resolved.root or resolved.spec.dir or ""
        if holds(self._files.workspace, self._top):  # a restored agent may work in a folder of its own workspace
            self._top = self._files.workspace
        self._copied = resolved.tree.copied if resolved.tree else ()
        self._private = {home.path, self._files.data_dir, *(f"{self._top}/{name}" for name in self._copied)}
        self._listing = ArchiveListing(masker, self._private)
        self._notes: list[str] = []

    async def write(self, file: str, gather: Callable[[], Awaitable[str | None]]) -> Snapshot:
        """Writes the snapshot to `file`, or raises OSError or RoostError.

        `gather` copies the agent's work to this machine, and returns the head of its worktree.
        """
        agent, tree = self._agent, self._resolved.tree
        await asyncio.to_thread(self._check_destination, file)
        last, ties = await self._store.read(lambda db: (self._check_idle(db), _ties_to_home(db, agent)))
        self._notes += ties
        head = await gather()
        if tree and head:
            encrypted = await portable.encrypted_files(tree, head, self._resolved.host_environ)
            self._private.update(f"{self._top}/{name}" for name in encrypted)
        spec = await asyncio.to_thread(self._masked_spec)
        origin = await self._list_blueprint(spec)
        await self._list_data(spec)
        await self._save_events(last)
        head = await self._save_workspace(head)
        subdir = _relative(self._resolved.spec.dir or "", self._top)
        is_there = any(
            entry.path == subdir and entry.name.startswith(format.WORKSPACE) for entry in self._listing.entries
        )
        manifest = format.Manifest(
            version=format.VERSION,
            name=agent.name,
            spec=self._masker.value(spec),
            subdir=subdir if is_there else "",
            head=head,
            base=tree.base if tree and head else head,
            notes=self._notes + self._listing.notes,
            blueprint=origin,
        )
        packer = Packer(self._masker, self._scratch, [f"{format.DATA}/{spec.get('mcp_config')}"])
        draft = os.path.join(os.path.dirname(file), f".roost-{os.urandom(6).hex()}.draft")
        packing = asyncio.create_task(
            asyncio.to_thread(packer.pack, draft, msgspec.json.encode(manifest), self._listing)
        )
        try:
            await asyncio.shield(packing)
            await self._store.read(lambda db: self._check_idle(db, since=last))
            size = await to_the_end(asyncio.to_thread(publish, draft, file))
        finally:
            packer.abandoned.set()
            await to_the_end(_discard(draft, packing))
        return Snapshot(agent=agent.name, file=file, size=size, notes=self._notes + self._listing.notes)

    def _check_destination(self, file: str) -> None:
        if not os.path.isabs(file) or "\0" in file or not os.path.isdir(os.path.dirname(file)):
            raise RoostError("invalid_input", f"{file[:500]!r} must be an absolute path in a directory that exists")
        if os.path.lexists(file):
            raise RoostError("conflict", f"{file} exists already; name a new file")
        spec = self._resolved.spec
        archived = [self._top, self._files.data_dir, self._home.agent_dir(self._agent.id)]
        for place in (*archived, *spec.tool_files, *spec.skills):
            if holds(os.path.realpath(place), os.path.realpath(file)):
                raise RoostError(
                    "invalid_input", f"{file} is inside {place}, which is archived; name a file outside it"
                )
        if not os.path.isdir(self._top) and self._top != self._files.workspace:
            raise RoostError("not_found", f"the directory {self._top} is gone; bring it back")

    def _check_idle(self, db: Queries, since: int | None = None) -> int:
        """Returns the last sequence number. Raises if a message is running, or has started after `since`."""
        name = self._agent.name
        started = next(db.events_backwards(self._agent.id, None, [e.MessageStarted]), None) if since else None
        if db.running(self._agent.id) or (started and (started.seq or 0) > (since or 0)):
            fix = f"wait for it with `roost wait {name}`, or cancel it with `roost stop {name}`, and try again"
            raise RoostError("conflict", f"{name} is running a message; {fix}")
        return db.last_seq()

    def _masked_spec(self) -> dict[str, Any]:
        """Returns the spec's fields without credentials. The masker learns each one here, before any write."""
        spec, masker = self._resolved.spec, self._masker
        fields = {k: v for k, v in msgspec.structs.asdict(spec).items() if k not in fields_where(in_snapshot="nothing")}
        for field in ("env", "params"):
            texts = ((name, value) for name, value in fields[field].items() if isinstance(value, str))
            if secret := [name for name, value in texts if masker.is_credential(name, value)]:
                fields[field] = {name: value for name, value in fields[field].items() if name not in secret}
                self._notes.append(f"left out of {field}, as they look like credentials: {', '.join(secret)}")
        paths = [self._files.mcp_config]
        if isinstance(config := spec.mcp_config, str) and not is_inline(config):
            paths.append(config)
        elif config:
            inline = config if isinstance(config, str) else json.dumps(config)
            fields["mcp_config"] = masker.mcp_config(inline)
            if fields["mcp_config"] != inline:
                self._listing.remarks["secrets are masked in"].append("mcp_config")
        for path in (*paths, f"{self._top}/.mcp.json"):
            with contextlib.suppress(ValueError, FileNotFoundError):
                masker.mcp_config(read_text(path, within=self._top if holds(self._top, path) else None))
        return fields

    async def _list_blueprint(self, spec: dict[str, Any]) -> format.BlueprintOrigin | None:
        if not (pinned := self._resolved.blueprint):
            return None
        self._listing.add_folder(format.BLUEPRINTS)
        for number, folder in enumerate(pinned.folders):
            if not await self._listing.add(f"{format.BLUEPRINTS}/{number}", folder, "."):
                raise RoostError("invalid_blueprint", f"the files of {pinned.id} are missing; add it again")
        spec |= dict.fromkeys({*fields_where(in_snapshot="files")} & {*pinned.rendered})
        approved = [pattern for pattern in spec["allow"] if "allow" in pinned.rendered and pattern not in pinned.allow]
        return format.BlueprintOrigin(
            folders=len(pinned.folders),
            given=pinned.given,
            rendered=pinned.rendered,
            approved=tuple(self._masker.value(approved)),
        )

    async def _list_data(self, spec: dict[str, Any]) -> None:
        files, listing = self._files, self._listing
        listing.add_folder(format.DATA)
        for path in (
            files.memory,
            files.history,
            files.chats,
            files.prompt,
            files.mcp_config,
            files.skills,
            files.tools,
        ):
            await listing.add(f"{format.DATA}/{os.path.basename(path)}", *os.path.split(path))
        if self._resolved.spec.kind_traits.program == "class":
            await listing.add(format.STATE, *os.path.split(self._home.data_of(self._agent.id, self._resolved.spec)))
        listing.add_folder(f"{format.DATA}/{format.NAMED}")
        for field in fields_where(in_snapshot="files"):
            if isinstance(value := spec[field], tuple):
                names = [await self._list_named(f"{field}-{number}", path) for number, path in enumerate(value)]
                spec[field] = list(filter(None, names))
            elif value and not is_inline(value):
                spec[field] = await self._list_named(field, value)

    async def _list_named(self, folder: str, path: str) -> str | None:
        """Lists a file or folder that the spec names. Returns its name in the archive, if it is included."""
        path = path.rstrip("/")
        if folder.startswith("skills") and os.path.basename(path).lower() == "skill.md":
            path = os.path.dirname(path)
        name = f"{format.NAMED}/{folder}/{os.path.basename(path)}"
        if holds(self._top, path) and not (relative := _relative(path, self._top)).startswith("../"):
            source = self._top, relative
        else:  # the user named this path, so links in it are followed
            source = os.path.split(await asyncio.to_thread(os.path.realpath, path))
        self._listing.add_folder(f"{format.DATA}/{format.NAMED}/{folder}")
        if await self._listing.add(f"{format.DATA}/{name}", *source):
            return name
        self._listing.remarks["taken out of the spec, as they are not in the snapshot"].append(path)
        return None

    async def _save_events(self, last: int) -> None:
        def page(db: Queries) -> list[EventRow]:
            rows, size = [], 0
            for row in db.events_after(seq, self._agent.id, None):
                if (row.seq or 0) > last or size > limits.MIB:
                    break
                rows.append(row)
                size += len(row.data)
            return rows

        seq, outputs = 0, self._files.outputs
        names = await asyncio.to_thread(lambda: {p.name for p in Path(outputs).glob("message-*.txt")})
        with await asyncio.to_thread(open, f"{self._scratch}/{format.EVENTS}", "wb") as file:
            while rows := await self._store.read(page):
                found, masked = await to_the_end(asyncio.to_thread(history.write_events, rows, file, self._masker))
                names |= found
                if masked and format.EVENTS not in (remarked := self._listing.remarks["secrets are masked in"]):
                    remarked.append(format.EVENTS)
                seq = rows[-1].seq or 0
        self._listing.add_folder(format.OUTPUTS)
        for name in sorted(names):
            await self._listing.add(f"{format.OUTPUTS}/{name}", outputs, name)

    async def _save_workspace(self, head: str | None) -> str | None:
        """Lists the workspace and bundles its history. Returns the bundle's tip, if there is a bundle."""
        resolved = self._resolved
        repo, why_not = resolved.tree.repo if resolved.tree else None, None
        if not repo and await asyncio.to_thread(os.path.lexists, f"{self._top}/.git"):
            why_not = "an isolated agent could write its repository"
            if not resolved.spec.isolated:
                try:
                    await asyncio.to_thread(check_unexposed, self._home, self._top)
                    repo, head = await portable.checkout_at(self._top, resolved.host_environ) or (None, None)
                    why_not = None
                except RoostError as error:
                    why_not = error.message
        mirror = None
        with contextlib.suppress(GitMissing):
            mirror = await portable.Mirror(self._scratch, resolved.host_environ).open(repo, head)
        await self._listing.add(format.WORKSPACE, self._top, ".", mirror)
        if mirror and head:
            try:
                await mirror.bundle(head, f"{self._scratch}/{format.BUNDLE}", self._copied, self._masker.finds)
                return head
            except RoostError as error:
                if error.code == "disk_full":
                    raise
                why_not = error.message
        if why_not:
            self._notes.append(f"its files come without their git history: {self._masker.text(why_not)}")
        return None


def _relative(path: str, top: str) -> str:
    return os.path.relpath(path, top)


def _ties_to_home(db: Queries, agent: AgentRow) -> list[str]:
    """Returns notes on the agent's ties to this home, which a snapshot does not keep."""
    notes = [f"it is no longer a child of {agent.parent}, which will not hear its results"] if agent.parent else []
    if children := db.children(agent.id):
        notes.append(f"its children stay behind: {', '.join(child.name for child in children)}")
    if waiting := sum(message.must_take_in for message in db.open_messages(agent.id)):
        notes.append(f"{waiting} of its queued messages came after others, and will no longer wait for their work")
    if agent.resolved.spec.kind_traits.program == "class":
        if not agent.resolved.blueprint:
            notes.append("its code stays behind; on another machine, restore it with --python")
    elif agent.resolved.spec.program:
        notes.append("its program's own conversation and logins stay behind, so it begins a new conversation")
    return notes


async def _discard(draft: str, packing: asyncio.Task[None]) -> None:
    await asyncio.gather(packing, return_exceptions=True)
    await asyncio.to_thread(Path(draft).unlink, missing_ok=True)
