"""Calls models: the wire formats, the retry policy, prices and request signing."""
