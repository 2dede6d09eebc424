"""Parsers for config.toml, profiles, MCP configs, skills and .env files. They take text and do no I/O."""
