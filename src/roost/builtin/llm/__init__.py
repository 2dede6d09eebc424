"""Model calls, and the size of what they send. The loop and the memory both use these."""
