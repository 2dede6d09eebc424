"""Runs messages: which goes next, under which caps, and each turn from its claim to its outcome."""
