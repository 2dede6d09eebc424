"""Git: a worktree for each agent, what changed in it, and merging that back."""

from roost.workspaces.merging import Merge, Step, Work
from roost.workspaces.transfer import Worker
from roost.workspaces.workspaces import Workspaces

__all__ = ["Merge", "Step", "Work", "Worker", "Workspaces"]
