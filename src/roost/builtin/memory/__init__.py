"""Long-term memory: MEMORY.md and HISTORY.md, and the model calls that update them."""
