"""Runs MCP servers and Python tools. A worker imports this package only for an agent that has some."""
