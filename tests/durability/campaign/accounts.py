"""Holds what Roost says was spent against the model server's own bill, and Roost's totals against each other."""

import http.client
import json
import re
import socket
from collections import Counter, defaultdict

from campaign.ledger import TAG
from campaign.person import receipt_of

_ROUNDING_USD = 1e-7
_FIGURES = ("known_usd", "estimated_usd")
_WHOLE = "the fleet"


class Accounts:
    """Made once every agent is stopped, so that no call is under way."""

    def __init__(self, client, ledger):
        self._client = client
        self._agents = client.agents()
        self._costs = {by: client.costs(by) for by in ("agent", "group", "day", "message")}
        self._events = list(client.events())
        queued = [event for event in self._events if event.type == "message.queued"]
        self._receipts = {receipt.id: receipt for event in queued if (receipt := receipt_of(client, event.message))}
        self._bill, self._calls = Counter(), 0  # by letter, by agent and in all
        for line in ledger.lines():
            if line.word == "billed":
                agent, usd = line.detail.split()
                self._calls += 1
                for account in (_WHOLE, f"the agent {agent}", *TAG.findall(line.subject)):
                    self._bill[account] += float(usd)
        builtin = {agent.name for agent in self._agents if agent.kind == "builtin"}
        self._counted = defaultdict(list)  # what Roost shows for each of those accounts
        for cost in self._costs["agent"]:
            if cost.name in builtin:
                self._counted[_WHOLE].append(cost)
                self._counted[f"the agent {cost.name}"].append(cost)
        for event in queued:
            if event.agent in builtin and (tag := TAG.search(event.data["text"])) and event.message in self._receipts:
                self._counted[tag[0]].append(self._receipts[event.message])

    @property
    def counts(self):
        known, estimated = _sums(self._counted[_WHOLE])
        dollars = {"billed": self._bill[_WHOLE], "counted": known, "of that, estimated": estimated}
        return {
            "the model's calls": {"billed": self._calls},
            "their dollars": {name: f"{usd:.4f}" for name, usd in dollars.items()},
        }

    def violations(self):
        gaps = [] if _sums(self._counted[_WHOLE])[1] else ["not tested: an estimate"]
        return [*self._against_the_bill(), *(f"totals differ: {problem}" for problem in self._disagreements()), *gaps]

    def _against_the_bill(self):
        """Letter by letter too, or the slack of one estimate could hide a call that another left out."""
        for account in sorted({*self._bill, *self._counted}, reverse=True):
            billed, (known, estimated) = self._bill[account], _sums(self._counted[account])
            figures = f"{account} was billed ${billed:.7f}; Roost counts ${known:.7f}, with ${estimated:.7f} estimated"
            if known < billed - _ROUNDING_USD or any(cost.cost_usd is None for cost in self._counted[account]):
                yield f"uncounted: {figures}"
            if known - estimated > billed + _ROUNDING_USD:
                yield f"overcharged: {figures}"

    def _disagreements(self):
        timeline = json.loads(self._get("/api/timeline?seconds=86400&steps=1"))
        (metric,) = re.findall(r"^roost_known_cost_usd_total (\S+)", self._get("/metrics"), re.MULTILINE)
        whole = _sums(self._costs["agent"])
        totals = {f"the costs by {by}": _sums(costs) for by, costs in self._costs.items()}
        totals["the timeline"] = tuple(sum(step[figure] for step in timeline["spent"]) for figure in _FIGURES)
        totals["the metric"] = float(metric), whole[1]
        yield from _differences("the costs by agent", whole, totals)

        logged = defaultdict(lambda: [0.0, 0.0])  # by agent and by message
        for event in self._events:
            for payer in (event.agent, event.message):
                logged[payer][0] += (usd := event.data.get("cost_usd") or 0)
                logged[payer][1] += usd * event.data.get("estimated", False)
        rows = {cost.name: [cost] for by in ("agent", "message") for cost in self._costs[by]}
        views = {agent.name: agent for agent in self._agents} | self._receipts
        for name, view in views.items():
            shown = {"its listing or receipt": _sums([view]), "its row of the costs": _sums(rows.get(name, []))}
            yield from _differences(f"the log of {name}", logged[name], shown)
        for cost in self._costs["group"]:
            members = _sums([agent for agent in self._agents if agent.group == cost.name])
            yield from _differences(f"the group {cost.name}", _sums([cost]), {"its members": members})

    def _get(self, path):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(self._client.up().socket)
            connection.request("GET", path)
            return connection.getresponse().read().decode()


def _sums(costs):
    return tuple(sum(getattr(cost, figure) for cost in costs) for figure in _FIGURES)


def _differences(name, expected, others):
    for other, figures in others.items():
        if any(abs(one - two) > _ROUNDING_USD for one, two in zip(expected, figures, strict=True)):
            yield f"known and estimated are {tuple(expected)} in {name}, and {figures} in {other}"
