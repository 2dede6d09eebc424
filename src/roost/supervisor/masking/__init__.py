"""Finds the secrets in agents' projects, and masks secrets in logs, diffs and screens."""
