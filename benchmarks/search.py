"""Searches of a home of a million events, through the client. The home begins with no index."""

import time
from statistics import median

from benchmarks import homes
from benchmarks.lineup import CACHE
from benchmarks.measures import cpu_seconds
from benchmarks.scale import LARGE
from benchmarks.stage import PATIENCE_S, Stage
from benchmarks.workload import Invalid
from roost import Fleet

CALLS = 9
HITS = 50
OLD_AGENT = homes.name_of(3)
# Each with the agent that it is limited to, and the fewest hits that it must have. With 0, it must have none.
SEARCHES = (
    ("parser", None, HITS),  # in almost every text
    ("the parser keeps trailing commas", None, HITS),
    ("task 4242", None, 1),
    ("4242 the parser", None, 1),  # a rare word, and a common one that may be the start of others
    ("parser", OLD_AGENT, 1),
    ('"parser the"', None, 0),  # both are everywhere, but never in this order
    ("zebra", None, 0),
    ("解析", None, 0),
)


def million(stage: Stage) -> dict[str, float]:
    home = stage.work.with_name("home")
    homes.lay_out(LARGE, home, CACHE / "homes", indexed=False)
    fleet = Fleet(environ=stage.env | {"ROOST_HOME": str(home)})
    try:
        if (status := fleet.up()).last_seq < 1_000_000:
            raise Invalid("the home is smaller than it should be")
        began, before = time.perf_counter(), cpu_seconds(status.pid)
        while fleet.search("zebra").indexing:
            if time.perf_counter() - began > PATIENCE_S:
                raise Invalid("the log was never indexed")
            time.sleep(1)
        figures = {
            "indexing": time.perf_counter() - began,
            "cpu": 1e6 * (cpu_seconds(status.pid) - before) / status.last_seq,
            "words": max(_time(fleet, *search) for search in SEARCHES),
            "scan": _time(fleet, "&&", None, 0),
        }
        removed, began = fleet.remove(OLD_AGENT), time.perf_counter()
        fleet.purge(removed.id)
        return figures | {"erase": 1000 * (time.perf_counter() - began)}
    finally:
        fleet.down()


def _time(fleet: Fleet, text: str, agent: str | None, fewest: int) -> float:
    """The median, in milliseconds."""
    taken = []
    for _ in range(CALLS):
        began = time.perf_counter()
        found = fleet.search(text, agent=agent, limit=HITS)
        taken.append(time.perf_counter() - began)
        if found.indexing or len(found.hits) < fewest or (found.hits and not fewest):
            raise Invalid(f"the search for {text} had {len(found.hits)} hits")
    return 1000 * median(taken)
