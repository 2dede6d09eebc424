"""Roost's own agent: a loop of model calls and tool calls, run in the supervisor."""
