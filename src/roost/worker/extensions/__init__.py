"""MCP servers and Python tools. A worker imports this only for an agent that has some."""
