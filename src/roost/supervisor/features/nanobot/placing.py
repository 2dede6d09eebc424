"""Adds to an agent's files without replacing anything of the person's. Each function blocks, and is safe to repeat."""

import contextlib
import json
import os
import shutil
from collections.abc import Mapping

from roost.builtin.memory.files import change_between, read_memory, replay
from roost.config.mcp import server_entries
from roost.core import limits, text
from roost.core.events import MemoryChange
from roost.home.files import read_text
from roost.home.layout import AgentFiles
from roost.supervisor.features.nanobot.skills import File
from roost.supervisor.features.nanobot.source import Folder, Table
from roost.system.disk import sync, write_whole

KEPT = "the agent has a different one, which is kept"


class Placer:
    """Puts things among one agent's files, or with `dry_run` only finds out whether it could.

    Each method raises ValueError with the reason that it cannot, or OSError.
    """

    def __init__(self, files: AgentFiles, *, dry_run: bool) -> None:
        self._files = files
        self._dry_run = dry_run
        self._staging = (
            f"{files.data_dir}/.roost-importing"  # beside the workspace, so that a rename can move things in
        )

    def in_workspace(self, path: str, content: File | Mapping[str, File]) -> None:
        """Adds a file, or a folder of them, whole."""
        files = {"": content} if isinstance(content, File) else {f"/{name}": one for name, one in content.items()}
        workspace = Folder(self._files.workspace)
        if workspace.has(path):
            with contextlib.suppress(ValueError):
                if all(workspace.data(path + name, len(file.data)) == file.data for name, file in files.items()):
                    return
            raise ValueError(KEPT)
        parent, name = os.path.split(f"{self._files.workspace}/{path}")
        if os.path.islink(parent) or os.path.isfile(parent):
            raise ValueError(f"{parent} is not a folder of the agent's own")
        if self._dry_run:
            return
        self._stage(files)
        os.makedirs(parent, exist_ok=True)
        folder = os.open(parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)  # the agent may be making links
        try:
            if workspace.has(path):
                raise ValueError(KEPT)
            os.rename(f"{self._staging}/new", name, dst_dir_fd=folder)
        finally:
            os.close(folder)
        sync(parent)

    def memory(self, content: str) -> None:
        """Adds the lines that MEMORY.md lacks."""
        before = read_memory(self._files)
        change = MemoryChange(change_between(before, content).added, (), "")
        if len("\n".join((before, *change.added, "")).encode()) > limits.CONFIG_BYTES:
            raise ValueError(f"the agent's memory would be over the limit of {limits.in_units(limits.CONFIG_BYTES)}")
        if self._dry_run:
            return
        if os.path.lexists(self._files.memory):
            replay(self._files, change, undo=False)
        else:
            write_whole(self._files.memory, content.encode(), synced=True)

    def history(self, entries: list[str]) -> None:
        """Adds the entries that HISTORY.md lacks."""
        known: set[str] = set()
        if os.path.isfile(self._files.history):
            with open(self._files.history, "rb") as file:
                known = set(text.decode(file.read()).split("\n"))
        if (new := [entry for entry in entries if entry not in known]) and not self._dry_run:
            replay(self._files, MemoryChange((), (), "\n\n".join(new)), undo=False)

    def server(self, name: str, entry: Table) -> None:
        """Adds a server to mcp.json."""
        content = read_text(self._files.mcp_config) if os.path.lexists(self._files.mcp_config) else "{}"
        if name in (entries := server_entries(content)):
            if entries[name] != entry:
                raise ValueError(KEPT)
            return
        try:
            config = json.loads(content)
            (config["mcpServers"] if entries else config.setdefault("mcpServers", {}))[name] = entry
        except (ValueError, AttributeError, KeyError, TypeError):
            problem = "has comments or a layout that would be lost"
            raise ValueError(f"{self._files.mcp_config} {problem}; add it yourself") from None
        if not self._dry_run:
            data = json.dumps(config, indent=2, ensure_ascii=False).encode() + b"\n"
            write_whole(os.path.realpath(self._files.mcp_config), data, synced=True, mode=0o600)

    def clean_up(self) -> None:
        if not self._dry_run:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _stage(self, files: Mapping[str, File]) -> None:
        self.clean_up()
        for name, file in files.items():
            os.makedirs(os.path.dirname(path := f"{self._staging}/new{name}"), exist_ok=True)
            write_whole(path, file.data, synced=True, mode=0o777 if file.is_program else 0o666)
