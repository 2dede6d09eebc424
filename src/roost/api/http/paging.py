"""Pages of a listing. The body stays a plain array, and headers say what else there is."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

T = TypeVar("T")

TOTAL_HEADER = "X-Total-Count"


class PageQuery(Struct, frozen=True):
    """The `limit` and `offset` that every listing takes."""

    limit: Annotated[Annotated[int, Meta(ge=1, le=2**53)] | None, Meta(description="Default: all.")] = None
    offset: Annotated[int, Meta(ge=0, le=2**53, description="How many to skip.")] = 0

    @property
    def is_whole(self) -> bool:
        return self.limit is None and not self.offset

    def of(self, whole: Sequence[T]) -> "EncodedPage[T]":
        listing: EncodedPage[T] = EncodedPage(len(whole))
        listing.add(whole[self.offset :][: self.limit])
        return listing


class EncodedPage(Generic[T]):
    """One page, kept as JSON, which is smaller. A route returns this in place of a list if it does its own paging."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.pieces: list[bytes] = []

    def add(self, items: Sequence[T]) -> None:
        if items:
            separator = b"," if self.pieces else b""
            self.pieces.append(separator + msgspec.json.encode(items)[1:-1])


async def serve_listing(
    request: web.Request, page: PageQuery, result: EncodedPage[Any] | list[Any]
) -> web.StreamResponse:
    listing = result if isinstance(result, EncodedPage) else page.of(result)
    headers = {"Content-Type": "application/json", TOTAL_HEADER: str(listing.total)}
    if page.limit and (end := page.offset + page.limit) < listing.total:
        headers["Link"] = f'<{request.rel_url.update_query(offset=end)}>; rel="next"'
    if len(listing.pieces) <= 1:
        return web.Response(body=b"[%b]" % b"".join(listing.pieces), headers=headers)
    response = web.StreamResponse(headers=headers)
    pieces = [b"[", *listing.pieces, b"]"]
    response.content_length = sum(map(len, pieces))
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
    return response
