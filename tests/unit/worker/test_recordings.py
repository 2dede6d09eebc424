"""Replays recordings of real coding CLIs through their profiles. recordings/record.py makes and labels them."""

import gzip
import json
from collections import Counter, deque
from itertools import pairwise, product

import pytest

from paths import ROOT
from roost.core.state import AT_REST
from roost.home.profiles import shipped_profiles
from roost.worker.terminal.emulator import Emulator
from roost.worker.terminal.evidence import Evidence
from roost.worker.terminal.osc import parse_status

STEP_S, EDGE_S = 0.02, 0.5


def replay(name, *, with_osc):
    """How often each (true state, verdict) came up, away from the edges."""

    def on_osc(command):
        if with_osc and (status := parse_status(command)):
            evidence.hear(status, now)

    text = gzip.decompress((ROOT / f"tests/support/recordings/{name}.cast.gz").read_bytes())
    header, *events = map(json.loads, text.splitlines())
    program = header["command"].split()[0]
    evidence, emulator = Evidence(), Emulator(header["width"], header["height"], on_osc=on_osc)
    evidence.set_program(program, shipped_profiles()[program])
    marks = [(at, state) for at, kind, state in events if kind == "m"]
    edges = [marks[0], *(mark for before, mark in pairwise(marks) if mark[1] != before[1])]
    output = deque((at, data) for at, kind, data in events if kind == "o")
    counts, picture = Counter(), emulator.picture()
    for step in range(int(edges[-1][0] / STEP_S)):
        now = step * STEP_S
        while output and output[0][0] <= now:
            evidence.saw_output(now)
            emulator.feed(output.popleft()[1].encode())
            picture = None
        picture = picture or emulator.picture()
        evidence.look(picture, now)
        seen = verdict.state if (verdict := evidence.verdict(now)) else "unknown"
        for (start, state), (end, _) in pairwise(edges):
            if start + EDGE_S <= now <= end - EDGE_S:
                counts[state, "idle" if seen in AT_REST else seen] += 1
    return counts


@pytest.mark.parametrize(
    ("name", "with_osc"),
    [
        *product(["claude", "codex"], [True, False]),
        *product(["claude-unprobed", "opencode", "copilot", "copilot-256", "qwen", "aider"], [False]),
        *product(["copilot-second", "qwen-second", "aider-second"], [False]),
    ],
)
def test_the_state_is_right_99_percent_of_the_time_and_a_dialog_never_passes_for_rest(name, with_osc):
    counts = replay(name, with_osc=with_osc)
    right = {state: counts[state, state] for state in ("idle", "working", "blocked")}
    print(f"{name}: {sum(right.values()) / counts.total():.1%} of {counts.total()} samples")
    assert min(right.values()) * STEP_S > 4, counts
    assert sum(right.values()) >= 0.99 * counts.total(), counts
    assert not counts["blocked", "idle"]
