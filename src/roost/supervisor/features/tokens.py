"""The tokens that open the API. Each is shown once, and only its hash is kept."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Literal

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import check_name
from roost.core.views import NewToken, Token
from roost.store.queries import Queries
from roost.store.store import Store
from roost.store.transaction import Transaction

Scope = Literal["full", "read", "send", "mcp"]

OWNER = Token(None, "full", None)  # whoever can open the home's socket, and shows no token
_BROWSER = "browser:"  # no name that a person gives has a colon


class Tokens:
    """Makes, checks and revokes the API's tokens."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_digest: dict[str, Token] = {}  # so that a stranger's request costs no query
        self._in_use: dict[Callable[[], object], Token] = {}
        self._changing = asyncio.Lock()

    async def start(self) -> None:
        self._by_digest = await self._store.read(Queries.tokens)

    def listing(self) -> list[Token]:
        return list(self._by_digest.values())

    def identify(self, secret: str) -> Token:
        if (token := self._by_digest.get(_digest(secret))) and not _has_expired(token):
            return token
        raise RoostError(
            "unauthorized", "the token is wrong or has been revoked; `roost token add` on the server makes a new one"
        )

    async def add(self, name: str, scope: Scope) -> NewToken:
        check_name(name)
        # With this much entropy, a slow or salted hash would add nothing.
        secret, token = f"roost_{os.urandom(32).hex()}", Token(name, scope, time.time())
        async with self._changing:
            if taken := self._named(name):
                fix = "choose another name, or revoke it with `roost token rm`"
                raise RoostError("conflict", f"a token named {taken.name!r} already exists; {fix}")
            if len(self._by_digest) >= limits.TOKENS:
                raise RoostError("too_large", f"there may be at most {limits.TOKENS:,} tokens; revoke some")
            await self._change(lambda db: db.add_token(_digest(secret), token))
        return NewToken(token.name, token.scope, token.created_at, secret)

    async def add_browser(self, secret: str, in_place_of: Token) -> None:
        token = Token(_BROWSER + os.urandom(4).hex(), "full", time.time())
        async with self._changing:
            await self._change(lambda db: db.add_token(_digest(secret), token))
            browsers = list(filter(is_browser, self.listing()))
            kept = [other for other in browsers if other != in_place_of and not _has_expired(other)]
            await self._revoke({*browsers} - {*kept[-limits.BROWSERS :]})

    async def revoke(self, name: str) -> Token:
        async with self._changing:
            if not (token := self._named(name)):
                raise RoostError("not_found", f"there is no token {name[:80]!r}; `roost token ls` lists them")
            await self._revoke({token})
        return token

    async def revoke_browsers(self) -> None:
        async with self._changing:
            await self._revoke(set(filter(is_browser, self.listing())))

    @contextmanager
    def in_use(self, token: Token, end: Callable[[], object]) -> Iterator[None]:
        """Register an open request, so that `end` is called if its token is revoked meanwhile."""
        self._in_use[end] = token
        try:
            yield
        finally:
            del self._in_use[end]

    async def _revoke(self, tokens: set[Token]) -> None:
        def remove(db: Transaction) -> None:
            for token in tokens:
                db.remove_token(str(token.name))

        await self._change(remove)
        for end in [end for end, used in self._in_use.items() if used in tokens]:
            end()

    def _named(self, name: str) -> Token | None:
        return next((token for token in self.listing() if str(token.name).lower() == name.lower()), None)

    async def _change(self, change: Callable[[Transaction], None]) -> None:
        def changed(db: Transaction) -> dict[str, Token]:
            change(db)
            return db.tokens()

        self._by_digest = await self._store.write(changed)


def is_browser(token: Token) -> bool:
    return str(token.name).startswith(_BROWSER)


def _has_expired(token: Token) -> bool:
    return is_browser(token) and time.time() > (token.created_at or 0) + limits.BROWSER_S


def _digest(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()
