"""HTTP on a Unix socket, and the process that serves it."""
