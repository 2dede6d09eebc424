"""snapshot and restore."""

import click


@click.command()
def snapshot() -> None:
    """Write an agent to one archive."""


@click.command()
def restore() -> None:
    """Make a stopped agent from an archive."""
