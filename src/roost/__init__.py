"""Roost supervises AI agents. The names exported here and from `roost.testing` are its public Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roost.client.blocking import Fleet
    from roost.client.fleet import AsyncFleet
    from roost.client.manager import MultiAgentManager
    from roost.client.projects import ProjectCheckError, ProjectNotFoundError, ProjectPackageConsistencyCheckError
    from roost.core.errors import RoostError
    from roost.core.public_id import PublicId
    from roost.core.tool_decorator import tool
    from roost.core.views import AgentInfo, Event, Receipt, Request
    from roost.worker.python.agent import Agent, GiveUp, Message, Unavailable

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "AgentInfo",
    "AsyncFleet",
    "Event",
    "Fleet",
    "GiveUp",
    "Message",
    "MultiAgentManager",
    "ProjectCheckError",
    "ProjectNotFoundError",
    "ProjectPackageConsistencyCheckError",
    "PublicId",
    "Receipt",
    "Request",
    "RoostError",
    "Unavailable",
    "tool",
]

# Loaded on first use, so that a worker or a quick command pays only for what it needs.
_MODULES = {
    "Agent": "worker.python.agent",
    "AgentInfo": "core.views",
    "AsyncFleet": "client.fleet",
    "Event": "core.views",
    "Fleet": "client.blocking",
    "GiveUp": "worker.python.agent",
    "Message": "worker.python.agent",
    "MultiAgentManager": "client.manager",
    "ProjectCheckError": "client.projects",
    "ProjectNotFoundError": "client.projects",
    "ProjectPackageConsistencyCheckError": "client.projects",
    "PublicId": "core.public_id",
    "Receipt": "core.views",
    "Request": "core.views",
    "RoostError": "core.errors",
    "Unavailable": "worker.python.agent",
    "tool": "core.tool_decorator",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'roost' has no attribute {name!r}")
    return getattr(import_module(f"roost.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
