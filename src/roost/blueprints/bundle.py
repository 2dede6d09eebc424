"""A blueprint together with its components, and the spec fields that they produce."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from roost.blueprints import params as typed
from roost.blueprints.manifest import FILE_LISTS, Blueprint, is_wheel
from roost.blueprints.params import DeclaredParam
from roost.blueprints.placeholders import fill
from roost.core import kinds
from roost.core.blueprints import BlueprintInfo, Param
from roost.core.errors import RoostError, suggest


class Bundle(NamedTuple):
    """A blueprint and all the components that it needs."""

    root: Blueprint
    components: tuple[Blueprint, ...]  # direct and indirect, each after its own components

    @property
    def members(self) -> tuple[Blueprint, ...]:
        return self.root, *self.components

    @property
    def requirements(self) -> tuple[str, ...]:
        lines = ((member.folder, line) for member in self.members for line in member.requirements)
        return tuple(sorted({f"{folder}/{line}" if is_wheel(line) else line for folder, line in lines}))

    @property
    def declared(self) -> dict[str, DeclaredParam]:
        return {key: member.params[name] for key, member, name in self._keys()}

    def of(self, member: Blueprint) -> "Bundle":
        """Returns the bundle of one member: that member and the components that it needs."""
        by_id = {each.id: each for each in self.components}
        needed: dict[str, Blueprint] = {}

        def visit(blueprint: Blueprint) -> None:
            for component in map(by_id.__getitem__, blueprint.components):
                if component.digest not in needed:
                    visit(component)
                    needed[component.digest] = component

        visit(member)
        return Bundle(member, tuple(needed.values()))

    def check_keys(self, keys: Iterable[str]) -> None:
        """Raises if a key is not a declared param."""
        declared = self.declared
        if unknown := keys - declared.keys():
            key = min(unknown)
            of_components = [known for known in declared if known.endswith(f".{key}")]
            advice = suggest(key, declared, f"it has {', '.join(declared) or 'none'}")
            advice = f"did you mean {of_components[0]!r}?" if of_components else advice
            raise RoostError("invalid_input", f"{self.root.id} has no param {key[:200]!r}; {advice}")

    def accept(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Validates the overrides, and converts each to its param's type."""
        self.check_keys(overrides.keys())
        declared = self.declared
        return {key: declared[key].accept(key, value) for key, value in overrides.items()}

    def values(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the value of every param, and raises if a required one has none."""
        values = {key: overrides.get(key, declared.default) for key, declared in self.declared.items()}
        if missing := [key for key, value in values.items() if value is None]:
            fix = f"give --param {missing[0]}=VALUE"
            raise RoostError("invalid_input", f"{self.root.id} needs a value for {', '.join(missing)}; {fix}")
        typed.check_size(values)
        return values

    def own_values(self, member: Blueprint, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns one member's params, under the names that it declares."""
        return {name: values[key] for key, owner, name in self._keys() if owner is member}

    def render(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the spec fields.

        Components come first in the prompt, and lose a clash of tools, skills or servers.
        """
        fields: dict[str, Any] = {"description": self.root.description} if self.root.description else {}
        components = () if self.root.kind_traits.runs_in_worker else self.components
        for member in (*components, self.root):
            known = {**values, **self.own_values(member, values), typed.OWN_FOLDER: member.folder}
            for field, written in member.template.items():
                if field in FILE_LISTS:
                    paths = (os.path.normpath(f"{member.folder}/{path}") for path in written)
                    fields[field] = [*fields.get(field, ()), *paths]
                elif field == "mcp_config":
                    servers = fields.get(field, {}).get("mcpServers", {}) | fill(field, written, known)
                    fields[field] = {"mcpServers": servers}
                elif field == "system_prompt":
                    fields[field] = f"{fields.get(field) or ''}\n\n{fill(field, written, known)}".strip() or None
                    fields["system_prompt_file"] = None
                elif member is self.root and (value := fill(field, written, known)) is not None:
                    fields[field] = value
        return {"kind": kinds.DEFAULT, "program": None, **fields}

    def params(self, overrides: Mapping[str, Any]) -> list[Param]:
        return [
            Param(
                key=key,
                name=name,
                component=None if member is self.root else member.id.package,
                type=(declared := member.params[name]).type,
                default=declared.default,
                required=declared.default is None,
                description=declared.description,
                choices=declared.choices,
                value=overrides.get(key, declared.default),
                overridden=key in overrides,
            )
            for key, member, name in self._keys()
        ]

    def info(self) -> BlueprintInfo:
        return BlueprintInfo(
            id=str(self.root.id),
            digest=self.root.digest,
            path=self.root.folder,
            description=self.root.description,
            kind=self.root.kind,
            params=self.params({}),
            components=[str(component.id) for component in self.components],
            requirements=sorted({line for member in self.members for line in member.requirements}),
            spec=self.root.spec,
        )

    def _keys(self) -> Iterator[tuple[str, Blueprint, str]]:
        """Yields each param's key in the bundle, the member that declares it, and its name in that member."""
        for member in self.members:
            for name in member.params:
                yield name if member is self.root else f"{member.id.package}.{name}", member, name
