"""An agent's hands: the process that runs its tools. It holds no keys and outlives the supervisor."""
