"""Makes a repository that has one branch's history, and nothing that leads back to the user's."""

import asyncio
import os

from roost.workspaces import places
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git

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
    rules = (places.read_note(path).removeprefix("\ufeff") for path in lists)
    places.write_note(places.git_file(git, "info/exclude"), "\n".join(rules))
