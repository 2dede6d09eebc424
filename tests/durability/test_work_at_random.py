"""Agents work, and a person commits, resets, merges, removes and prunes, all at random and on real git.

Whatever a message finished stays reachable, and main gains exactly what `diff` showed.
"""

import os
import random
from collections import Counter
from itertools import count

import pytest

from repos import commit, git

STEPS = int(os.environ.get("ROOST_RANDOM_STEPS", 40))
FILES = ["notes", "a", "b", "c", "d", "e"]
AS_AN_AGENT = "git -c user.name=x -c user.email=x@example.com"


class Play:
    def __init__(self, roost, seed):
        self.roost, self.fleet, self.repo = roost, roost.fleet, roost.work
        self.random, self.numbers = random.Random(seed), count()
        self.finished = set()  # blobs
        self.seen = Counter()

    def names(self):
        return [agent.name for agent in self.fleet.agents()]

    def task(self):
        file, other = self.random.sample(FILES, 2)
        write = f"echo work {next(self.numbers)} > {file}"
        return file, "$ " + self.random.choice(
            [
                *[write] * 4,
                f"rm -f {other}; {write}",
                f"{write}; git add -A; {AS_AN_AGENT} commit -qm own",
                f"git reset -q --hard main; {write}",
                f"{AS_AN_AGENT} commit -q --amend --allow-empty -m rewritten; {write}",
            ]
        )

    def finish(self, receipt, file):
        ended = self.roost.wait(receipt.id)
        if ended.status == "ok":
            self.finished.add(git(self.fleet.agent(ended.agent).dir, "hash-object", file))

    def spawn(self):
        (file, task), names = self.task(), self.names()
        after = self.random.sample(names, min(len(names), self.random.choice([0, 0, 1, 1, 2])))
        spec = {"dir": self.repo, "worktree": True, "check_retries": 0}
        self.finish(self.fleet.spawn(task, name=f"a{next(self.numbers)}", after=after, **spec), file)

    def send(self, name):
        file, task = self.task()
        self.finish(self.fleet.send(name, task), file)

    def merge(self, name):
        before, shown = git(self.repo, "rev-parse", "main"), self.fleet.diff(name)
        merge = self.fleet.merge(name, squash=self.random.random() < 0.5, fix=self.random.random() < 0.5, anyway=True)
        self.seen[merge.status] += 1
        gained = git(self.repo, "diff", "--find-renames", before, "main")
        assert gained == (shown.patch.strip() if merge.ok else "")
        assert git(self.repo, "status", "--short") == ""
        if merge.message:
            self.roost.wait(merge.message)
        elif merge.ok:
            assert self.fleet.agent(name).work in ("merged", "none") and not self.fleet.diff(name).files

    def remove(self, name):
        self.fleet.remove(name)

    def commit(self):
        commit(self.repo, **{self.random.choice(FILES): f"mine {next(self.numbers)}\n"})

    def drop_own_commit(self):
        if git(self.repo, "log", "-1", "--format=%s") == "A commit" and git(self.repo, "log", "-1", "--format=%P"):
            git(self.repo, "reset", "-q", "--hard", "HEAD~")

    def erase(self):
        self.fleet.batch("stop", names := self.names())
        self.seen["erased"] += len(self.fleet.empty_trash().erased + self.fleet.prune(agents=0, trash=0).erased)
        self.fleet.batch("start", [name for name in self.names() if name in names])

    def step(self):
        of_an_agent = {self.send: 3, self.merge: 5, self.remove: 1} if self.names() else {}
        weights = {self.spawn: 4, self.commit: 2, self.drop_own_commit: 1, self.erase: 1, **of_an_agent}
        (action,) = self.random.choices(list(weights), weights.values())
        action(self.random.choice(self.names())) if action in of_an_agent else action()


@pytest.mark.parametrize("seed", os.environ.get("ROOST_RANDOM_SEEDS", "1 2").split())
def test_nothing_finished_is_lost_and_only_what_was_shown_lands(roost, repo, seed):
    play = Play(roost, seed)
    for _ in range(STEPS):
        play.step()
    play.fleet.batch("remove", play.names())
    for agent in play.fleet.trash():
        play.fleet.purge(agent.id)
    git(repo, "reflog", "expire", "--expire=all", "--all")
    git(repo, "gc", "--quiet", "--prune=now")
    reachable = {line.split()[0] for line in git(repo, "rev-list", "--objects", "--all").splitlines()}
    assert play.finished <= reachable
    assert play.seen["merged"] and len(play.finished) > 5, play.seen
