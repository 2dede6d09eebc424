"""What an agent has made: its worktree, merging that, and snapshots."""
