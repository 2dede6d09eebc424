"""Kills, cut links, suspensions and a full disk, each at its own seeded point of the campaign."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections import Counter

from campaign import processes
from campaign.fleet import MAX_TIME_S, SHARED
from campaign.ledger import Commands

SUPERVISOR = "supervisor"
BOXED = "boxed"
_LAST_SUPERVISOR = 0.8  # the one that is up by then stays, so that what it leaks adds up
_BLIND = 5  # every fifth fault does not wait for a command, and so may meet a start, a recovery or a request
_AIMING_S = 10.0
_KILLS_PER_SUSPENSION = 20
_SUSPENDED_S = 3.0  # at least; Roost cannot tell a shorter one from a busy machine
_LONG_SUSPENSION = 6  # every sixth outlasts max_time
_AFTER_WAKING = 10  # messages
_MESSAGES_PER_FULL_DISK = 250
_FULL_AT_MOST_S = 20.0


@contextlib.contextmanager
def small_disk(directory, messages):
    size = f"size={16 + messages // 40}m,mode=700"
    subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", directory], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def suspensions_for(kills):
    return -(-kills // _KILLS_PER_SUSPENSION)


class Faults:
    def __init__(self, random, roost, plan, agents, ledger, person):
        self._random = random
        self._roost = roost
        self._messages = len(plan.letters)
        self._names = {agent.id: agent.name for agent in agents} | {SHARED: SHARED}
        self._roles = plan.roles
        self._workers = sorted({role.worker for role in plan.roles})
        self._ledger = ledger
        self._person = person
        self._commands = Commands(plan.worker_of)
        self._followed = 0
        self._dealt = Counter()

    def kill_cut_and_suspend(self, kills):
        """A third of the kills are the supervisor's, and there is a cut for every two kills."""
        moments = [
            *((self._moment(_LAST_SUPERVISOR), "kill", SUPERVISOR) for _ in range(kills // 3)),
            *((self._moment(), "kill", None) for _ in range(kills - kills // 3)),
            *((self._moment(), "cut", None) for _ in range(kills // 2)),
            *((self._moment(0.6), "suspend", SUPERVISOR) for _ in range(suspensions_for(kills))),
        ]
        for number, (moment, fault, victim) in enumerate(sorted(moments, key=lambda one: one[0]), 1):
            self._until(moment)
            deadline = time.monotonic() + _AIMING_S
            spared = self._spared() if (fault, victim) == ("kill", None) and number > len(moments) / 2 else None
            victim, blind = victim or spared, bool(spared) or (number % _BLIND == 0 and fault != "suspend")
            time.sleep(self._random.uniform(0, 0.4 if blind else 0.02))
            while not self._strike(fault, victim, blind or self._person.over.is_set() or time.monotonic() > deadline):
                if self._person.over.is_set() and time.monotonic() > deadline:
                    return  # there is nothing left to hit, and the judge will say that kills are missing
                time.sleep(0.02)

    def fill_disk(self):
        """It stays full until a client has been told so, and a little longer."""
        moments = sorted(self._moment(0.6) for _ in range(1 + self._messages // _MESSAGES_PER_FULL_DISK))
        ballast = self._roost.home / "ballast"
        for moment, longer in [(moment, self._random.uniform(0, 2)) for moment in moments]:
            self._until(moment)
            met, deadline = self._person.met_full_disk, time.monotonic() + _FULL_AT_MOST_S
            while (
                self._person.met_full_disk == met and time.monotonic() < deadline and not self._person.over.wait(0.05)
            ):
                with ballast.open("ab") as file, contextlib.suppress(OSError):  # someone else has taken some
                    free = shutil.disk_usage(ballast).free
                    os.posix_fallocate(file.fileno(), ballast.stat().st_size, free)
            if self._person.met_full_disk > met:
                self._ledger.write("full", "disk")
            self._person.over.wait(longer)
            ballast.unlink(missing_ok=True)

    def _moment(self, last=0.93):
        return self._random.uniform(0.02, last) * self._messages

    def _until(self, ended):
        self._person.until(lambda: len(self._person.ended) >= ended)

    def _spared(self):
        """The worker of a kind of agent that no kill has hit yet, as may happen in a short campaign."""
        hit = {role.sort for role in self._roles if self._dealt["kill", role.worker]}
        return next((role.worker for role in self._roles if role.sort not in hit), None)

    def _busy(self):
        lines = self._ledger.lines()
        for line in lines[self._followed :]:
            self._commands.follow(line)
        self._followed = len(lines)
        return set(self._commands.running.values())

    def _strike(self, fault, victim, blind):
        """Whether it found its mark. Among workers, that is the one which has had this fault least."""
        if not (blind or self._busy()):
            return False
        targets = self._targets()
        if not (busy := self._busy()) and not blind:
            return False
        names = [name for name in ([victim] if victim else self._workers if blind else sorted(busy)) if name in targets]
        if not names:
            return False
        name = min(names, key=lambda name: self._dealt[fault, name])
        containers = processes.containers(self._roost) if (fault, name) == ("kill", BOXED) else None
        if containers == []:
            return False
        self._dealt[fault, name] += 1
        if fault == "suspend":
            self._suspend(self._dealt[fault, name])
            return True
        self._ledger.write(fault, name, time.time())
        if containers:
            processes.docker(self._roost, "kill", *containers)
            self._ledger.write("killed", name, time.time())
        elif fault == "kill" or name == BOXED:
            processes.kill(targets[name])
        else:
            self._displace_link(name)
        return True

    def _suspend(self, number):
        seconds = MAX_TIME_S + 1 if number % _LONG_SUSPENSION == 0 else _SUSPENDED_S + self._random.random()
        with processes.suspended():
            began = time.time()
            time.sleep(seconds)
            self._ledger.write("suspended", "all", began, time.time())
        if number % 2:  # a kill that followed at once would take the clocks that have just been wrong with it
            self._until(len(self._person.ended) + _AFTER_WAKING)

    def _targets(self):
        """The supervisor and each worker, even while they start. For the container it is the relay of its link."""
        found = {}
        for process, words in processes.descendants():
            if words[3:5] == ["roost.api", str(self._roost.home)]:
                found.setdefault(SUPERVISOR, process)
            elif words[3:4] == ["roost.worker"]:
                found.setdefault(self._names.get(SHARED if words[6] == SHARED else words[5].split("/")[-2]), process)
            elif words[1:3] == ["exec", "--interactive"]:
                found[BOXED] = process
        return found

    def _displace_link(self, name):
        """A worker drops its link for a newer one, and this one says nothing."""
        (agent_id,) = (agent_id for agent_id, known in self._names.items() if known == name)
        with socket.socket(socket.AF_UNIX) as link, contextlib.suppress(OSError):
            link.connect(f"{self._roost.home}/run/{agent_id}.sock")
