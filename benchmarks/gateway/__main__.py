"""Takes the samples, with the two proxies in turn, and prints the table."""

import argparse
import asyncio
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import install
from benchmarks.gateway import client, proxies
from benchmarks.lineup import ROOT
from benchmarks.report import number, where_measured
from benchmarks.workload import Invalid

APIS = {"messages": "Messages", "chat": "Chat Completions"}
# Each with its title, its target, and whether that is a ratio to the peer.
ROWS = {
    "slow": ("CPU per call, a piece every 25 ms", 0.2, True),
    "paced": ("CPU per call, a piece every 5 ms", 0.2, True),
    "burst": ("CPU per call, all pieces at once", 0.2, True),
    "first byte": ("Added to the first byte", 3, False),
    "stall": ("Longest delay of a piece, 100 streams", 50, False),
}


def collect(url: str, runs: int) -> dict[tuple, list[float]]:
    samples = defaultdict(list)
    for run in range(runs):
        for start in (proxies.roost, proxies.litellm)[:: (-1) ** run]:
            with tempfile.TemporaryDirectory(prefix="bench-") as home, start(url, Path(home).resolve()) as front:
                for api in APIS:
                    sample = asyncio.run(client.sample(front, proxies.direct(url), api))
                    print(f"{run + 1}/{runs} {start.__name__}, {api}: {sample}", file=sys.stderr)
                    for row, figure in sample.items():
                        samples[start, api, row].append(figure)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run-gateway", description="Measure the gateway beside LiteLLM.")
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="samples behind each median (default: 5)")
    if (runs := parser.parse_args().runs) < 1:
        parser.error("--runs must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, or a supervisor would stay behind
    install.prepare(with_peers=False)
    install.into(proxies.LITELLM_VENV, [proxies.LITELLM])
    command, pipe = [sys.executable, "-m", "benchmarks.gateway.provider"], subprocess.PIPE
    try:
        with subprocess.Popen(command, cwd=ROOT, env={}, stdin=pipe, stdout=pipe) as provider:
            samples = collect(f"http://127.0.0.1:{int(provider.stdout.readline())}", runs)
    except Invalid as error:
        sys.exit(f"\nThe run is invalid: {error}")
    print(f"{where_measured(runs)}\nPeer: `{proxies.LITELLM}`.\n")
    print("| In ms | Format | Roost | LiteLLM | Ratio | Target | Result |\n|---|---|---:|---:|---:|---:|---|")
    for row, (title, target, is_relative) in ROWS.items():
        for api, name in APIS.items():
            ours, theirs = (median(samples[start, api, row]) for start in (proxies.roost, proxies.litellm))
            result = "met" if (ours / theirs if is_relative else ours) <= target else "missed"
            cells = title, name, number(ours), number(theirs), f"{ours / theirs:.3f}x"
            print(f"| {' | '.join(cells)} | ≤ {target:g}{'x' if is_relative else ' ms'} | {result} |")


if __name__ == "__main__":
    main()
