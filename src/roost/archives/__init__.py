"""Snapshot archives: writing an agent to one, and restoring an agent from one."""
