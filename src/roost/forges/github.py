"""GitHub and GitHub Enterprise."""

from collections.abc import Mapping
from typing import ClassVar

import msgspec

from roost.forges.forge import FailedStatus, Forge, ForgePull, IssueText, Remark, User, end_of_hunk, login_of


class _Review(msgspec.Struct):
    id: int
    user: User | None
    state: str
    body: str | None = None


class _LineComment(msgspec.Struct):
    id: int
    user: User | None
    body: str
    path: str
    diff_hunk: str
    pull_request_review_id: int | None
    line: int | None = None
    original_line: int | None = None


class _Output(msgspec.Struct):
    title: str | None = None
    summary: str | None = None


class _App(msgspec.Struct):
    slug: str = ""


class _CheckRun(msgspec.Struct):
    id: int
    name: str
    conclusion: str | None
    html_url: str | None
    output: _Output
    app: _App | None


class _CheckRuns(msgspec.Struct):
    check_runs: list[_CheckRun]


class GitHub(Forge):
    """A repository on GitHub."""

    HEADERS: ClassVar[Mapping[str, str]] = {
        "Accept": "application/vnd.github+json",
        "X-GitHub-Api-Version": "2022-11-28",
    }

    async def open_pull_from(self, head: str) -> ForgePull | None:
        owner = self.repo.path.partition("/")[0]
        found = await self._rest.listing("/pulls", list[ForgePull], list, state="open", head=f"{owner}:{head}")
        return next((pull for pull in found if pull.head.ref == head), None)

    async def remarks(self, number: int) -> list[Remark]:
        reviews = await self._rest.listing(f"/pulls/{number}/reviews", list[_Review], list)
        if not (standing := {one.id: one for one in reviews if one.state not in ("PENDING", "DISMISSED")}):
            return []
        found = [
            Remark(f"review:{one.id}", login_of(one.user), one.body)
            for one in standing.values()
            if one.body and one.state != "APPROVED"
        ]
        for one in await self._rest.listing(f"/pulls/{number}/comments", list[_LineComment], list):
            if one.pull_request_review_id in standing:
                place = f"{one.path}:{line}" if (line := one.line or one.original_line) else one.path
                found.append(
                    Remark(f"comment:{one.id}", login_of(one.user), one.body, place, end_of_hunk(one.diff_hunk))
                )
        return found

    async def failures(self, commit: str) -> list[FailedStatus]:
        found, runs = await super().failures(commit), []
        with self._if_readable("checks"):
            runs = await self._rest.listing(f"/commits/{commit}/check-runs", _CheckRuns, lambda page: page.check_runs)
        for run in runs:
            if run.conclusion in ("failure", "timed_out"):
                said = "\n".join(filter(None, (run.output.title, run.output.summary)))
                job = run.id if run.app and run.app.slug == "github-actions" else None  # they share their ids
                found.append(FailedStatus(run.name, said, run.html_url or "", job))
        return found

    async def _comments_on(self, number: int) -> list[IssueText]:
        return await self._rest.listing(f"/issues/{number}/comments", list[IssueText], list)
