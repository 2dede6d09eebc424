"""Reviewing and merging the work of agents."""
