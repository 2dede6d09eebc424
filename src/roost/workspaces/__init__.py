"""Git: a worktree for each agent, what changed in it, and merging that back."""
