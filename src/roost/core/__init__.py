"""Types and rules that every floor shares. Nothing here does I/O."""
