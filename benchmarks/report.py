"""The samples as Markdown, ready for docs/internals/benchmarks.md."""

import platform
import re
from datetime import date
from pathlib import Path
from statistics import median

import psutil

from benchmarks.lineup import LINEUP, PEERS, ROOST
from benchmarks.rows import Row, Samples


def markdown(rows: list[Row], samples: Samples, runs: int) -> str:
    head = ["", *(contestant.name for contestant in LINEUP), "Roost / best peer", "Target", "Result"]
    rule = ["---", *["---:"] * (len(head) - 2), "---"]
    table = [f"| {' | '.join(cells)} |" for cells in (head, rule, *(_cells(row, samples) for row in rows))]
    versions = ", ".join(f"`{peer.requirement}`" for peer in PEERS)
    return "\n".join([where_measured(runs), f"Peers: {versions}.", "", *table])


def where_measured(runs: int) -> str:
    return f"Medians of {runs}, measured {date.today()} on {_hardware()}."


def _cells(row: Row, samples: Samples) -> list[str]:
    measures = {who: measure for who in LINEUP if (measure := row.measure_of(who))}
    figures = {who: median(map(row.figure_in, samples[measure, who])) for who, measure in measures.items()}
    best = max if row.higher_wins else min
    ratio = figures[ROOST] / best(figures[peer] for peer in PEERS) if row.peers else None
    cells = [f"{row.title}, {row.unit}", *(number(figures[who]) if who in figures else "" for who in LINEUP)]
    cells.append("" if ratio is None else f"{ratio:.3f}x")
    if row.target is None:
        return [*cells, "", ""]
    score = ratio if row.is_relative else figures[ROOST]
    is_met = score >= row.target if row.higher_wins else score <= row.target
    unit = "x" if row.is_relative or row.unit == "x" else f" {row.unit}"
    return [*cells, f"{'≥' if row.higher_wins else '≤'} {row.target:g}{unit}", "met" if is_met else "missed"]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"{psutil.cpu_count()} CPUs ({named[1] if named else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )
