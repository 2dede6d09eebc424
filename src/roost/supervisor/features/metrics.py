"""The fleet in numbers, in the text format of Prometheus. No label holds anything that a user or an agent wrote."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import get_args

from roost.core.state import OPEN_STATUSES, FinalStatus, State
from roost.core.views import Status
from roost.store.ledger import Ledger
from roost.store.store import Store
from roost.supervisor.fleet.status import Statuses


async def read_metrics(store: Store, fleet: Statuses, own_status: Callable[[], Status]) -> str:
    states = await fleet.count_by_state()
    statuses, requests, days, events = await store.read(
        lambda db: (db.count_by_status(), db.open_requests(), Ledger(db).costs("day", None, None), db.last_seq())
    )
    status = own_status()
    families: dict[str, tuple[str, float | Mapping[str, float]]] = {
        "info": ("The supervisor's version.", {f'{{version="{status.version}"}}': 1}),
        "start_time_seconds": ("When the supervisor started.", status.started_at),
        "agents": ("Agents, by state.", _by("state", get_args(State), states)),
        "messages": ("Stored messages, by status.", _by("status", (*OPEN_STATUSES, *get_args(FinalStatus)), statuses)),
        "open_requests": (
            "Approvals and questions that wait for a person.",
            _by("kind", ("approval", "question"), Counter(request.kind for request in requests)),
        ),
        "running_turns": ("Turns that hold a slot.", status.running),
        "max_running_turns": ("The cap on those.", status.max_running),
        "workers": ("Workers that are awake.", status.workers),
        "last_event_seq": ("The number of the newest event in the log.", events),
        "known_cost_usd_total": ("What was spent, as far as it is known.", sum(day.known_usd for day in days)),
        "notional_cost_usd_total": (
            "The part of that which subscriptions paid for.",
            sum(day.notional_usd for day in days),
        ),
    }
    return "".join(_family(f"roost_{name}", *family) for name, family in families.items())


def _by(label: str, usual: Iterable[str], counts: Mapping[str, int]) -> dict[str, float]:
    """Label counts. The `usual` values appear even at zero, so that a series does not come and go."""
    return {f'{{{label}="{value}"}}': counts.get(value, 0) for value in (*usual, *counts)}


def _family(name: str, meaning: str, samples: float | Mapping[str, float]) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    labelled = samples if isinstance(samples, Mapping) else {"": samples}
    lines = "".join(f"{name}{labels} {value}\n" for labels, value in labelled.items())
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n{lines}"
