"""What it takes to have an agent in a pod, which shares no disk with this machine. Loaded on need."""
