"""Asks the person at the terminal for a model and its key if none is set up, and for the password of locked keys."""

import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import click

from roost.cli.commands.secrets import ask_hidden, with_password
from roost.cli.render.output import remark, warn
from roost.client.blocking import Fleet
from roost.client.environment import is_remote
from roost.core.errors import RoostError
from roost.core.models import NO_MODEL
from roost.core.views import ProviderInfo
from roost.system import extras

T = TypeVar("T")


def at_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def with_a_model(fleet: Fleet, use: Callable[[], T]) -> T:
    """Call `use`. If it fails for want of a model, have the person set one up, and call it again."""
    try:
        return use()
    except RoostError as error:
        if not (error.message.startswith(NO_MODEL) and at_a_terminal() and sys.stderr.isatty()):
            raise
    _set_up(fleet)
    return use()


def offer_to_unlock(fleet: Fleet) -> None:
    """Ask for the password of the encrypted file if it is locked, as after a reboot. Chat apps need it too."""
    try:
        is_locked = any(each.state == "locked" and each.kept_in == "file" for each in fleet.secrets())
    except RoostError:  # such as a token that may not see them; a message that needs one says so
        return
    while is_locked and (password := ask_hidden("Password of your stored keys (Enter leaves them locked)", default="")):
        try:
            fleet.unlock(password)
            return
        except RoostError as error:
            if error.code != "locked":
                raise
            remark("That password is wrong.", fg="yellow")


def _set_up(fleet: Fleet) -> None:
    providers = fleet.providers()
    remark("No model is set up yet. Roost will try one with a small call, and keep it if it works. Ctrl-C leaves.")
    remark(f"  With a key:  {', '.join(each.name for each in providers if each.key_variable)}")
    remark(f"  Without one: {', '.join(each.name for each in providers if not each.key_variable)}")
    provider = None
    while True:
        provider = _choose(providers, provider)
        if provider.key_variable and not (is_remote() or extras.has("secrets")):  # before anyone has typed a key
            instead = f"To do without, export {provider.key_variable} in each shell"
            raise RoostError("missing_extra", f"{instead}. Storing a key needs an extra; {extras.advice('secrets')}")
        try:
            _try(fleet, provider)
            return
        except RoostError as error:
            if error.code not in ("invalid_input", "unknown_model", "locked", "too_large"):
                raise
            remark(error.message, fg="yellow")


def _choose(providers: Sequence[ProviderInfo], last: ProviderInfo | None) -> ProviderInfo:
    by_name = {each.name: each for each in providers}
    choice = click.Choice(list(by_name), case_sensitive=False)
    return by_name[click.prompt("Provider", last.name if last else None, type=choice, show_choices=False, err=True)]


def _try(fleet: Fleet, provider: ProviderInfo) -> None:
    url = None
    if not (provider.key_variable and provider.base_url):
        url = click.prompt("Address", provider.base_url or None, err=True)
    # The key comes first, so that one which is pasted straight away is not shown.
    key = ask_hidden(f"Key for {url or provider.base_url} (hidden)") if provider.key_variable else None
    typed = click.prompt("Model", provider.default_model, err=True).strip()
    model = f"{provider.name}:{typed.removeprefix(f'{provider.name}:')}"
    remark(f"Trying {model}...", dim=True)
    findings = with_password(
        fleet, lambda password: fleet.set_default_model(model, key=key, base_url=url, password=password)
    )
    warn([f"{finding.check}: {finding.detail}" for finding in findings if finding.status != "ok"])
    stored = f" Its key is stored as the secret {provider.key_variable}." if key else ""
    remark(f"{model} works, and is now the default in config.toml.{stored}")
