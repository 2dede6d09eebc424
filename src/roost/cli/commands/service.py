"""The `roost service` commands: install, status and uninstall."""

import os
from typing import TYPE_CHECKING

import click

from roost.cli.render import output
from roost.cli.render.output import json_flag, remark, report, say
from roost.client.blocking import Fleet

if TYPE_CHECKING:
    from roost.home.service.installation import Service, ServiceStatus


@click.group()
def service() -> None:
    """Bring work back after a reboot, with systemd or launchd."""


@service.command()
@click.option("--print", "only_print", is_flag=True, help="Print the file, and change nothing.")
@click.option("--no-start", is_flag=True, help="Leave it to start at the next boot or login.")
@json_flag
def install(only_print: bool, no_start: bool, as_json: bool) -> int:
    """Write a systemd user unit or launchd agent, and start it.

    It starts the supervisor after a reboot or a crash. Stopping or restarting it leaves the supervisor and its workers
    running. Exits with 1 if it was written but could not be started.
    """
    this = _service()
    if only_print:
        report({"path": this.path, "text": this.text()}, as_json, lambda file: say(file["text"], end=""))
        return output.OK
    found = this.install(None if no_start else Fleet().up)
    report(found, as_json, _describe)
    return output.OK if found.active or no_start else output.NOT_OK


@service.command()
@json_flag
def status(as_json: bool) -> int:
    """Say whether the service is active; exit with 1 if not."""
    found = _service().status()
    report(found, as_json, _describe)
    return output.OK if found.active else output.NOT_OK


@service.command()
@json_flag
def uninstall(as_json: bool) -> None:
    """Remove the service. The supervisor and its workers go on."""
    report(_service().uninstall(), as_json, _describe)


def _service() -> "Service":
    from roost.home.service.installation import Service  # `roost up` loads this module too

    return Service(os.environ)


def _describe(found: "ServiceStatus") -> None:
    if found.installed:
        say(f"{found.name} is installed {'and active' if found.active else 'but not active'}: {found.path}")
    else:
        say(f"{found.name} is not installed")
    for note in found.notes:
        remark(note)
