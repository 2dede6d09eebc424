"""Hosts a program in a pseudo-terminal: reads its screen, works out its state and types into it."""
