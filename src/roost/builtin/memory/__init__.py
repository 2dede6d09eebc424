"""Long-term memory: MEMORY.md and HISTORY.md, and the model calls that keep them up."""
