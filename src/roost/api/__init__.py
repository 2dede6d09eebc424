"""HTTP on a Unix socket and, on request, TCP; and the process that serves it."""
