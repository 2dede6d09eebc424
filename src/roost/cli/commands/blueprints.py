"""The `roost blueprint` commands: new, check, add, trust, ls, show, params and rm."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from roost.cli.commands import completion
from roost.cli.commands.consent import ask_for_consent, show_asks
from roost.cli.render.output import json_flag, remark, report, say, table, warn
from roost.client.blocking import Fleet
from roost.core.blueprints import MANIFEST, BlueprintInfo, Param
from roost.core.errors import RoostError
from roost.core.public_id import LATEST, PublicId
from roost.home.layout import file_error

_MANIFEST_HEADER = """\
id = "{id}"
description = "Say here what it is for."
components = []    # other blueprints, such as "acme/search:1.2.0"
requirements = []  # Python packages, such as "httpx>=0.27"

"""
_BUILTIN = {
    MANIFEST: """\
[spec]  # the fields of `roost create --help`
system_prompt_file = "PROMPT.md"
tool_files = ["tools.py"]
allow = ["count_words"]
max_steps = "{{steps}}"

[params]  # {{KEY}} in the spec and the prompt; --param KEY=VALUE overrides one
audience = { default = "a busy colleague", description = "Who reads its replies." }
steps = { type = "int", default = 50, description = "Model calls per message." }
""",
    "PROMPT.md": "You are a careful writer. Your reader is {{audience}}, so put the answer first.\n",
    "tools.py": '''\
import roost


@roost.tool
def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())
''',
}
_PYTHON = {
    MANIFEST: """\
[spec]  # the fields of `roost create --help`
kind = "python"
program = "agent.py:Greeter"

[params]  # --param KEY=VALUE overrides one
greeting = { default = "Hello", description = "How it begins a reply." }
""",
    "agent.py": """\
import roost


class Greeter(roost.Agent):
    def handle(self, message):
        return f"{self.params['greeting']}, {message.text}"
""",
}


def _search_flags(command: Callable[..., None]) -> Callable[..., None]:
    for flag in (
        json_flag,
        click.option("--remote", is_flag=True, help="Search only the registries in git."),
        click.option(
            "--local", is_flag=True, help="Search only the registries that are folders. Default: those first."
        ),
        click.option("--registry", "registries", multiple=True, metavar="FOLDER|URL", help="Before the config's."),
    ):
        command = flag(command)
    return command


@click.group(invoke_without_command=True)
@json_flag
@click.pass_context
def blueprint(context: click.Context, as_json: bool) -> None:
    """Write, add and list versioned templates for agents.

    `roost run TASK --blueprint ID --param KEY=VALUE` uses one, as do `create` and `spawn`.
    """
    if not context.invoked_subcommand:
        context.invoke(list_blueprints, as_json=as_json)


@blueprint.command()
@click.argument("text", metavar="ID")
@click.argument("folder", required=False, type=click.Path(readable=False))
@click.option("--python", is_flag=True, help="For an agent that is a Python class.")
@json_flag
def new(text: str, folder: str | None, python: bool, as_json: bool) -> None:
    """Write a blueprint to start from, as in `new acme/writer`. FOLDER is by default its name."""
    wanted = PublicId.from_str(text)
    public_id = PublicId(wanted.author, wanted.name, "0.1.0") if wanted.version == LATEST else wanted
    place = Path(os.path.abspath(os.path.expanduser(folder or wanted.name)))
    files = _PYTHON if python else _BUILTIN
    for name in files:
        if os.path.lexists(place / name) or place.is_file():
            raise RoostError("conflict", f"{place if place.is_file() else place / name} exists; name another folder")
    try:
        place.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            header = _MANIFEST_HEADER.format(id=public_id) if name == MANIFEST else ""
            (place / name).write_text(header + content, "utf-8")
    except OSError as error:
        raise file_error(error, f"write in {place}", "name another folder") from None
    report({"id": str(public_id), "path": str(place)}, as_json, lambda _: say(f"wrote {public_id} in {place}"))
    remark("edit it, then give its folder to `roost blueprint add`")


@blueprint.command()
@click.argument("source", metavar="[FOLDER|URL|ID]", default=".")
@_search_flags
def check(source: str, as_json: bool, **search: Any) -> None:
    """Check a blueprint and its components, without running or storing them."""
    show_asks(checked := Fleet().check_blueprint(source, **search))
    report(checked, as_json, lambda info: say(f"{info.id} passes the check"))


@blueprint.command()
@click.argument("source", metavar="FOLDER|URL|ID")
@click.option("--restore", is_flag=True, help="Bring back one that was removed with --keep-files.")
@_search_flags
def add(source: str, as_json: bool, **search: Any) -> None:
    """Fetch, check and store a blueprint with its components. URL#TAG names a tag or a branch."""
    fleet = Fleet()
    show_asks(added := fleet.add_blueprint(source, **search))
    if added.needs_consent:
        added = ask_for_consent(fleet, added)
    if added.needs_consent:
        warn([f"it is not your own, so it gets that only once you run `roost blueprint trust {added.id}`"])
    report(added, as_json, lambda info: say(info.id))


