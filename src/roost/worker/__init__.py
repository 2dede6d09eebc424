"""An agent's hands: the process that runs its tools. It outlives the supervisor, and has only granted keys."""
