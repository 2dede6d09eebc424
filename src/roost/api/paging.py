"""Pages of a listing. The body stays a plain array, and headers say what else there is."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from yarl import URL

TOTAL_HEADER = "X-Total-Count"


class Page(Struct, frozen=True):
    limit: Annotated[Annotated[int, Meta(ge=1, le=2**53)] | None, Meta(description="Default: all.")] = None
    offset: Annotated[int, Meta(ge=0, le=2**53, description="How many to skip.")] = 0

    @property
    def is_whole(self) -> bool:
        return self.limit is None and not self.offset

    def of(self, listing: list[Any], url: URL) -> tuple[list[Any], dict[str, str]]:
        end = len(listing) if self.limit is None else self.offset + self.limit
        headers = {TOTAL_HEADER: str(len(listing))}
        if end < len(listing):
            headers["Link"] = f'<{url.update_query(offset=end)}>; rel="next"'
        return listing[self.offset : end], headers
