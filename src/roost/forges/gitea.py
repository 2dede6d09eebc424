"""Gitea and Forgejo."""

import contextlib
from urllib.parse import urlsplit

import msgspec

from roost.core.errors import RoostError
from roost.forges.forge import FailedStatus, Forge, ForgePull, IssueText, Remark, User, end_of_hunk, login_of


class _Review(msgspec.Struct):
    id: int
    user: User | None
    state: str
    body: str = ""
    comments_count: int = 0
    dismissed: bool = False
    official: bool = False  # its author may write


class _LineComment(msgspec.Struct):
    id: int
    user: User | None
    body: str
    path: str
    diff_hunk: str = ""
    position: int = 0  # a line of the new file
    original_position: int = 0


class _Job(msgspec.Struct):
    id: int
    html_url: str


class _Jobs(msgspec.Struct):
    jobs: list[_Job] | None = None


class Gitea(Forge):
    """A repository on Gitea or Forgejo."""

    async def open_pull_from(self, head: str) -> ForgePull | None:
        found = await self._rest.listing("/pulls", list[ForgePull], list, state="open")
        return next((one for one in found if (one.head.ref, one.head.repo_id) == (head, one.base.repo_id)), None)

    async def remarks(self, number: int) -> list[Remark]:
        found, reviews = [], await self._rest.listing(f"/pulls/{number}/reviews", list[_Review], list)
        # Gitea itself marks a verdict as dismissed when its author gives another.
        verdicts = {login_of(one.user): one.id for one in reviews if one.state in ("APPROVED", "REQUEST_CHANGES")}
        for review in reviews:
            reviewer = login_of(review.user)
            is_withdrawn = review.dismissed and verdicts.get(reviewer, 0) <= review.id
            if is_withdrawn or review.state in ("PENDING", "REQUEST_REVIEW"):
                continue
            if review.body and review.state != "APPROVED":
                found.append(Remark(f"review:{review.id}", reviewer, review.body, is_vouched_for=review.official))
            if review.comments_count:  # anyone's reply joins the review, so each comment has an author of its own
                for one in await self._rest.get(f"/pulls/{number}/reviews/{review.id}/comments", list[_LineComment]):
                    author, place = login_of(one.user), f"{one.path}:{one.position or one.original_position}"
                    is_vouched_for = review.official and author == reviewer
                    found.append(
                        Remark(f"comment:{one.id}", author, one.body, place, end_of_hunk(one.diff_hunk), is_vouched_for)
                    )
        return found

    async def log_of(self, failure: FailedStatus) -> str:
        """A status names its job only by the address of that job's page."""
        if "/actions/runs/" not in (page := urlsplit(failure.url).path):
            return ""
        with contextlib.suppress(RoostError):  # not every version lists its jobs
            for job in await self._rest.listing("/actions/jobs", _Jobs, lambda one: one.jobs, status="failure"):
                if urlsplit(job.html_url).path == page:
                    return await super().log_of(failure._replace(job=job.id))
        return ""

    async def _may_write_unasked(self, login: str) -> bool | None:
        """Only admins may ask. Those who can be assigned are the writers, and in an organisation some readers too."""
        if login not in [user.login for user in await self._rest.get("/assignees", list[User])]:
            return False
        try:
            await self._rest.get("/teams", list[object])
        except RoostError as error:
            return "HTTP 405" in error.message or None  # which says that a person owns the repository
        return None

    async def _comments_on(self, number: int) -> list[IssueText]:
        return await self._rest.get(f"/issues/{number}/comments", list[IssueText])
