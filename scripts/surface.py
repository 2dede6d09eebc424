"""Records additions to what users may rely on: `.venv/bin/python -m scripts.surface`.

Each line is one promise. Whatever is optional has a line of its own, so that adding it changes no other.
"""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

import roost
import roost.testing
from roost.api import routes  # noqa: F401 (they register themselves)
from roost.api.openapi import document
from roost.core.errors import HTTP_STATUS
from roost.core.spec import CHOICES, Spec
from scripts.product import SPEC_FLAGS, commands, config_tables, own_flags, takes_spec

PINNED = Path(__file__).resolve().parent.parent / "tests/surface.txt"


def pinned() -> set[str]:
    return set(PINNED.read_text().splitlines())


def present() -> set[str]:
    return {*_python(), *_commands(), *_http(), *_config()}


def _python() -> Iterator[str]:
    for module in (roost, roost.testing):
        for name in module.__all__:
            path, value = f"python {module.__name__}.{name}", getattr(module, name)
            yield from _class(path, value) if inspect.isclass(value) else _signature(path, value)


def _class(path: str, cls: type) -> Iterator[str]:
    yield path
    yield from (f"{path} is a {base.__name__}" for base in cls.__mro__[1:] if base in (ValueError, roost.RoostError))
    ours = [base for base in cls.__mro__ if base.__module__.startswith("roost.")]
    is_made_by_users = issubclass(cls, msgspec.Struct | tuple) and cls.__module__.startswith("roost.testing")
    if is_made_by_users or any("__init__" in vars(base) for base in ours):
        yield from _signature(path, cls)
    for name in {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}:
        if not name.startswith("_") or name in ("__enter__", "__aenter__"):
            member = getattr(cls, name, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield from _signature(f"{path}.{name}", member) if is_method else [f"{path}.{name}"]


def _signature(path: str, function: object) -> Iterator[str]:
    required = []
    for place, parameter in enumerate(
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ):
        bare = parameter.replace(annotation=parameter.empty)
        if parameter.default is parameter.empty:
            required.append(str(bare))
        else:
            yield f"{path} takes {bare}" + f" in place {place + 1}" * (parameter.kind != parameter.KEYWORD_ONLY)
    yield f"{path}({', '.join(required)})" + " is async" * inspect.iscoroutinefunction(function)


def _commands() -> Iterator[str]:
    for context in commands():
        command, path = context.command, f"command {context.command_path}"
        yield path
        arguments = (each for each in command.params if isinstance(each, click.Argument))
        for place, argument in enumerate(arguments, 1):
            yield f"{path} takes {argument.make_metavar(context)} in place {place}"
        yield from [f"{path} SPEC"] * takes_spec(command)
        for flag in own_flags(command):
            yield from _flag(path, flag)
    for flag in SPEC_FLAGS:
        yield from _flag("command SPEC", flag)


def _flag(path: str, flag: click.Option) -> Iterator[str]:
    values = [""] if flag.is_flag else [f" {choice}" for choice in getattr(flag.type, "choices", ["VALUE"])]
    marks = "..." * flag.multiple + " is required" * flag.required
    return (f"{path} {name}{value}{marks}" for name in (*flag.opts, *flag.secondary_opts) for value in values)


def _http() -> Iterator[str]:
    for path, operations in document()["paths"].items():
        for method, operation in operations.items():
            yield from _route(f"route {method.upper()} {path}", operation)
    for name, schema in document()["components"]["schemas"].items():
        yield from (f"json {name}.{field}" for field in schema.get("properties", ()))
    yield from (f"error {code} {status}" for code, status in HTTP_STATUS.items())


def _route(route: str, operation: dict) -> Iterator[str]:
    status, answer = next(iter(operation["responses"].items()))
    given = answer.get("content", {}).get("application/json", {}).get("schema", {})
    shape = given.get("items", given).get("$ref", "").rpartition("/")[2] + "[]" * ("items" in given)
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    yield f"{route}({', '.join(body.get('required', ()))}) gives {status} {shape}".strip()
    yield from (f"{route} admits {scope}" for scope in operation.get("x-scopes", ["anyone"]) if scope != "full")
    yield from (f"{route} {each['in']} {each['name']}" for each in operation["parameters"] if each["in"] != "path")
    fields = set(body.get("properties", ()))
    if fields >= set(Spec.__struct_fields__):
        fields = {*fields.difference(Spec.__struct_fields__), "SPEC"}
    yield from (f"{route} body {field}" for field in fields)


def _config() -> Iterator[str]:
    yield from (f"spec {name} = {value!r}" for name, value in msgspec.structs.asdict(Spec()).items())
    yield from (f"spec {name} may be {choice}" for name, choices in CHOICES.items() for choice in choices)
    for heading, keys in config_tables().items():
        for key in keys:
            default = "" if key.field.required else f" = {key.default!r}"
            yield f"config {heading} {key.field.name}{default}".replace("  ", " ")


if __name__ == "__main__":
    if lost := pinned() - present():
        sys.exit("\n".join(["Users rely on these, so bring them back:", *sorted(lost)]))
    PINNED.write_text("".join(f"{line}\n" for line in sorted(present())))