@blueprint.command()
@click.argument("text", metavar="ID", shell_complete=completion.blueprints)
@json_flag
def trust(text: str, as_json: bool) -> None:
    """Consent to the approvals and secrets that a blueprint from git or a snapshot asks for."""
    show_asks(trusted := Fleet().trust_blueprint(text))
    report(trusted, as_json, lambda info: say(f"trusted {info.id}"))


@blueprint.command("ls")
@json_flag
def list_blueprints(as_json: bool) -> None:
    """List blueprints."""
    found = Fleet().blueprints()
    rows = [(info.id, _status(info), len(info.agents) or "-", info.description) for info in found]
    report(found, as_json, lambda _: table(("ID", "STATUS", "AGENTS", "DESCRIPTION"), rows, fit=True))
    warn([info.problem for info in found if info.problem])


def _status(info: BlueprintInfo) -> str:
    if info.problem:
        return "problem"
    if info.shipped:
        return "shipped"
    return "added" if info.added else "component"


@blueprint.command()
@click.argument("text", metavar="ID", shell_complete=completion.blueprints)
@json_flag
def show(text: str, as_json: bool) -> None:
    """Describe a blueprint, with its params and their defaults."""
    report(Fleet().blueprint(text), as_json, _describe)


def _describe(info: BlueprintInfo) -> None:
    rows = {
        "id": f"{info.id} ({_status(info)})",
        "description": info.description,
        "problem": info.problem,
        "asks for": str(info.asks),
        "trusted": None if info.trusted or info.problem else f"no; `roost blueprint trust {info.id}` consents",
        "digest": info.digest,
        "path": info.path,
        "components": ", ".join(info.components),
        "requirements": ", ".join(info.requirements),
        "used by": ", ".join(info.used_by),
        "agents": ", ".join(info.agents),
    }
    spec = [(field, value if isinstance(value, str) else _json(value)) for field, value in info.spec.items()]
    table(None, [*((label, value) for label, value in rows.items() if value), *spec])
    if info.params:
        say("")
        table(("PARAM", "TYPE", "DEFAULT", "MEANING"), [(*_cells(param), param.description) for param in info.params])


@blueprint.command()
@click.argument("name", metavar="AGENT", shell_complete=completion.agents)
@json_flag
def params(name: str, as_json: bool) -> None:
    """List an agent's params. `roost set AGENT --param KEY=VALUE` changes one."""
    fleet = Fleet()
    found = fleet.overridables(fleet.agent(name, prefix=True).name)
    rows = [(*_cells(param), _json(param.value), param.description) for param in found]
    header = "PARAM", "TYPE", "DEFAULT", "VALUE", "MEANING"
    report(found, as_json, lambda _: table(header, rows, fit=True) if rows else remark("it has no params"))


def _cells(param: Param) -> tuple[str, str, str]:
    kind = "|".join(map(str, param.choices or [param.type]))
    return param.key, kind, "required" if param.required else _json(param.default)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


@blueprint.command()
@click.argument("text", metavar="ID", shell_complete=completion.blueprints)
@click.option("--keep-files", is_flag=True, help="So that `add --restore` can bring it back.")
@json_flag
def rm(text: str, keep_files: bool, as_json: bool) -> None:
    """Remove a blueprint that has no agents. The folder that it came from is not touched."""
    removed = Fleet().remove_blueprint(text, keep_files=keep_files)
    still_used = f"; it stays as a component of {', '.join(removed.used_by)}" if removed.used_by else ""
    report(removed, as_json, lambda _: say(f"removed {removed.id}{still_used}"))
