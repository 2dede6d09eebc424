"""The host's side of an agent's volume. These functions block.

The agent's directory in the home has a copy of its workspace and private home. That copy fills a new volume, and is
replaced by what comes back. A marker file says which of the two is authoritative.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.home.agent.instructions import kept_instructions
from roost.home.isolation.mounts import shown_to
from roost.home.layout import VOLUME_MARK, Home
from roost.link import folder_stream
from roost.link.worker_config import Mount, ParentMount
from roost.system.disk import sync

# Size limits: of what is copied to a pod, of a git bundle from it, and of a whole volume that is brought back.
CARRIED = folder_stream.FolderSize(limits.CARRIED_BYTES, limits.CARRIED_FILES)
BUNDLED = folder_stream.FolderSize(2 * limits.BUNDLE_BYTES, 10)  # the bundle itself is measured once it is here
SAVED = folder_stream.FolderSize(limits.VOLUME_BYTES, limits.VOLUME_FILES)

# An empty directory over any of these would break the image.
_IMAGE_DIRECTORIES = (
    *("/bin", "/dev", "/etc", "/lib", "/proc", "/sys", "/opt/roost"),
    *("/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/local/lib"),
)


class Volume:
    """The paths and the marker of one agent's volume, as the host sees them."""

    def __init__(self, home: Home, agent_id: str, resolved: ResolvedSpec) -> None:
        assert resolved.root
        self.path = home.agent_dir(agent_id)  # where it is mounted
        self.draft = f"{self.path}/volume.draft"  # a download in progress
        self.replaced = f"{self.path}/volume.old"
        self._mark = Path(self.path, VOLUME_MARK)
        self._beside = f"{self.path}/beside"  # the volume's other files, kept apart from what the host reads
        place, folder = os.path.split(resolved.root)
        self.borrowed = ParentMount(os.path.basename(place), folder, resolved.root) if place != self.path else None
        self.owner = os.path.basename(place)  # of its workspace
        self._instructions = Path(kept_instructions(resolved.root))
        self.parts = ("home",) if self.borrowed else ("home", folder)

    def holds_the_work(self) -> bool:
        """Whether the volume is authoritative, and the host has only an older copy."""
        return self._mark.exists()

    def set_holds_the_work(self, holds: bool) -> None:
        if holds:
            self._mark.touch()
        else:
            cached = () if self.borrowed else self._instructions.parent.glob(f"{self._instructions.name}*")
            for path in (self._mark, *cached):
                path.unlink(missing_ok=True)
        sync(self.path)

    def filling(self) -> dict[str, str]:
        """Returns what a new volume is filled with, as paths on the host by name."""
        beside = folder_stream.contents(self._beside) if os.path.isdir(self._beside) else {}
        return beside | {part: f"{self.path}/{part}" for part in self.parts}

    def take_draft(self) -> None:
        """Replaces the host's copy with the download. A crash here loses nothing, since the volume still exists."""
        os.mkdir(self.replaced)
        moves = [(f"{self.draft}/{part}", f"{self.path}/{part}") for part in self.parts]
        for new, place in (*moves, (self.draft, self._beside)):
            with contextlib.suppress(FileNotFoundError):
                os.rename(place, f"{self.replaced}/{os.path.basename(place)}")
            if os.path.isdir(new) and not os.path.islink(new):
                os.rename(new, place)
            else:
                os.mkdir(place, 0o700)
        sync(self.path)


def copies_for(home: Home, agent_id: str, resolved: ResolvedSpec) -> list[Mount]:
    """Returns what is copied to a pod where others would mount it. None lies in another, or where the agent works."""
    own, copies = (resolved.root or "", home.files(agent_id, None).home), list[Mount]()
    for mount in sorted(shown_to(home, agent_id, resolved), key=lambda mount: mount.target.split("/")):
        target = os.path.normpath(mount.target)
        if any(holds(place, target) for place in (*own, *(copy.target for copy in copies))):
            continue
        if any(holds(_folder_of(mount), path) for path in _IMAGE_DIRECTORIES) or holds(target, own[1]):
            raise RoostError("invalid_input", f"{target} cannot have that path in a pod; put it in a folder of its own")
        copies.append(Mount(mount.source, target))
    return copies


def scratch_for(volume: Volume, copies: Iterable[Mount], skills: str) -> tuple[str, ...]:
    """Returns the empty directories that a pod needs for the copies. It cannot write to those above a mount."""
    mounted = (volume.path, *([volume.borrowed.target] if volume.borrowed else ()))
    folders = {skills if holds(skills, folder) else folder for folder in map(_folder_of, copies)}
    chosen: list[str] = []
    for folder in sorted(folders - {"/tmp"}, key=lambda path: path.split("/")):
        writable = [volume.path, *(outer for outer in chosen if not any(holds(outer, path) for path in mounted))]
        if not any(holds(outer, folder) for outer in writable):
            chosen.append(folder)
    return tuple(chosen)


def stamped(copies: Iterable[Mount]) -> dict[str, tuple[str, int]]:
    """Returns the source and stamp of each copy, by target.

    A folder is listed by its entries: it may be a mount point.
    """
    found = {}
    for copy in copies:
        is_folder = os.path.isdir(copy.source)
        inside = folder_stream.contents(copy.source).items() if is_folder else ()
        pairs = [(f"{copy.target}/{name}", path) for name, path in inside if name not in folder_stream.CACHES]
        try:
            folder_stream.stamp(copy.source, CARRIED)
        except folder_stream.TooMuch:
            raise too_much(copy.source, CARRIED, "name less, or put it in the image") from None
        for target, source in pairs if is_folder else [(copy.target, copy.source)]:
            found[target] = source, folder_stream.stamp(source)
    return found


def stamped_outputs(outputs: str) -> dict[str, tuple[str, int]]:
    """Returns the same for attachments, copies of memory, and whatever else the host has written for the agent."""
    files = (entry.path for entry in os.scandir(outputs) if entry.is_file() and not entry.name.endswith(".draft"))
    return {path: (path, folder_stream.stamp(path)) for path in files}


def copy_in(directory: str, workspace: str) -> None:
    """Copies a directory into an agent's workspace, unless it is too large to send to a pod."""
    try:
        folder_stream.stamp(directory, CARRIED)
    except folder_stream.TooMuch:
        fix = "name a smaller one with --dir, or make it a git repository"
        raise too_much(f"{directory}, which would be copied to the pod,", CARRIED, fix) from None
    with contextlib.closing(folder_stream.Writer(workspace)) as writer:
        for batch in folder_stream.batches(folder_stream.walk(folder_stream.contents(directory), folder_stream.CACHES)):
            writer.write(batch)


def too_much(what: str, limit: folder_stream.FolderSize, fix: str) -> RoostError:
    size = f"{limits.in_units(limit.bytes)} or {limit.files:,} files"
    return RoostError("too_large", f"{what} is over the limit of {size}; {fix}")


def _folder_of(copy: Mount) -> str:
    return copy.target if os.path.isdir(copy.source) else os.path.dirname(copy.target)
