"""Checkpoints: commits of a whole workspace, in a git repository of Roost's own."""
