"""The routes, which register themselves. Each only passes its arguments on."""

from roost.api.routes import agents, messages, requests, review, schedules, secrets, snapshots, supervisor, terminals  # noqa: F401
