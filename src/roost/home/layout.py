"""Where things live in a home."""

import contextlib
import os
import stat
from collections.abc import Mapping
from typing import TYPE_CHECKING

from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.paths import FRESH_CHECKOUT

if TYPE_CHECKING:
    from roost.core.resolved_spec import ResolvedSpec
    from roost.core.spec import Spec

# A socket's path may have 103 bytes on macOS; this leaves room for the longest file name.
_SOCKET_DIR_BYTES = 78
_DATABASE_AND_LOGS = (
    *("roost.db", "roost.db-wal", "roost.db-shm", "roost.db.search", "roost.db.search-journal"),
    *("roost.log", "roost.log.1"),
)
VOLUME_MARK = "on-its-volume"  # in an agent's directory, while that holds only a copy
_SET_UP_BY_HAND = ("config.toml", "mcp.json", "profiles", "skel", "skills", "tools")


class Home:
    """The paths in one home directory."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.realpath(os.path.expanduser(path))
        self.config = f"{self.path}/config.toml"
        self.profiles = f"{self.path}/profiles"
        self.skills = f"{self.path}/skills"
        self.skeletons = f"{self.path}/skel"
        self.tools = f"{self.path}/tools"
        self.blueprints = f"{self.path}/blueprints"
        self.packages = f"{self.path}/packages"
        self.volumes = f"{self.path}/volumes"
        self.exposed = f"{self.path}/exposed"
        self.mcp_config = f"{self.path}/mcp.json"
        self.database = f"{self.path}/roost.db"
        self.search_index = f"{self.database}.search"  # not a name that a file of the user's could have
        self.checkpoints = f"{self.path}/checkpoints"
        self.log = f"{self.path}/roost.log"
        self.agents = self._own_folder("agents")
        self.run = self._own_folder("run")
        self.catalog = f"{self.run}/catalog.json"
        self.lock = f"{self.run}/lock"
        self.down_marker = f"{self.run}/down"
        self.pairings = f"{self.run}/pairings.json"
        self.web_marker = f"{self.run}/web"  # holds the dashboard's port while that is on
        self.sockets = self.run if len(os.fsencode(self.run)) <= _SOCKET_DIR_BYTES else _short_dir(self.path)
        self.socket = f"{self.sockets}/api.sock"

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "Home":
        return cls(environ.get("ROOST_HOME") or f"{environ.get('HOME') or '~'}/.roost")

    def agent_dir(self, agent_id: str) -> str:
        return f"{self.agents}/{agent_id}"

    def files(self, agent_id: str, data_dir: str | None, parents_data: str | None = None) -> "AgentFiles":
        return AgentFiles(self, agent_id, data_dir or self.agent_dir(agent_id), parents_data)

    def files_for_chat(self, agent_id: str, resolved: "ResolvedSpec", chat: str) -> "AgentFiles":
        """Returns an agent's files, with the memory that this chat uses."""
        spec = resolved.spec
        return self.files(agent_id, spec.data_dir, resolved.parents_data).with_memory_of(spec.memory_of(chat))

    def data_of(self, agent_id: str, spec: "Spec") -> str:
        """Returns the agent's data directory.

        A Python agent writes there, so its default is one that Roost never reads.
        """
        files = self.files(agent_id, spec.data_dir)
        return f"{files.home}/data" if spec.kind_traits.program == "class" and not spec.data_dir else files.data_dir

    def outputs(self, agent_id: str) -> str:
        return f"{self.agent_dir(agent_id)}/outputs"

    def draft_mark(self, agent_id: str) -> str:
        """Returns the path of the marker that exists while an agent has files but is not yet committed."""
        return f"{self.run}/{agent_id}.draft-agent"

    def hook_socket(self, agent_id: str) -> str:
        return f"{self.sockets}/{agent_id}.hook"

    def is_down(self) -> bool:
        """Whether `roost down` is why there is no supervisor."""
        return os.path.exists(self.down_marker)

    def prepare(self) -> None:
        """Creates the home's directories, and makes them private."""
        try:
            os.makedirs(self.path, mode=0o700, exist_ok=True)
            if stat.S_IMODE(os.stat(self.path).st_mode) != 0o700:
                self._make_private()
            for directory in (self.agents, self.run, self.sockets):
                os.makedirs(directory, mode=0o700, exist_ok=True)
        except OSError as error:
            raise file_error(
                error, f"set up the home {self.path}", "point ROOST_HOME at a directory of yours"
            ) from None
        self.check_sockets()

    def _own_folder(self, name: str) -> str:
        """Returns the path of a folder, prefixed if the name was taken before Roost came.

        `prepare` never changes it.
        """
        usual, other = f"{self.path}/{name}", f"{self.path}/roost-{name}"
        try:
            is_new = os.stat(usual).st_mode & 0o40777 == 0o40700 and not os.listdir(usual)  # an empty, private folder
            is_ours = is_new or os.path.exists(self.database) or _is_an_empty_file(f"{self.path}/run/lock")
        except OSError:
            is_ours = True  # it has yet to be made, or `prepare` says what is wrong
        return usual if is_ours and not os.path.isdir(other) else other

    def _make_private(self) -> None:
        """Makes Roost's files private. The folder itself keeps its mode if it holds other things too."""
        own = {self.agents, self.run, *(f"{self.path}/{name}" for name in _DATABASE_AND_LOGS)}
        present = {f"{self.path}/{name}" for name in os.listdir(self.path) if name not in _SET_UP_BY_HAND}
        found = os.stat(self.path)
        if present <= own:
            os.chmod(self.path, 0o700)
        elif found.st_mode & stat.S_IWOTH or os.getuid() not in (0, found.st_uid):
            fix = "point ROOST_HOME at a directory of yours"
            raise RoostError("unavailable", f"others can write to {self.path}, so it cannot be a home; {fix}")
        for path in present & own:
            with contextlib.suppress(FileNotFoundError):  # SQLite's files come and go
                if (mode := stat.S_IMODE(os.stat(path).st_mode)) & 0o077:
                    os.chmod(path, mode & 0o700)

    def check_sockets(self) -> None:
        """Refuses a socket directory in /tmp that someone else could have made, since keys cross these sockets."""
        if self.sockets == self.run:
            return
        try:
            found = os.lstat(self.sockets)
        except FileNotFoundError:
            return
        if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
            fix = "remove it, or use a shorter ROOST_HOME"
            raise RoostError("unavailable", f"{self.sockets} is not private to you; {fix}")


