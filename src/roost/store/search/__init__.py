"""The full-text index of the log, in a file of its own. Everything here blocks."""
