"""Commands for the supervisor itself: up, down, restart, status, serve, service and doctor."""

import os
import time

import click
import msgspec

from roost import __version__
from roost.cli.commands.service import service as service
from roost.cli.render import output
from roost.cli.render.output import age, json_flag, report, say
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.core.views import Status
from roost.home import launch, prestart
from roost.home.layout import Home

_NOT_RUNNING = {"pid": None, "socket": None, "version": None}


def _describe(status: Status) -> None:
    say(
        f"running as pid {status.pid} for {age(status.started_at)}, version {status.version}, on {status.socket}\n"
        f"{status.running} of at most {status.max_running} turns running, {status.workers} workers awake"
    )
    if status.url:
        say(f"listening on {status.url}")
    if status.web_url:
        say(f"the dashboard is at {status.web_url}")
    output.warn(status.warnings)
    if status.version != __version__:
        output.remark(f"this command is version {__version__}; `roost restart` brings the supervisor up to date")


@click.command()
@json_flag
def up(as_json: bool) -> None:
    """Start the supervisor, and hand it the keys in this environment."""
    report(Fleet().up(), as_json, _describe)


@click.command()
@json_flag
def down(as_json: bool) -> None:
    """Stop the supervisor and all workers.

    Open messages are kept, and go on when it next starts.
    """
    stopped = Fleet().down()
    report(stopped or _NOT_RUNNING, as_json, lambda _: say(f"stopped pid {stopped.pid}" if stopped else "not running"))


@click.command()
@json_flag
def restart(as_json: bool) -> None:
    """Replace the supervisor, keeping its keys and workers."""
    report(Fleet().restart(), as_json, _describe)


@click.command()
@json_flag
def status(as_json: bool) -> int:
    """Say whether the supervisor is running; exit with 1 if not."""
    found = Fleet().status()
    report(found or _NOT_RUNNING, as_json, lambda _: _describe(found) if found else say("not running"))
    return output.OK if found else output.NOT_OK


@click.command()
@click.option(
    "--listen", metavar="[HOST:]PORT", help="Serve the API on TCP too, to those with a token. Default host: loopback."
)
@click.option("--tls-cert", type=click.Path(readable=False), help="A certificate in PEM form, for HTTPS.")
@click.option("--tls-key", type=click.Path(readable=False), help="Its private key.")
def serve(listen: str | None, **files: str | None) -> None:
    """Run the supervisor in the foreground.

    Ctrl-C or SIGTERM ends it and leaves workers running, for the next one to take over. The flags are laid over [api]
    in the config, and last through `roost restart`.
    """
    from roost.home.files import load_config

    home = Home.of(os.environ)
    flags = {name: os.path.abspath(os.path.expanduser(path)) for name, path in files.items() if path}
    if listen is not None:
        flags["listen"] = listen
    api = msgspec.structs.replace(load_config(home).api, **flags)
    api.check()
    if flags and api.listen is None:
        raise RoostError("invalid_input", "TLS needs a port to serve on; add --listen")
    home.prepare()
    while (lock := launch.try_lock(home)) is None:
        if running := Fleet(home.path, environ={}).status():
            raise RoostError("conflict", f"a supervisor is already running as pid {running.pid}; `roost down` stops it")
        time.sleep(0.05)  # another supervisor is just starting or stopping
    os.set_inheritable(lock, True)
    command = [*prestart.command(home), str(lock), msgspec.json.encode(flags).decode()]
    os.execve(command[0], command, prestart.ALLOCATOR | dict(os.environ))


@click.command()
@click.option(
    "--model",
    is_flag=False,
    flag_value="",
    metavar="[PROVIDER:MODEL]",
    help="Instead, make one small real call to this model, or to the default. It is billed.",
)
@json_flag
def doctor(model: str | None, as_json: bool) -> int:
    """Check the installation, home, config, database and model choice.

    Without --model it starts no supervisor, and contacts only a container engine or cluster that the config names.
    """
    if model is None:
        from roost.doctor import examine

        findings = examine(os.environ, lambda: Fleet().status(), lambda: Fleet().whoami())
    else:
        findings = Fleet().check_model(model or None)
    report(findings, as_json, lambda _: output.table(None, [(f.status, f.check, f.detail) for f in findings]))
    return output.NOT_OK if any(finding.status == "problem" for finding in findings) else output.OK
