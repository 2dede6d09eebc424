"""What Roost asks of a forge. GitHub and Gitea share most of their API, and that part is written here."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar, NamedTuple
from urllib.parse import quote

import msgspec

from roost.core.errors import RoostError
from roost.core.pulls import ForgeRepo
from roost.forges.rest import ForgeSession, Rest, Token


class User(msgspec.Struct):
    """An account on the forge."""

    login: str


class BranchTip(msgspec.Struct):
    """One end of a pull request."""

    ref: str
    sha: str
    repo_id: int | None = None  # only Gitea says


class ForgePull(msgspec.Struct):
    """A pull request, as the forge has it."""

    number: int
    html_url: str
    state: str
    head: BranchTip
    base: BranchTip
    body: str | None = None
    merged: bool = False


class IssueText(msgspec.Struct):
    """An issue, or a comment on one."""

    user: User | None
    html_url: str
    title: str = ""
    body: str | None = None
    pull_request: object = None


class Remark(NamedTuple):
    """The text of a review, or a comment of one on a line."""

    key: str
    author: str
    text: str
    place: str = ""  # PATH:LINE
    code: str = ""  # the end of the hunk that it is about
    is_vouched_for: bool = False  # the forge itself says that its author may write


class FailedStatus(NamedTuple):
    """A status or check that has failed on a commit."""

    name: str
    description: str
    url: str
    job: int | None = None  # whose log there may be


class _CommitStatus(msgspec.Struct):
    context: str
    state: str = ""
    status: str = ""  # Gitea's name for it
    description: str | None = None
    target_url: str | None = None


class _CombinedStatus(msgspec.Struct):
    statuses: list[_CommitStatus] | None = None


class _Rights(msgspec.Struct):
    push: bool = True


class _Repository(msgspec.Struct):
    permissions: _Rights = msgspec.field(default_factory=_Rights)  # an app's token is not told


class _Permission(msgspec.Struct):
    permission: str


class Forge(ABC):
    """One repository on a forge, reached with one token."""

    HEADERS: ClassVar[Mapping[str, str]] = {"Accept": "application/json"}

    def __init__(self, session: ForgeSession, repo: ForgeRepo, token: Token) -> None:
        self.repo = repo
        self.token = token
        self.unreadable: set[str] = set()  # what the token was not allowed to read
        self._rest = Rest(session, repo, token, self.HEADERS)
        self._writers: dict[str, bool | None] = {}

    @abstractmethod
    async def open_pull_from(self, head: str) -> ForgePull | None: ...

    @abstractmethod
    async def remarks(self, number: int) -> list[Remark]:
        """List what submitted reviews say. The text of an approval asks for nothing, and is left out."""

    async def check_access(self) -> None:
        if not (await self._rest.get("", _Repository)).permissions.push:
            fix = "fork it and make the fork your remote, or use another token"
            raise RoostError("forbidden", f"the token from {self.token.source} may not push to {self.repo.path}; {fix}")

    async def pull(self, number: int) -> ForgePull:
        return await self._rest.get(f"/pulls/{number}", ForgePull)

    async def open_pull(self, title: str, body: str, head: str, base: str) -> ForgePull:
        return await self._rest.send(
            "POST", "/pulls", {"title": title, "body": body, "head": head, "base": base}, ForgePull
        )

    async def edit_pull(self, number: int, changes: Mapping[str, str]) -> ForgePull:
        return await self._rest.send("PATCH", f"/pulls/{number}", changes, ForgePull)

    async def failures(self, commit: str) -> list[FailedStatus]:
        statuses = []
        with self._if_readable("commit statuses"):
            statuses = await self._rest.listing(f"/commits/{commit}/status", _CombinedStatus, lambda one: one.statuses)
        failed = (one for one in statuses if (one.state or one.status) in ("failure", "error"))
        return [FailedStatus(one.context, one.description or "", one.target_url or "") for one in failed]

    async def log_of(self, failure: FailedStatus) -> str:
        return await self._rest.end_of_log(f"/actions/jobs/{failure.job}/logs") if failure.job else ""

    async def issue(self, number: int) -> list[IssueText]:
        """Return an issue, followed by its comments."""
        return [await self._rest.get(f"/issues/{number}", IssueText), *await self._comments_on(number)]

    async def may_write(self, login: str) -> bool | None:
        """Whether someone has write access, or None if the forge will not tell this token."""
        if login and login not in self._writers:
            try:
                found = await self._rest.get(f"/collaborators/{quote(login, safe='')}/permission", _Permission)
                self._writers[login] = found.permission in ("write", "admin", "owner")
            except RoostError as error:
                if error.code not in ("not_found", "forbidden"):
                    raise
                self._writers[login] = error.code == "forbidden" and await self._may_write_unasked(login)
        return self._writers.get(login, False)

    @contextmanager
    def _if_readable(self, what: str) -> Iterator[None]:
        """Note a refusal and go on, since a token may have the rights to some kinds of feedback only."""
        try:
            yield
        except RoostError as error:
            if error.code != "forbidden":
                raise
            self.unreadable.add(what)

    async def _may_write_unasked(self, login: str) -> bool | None:
        """As `may_write`, for a token that may not ask about others."""
        return None

    @abstractmethod
    async def _comments_on(self, number: int) -> list[IssueText]: ...


def login_of(user: User | None) -> str:
    return user.login if user else ""


def end_of_hunk(hunk: str) -> str:
    return "\n".join(hunk.rstrip("\n").split("\n")[1:][-4:])
