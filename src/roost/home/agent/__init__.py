"""The files that configure one agent, or that it leaves behind."""
