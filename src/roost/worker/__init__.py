"""The worker process runs an agent's tools. It survives a supervisor restart and holds only the keys granted to it."""
