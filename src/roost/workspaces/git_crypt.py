"""Supports git-crypt: copies its keys into a checkout's git directory, and refuses commits of plaintext."""

import asyncio
import os
import shutil
from collections.abc import Iterable, Sequence

from roost.core.errors import RoostError
from roost.workspaces import filters
from roost.workspaces.git import Git, summarize_paths
from roost.workspaces.places import git_file

KEYS_PATTERN = ".git/git-crypt"  # the `copy` pattern that gives an isolated agent the keys

_MAGIC = b"\0GITCRYPT\0"


async def keys_for(names: Iterable[str], git_dirs: Sequence[str]) -> dict[str, str]:
    """Returns the key file of each named filter that is unlocked."""
    paths = [(name, _key_file(folder, name)) for folder in reversed(git_dirs) for name in names if name != filters.LFS]
    return await asyncio.to_thread(lambda: {name: path for name, path in paths if os.path.isfile(path)})


async def unlock(git: Git, keys: dict[str, str], *, configure: bool) -> None:
    """Installs copies of the keys. Through a link, an agent's `git-crypt lock` would delete the user's key."""
    for name, path in keys.items():
        await asyncio.to_thread(_copy, path, _key_file(git_file(git), name))
        if not configure:
            continue
        option = "" if name == filters.CRYPT else f" --key-name={_key_name(name)}"
        settings = {"clean": f"git-crypt clean{option}", "smudge": f"git-crypt smudge{option}", "required": "true"}
        for key, value in settings.items():
            await git.run("config", "--local", f"filter.{name}.{key}", value)


async def check_merge(git: Git, old: str, new: str) -> None:
    """Raises if a merge would add plaintext. The target may encrypt more files than when the agent began."""
    if await filters.used(git, new) - {filters.LFS}:
        await check_encrypted(git, await filters.in_history(git, [new], [old]))


async def check_encrypted(git: Git, files: Sequence[filters.FilteredFile]) -> None:
    """Raises if any of the files should be encrypted by git-crypt and is not."""
    secret = []
    for name in {file.filter for file in files} - {filters.LFS}:
        command = await git.line("config", f"filter.{name}.clean", ok=(0, 1))
        if not command or "git-crypt" in command:  # another program would not write git-crypt's header
            secret += [file for file in files if file.filter == name]
    headers = await filters.blob_headers(git, secret, include_large=True)
    if plain := {file.path for file in secret if (header := headers.get(file.blob)) and not header.startswith(_MAGIC)}:
        raise RoostError(
            "conflict",
            f"git-crypt has not encrypted {summarize_paths(sorted(plain))}; "
            "have the agent take that change out of its files and its commits",
        )


def _key_name(name: str) -> str:
    return name.removeprefix(filters.CRYPT).removeprefix("-") or "default"


def _key_file(git_dir: str, name: str) -> str:
    return os.path.join(git_dir, "git-crypt/keys", _key_name(name))


def _copy(old: str, new: str) -> None:
    if old != new:
        os.makedirs(os.path.dirname(new), mode=0o700, exist_ok=True)
        shutil.copy(old, new)
