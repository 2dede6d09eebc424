"""Compares paths as text. Nothing here reads the disk, so links and `..` must be resolved first."""

FRESH_CHECKOUT = "merging"  # the folder beside an agent's worktree in which its commits are checked


def holds(directory: str, path: str) -> bool:
    """Whether `path` is `directory`, or lies below it."""
    return f"{path}/".startswith(directory.rstrip("/") + "/")
