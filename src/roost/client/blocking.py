"""Fleet, the blocking client. It has the methods of AsyncFleet, with their signatures and docstrings."""

import functools
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from roost.client.connect import connect
from roost.client.fleet import AsyncFleet
from roost.client.transport import BlockingTransport, Transport

P = ParamSpec("P")
T = TypeVar("T")


def _finish(awaitable: Awaitable[T]) -> T:
    """Run a coroutine that never suspends, without an event loop."""
    try:
        next(awaitable.__await__())
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("a coroutine suspended on the blocking transport")


def _blocking(method: Callable[Concatenate[AsyncFleet, P], Awaitable[T]]) -> Callable[Concatenate["Fleet", P], T]:
    def call(self: "Fleet", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(method(self._operations, *args, **kwargs))

    return functools.update_wrapper(call, method)


def _iterating(
    method: Callable[Concatenate[AsyncFleet, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["Fleet", P], Generator[T, None, None]]:
    def iterate(self: "Fleet", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._operations, *args, **kwargs)
        try:
            while True:
                yield _finish(anext(items))
        except StopAsyncIteration:
            return
        finally:
            _finish(items.aclose())

    return functools.update_wrapper(iterate, method)


class _NeverSuspending(AsyncFleet):
    def _transport(self) -> Transport:
        return BlockingTransport()


def peek(listing: str, environ: Mapping[str, str]) -> list[dict[str, Any]]:
    """Fetch a listing for shell completion. This starts no supervisor, hands over no key, and soon gives up."""
    connection = connect(None, environ, None, None, BlockingTransport())
    return _finish(connection.peek(listing, list[dict[str, Any]])) or []


class Fleet:
    """A blocking client for the agents of one home. Its docstring at run time is that of AsyncFleet."""

    __doc__ = AsyncFleet.__doc__

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        environ: Mapping[str, str] | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._operations = _NeverSuspending(home, environ=environ, url=url, token=token)

    def __enter__(self) -> Self:
        self.up()
        return self

    def __exit__(self, *_: object) -> None:
        """Do nothing: the supervisor and its agents keep running."""

    run = _blocking(AsyncFleet.run)
    spawn = _blocking(AsyncFleet.spawn)
    create = _blocking(AsyncFleet.create)
    update = _blocking(AsyncFleet.update)
    send = _blocking(AsyncFleet.send)
    wait = _blocking(AsyncFleet.wait)
    result = _blocking(AsyncFleet.result)
    cancel = _blocking(AsyncFleet.cancel)
    retry = _blocking(AsyncFleet.retry)
    agents = _blocking(AsyncFleet.agents)
    agent = _blocking(AsyncFleet.agent)
    why = _blocking(AsyncFleet.why)
    messages = _blocking(AsyncFleet.messages)
    events = _iterating(AsyncFleet.events)
    requests = _blocking(AsyncFleet.requests)
    request = _blocking(AsyncFleet.request)
    approve = _blocking(AsyncFleet.approve)
    deny = _blocking(AsyncFleet.deny)
    answer = _blocking(AsyncFleet.answer)
    init = _blocking(AsyncFleet.init)
    trust = _blocking(AsyncFleet.trust)
    apply = _blocking(AsyncFleet.apply)
    race = _blocking(AsyncFleet.race)
    search = _blocking(AsyncFleet.search)
    review = _blocking(AsyncFleet.review)
    check = _blocking(AsyncFleet.check)
    diff = _blocking(AsyncFleet.diff)
    turns = _blocking(AsyncFleet.turns)
    rewind = _blocking(AsyncFleet.rewind)
    fork = _blocking(AsyncFleet.fork)
    merge = _blocking(AsyncFleet.merge)
    merge_all = _blocking(AsyncFleet.merge_all)
    pr = _blocking(AsyncFleet.pr)
    costs = _blocking(AsyncFleet.costs)
    schedule = _blocking(AsyncFleet.schedule)
    schedules = _blocking(AsyncFleet.schedules)
    unschedule = _blocking(AsyncFleet.unschedule)
    pause_schedule = _blocking(AsyncFleet.pause_schedule)
    resume_schedule = _blocking(AsyncFleet.resume_schedule)
    run_schedule = _blocking(AsyncFleet.run_schedule)
    outlets = _blocking(AsyncFleet.outlets)
    test_outlets = _blocking(AsyncFleet.test_outlets)
    outlet_needs = _blocking(AsyncFleet.outlet_needs)
    add_target = _blocking(AsyncFleet.add_target)
    add_channel = _blocking(AsyncFleet.add_channel)
    wait_for_pairing = _blocking(AsyncFleet.wait_for_pairing)
    cancel_pairing = _blocking(AsyncFleet.cancel_pairing)
    outbox = _blocking(AsyncFleet.outbox)
    screen = _blocking(AsyncFleet.screen)
    keys = _blocking(AsyncFleet.keys)
    report = _blocking(AsyncFleet.report)
    stop = _blocking(AsyncFleet.stop)
    start = _blocking(AsyncFleet.start)
    apply_login = _blocking(AsyncFleet.apply_login)
    remove = _blocking(AsyncFleet.remove)
    batch = _blocking(AsyncFleet.batch)
    stop_group = _blocking(AsyncFleet.stop_group)
    remove_group = _blocking(AsyncFleet.remove_group)
    trash = _blocking(AsyncFleet.trash)
    untrash = _blocking(AsyncFleet.untrash)
    purge = _blocking(AsyncFleet.purge)
    empty_trash = _blocking(AsyncFleet.empty_trash)
    prune = _blocking(AsyncFleet.prune)
    secrets = _blocking(AsyncFleet.secrets)
    set_secret = _blocking(AsyncFleet.set_secret)
    remove_secret = _blocking(AsyncFleet.remove_secret)
    unlock = _blocking(AsyncFleet.unlock)
    start_mcp_login = _blocking(AsyncFleet.start_mcp_login)
    finish_mcp_login = _blocking(AsyncFleet.finish_mcp_login)
    remove_mcp_login = _blocking(AsyncFleet.remove_mcp_login)
    snapshot = _blocking(AsyncFleet.snapshot)
    restore = _blocking(AsyncFleet.restore)
    import_nanobot = _blocking(AsyncFleet.import_nanobot)
    tokens = _blocking(AsyncFleet.tokens)
    add_token = _blocking(AsyncFleet.add_token)
    remove_token = _blocking(AsyncFleet.remove_token)
    whoami = _blocking(AsyncFleet.whoami)
    add_blueprint = _blocking(AsyncFleet.add_blueprint)
    check_blueprint = _blocking(AsyncFleet.check_blueprint)
    blueprints = _blocking(AsyncFleet.blueprints)
    blueprint = _blocking(AsyncFleet.blueprint)
    trust_blueprint = _blocking(AsyncFleet.trust_blueprint)
    remove_blueprint = _blocking(AsyncFleet.remove_blueprint)
    overridables = _blocking(AsyncFleet.overridables)
    web = _blocking(AsyncFleet.web)
    close_web = _blocking(AsyncFleet.close_web)
    up = _blocking(AsyncFleet.up)
    status = _blocking(AsyncFleet.status)
    check_model = _blocking(AsyncFleet.check_model)
    providers = _blocking(AsyncFleet.providers)
    set_default_model = _blocking(AsyncFleet.set_default_model)
    restart = _blocking(AsyncFleet.restart)
    down = _blocking(AsyncFleet.down)
