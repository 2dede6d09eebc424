"""Operating system plumbing that is not particular to Roost: files, threads, timers, processes, ports and TLS."""
