"""The preflight: runs `setup` and the check on the commit that agents start from, before any money is spent."""

import asyncio
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

import msgspec

from roost.config.toml_file import as_toml
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import fields_where
from roost.core.text import one_line
from roost.store.repos import BaseCheck, RepoRows
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.work.fresh_checks import FreshChecks

FAILS_ON_THE_BASE = "before any work, the check failed"

_DECIDING_FIELDS = ("setup", "copy", "env", "secrets", "check_timeout", "blueprint", *fields_where(section="isolation"))
# How a shell, make and Python end when what they are to run is not there.
_CANNOT_RUN = re.compile(
    r"\[exit code 12[67]\]\Z|^make.*Error 12[67]\n\[exit code 2\]\Z|\A\S*python[\d.]*: No module named", re.MULTILINE
)
_NOT_FOUND = re.compile(r"([^\s:]+): (?:not found|command not found|No such file or directory|Permission denied)")
_OUTPUT_CHARS = 1500


class CannotRun(RoostError):
    """Raised when a preflight stops the work."""

    check = ""  # the one that cannot run; empty if `setup` has failed


class _Attempt:
    """Lets the agents that need the same preflight share one run of it."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.refusal: RoostError | None = None
        self.users = 0


class Preflights:
    """Runs preflights, and remembers the results of those that could run."""

    def __init__(self, store: Store, checks: FreshChecks) -> None:
        self._store = store
        self._checks = checks
        self._attempts: dict[str, _Attempt] = {}

    async def run(self, agent_id: str, resolved: ResolvedSpec, checks: Sequence[str]) -> dict[str, BaseCheck]:
        """Returns what each check gives on the agent's base. Raises if `setup` fails, or a check cannot run."""
        tree = resolved.tree
        assert tree
        digest = partial(_digest, tree.repo, tree.base, tree.subdir, conditions_of(resolved))
        keys = {check: digest(check) for check in checks}
        async with self._sharing(digest(checks)) as attempt:
            if attempt.refusal:
                raise attempt.refusal
            stored = await self._store.read(lambda db: {check: RepoRows(db).preflight(keys[check]) for check in keys})
            results = {check: result for check, result in stored.items() if result}
            if checks and len(results) == len(keys):
                return results
            async with self._checks.checkout(agent_id, resolved, tree.base) as checkout:
                if (setup := resolved.spec.setup) and not (ran := await checkout.run(setup, tree.subdir, {})).ok:
                    attempt.refusal = await asyncio.to_thread(_refusal, resolved, "setup", setup, ran.output)
                    raise attempt.refusal
                for check in [check for check in keys if check not in results]:
                    ran = await checkout.run(check, tree.subdir, {})
                    if not ran.ok and _CANNOT_RUN.search(ran.output):
                        attempt.refusal = await asyncio.to_thread(_refusal, resolved, "check", check, ran.output)
                        raise attempt.refusal
                    results[check] = BaseCheck(ran.ok, "" if ran.ok else ran.output[-_OUTPUT_CHARS:])
                    await self._store.write(partial(_remember, key=keys[check], result=results[check]))
        return results

    @asynccontextmanager
    async def _sharing(self, key: str) -> AsyncIterator[_Attempt]:
        """A refusal holds only for those who wait for it. The next to ask may have removed its cause."""
        attempt = self._attempts.setdefault(key, _Attempt())
        attempt.users += 1
        try:
            async with attempt.lock:
                yield attempt
        finally:
            attempt.users -= 1
            if not attempt.users:
                del self._attempts[key]


def conditions_of(resolved: ResolvedSpec) -> bytes:
    """Returns all that decides what a check gives on a commit, besides the check itself."""
    spec = resolved.spec
    fields = [getattr(spec, name) for name in _DECIDING_FIELDS]
    return msgspec.json.encode([fields, spec.isolated and spec.has_network, resolved.environ.get("PATH")])


def failure_warning(check: str, result: BaseCheck) -> str:
    last_lines = one_line(" ".join(result.output.splitlines()[-3:]), 300)
    return f"{FAILS_ON_THE_BASE}, which may be the task: `{one_line(check, 100)}` ends with {last_lines}"


def folders_to_mount(program: str, users_home: str) -> list[str]:
    """Returns the installations that hold a program and the file that it links to. Blocks."""
    folders: list[str] = []
    for path in (program, os.path.realpath(program)):
        prefix = os.path.dirname(path).removesuffix("/bin")
        # Such as ~/.local or ~/.cargo, where credentials lie beside the programs.
        is_shared = users_home in (prefix, os.path.dirname(prefix))
        if not any(holds(folder, path) for folder in folders):
            folders.append(os.path.dirname(path) if is_shared else prefix)
    return folders


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()


def _remember(db: Transaction, key: str, result: BaseCheck) -> None:
    RepoRows(db).add_preflight(key, result)


def _refusal(resolved: ResolvedSpec, purpose: str, command: str, output: str) -> RoostError:
    """Explains why the work is stopped. Blocks."""
    spec, is_missing = resolved.spec, bool(_CANNOT_RUN.search(output))
    program = found[1] if is_missing and (found := _NOT_FOUND.search(output)) else ""
    here = shutil.which(program, path=resolved.environ.get("PATH")) if program[:1] != "." else None
    if is_missing and spec.runtime_traits.own_system:
        fix = "name an `image` that has it, or install it in `setup`"
    elif here and os.path.isabs(here) and spec.isolated:
        folders = folders_to_mount(here, resolved.environ.get("HOME", "/"))
        flags = " ".join(f"--mounts {shlex.quote(folder)}" for folder in folders)
        fix = f"isolation hides {here}; add {flags}, or mounts = {as_toml(folders)} in roost.toml"
    elif is_missing:
        fix = "install it, or have `setup` do so, since a new worktree has no ignored files"
    elif spec.isolated and not spec.has_network:
        fix = "if it downloads anything, add `allow_hosts` or `network`"
    else:
        fix = "put `setup` right"
    problem = f"{purpose} `{one_line(command, 100)}` {'cannot run' if is_missing else 'fails'} on the base commit"
    skip = "If mending that is the task, add --no-preflight, or preflight = false"
    refusal = CannotRun(
        "invalid_input", f"{problem}, so nothing was spent: {fix}. {skip}. It printed:\n{output[-_OUTPUT_CHARS:]}"
    )
    refusal.check = command if purpose == "check" else ""
    return refusal
