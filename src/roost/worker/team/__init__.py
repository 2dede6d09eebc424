"""A program that leads a team starts this MCP server, whose calls reach the supervisor through its own worker."""
