"""Rows about the web dashboard, in Chromium. A time ends with the frame after the one that has the text."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from benchmarks.big_fleet import COMMAND, LAST_TASK, VETERAN, BigFleet, big_fleet, reply_to
from benchmarks.stage import Stage

if TYPE_CHECKING:
    from playwright.sync_api import Page

REPLIES = 40
# Each view, and an element with text that it shows only once its data is there.
VIEWS = {
    "inbox": ("", ".preview", "Reply to"),
    "requests": ("", ".request", COMMAND),
    "fleet": ("fleet", ".row", "Needs approval"),
    "filter": (f"fleet?text={VETERAN}", ".row", VETERAN),
    "activity": ("activity", ".lanes", VETERAN),
    "conversation": (f"agents/{VETERAN}", ".reply", reply_to(LAST_TASK)),
    "details": (f"agents/{VETERAN}/details", ".report", "decides"),
    "memory": (f"agents/{VETERAN}/memory", ".prose", "Chores."),
    "form": ("new", "option", "roost/coder"),
}
_PAINTED = """([selector, text]) => new Promise((resolve, reject) => {
    const shown = () => [...document.querySelectorAll(selector)].some((one) => one.textContent.includes(text));
    const look = () => requestAnimationFrame(shown() ? () => resolve(Date.now() / 1000) : look);
    setTimeout(() => reject(new Error(`${text} never came`)), 30000);
    requestAnimationFrame(look);
})"""


def slowest_view(stage: Stage) -> float:
    """Each from loading the page anew, so with its scripts and the whole listing."""
    times = {}
    with big_fleet(stage) as big, _signed_in(big) as (page, site):
        for view, (place, selector, text) in VIEWS.items():
            page.goto("about:blank")
            began = time.time()
            page.goto(f"{site}#/{place}", wait_until="commit")
            times[view] = 1000 * (page.evaluate(_PAINTED, [selector, text]) - began)
    print(", ".join(f"{view} {spent:.0f}" for view, spent in times.items()), "->", end=" ", file=sys.stderr)
    return max(times.values())


def event_latency(stage: Stage) -> float:
    """From a reply's event to the long conversation, and from a new agent's to the list of all. The slower counts."""
    with big_fleet(stage) as big, _signed_in(big) as (page, site):

        def reply(number: int) -> float:
            sent = big.fleet.send(VETERAN, task := f"question {number}")
            seen_at = page.evaluate(_PAINTED, [".reply:not(.writing)", reply_to(task)])
            events = big.fleet.events(message=sent.id, follow=True)
            return seen_at - next(event.time for event in events if event.type == "model.replied")

        def arrival(number: int) -> float:
            agent = big.fleet.send(name := f"newcomer-{number:02}", "deploy", create={}).agent
            seen_at = page.evaluate(_PAINTED, [".row", name])
            return seen_at - big.fleet.agent(agent).created_at

        worst = 0.0
        for view, delay in (("conversation", reply), ("fleet", arrival)):
            place, selector, text = VIEWS[view]
            page.goto(f"{site}#/{place}")
            page.evaluate(_PAINTED, [selector, text])
            delays = []
            for number in range(REPLIES):
                time.sleep(0.2)
                delays.append(1000 * delay(number))
            worst = max(worst, statistics.quantiles(delays, n=20)[-1])
        return worst


@contextmanager
def _signed_in(big: BigFleet) -> Iterator[tuple["Page", str]]:
    from tests.real.chromium import DESK, chromium

    with chromium() as browser:
        page, link = browser.new_page(**DESK), big.fleet.web(port=0)
        page.goto(link)
        page.wait_for_selector(".shell")
        yield page, link.partition("#")[0]
