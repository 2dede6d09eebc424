"""Roost beside its peers, on the same work. docs/benchmarks.md gives the method."""
