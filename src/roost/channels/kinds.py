"""Finds the kind of a channel: one of Roost's own, or a plug-in in the entry point group `roost.channels`."""

import importlib
from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

from roost.channels.http import Http
from roost.channels.protocol import Channel, ChannelAccess
from roost.config.outlets import CHANNEL_TYPES, ChannelType
from roost.core.errors import RoostError, suggest
from roost.core.text import one_line
from roost.system import extras

GROUP = "roost.channels"


class ChannelKind(NamedTuple):
    """A chat service's traits and its loaded code."""

    traits: ChannelType
    factory: Callable[[Http, ChannelAccess], Channel]
    blame: str  # who has the bug if that code crashes


def load_kind(name: str) -> ChannelKind:
    """Load a kind, or raise RoostError with what to install. For a plug-in, it blocks.

    Roost's own kinds are not looked up among the entry points. That is slow, an image has none for Roost, and another
    package must not get their tokens by taking their name.
    """
    if traits := CHANNEL_TYPES.get(name):
        return ChannelKind(traits, resolve_name(traits.factory), "Roost")
    from importlib.metadata import entry_points

    importlib.invalidate_caches()  # it may just have been installed
    try:
        offered = entry_points(group=GROUP)
    except Exception as error:  # any package may have a damaged list
        raise RoostError("unavailable", f"the installed plug-ins cannot be listed ({_cause(error)})") from None
    if not (found := [point for point in offered if point.name.lower() == name]):
        known = sorted({*CHANNEL_TYPES, *offered.names})
        others = suggest(name, known, f"the installed kinds are {', '.join(known)}")
        fix = f"If PACKAGE provides it, {extras.advice_for(lambda: ['PACKAGE'])}"
        raise RoostError("not_found", f"no plug-in for the channel kind {name[:40]!r} is installed ({others}). {fix}")
    packages = sorted(point.dist.name if point.dist else point.module for point in found)
    if len(found) > 1:
        raise RoostError("conflict", f"{' and '.join(packages)} both offer the channel kind {name!r}; uninstall one")
    try:
        if not isinstance(row := found[0].load(), ChannelType):
            raise TypeError(f"{found[0].value} is not a ChannelType")
        return ChannelKind(row, resolve_name(row.factory), f"the plug-in {packages[0]}")
    except (Exception, SystemExit) as error:
        fix = "Install a version that works, then run `roost restart`"
        raise RoostError("unavailable", f"the plug-in {packages[0]} is broken ({_cause(error)}). {fix}") from None


def _cause(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 120)
