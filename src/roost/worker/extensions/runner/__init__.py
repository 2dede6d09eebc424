"""The process in which Python tools run."""
