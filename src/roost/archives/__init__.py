"""Snapshots: what goes into one, and what may come out of one."""
