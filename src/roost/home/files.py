"""Reads and checks the files that users maintain: the config, system prompts and workspaces."""

import contextlib
import os
import stat
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from roost.config.config import Config, parse_config
from roost.config.toml_file import parse_toml
from roost.core import text
from roost.core.blueprints import is_git_url
from roost.core.errors import RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec, with_paths
from roost.home.layout import Home, file_error
from roost.system.macos import check_privacy
from roost.system.safe_open import open_inside


def read_text(path: str, *, within: str | None = None) -> str:
    """Reads a text file, or raises ValueError with the cause.

    With `within`, no link may lead out of that directory, and a missing file raises FileNotFoundError.
    """
    try:
        if not (within or stat.S_ISREG(os.stat(path).st_mode)):
            raise ValueError("it is not a regular file")
        with open_inside(within, path) if within else open(path, "rb") as file:
            return text.read(file)
    except FileNotFoundError as error:
        if within:
            raise
        raise ValueError("; ".join((str(error.strerror), *misnamed(path)))) from None
    except OSError as error:
        raise ValueError(error.strerror) from None


def misnamed(*paths: str) -> Iterator[str]:
    """Yields advice for each file that was surely meant as one of these paths, but is spelled differently."""
    for folder, group in groupby(paths, os.path.dirname):
        wanted = {text.folded(name): name for name in map(os.path.basename, group)}
        with contextlib.suppress(OSError):
            for name in sorted(names := os.listdir(folder)):
                proper = wanted.get(text.folded(name).removesuffix(".txt"), name)  # Notepad adds that, and hides it
                disk_ignores_case = proper not in names and os.path.lexists(f"{folder}/{proper}")
                if name != proper and not disk_ignores_case:
                    yield f"{folder}/{name} is not read; rename it to {proper}"


def read_prompt(path: str) -> str:
    try:
        return read_text(path).strip()
    except ValueError as error:
        raise RoostError("invalid_input", f"cannot read system_prompt_file {path}: {error}") from None


def ensure_directory(home: Home, agent_id: str, spec: Spec) -> None:
    """Raises RoostError unless the agent's directory exists. Only the agent's own workspace is created if missing."""
    directory = spec.dir or ""
    if directory == home.files(agent_id, spec.data_dir).workspace:
        try:
            os.makedirs(directory, exist_ok=True)
        except OSError as error:
            raise file_error(error, f"create {directory}", "run `roost doctor`") from None
    if spec.kind_traits.program == "class":
        with contextlib.suppress(OSError):  # its worker tries again, and reports a failure
            os.makedirs(home.data_of(agent_id, spec), exist_ok=True)
    check_privacy(directory)
    if not os.path.isdir(directory):
        fix = "spawn a new agent, with --base for its branch" if spec.worktree else "set another with --dir"
        raise RoostError("not_found", f"the directory {directory} is gone; bring it back, or {fix}")


def workspace_is_gone(resolved: ResolvedSpec) -> bool:
    """Whether the agent's directory is gone. A deleted worktree counts even if a write has recreated its folder."""
    if not resolved.spec.runtime_traits.shares_disk:
        return False  # it is a mount, which nothing in the pod can remove
    if not os.path.isdir(resolved.spec.dir or ""):
        return True
    return resolved.tree is not None and not os.path.lexists(f"{resolved.tree.path}/.git")


def load_config(home: Home) -> Config:
    def here(path: str) -> str:
        return os.path.join(home.path, os.path.expanduser(path))

    if advice := next(misnamed(home.config, home.profiles), None):  # or its caps would silently not hold
        raise RoostError("invalid_config", advice)
    if not os.path.lexists(home.config):
        return Config()
    try:
        table = parse_toml(read_text(home.config))
        config = parse_config(with_paths(table, here))
        return replace(config, registries=tuple(each if is_git_url(each) else here(each) for each in config.registries))
    except (ValueError, RoostError) as error:
        raise RoostError("invalid_config", f"{home.config}: {error}") from None
