"""The `roost secret` commands: set, ls, rm and unlock."""

import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import click

from roost.cli.commands import completion
from roost.cli.render import output
from roost.cli.render.output import json_flag, report, say
from roost.client.blocking import Fleet
from roost.client.environment import is_remote
from roost.core import limits, secrets, text
from roost.core.errors import RoostError
from roost.core.secrets import Secret
from roost.system import extras

T = TypeVar("T")

_PLACES = {"keyring": "the OS keyring", "file": "the encrypted file"}


@click.group()
def secret() -> None:
    """Store secrets, for providers and for agents that are granted them."""


@secret.command("set", context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.argument("name", shell_complete=completion.secrets)
@json_flag
@click.pass_context
def set_(context: click.Context, name: str, as_json: bool) -> None:
    """Store a value, from a prompt or standard input."""
    if context.args or "=" in name:
        raise RoostError(
            "invalid_input",
            "a value on the command line shows in `ps` and the shell's history; "
            "give only the name, then type the value or pipe it in",
        )
    secrets.check_name(name)
    if not is_remote():
        extras.require("secrets", "the secret store")  # before anyone has typed a value
    value = ask_hidden(f"Value of {name}") if sys.stdin.isatty() else piped_secret()
    secrets.check_value(value)
    fleet = Fleet()
    stored = with_password(fleet, lambda password: fleet.set_secret(name, value, password=password))
    output.warn(stored.warnings)
    report(stored, as_json, lambda _: say(f"stored {name} in {_PLACES[stored.kept_in]}"))


@secret.command()
@json_flag
def ls(as_json: bool) -> None:
    """List the names, never the values."""
    report(Fleet().secrets(), as_json, _table)


@secret.command()
@click.argument("name", shell_complete=completion.secrets)
@json_flag
def rm(name: str, as_json: bool) -> None:
    """Delete a secret."""
    secrets.check_name(name)
    fleet = Fleet()
    removed = with_password(fleet, lambda password: fleet.remove_secret(name, password=password))
    report(removed, as_json, lambda _: say(f"removed {name}"))


@secret.command()
@json_flag
def unlock(as_json: bool) -> None:
    """Open the secrets, until the supervisor is stopped."""
    fleet = Fleet()
    report(with_password(fleet, lambda password: fleet.unlock(password or "")), as_json, _table)


def _table(found: Sequence[Secret]) -> None:
    if found:
        output.table(("NAME", "KEPT IN", "STATE"), [(each.name, each.kept_in, each.state) for each in found])
    else:
        output.remark("no secrets; `roost secret set NAME` stores one")


def with_password(fleet: Fleet, action: Callable[[str | None], T]) -> T:
    """Call `action` without a password, and again with one from the person if the secrets are locked."""
    try:
        return action(None)
    except RoostError as error:
        if error.code != "locked" or not _has_terminal():
            raise
    if fleet.secrets():
        return action(ask_hidden("Password"))
    output.remark("There is no OS keyring, so secrets go in a file that is encrypted under a password.")
    output.remark("After a reboot, whatever needs them waits until you run `roost secret unlock`.")
    if (password := ask_hidden("New password")) != ask_hidden("The same again"):
        raise RoostError("invalid_input", "the passwords differ, so nothing was stored; try again")
    return action(password)


def _has_terminal() -> bool:
    """Whether a person can be prompted. Standard input cannot tell, since it may be the pipe with the value."""
    try:
        with open("/dev/tty", "rb"):
            return sys.stderr.isatty()
    except OSError:
        return False


def ask_hidden(what: str, default: str | None = None) -> str:
    try:
        return str(click.prompt(what, default, hide_input=True, show_default=False, err=True))
    except UnicodeError:
        raise RoostError("invalid_input", "what was typed is not UTF-8; check the terminal's encoding") from None


def piped_secret() -> str:
    max_bytes = 2 * limits.SECRET_BYTES + 8  # it may be UTF-16, with a byte order mark and a newline
    if len(data := sys.stdin.buffer.read(max_bytes + 1)) > max_bytes:
        secrets.check_size(len(data))
    try:
        value = text.decode(data)
    except ValueError:
        raise RoostError("invalid_input", "standard input is not text; encode it as base64") from None
    return value.removesuffix("\n")
