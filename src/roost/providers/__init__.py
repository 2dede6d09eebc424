"""Calls to models: three wire formats, one retry policy, and the keys."""
