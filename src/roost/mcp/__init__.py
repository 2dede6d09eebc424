"""`roost mcp`: the fleet as MCP tools. It translates; what a caller may do is the supervisor's to say."""
