"""Shows what a blueprint asks for, and lets the person at the terminal agree to it."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from roost.cli.render.output import remark
from roost.client.blocking import Fleet
from roost.core.blueprints import BlueprintInfo
from roost.core.errors import RoostError
from roost.core.text import one_line

T = TypeVar("T")


def show_asks(info: BlueprintInfo) -> None:
    if info.asks:
        remark(one_line(f"{info.id} asks for {info.asks}", sys.maxsize))


def ask_for_consent(fleet: Fleet, info: BlueprintInfo) -> BlueprintInfo:
    """Ask whether to trust a blueprint, if there is a terminal, and return its current state."""
    if _has_terminal() and click.confirm("It is not your own. Trust it with that?", err=True):
        return fleet.trust_blueprint(info.id)
    return info


def with_consent(fleet: Fleet, spec: Mapping[str, Any] | None, use: Callable[[], T]) -> T:
    """Call `use`. If it fails for want of consent to the spec's blueprint, ask for that and call it again."""
    try:
        return use()
    except RoostError as error:
        if error.code != "needs_consent" or not (spec and spec.get("blueprint") and _has_terminal()):
            raise
        info = fleet.blueprint(spec["blueprint"])
        if not info.needs_consent:  # then a param needs the consent, and the prompt would not show that
            raise
        show_asks(info)
        if not ask_for_consent(fleet, info).trusted:
            raise
    return use()


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()
