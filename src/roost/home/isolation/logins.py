"""Makes and reads the login that a CLI's isolated agents get, which is in its skeleton home. These functions block."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from roost.config.profiles import Login, Profile
from roost.config.toml_file import parse_toml
from roost.core import environ as variables
from roost.core import limits
from roost.core.errors import BlockedError, RoostError, suggest
from roost.core.logins import LOGIN_MARK, SavedLogin, with_workspace
from roost.core.names import new_id
from roost.core.parsing import json_object
from roost.home.layout import Home, file_error
from roost.home.profiles import load_profiles
from roost.system.disk import write_whole

_FILE_BYTES = 4 * limits.MIB


def log_in(home: Home, name: str, arguments: Sequence[str], environ: Mapping[str, str]) -> str:
    """Runs a CLI's own login on this terminal, saves the result in its skeleton, and returns the skeleton's path.

    The CLI gets a scratch home, so that a login that fails leaves the last one in place, and no log or cache is kept.
    """
    profile, skeleton = _profile_named(load_profiles(home), name), f"{home.skeletons}/{name}"
    if not (login := profile.login).files:
        fix = f"add a [login] table to {home.profiles}/{name}.toml, or run the program yourself with HOME={skeleton}"
        raise RoostError("invalid_input", f"the profile {name} does not say how to log in; {fix}")
    if not (program := shutil.which(profile.programs[0], path=environ.get("PATH"))):
        raise RoostError("not_found", f"{profile.programs[0]} is not on your PATH; install it on this machine")
    home.prepare()
    try:
        os.makedirs(home.skeletons, mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=home.skeletons, ignore_cleanup_errors=True) as scratch:
            before = _read(skeleton, [*login.files[1:], *login.settings])
            _with_settings(login, before, skeleton)  # refuses a broken file before a person has gone to any trouble
            _write(scratch, before)
            _run([os.path.abspath(program), *login.args, *arguments], scratch, environ)
            files = _read(scratch, [*login.files, *login.settings])
        if files.get(login.files[0], b"").strip() in (b"", b"{}"):
            fix = login.advice or "run this again, and finish logging in before you quit"
            raise RoostError("unavailable", f"{name} left no login in {login.files[0]}, so nothing was saved; {fix}")
        # The mark goes last, so that an agent that has it has all the rest.
        _write(skeleton, _with_settings(login, files, skeleton) | {LOGIN_MARK: new_id("l").encode()})
    except OSError as error:
        raise file_error(error, f"save a login in {skeleton}", "check that folder, and run this again") from None
    return skeleton


def _profile_named(profiles: Mapping[str, Profile], name: str) -> Profile:
    if name not in profiles:
        advice = suggest(name, profiles, f"the profiles are {', '.join(profiles)}")
        raise RoostError("not_found", f"there is no profile {name[:80]!r}; {advice}")
    return profiles[name]


def saved_login(home: Home, name: str, login: Login, agent_id: str, root: str) -> SavedLogin:
    """Returns what `log_in` last saved, for an agent that works in `root`. Raises BlockedError."""
    skeleton = f"{home.skeletons}/{name}"
    try:
        if not (mark := _read(skeleton, [LOGIN_MARK]).get(LOGIN_MARK)):
            return SavedLogin()
        files = _read(skeleton, [*login.files, *login.settings])
    except (OSError, RoostError) as error:
        raise BlockedError(f"its login cannot be read ({error}); run `roost login {name}`", "authentication") from None
    filled = {path: with_workspace(path, content, root) for path, content in files.items()}
    return SavedLogin(mark.decode(errors="replace"), home.files(agent_id, None).home, filled)


def _run(argv: list[str], scratch: str, environ: Mapping[str, str]) -> None:
    # A browser would start with the scratch home, and so know none of the user's accounts.
    env = variables.for_login(environ) | {"HOME": scratch, "BROWSER": "true"}
    name = os.path.basename(argv[0])
    try:
        # Not in the current directory, where an agent may have left settings that the CLI would obey.
        code = subprocess.run(argv, cwd=scratch, env=env, stdout=sys.stderr).returncode
    except OSError as error:
        raise RoostError("unavailable", f"cannot start {argv[0]}: {error.strerror}; install it again") from None
    if code:
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        raise RoostError("unavailable", f"{name} {how}, so nothing was saved; see what it said, and run this again")


def _read(folder: str, paths: Sequence[str]) -> dict[str, bytes]:
    """Returns the content of those of the files that exist."""
    found = {path: file for path in paths if (file := Path(folder, path)).is_file()}
    if large := next((file for file in found.values() if file.stat().st_size > _FILE_BYTES), None):
        raise RoostError("invalid_config", f"{large} is over the limit of {limits.in_units(_FILE_BYTES)}; delete it")
    return {path: file.read_bytes() for path, file in found.items()}


def _write(folder: str, files: Mapping[str, bytes]) -> None:
    os.makedirs(folder, mode=0o700, exist_ok=True)
    for path, content in files.items():
        os.makedirs(os.path.dirname(f"{folder}/{path}"), mode=0o700, exist_ok=True)
        write_whole(f"{folder}/{path}", content, synced=True, mode=0o600)


def _with_settings(login: Login, files: dict[str, bytes], skeleton: str) -> dict[str, bytes]:
    """Returns the files with the profile's settings added."""
    changed = dict(files)
    for path, settings in login.settings.items():
        add = _add_to_json if path.endswith(".json") else _add_to_toml
        try:
            changed[path] = add(files.get(path, b"").decode("utf-8-sig"), settings)
        except ValueError as error:
            problem = f"cannot add the profile's settings to {skeleton}/{path}: {error}"
            raise RoostError("invalid_config", f"{problem}; mend or delete that file") from None
    return changed


def _add_to_json(text: str, settings: str) -> bytes:
    merged = _merged(json_object(text.strip() or "{}"), json_object(settings))
    return msgspec.json.format(msgspec.json.encode(merged)) + b"\n"


def _add_to_toml(text: str, settings: str) -> bytes:
    """Appends the settings as text, which keeps the user's comments."""
    if _merged(table := parse_toml(text), parse_toml(settings)) != table:
        parse_toml(text := f"{text}\n{settings}\n".lstrip())
    return text.encode()


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}
