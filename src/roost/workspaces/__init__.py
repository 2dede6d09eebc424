"""Git for agents: a worktree or private clone for each, its diff, and merging its work back."""
