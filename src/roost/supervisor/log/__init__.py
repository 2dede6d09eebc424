"""Transactions on the event log, reads of it, and the feed of committed events."""
