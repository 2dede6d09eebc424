"""Roost beside its peers, on the same work. docs/internals/benchmarks.md gives the method."""
