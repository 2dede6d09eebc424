"""The `docker` runtime: a container for each agent, driven through the engine's own command."""
