"""Marks the requests of a view that refreshes by itself, which must never undo `roost down`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_on = ContextVar("watching", default=False)


def is_watching() -> bool:
    return _is_on.get()


@contextmanager
def watching() -> Iterator[None]:
    """Within it, a request fails rather than start a supervisor that was stopped. One that died is still replaced."""
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)
