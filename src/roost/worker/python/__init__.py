"""Hosts a Python agent: an instance of a user's own class, which runs in the worker's process."""
