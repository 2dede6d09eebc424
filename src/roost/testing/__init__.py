"""A scripted model server, for testing agents with no key and no network. See docs/reference/python.md."""

from roost.testing.script import Cut, HttpError, ModelRequest, RawStream, Reply, ToolCall, call
from roost.testing.server import ScriptedModel

__all__ = ["Cut", "HttpError", "ModelRequest", "RawStream", "Reply", "ScriptedModel", "ToolCall", "call"]
