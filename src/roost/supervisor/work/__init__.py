"""The work of agents in git: worktrees, saving each turn, and bringing in the work of dependencies."""
