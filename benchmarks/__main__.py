"""Takes every sample, with the contestants interleaved, and prints the table."""

import argparse
import os
import signal
import sys
from collections import defaultdict

from benchmarks import install, report
from benchmarks.lineup import LINEUP
from benchmarks.model import Model, serving
from benchmarks.rows import ROWS, Row, Samples
from benchmarks.stage import staged
from benchmarks.workload import Invalid


def collect(rows: list[Row], runs: int, model: Model) -> Samples:
    samples: Samples = defaultdict(list)
    for run in range(runs):
        first = run % len(LINEUP)  # nobody always goes first
        for row in rows:
            for contestant in LINEUP[first:] + LINEUP[:first]:
                measure = row.measure_of(contestant)
                if measure is None or len(samples[measure, contestant]) > run:  # rows may share a measure
                    continue
                print(f"{run + 1}/{runs} {row.name}, {contestant.name}:", end=" ", file=sys.stderr, flush=True)
                with staged(contestant, model) as stage:
                    sample = measure(stage)
                print(f"{row.figure_in(sample):.2f} {row.unit}", file=sys.stderr)
                samples[measure, contestant].append(sample)
    return samples


def main() -> None:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(prog="benchmarks/run", description="Measure Roost beside its peers.")
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="samples behind each median (default: 5)")
    parser.add_argument("--rows", nargs="+", choices=names, metavar="ROW", help=", ".join(names))
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    rows = [row for row in ROWS if row.name in (options.rows or names)]
    for row in [row for row in rows if row.needs and not os.environ.get(row.needs)]:
        problem = f"{row.name} cannot be measured until {row.needs} is set; see docs/internals/benchmarks.md"
        if options.rows:
            parser.error(problem)
        print(problem, file=sys.stderr)
        rows.remove(row)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, or a supervisor would stay behind
    try:
        install.prepare(with_peers=any(row.peers for row in rows))
        with serving() as model:
            samples = collect(rows, options.runs, model)
    except Invalid as error:
        sys.exit(f"\nThe run is invalid: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print(report.markdown(rows, samples, options.runs))


if __name__ == "__main__":
    main()
