"""Storage for agents in pods, which share no disk with this machine. It is imported on first use."""
