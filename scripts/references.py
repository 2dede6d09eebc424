"""Writes the command and config references from the code: `.venv/bin/python -m scripts.references`."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import get_args

import click
import msgspec

from roost.cli import SECTIONS
from roost.core.policy import SetBy
from roost.core.spec import POLICIES, Spec, fields_set_by, fields_where
from scripts.product import SPEC_FLAGS, Key, commands, config_tables, own_flags, takes_spec

_NO_DEFAULT = [name for name in POLICIES if name not in fields_set_by(SetBy.CONFIG)]
DOCS = Path(__file__).resolve().parent.parent / "docs"

_NOTICE = "<!-- Written from the code by `.venv/bin/python -m scripts.references`. Edit the code, and run that. -->"
# The pages that say more, with the commands, spec fields and tables that they are about.
_GUIDES = {
    "../guides/builtin-agent.md#memory": "data_dir memory_window context_window",
    "../guides/builtin-agent.md#schedules": "cron",
    "../guides/builtin-agent.md#skills": "skills",
    "../guides/tasks.md#checks": "check check_retries check_timeout",
    "../guides/backlog.md#merge": "merge",
    "../guides/backlog.md#review": "review diff",
    "../guides/backlog.md#set-the-repository-up": "init trust",
    "../guides/backlog.md#write-the-backlog": "apply",
    "../guides/pull-requests.md": "pr",
    "../guides/tasks.md#the-preflight": "preflight",
    "../guides/tasks.md#groups-and-order": "group [groups.NAME]",
    "../guides/costs.md": "cost budget_usd",
    "../guides/tasks.md#restarts": "restart_policy restart_delay max_restarts",
    "../guides/tasks.md#worktrees": "spawn worktree base branch copy setup",
    "../guides/blueprints.md": "blueprint params",
    "../guides/coding-clis.md": "attach screen keys report kind program",
    "../install.md#after-a-reboot": "service",
    "../guides/builtin-agent.md#chat": "chat",
    "../guides/models.md#bedrock": "aws_profile aws_region",
    "../guides/models.md": "model",
    "../guides/models.md#your-own-server-or-gateway": "[providers.NAME]",
    "../guides/costs.md#prices": "[prices.NAME]",
    "../guides/extensions.md": "tool_files mcp_config",
    "../guides/isolation.md": "runtime network mounts",
    "../guides/isolation.md#docker": "memory_limit cpus max_processes [docker]",
    "../guides/secrets.md": "secret secrets",
    "../guides/snapshots.md": "snapshot restore",
    "../guides/kubernetes.md#settings": "[kubernetes]",
    "../guides/kubernetes.md#the-image": "image",
    "../guides/mcp-server.md": "mcp team open_to_mcp",
    "../guides/remote-access.md": "serve token [api]",
    "../guides/notifications.md": "notify [notify.NAME] [channels.NAME]",
    "../guides/retention.md": "prune [retention]",
    "../guides/tools.md": "tools",
    "../guides/tools.md#approvals": "requests approve approval allow",
    "../guides/tools.md#the-web": "[web]",
    "../guides/voice.md": "[transcription]",
    "../guides/top.md": "top",
    "../guides/web.md": "web",
}
_GUIDE_FOR = {subject: page for page, subjects in _GUIDES.items() for subject in subjects.split()}


def pages() -> dict[Path, str]:
    blocks = {"commands.md": _command_reference(), "config.md": _config_reference()}
    return {
        DOCS / "reference" / name: "\n\n".join([_NOTICE, *filter(None, each)]) + "\n" for name, each in blocks.items()
    }


def _command_reference() -> Iterator[str]:
    yield "# Command reference"
    yield (
        "This page has the same text as `--help`. `[SPEC]` stands for [the flags of the spec](config.md#the-spec). "
        "[Exit codes, states and conventions](cli.md) covers what all commands have in common."
    )
    sections = {title: [name for names in modules.values() for name in names] for title, modules in SECTIONS.items()}
    links = ((title, ", ".join(f"[{name}](#roost-{name})" for name in names)) for title, names in sections.items())
    yield _table(("To", "Commands"), links)
    _, *contexts = commands()
    for context in contexts:
        yield from _command(context)


def _command(context: click.Context) -> Iterator[str]:
    command, path = context.command, context.command_path
    yield f"{'#' * len(path.split())} {path}"
    flags = own_flags(command)
    has_json = any("--json" in flag.opts for flag in flags)
    words = [path, *command.collect_usage_pieces(context)[1:], *["[SPEC]"] * takes_spec(command)]
    first, *rest = inspect.cleandoc(command.help or "").split("\n\n")
    yield f"`{' '.join(words + ['[--json]'] * has_json)}`"
    yield first + _see(path.removeprefix("roost "))
    yield from (f"```text{text[1:]}\n```" if text.startswith("\b") else text for text in rest)
    records = (flag.get_help_record(context) for flag in flags if "--json" not in flag.opts)
    yield _table(("Flag", "Meaning"), ((f"`{name}`", re.sub(r"\s+", " ", text)) for name, text in records))


def _config_reference() -> Iterator[str]:
    yield "# Config reference"
    yield (
        "This page lists every field of the spec and every key of `config.toml`. "
        "[The home and its files](configuration.md) has an example. "
        "Write a duration as a number of seconds, or like `90s`, `10m`, `2h`, `1d` or `1w`."
    )
    yield "## The spec"
    yield (
        "A field has the same name in `config.toml`, JSON and Python. At the top of `config.toml`, any field except "
        f"{', '.join(f'`{name}`' for name in _NO_DEFAULT)} sets a default for new agents. Fields marked † apply "
        "only to the built-in agent. You can repeat the flag of a list or a table."
    )
    yield _table(("Field", "Flag", "Default", "Meaning"), map(_spec_row, msgspec.structs.fields(Spec)))
    yield "`--terminal PROGRAM`, `--acp PROGRAM` and `--python CLASS` each set `kind` and `program`."
    for heading, keys in config_tables().items():
        yield f"## `{heading}`" if heading else "## The top of config.toml"
        yield _see(heading).strip()
        yield _table(("Key", "Default", "Meaning"), map(_key_row, keys))


def _spec_row(field: msgspec.structs.FieldInfo) -> tuple[str, ...]:
    (flag,) = (flag for flag in SPEC_FLAGS if flag.name == field.name)
    usage, _ = flag.get_help_record(click.Context(click.Command("roost")))
    name = f"[`{field.name}`]({page})" if (page := _GUIDE_FOR.get(field.name)) else f"`{field.name}`"
    meaning = get_args(field.type)[-2].description  # the last is its policy
    return name + " †" * (field.name in fields_where(needs="builtin")), f"`{usage}`", _value(field.default), meaning


def _key_row(key: Key) -> tuple[str, ...]:
    if not key.meaning:
        raise SystemExit(f"The config key {key.field.name} needs a comment at the end of its line, for the reference.")
    return f"`{key.field.name}`", _value(key.default), f"{key.meaning[0].upper()}{key.meaning[1:]}."


def _value(value: object) -> str:
    if value is msgspec.NODEFAULT or value in (None, "", (), {}):
        return ""
    return f"`{json.dumps(value).removesuffix('.0')}`"


def _see(subject: str) -> str:
    return f" See [the guide]({page})." if (page := _GUIDE_FOR.get(subject)) else ""


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|").replace("<", "&lt;") for cell in row) for row in rows]
    return "\n".join(f"| {line} |" for line in (" | ".join(head), " | ".join("---" for _ in head), *lines)) * bool(
        lines
    )


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
