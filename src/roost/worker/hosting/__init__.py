"""What the kinds that host a program have in common."""
