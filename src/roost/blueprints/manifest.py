"""Reads blueprint.toml, and the prompt and MCP config that it names. These functions block."""

import os
from typing import Any

import msgspec

from roost.blueprints.params import DeclaredParam, declare
from roost.blueprints.placeholders import names_in
from roost.config.mcp import server_entries
from roost.config.toml_file import parse_toml
from roost.core import kinds
from roost.core.blueprints import MANIFEST, manifest_in
from roost.core.errors import RoostError
from roost.core.parsing import check_keys, parse
from roost.core.policy import SetBy
from roost.core.public_id import LATEST, PublicId
from roost.core.spec import POLICIES, Spec, fields_set_by, fields_where, is_inline
from roost.home.files import misnamed, read_text

FILE_LISTS = tuple(name for name in fields_where(in_snapshot="files") if getattr(Spec(), name) == ())


class _ManifestFile(msgspec.Struct):
    """The contents of blueprint.toml."""

    id: str
    description: str | None = None
    components: list[str] = []
    requirements: list[str] = []
    spec: dict[str, Any] = {}
    params: dict[str, Any] = {}


class Blueprint(msgspec.Struct, frozen=True, kw_only=True):
    """One parsed blueprint, without its components."""

    id: PublicId
    digest: str
    folder: str
    description: str | None
    components: tuple[PublicId, ...]
    requirements: tuple[str, ...]
    params: dict[str, DeclaredParam]
    spec: dict[str, Any]  # as it was written
    template: dict[str, Any]  # the same, with its prompt and MCP servers read in, and its paths checked

    @property
    def kind(self) -> str:
        return str(self.spec.get("kind", kinds.DEFAULT))

    @property
    def kind_traits(self) -> kinds.Kind:
        return kinds.traits_of(self.kind)


def read_blueprint(folder: str, digest: str) -> Blueprint:
    try:
        table = parse_toml(read_text(manifest_in(folder) or f"{folder}/{MANIFEST}"))
    except ValueError as error:
        raise RoostError("invalid_input", f"{MANIFEST}: {error}") from None
    if misplaced := (table.keys() & Spec.__struct_fields__) - {*_ManifestFile.__struct_fields__}:
        raise RoostError("invalid_input", f"{min(misplaced)} belongs under [spec]; move it there")
    written = parse(table, _ManifestFile)
    if misplaced := written.spec.keys() & {"id", "components", "requirements"}:
        key = min(misplaced)
        raise RoostError("invalid_input", f"{key} is under [spec]; move it to the top, before the first table")
    return Blueprint(
        id=_exact_id(written.id),
        digest=digest,
        folder=folder,
        description=written.description,
        components=tuple(dict.fromkeys(map(_exact_id, written.components))),
        requirements=tuple(_requirement(folder, line.strip()) for line in written.requirements),
        params={key: declare(key, value) for key, value in written.params.items()},
        spec=written.spec,
        template=_template(folder, written.spec),
    )


def path_inside(folder: str, field: str, path: Any) -> str:
    """Returns the normalised path of a file in the blueprint, and raises if it is outside or missing."""
    if not isinstance(path, str) or not path.isprintable() or names_in(path):
        raise RoostError("invalid_input", f"{field}: give the path of a file in the blueprint, with no param in it")
    normalised = os.path.normpath(path.replace("\\", "/"))
    if normalised.startswith(("/", "~")) or normalised.partition("/")[0] == "..":
        raise RoostError("invalid_input", f"{field}: {path[:200]} is outside the blueprint; copy it in")
    if not (path and os.path.exists(f"{folder}/{normalised}")):
        fix = next(misnamed(f"{folder}/{normalised}"), "add it, or mend the name")
        raise RoostError("invalid_input", f"{field}: the blueprint has no {path[:200]!r}; {fix}")
    return normalised


def is_wheel(requirement: str) -> bool:
    """Whether a requirement is a wheel inside the blueprint, rather than a name or a URL."""
    return requirement.endswith(".whl") and "://" not in requirement


def _exact_id(text: str) -> PublicId:
    if (found := PublicId.from_str(text)).version == LATEST:
        raise RoostError("invalid_input", f"{text} needs an exact version, as in {found.package}:1.0.0")
    return found


def _requirement(folder: str, line: str) -> str:
    return path_inside(folder, "requirements", line) if is_wheel(line) else line


def _template(folder: str, spec: dict[str, Any]) -> dict[str, Any]:
    if forbidden := (spec.keys() & POLICIES).difference(fields_set_by(SetBy.BLUEPRINT)):
        field = min(forbidden)
        fix = "make it a table of its own, [params]" if field == "params" else "it is for whoever creates an agent"
        raise RoostError("invalid_input", f"{field} cannot be under [spec]; {fix}")
    check_keys(spec, fields_set_by(SetBy.BLUEPRINT))
    template = dict(spec)
    if not isinstance(kind := spec.get("kind", ""), str) or names_in(kind):
        raise RoostError("invalid_input", "kind: give it as plain text, with no param in it")
    for field in spec.keys() & FILE_LISTS:
        paths = spec[field] if isinstance(spec[field], list) else [spec[field]]
        template[field] = [path_inside(folder, field, path) for path in paths]
    if "system_prompt_file" in spec:
        template["system_prompt"] = _read_file(folder, "system_prompt_file", template.pop("system_prompt_file")).strip()
    if not isinstance(template.get("system_prompt", ""), str):
        raise RoostError("invalid_input", "system_prompt: give it as text")
    if "mcp_config" in spec:
        config = spec["mcp_config"]
        if not (isinstance(config, dict) or (isinstance(config, str) and is_inline(config))):
            config = _read_file(folder, "mcp_config", config)
        try:
            template["mcp_config"] = server_entries(config)
        except ValueError as error:
            raise RoostError("invalid_input", f"mcp_config: {error}") from None
    return template


def _read_file(folder: str, field: str, path: Any) -> str:
    try:
        return read_text(f"{folder}/{path_inside(folder, field, path)}")
    except ValueError as error:
        raise RoostError("invalid_input", f"{field}: {path}: {error}") from None
