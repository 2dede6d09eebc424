"""A program in a pseudo-terminal: its screen, the evidence of its state, and typing into it."""
