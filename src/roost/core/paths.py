"""Compares paths as text. Nothing here reads the disk, so links and `..` must be resolved first."""


def holds(directory: str, path: str) -> bool:
    """Whether `path` is `directory`, or lies below it."""
    return f"{path}/".startswith(directory.rstrip("/") + "/")
