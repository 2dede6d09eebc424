"""Signs browsers in: a code that works once becomes a token."""

import os
import time
from typing import NamedTuple

from roost.core import limits
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.views import SignInCode, Token
from roost.supervisor.features.tokens import Tokens


class BrowserToken(NamedTuple):
    """A browser's token, in two halves: a cookie, which no script can read, and a key in the page's storage.

    A browser sends its cookies to every port of a host, so the cookie alone would open the fleet to any other server on
    this machine.
    """

    cookie: str
    page_key: str


class Browsers:
    """Issues sign-in codes, and exchanges them for tokens."""

    def __init__(self, tokens: Tokens) -> None:
        self.environ: Environ | None = None  # of whoever opened the dashboard, for the agents that are made there
        self._tokens = tokens
        self._codes: dict[str, float] = {}

    def new_code(self) -> SignInCode:
        new = SignInCode(os.urandom(24).hex(), time.time() + limits.SIGN_IN_CODE_S)
        self._codes = dict([*self._codes.items(), (new.code, new.expires_at)][-limits.BROWSERS :])
        return new

    async def sign_in(self, code: str, old_token: Token) -> BrowserToken:
        """Exchange a code for a token. It replaces the browser's old one, which would crowd the others out."""
        if self._codes.pop(code, 0) < time.time():
            raise RoostError("unauthorized", "this link has been used or has expired; `roost web` makes a new one")
        token = BrowserToken(os.urandom(32).hex(), os.urandom(32).hex())
        await self._tokens.add_browser("".join(token), old_token)
        return token

    async def sign_all_out(self) -> None:
        self._codes.clear()
        await self._tokens.revoke_browsers()
