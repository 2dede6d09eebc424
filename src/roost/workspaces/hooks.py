"""Applies a repository's rules for a commit: its hooks and its signing setting."""

import asyncio
import base64
import io
import os
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.workspaces.git import Git, explained
from roost.workspaces.merging import Step

_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
_MAX_PACKED_BYTES = 120 * limits.KIB  # Linux limits the size of an environment variable
_MESSAGE_MARKER = "--- the message ---\n"
# The script stages the result on top of the target, as if a person were about to commit it.
_SCRIPT = f"""
set -e
git reset --quiet --mixed "$ROOST_RESULT"
git reset --quiet --soft "$ROOST_TARGET"
own=$(git rev-parse --absolute-git-dir)
if [ -n "$ROOST_PACKED_HOOKS" ]; then
    mkdir "$own/carried"
    printf %s "$ROOST_PACKED_HOOKS" | base64 -d | tar -xzf - -C "$own/carried"
    ROOST_HOOKS=$own/carried/$ROOST_HOOKS
fi
hook() {{ GIT_EDITOR=: git -c core.hooksPath="$ROOST_HOOKS" hook run --ignore-missing "$@"; }}
printf '%s\\n' "$ROOST_MESSAGE" >"$own/COMMIT_EDITMSG"
hook pre-commit
hook prepare-commit-msg -- "$own/COMMIT_EDITMSG" message
hook commit-msg -- "$own/COMMIT_EDITMSG"
if ! git --no-pager diff --cached --exit-code --no-ext-diff "$ROOST_RESULT" --; then
    echo "The hooks made these changes, which nobody has seen or checked."
    exit 1
fi
printf %s '{_MESSAGE_MARKER}'
cat "$own/COMMIT_EDITMSG"
"""


class CommitRules(NamedTuple):
    """The hooks and the signing that a repository requires of a commit."""

    hooks: str | None  # the hooks' folder, or None if there are no commit hooks
    signed: bool

    async def command(self, step: Step, message: str, *, carried: bool) -> tuple[str, dict[str, str]]:
        """Returns the script that runs the hooks in a checkout of the result, and its variables.

        With `carried`, the hooks are packed into a variable, for a worker that cannot see their folder.
        """
        assert self.hooks and step.commit
        with explained():
            folder, packed = await asyncio.to_thread(_pack_hooks, self.hooks) if carried else (self.hooks, "")
        commits = {"ROOST_RESULT": step.commit, "ROOST_TARGET": step.before, "ROOST_MESSAGE": message}
        return _SCRIPT, {**commits, "ROOST_HOOKS": folder, "ROOST_PACKED_HOOKS": packed}


def message_in(output: str) -> str | None:
    """Returns the commit message as the hooks left it, from the script's output."""
    _, found, message = output.rpartition(_MESSAGE_MARKER)
    return message.removesuffix("[exit code 0]").strip() if found else None


async def rules_of(tree: Tree, environ: Mapping[str, str]) -> CommitRules:
    """Reads the rules from the user's own checkout, which no agent can change."""
    top = tree.checkout or tree.repo
    top = top if await asyncio.to_thread(os.path.isdir, top) else tree.repo
    git = replace(Git(top, environ), settings=())
    folder = await git.line("rev-parse", "--path-format=absolute", "--git-path", "hooks")
    has_hooks = await asyncio.to_thread(lambda: any(os.access(f"{folder}/{hook}", os.X_OK) for hook in _HOOKS))
    signed = await git.line("config", "--type=bool", "commit.gpgSign", ok=(0, 1)) == "true"
    return CommitRules(folder if has_hooks else None, signed)


def _pack_hooks(folder: str) -> tuple[str, str]:
    """Returns the hooks' path inside a tar archive, and that archive in base64."""
    top = os.path.dirname(folder) if os.path.basename(folder) == "_" else folder  # husky's hooks call ../NAME
    # Links are followed only inside .git. Elsewhere, an agent's merged work may have added a link to any file.
    is_untracked = ".git" in top.split("/")
    with tarfile.open(mode="w:gz", fileobj=(packed := io.BytesIO()), dereference=is_untracked) as archive:
        archive.add(top, "hooks", filter=_tar_filter)
    if len(encoded := base64.b64encode(packed.getvalue()).decode()) > _MAX_PACKED_BYTES:
        raise RoostError("too_large", f"{top} is too large to take into the agent's isolation; merge with git")
    return os.path.join("hooks", os.path.relpath(folder, top)), encoded


def _tar_filter(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid = entry.gid = 0
    return None if entry.name.endswith(".sample") else entry
