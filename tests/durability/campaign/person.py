"""Sends the letters, decides requests and cancels a few, through the public client, until all have ended."""

import math
import re
import threading
import time
from collections import Counter

from campaign.fleet import TICK
from campaign.ledger import TAG
from roost import RoostError

_OPEN_PER_CHAT = 3
_LOOK_AHEAD = 100  # letters, so that one slow chat does not idle the rest
_THINKING_S = 0.2  # so that kills land on open requests
_PASSING = ("unavailable", "timed_out", "disk_full")  # what a client is told during a fault


class Person:
    def __init__(self, fleet, plan, ledger, patience):
        self.accepted = {}  # receipts, by tag
        self.ended = {}
        self.errors = Counter()
        self.met_full_disk = 0
        self.waits = Counter()  # those that receipts have shown, by kind of agent and cause
        self.over = threading.Event()  # the work is done, so nothing is worth waiting for
        self._next_tries = set()
        self._fleet = fleet
        self._plan = plan
        self._ledger = ledger
        self._patience = patience
        self._unsent = list(plan.letters)
        self._open = {}  # letters, by the id of their message
        self._first_seen = {}  # requests, and running messages

    def work(self):
        """Gives up once nothing has ended for too long. The judge then finds what is missing."""
        moved_at, ended = time.monotonic(), 0
        while (self._unsent or self._open) and time.monotonic() < moved_at + self._patience:
            try:
                self._send_some()
                self._look()
            except RoostError as error:
                self.errors[error.code] += 1
                self.met_full_disk += error.code == "disk_full"
                if error.code not in _PASSING:
                    raise
                time.sleep(0.1)
            if len(self.ended) > ended:
                moved_at, ended = time.monotonic(), len(self.ended)

    def until(self, condition, seconds=math.inf):
        """For the faults' threads. Whether the condition came true before the time or the work was over."""
        deadline = time.monotonic() + seconds
        while not (is_met := condition()) and time.monotonic() < deadline and not self.over.wait(0.02):
            pass
        return is_met

    def wind_up(self):
        """Once the faults are over: waits for what schedules still have to send."""
        for schedule in self._fleet.schedules():
            if schedule.text == TICK:
                self._fleet.unschedule(schedule.id)
        deadline = time.monotonic() + self._patience
        while self._fleet.schedules() and time.monotonic() < deadline:
            time.sleep(0.1)
        if not self._open:
            self._fleet.wait(*(role.name for role in self._plan.roles), finished=True, timeout=self._patience)

    def _send_some(self):
        """One that meets an error is sent again, with its key, before any other."""
        load = Counter(letter.lane for letter in self._open.values())
        for letter in self._unsent[:_LOOK_AHEAD]:
            if load[letter.lane] < _OPEN_PER_CHAT:
                receipt = self._fleet.send(letter.role.name, letter.text, key=letter.tag, chat=letter.chat)
                self._unsent.remove(letter)
                self.accepted[letter.tag], self._open[receipt.id] = receipt, letter
                load[letter.lane] += 1

    def _look(self):
        try:
            receipts = self._fleet.wait(*self._open, any=True, finished=True, timeout=0.1)
        except RoostError as error:
            if error.code != "not_found":
                raise
            receipts = [receipt for message in list(self._open) if (receipt := self._fetch(message))]
        self.met_full_disk += any("disk is full" in (receipt.waiting_on or "") for receipt in receipts)
        for receipt in receipts:
            letter = self._open[receipt.id]
            if receipt.next_try and (receipt.id, receipt.next_try) not in self._next_tries:
                self._next_tries.add((receipt.id, receipt.next_try))
                self.waits[letter.role.kind, receipt.cause] += 1
            if receipt.ended:
                self._ledger.write("ended", letter.tag, receipt.status)
                self.ended[letter.tag] = receipt
                del self._open[receipt.id]
            elif receipt.status == "running" and self._has_lasted(receipt.id, letter.cancel_after):
                self._ledger.write("cancel", letter.tag)
                self._fleet.cancel(receipt.id)
        if any(receipt.request and self._has_lasted(receipt.request, _THINKING_S) for receipt in receipts):
            for request in self._fleet.requests():
                if self._has_lasted(request.id, _THINKING_S):
                    self._decide(request)
        time.sleep(0.02)  # so that one look serves several endings

    def _fetch(self, message):
        if not (receipt := receipt_of(self._fleet, message)):
            self.ended[self._open.pop(message).tag] = None
        return receipt

    def _has_lasted(self, what, seconds):
        return seconds is not None and time.monotonic() > self._first_seen.setdefault(what, time.monotonic()) + seconds

    def _decide(self, request):
        found = re.search(rf"({TAG.pattern})\.\w+", request.text)
        denied = self._plan.by_tag[found[1]].denied
        self._ledger.write("deny" if denied else "approve", found[0], request.id)
        try:
            if denied:
                self._fleet.deny(request.id)
            elif request.kind == "question":
                self._fleet.answer(request.id, "Yes.")
            else:
                self._fleet.approve(request.id)
        except RoostError as error:
            if "has expired" not in error.message:
                raise


def receipt_of(fleet, message):
    """None if Roost does not know the message."""
    try:
        return fleet.result(message)
    except RoostError as error:
        if error.code != "not_found":
            raise
        return None
