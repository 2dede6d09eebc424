"""The `roost image build` command."""

import os

import click

from roost.cli.render.output import json_flag, remark, report, say


@click.group()
def image() -> None:
    """Build the image that runs on Kubernetes."""


@image.command()
@click.argument("name", metavar="REGISTRY/NAME[:TAG]")
@click.option("--base", metavar="IMAGE", help="With Python 3.11+ and your tools; by default base_image in [docker].")
@click.option("--platform", metavar="linux/ARCH", help="The nodes', such as linux/amd64; by default the engine's.")
@click.option("--push", is_flag=True, help="Push it, with the engine's own login.")
@json_flag
def build(name: str, base: str | None, platform: str | None, push: bool, as_json: bool) -> None:
    """Add this Roost to a base image with Docker or Podman, and print the result's name.

    The image runs agents' pods, and can run the supervisor too. Build it again after upgrading Roost.
    """
    import asyncio

    from roost.home.files import load_config
    from roost.home.layout import Home
    from roost.runtimes.kubernetes.image import build

    config = load_config(Home.of(os.environ)).docker
    work = build(name, config, os.environ, lambda line: remark(line, dim=True), base=base, platform=platform, push=push)
    built = asyncio.run(work)
    report(built, as_json, lambda _: say(built.image))
    if not as_json:
        if not platform:
            remark(f"It runs on {built.platform}. For other nodes, build it again with --platform.")
        first = "Put" if push else "Push it (--push does), and put"
        remark(f'{first} this in config.toml:\n\n[kubernetes]\nimage = "{built.image}"')
