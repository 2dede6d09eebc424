"""The routes, which register themselves. Each only passes its arguments on."""

from roost.api.routes import (  # noqa: F401
    agents,
    backlogs,
    blueprints,
    callers,
    dashboard,
    imports,
    mcp_logins,
    messages,
    outlets,
    overview,
    requests,
    review,
    schedules,
    search,
    secrets,
    snapshots,
    supervisor,
    terminals,
    tokens,
    turns,
)
