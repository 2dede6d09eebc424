"""Runs a mixed fleet under kills and other faults, and judges it from outside. See docs/internals/testing.md."""

import argparse
import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from campaign import leftovers, processes
from campaign.accounts import Accounts
from campaign.faults import BOXED, Faults, small_disk
from campaign.fleet import ROLES, Plan
from campaign.judge import Judge
from campaign.ledger import Ledger
from campaign.model import Model, Server
from campaign.outages import Outages
from campaign.person import Person
from harness import Roost

_SHOWN = 20  # violations of each rule


def options():
    parser = argparse.ArgumentParser(prog="scripts/campaign", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the messages and of the order of faults")
    parser.add_argument("--kills", type=int, default=30, help="a third are the supervisor's")
    parser.add_argument("--messages", type=int, default=400, help="not counting those of children and schedules")
    parser.add_argument("--disk", action="store_true", help="fill the disk too, which needs root")
    parser.add_argument("--only", nargs="+", choices=[role.name for role in ROLES if role.verbs], metavar="AGENT")
    parser.add_argument("--patience", type=float, default=120, help="seconds with no progress before it gives up")
    chosen = parser.parse_args()
    if chosen.disk and os.getuid():
        parser.error("--disk mounts a file system, which needs root")
    if BOXED in (chosen.only or ()) and not os.environ.get("DOCKER_HOST"):
        parser.error(f"{BOXED} needs DOCKER_HOST")
    return chosen


def campaign(chosen, roost):
    """Gives the counts and the violations."""
    roles = [role for role in ROLES if role.name in (chosen.only or [role.name])]
    roles = [role for role in roles if role.name != BOXED or "DOCKER_HOST" in roost.env]
    plan, ledger = Plan(Random(chosen.seed), roles, chosen.messages), Ledger(roost.work / "ledger")
    roost.model.script = Model(chosen.seed, plan, ledger)
    roost.fleet.search("anything")  # SQLite keeps the descriptor of a closed connection for the next one
    at_first, _ = leftovers.descriptors_of_supervisor(roost)
    agents = plan.set_up(roost, os.environ.get("BENCHMARK_BASE_IMAGE"))
    person = Person(roost.fleet, plan, ledger, chosen.patience)
    faults = Faults(Random(chosen.seed), roost, plan, agents, ledger, person)
    outages = Outages(roost, plan, ledger, person)
    with ThreadPoolExecutor(max_workers=len(ROLES)) as pool:
        running = [pool.submit(faults.kill_cut_and_suspend, chosen.kills)]
        running += [pool.submit(outages.of_the_model, Random(f"{chosen.seed} model"))]
        running += [pool.submit(outages.of_a_cli, Random(f"{chosen.seed} {r.name}"), r) for r in roles if r.resumes]
        running += [pool.submit(faults.fill_disk)] if chosen.disk else []
        try:
            person.work()
        finally:
            person.over.set()
    for each in running:
        each.result()
    person.wind_up()
    judge = Judge(roost.fleet, plan, ledger, person)
    left = leftovers.after_stopping_all(roost, at_first)
    accounts = Accounts(roost.fleet, ledger)
    violations = judge.violations() + accounts.violations() + left + leftovers.after_down(roost)
    return judge.counts | accounts.counts, violations + judge.gaps(chosen.kills, disk=chosen.disk)


@contextlib.contextmanager
def private_roost(directory, chosen):
    with Server() as model, contextlib.ExitStack() as stack:
        roost = Roost(directory, model)
        roost.env |= {name: os.environ[name] for name in ("PYTHONPATH", "DOCKER_HOST") if os.environ.get(name)}
        if chosen.disk:
            stack.enter_context(small_disk(roost.home, chosen.messages))
            stack.callback(shutil.copytree, roost.home, directory / "home-at-the-end", ignore=lambda *_: ["run"])
        try:
            yield roost
        finally:
            try:
                roost.fleet.down()
            finally:
                for process, _ in processes.descendants():
                    processes.kill(process)


def main():
    chosen, began = options(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    processes.adopt_orphans()
    directory = Path(tempfile.mkdtemp(prefix="campaign-", dir="/tmp"))  # short, for the sake of its sockets
    print(f"seed {chosen.seed}, in {directory}", flush=True)
    with private_roost(directory, chosen) as roost:
        counts, violations = campaign(chosen, roost)
    for heading, row in counts.items():
        print(f"{heading}: {', '.join(f'{name} {count}' for name, count in sorted(row.items())) or 'none'}")
    print(f"{time.monotonic() - began:.0f} s, and {sum(os.times()[:4]):.0f} s of CPU")
    shown = Counter()
    for violation in violations:
        shown[rule := violation.partition(":")[0]] += 1
        if shown[rule] <= _SHOWN:
            print(violation)
    if violations:
        print(f"{len(violations)} violations. The home and the ledger are kept in {directory}.")
        return 1
    shutil.rmtree(directory)
    print("No violation.")
    return 0


sys.exit(main())
