"""The Python client, on which the CLI and the MCP server are built."""