class AgentFiles:
    """One agent's files. Those in its data directory are for people to edit; any of them may be missing."""

    def __init__(self, home: Home, agent_id: str, data_dir: str, parents_data: str | None) -> None:
        self.data_dir = data_dir
        self.workspace = f"{data_dir}/workspace"  # unless its spec names another
        self.home = f"{home.agent_dir(agent_id)}/home"  # in isolation; only its worker may follow what is in there
        self.worktree = f"{home.agent_dir(agent_id)}/worktree"
        self.merging = f"{home.agent_dir(agent_id)}/{FRESH_CHECKOUT}"
        self.memory = f"{data_dir}/MEMORY.md"
        self.prompt = f"{parents_data or data_dir}/PROMPT.md"
        self.history = f"{data_dir}/HISTORY.md"
        self.chats = f"{data_dir}/chats"  # a folder for each chat that has a memory of its own
        self.skills = f"{parents_data or data_dir}/skills"
        self.tools = f"{parents_data or data_dir}/tools"
        self.mcp_config = f"{parents_data or data_dir}/mcp.json"
        self.outputs = home.outputs(agent_id)
        self.own_outputs = f"{self.home}/.roost/outputs"  # in isolation, since it could fill the host's with links
        self.kept = f"{home.agent_dir(agent_id)}/kept"  # last good copies and other records of Roost's
        self.setup_mark = f"{self.kept}/setup-ended"  # its time tells what `setup` wrote from what the agent did
        self._copy_prefix = ""

    def with_memory_of(self, chat: str) -> "AgentFiles":
        """Returns the same files, but for the memory, which is that of this chat."""
        if chat == MAIN_CHAT:
            return self
        import copy
        import re
        from hashlib import sha256

        # Names may differ only in case, or in what a path cannot hold.
        digest = sha256(chat.encode(errors="replace")).hexdigest()[:16]
        folder = f"{self.chats}/{re.sub('[^A-Za-z0-9]+', '_', chat)[:40]}-{digest}"
        files = copy.copy(self)
        files.memory, files.history, files._copy_prefix = f"{folder}/MEMORY.md", f"{folder}/HISTORY.md", f"{digest}-"
        return files

    def copy_of(self, path: str) -> str:
        """Returns the path at which an isolated agent can read a file of its data directory."""
        return f"{self.outputs}/{self._copy_prefix}{os.path.basename(path)}"


def _is_an_empty_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.getsize(path)


def _short_dir(home: str) -> str:
    from hashlib import sha256

    return f"/tmp/roost-{os.getuid()}-{sha256(os.fsencode(home)).hexdigest()[:16]}"


def file_error(error: OSError, doing: str, fix: str) -> RoostError:
    """Turns an OSError into a RoostError that says what was being done, and how to fix it."""
    import errno

    from roost.system.macos import privacy_fix

    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return RoostError("disk_full", f"cannot {doing}: the disk is full; free some space and try again")
    return RoostError("unavailable", f"cannot {doing}: {error.strerror or error}; {privacy_fix(error) or fix}")
