"""Calls to models: the wire formats, one retry policy, prices and keys."""
