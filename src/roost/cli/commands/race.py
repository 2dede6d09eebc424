import click


@click.command()
def race() -> None: ...
