"""secret set, ls, rm and unlock."""

import click


@click.group()
def secret() -> None:
    """Store secrets, for providers and for agents that are granted them."""
