"""The fleet as MCP tools, for `roost mcp`. This only translates; the supervisor decides what a caller may do."""
