"""Understands just enough of another program's model calls to limit and count them."""
