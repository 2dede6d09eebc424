"""The MCP server that a program uses to lead a team. Its calls reach the supervisor through the program's worker."""
