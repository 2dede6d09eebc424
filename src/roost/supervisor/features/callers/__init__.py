"""Callers are the clients of `roost mcp`. They are models, so they have fewer rights than the person who runs them."""
