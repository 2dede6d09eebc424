"""The rights that a blueprint asks for, and which of them need consent if the blueprint is untrusted."""

import contextlib
from collections.abc import Mapping
from fnmatch import filter as matching
from typing import Any

import msgspec

from roost.blueprints.bundle import Bundle
from roost.config.mcp_variables import variables_in
from roost.core import runtimes
from roost.core.blueprints import Asks
from roost.core.errors import RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.core.tools import TOOLS


def asked_by(bundle: Bundle) -> Asks:
    """Returns the rights that a blueprint asks for, with default params. A required param stays as `{{KEY}}`."""
    params = bundle.declared.items()
    with contextlib.suppress(RoostError):
        return _rights_in(
            bundle.render({key: f"{{{{{key}}}}}" if p.default is None else p.default for key, p in params})
        )
    return _rights_in(bundle.root.template)


def granted(spec: Spec, rendered: tuple[str, ...]) -> Asks:
    """Returns the rights that an agent has from its blueprint, and not from a person."""
    return _rights_in({name: getattr(spec, name) for name in rendered})


def needing_consent(asks: Asks, had: Spec) -> Asks:
    """Returns the rights that go beyond `had`. Allowing a blueprint's own tools adds none: they are its code."""
    current = _rights_in({"mcp_config": had.mcp_config})
    allow = [] if had.approval == "auto" else [pattern for pattern in asks.allow if pattern not in had.allow]
    return Asks(
        approval=asks.approval if asks.approval not in ("ask", "readonly") and had.approval != "auto" else None,
        allow=[pattern for pattern in allow if "{{" in pattern or matching(TOOLS, pattern.partition("(")[0])],
        secrets=[name for name in asks.secrets if name not in had.secrets],
        variables=[name for name in asks.variables if name not in (*current.variables, *had.secrets)],
        runtime=asks.runtime if had.isolated and not runtimes.traits_of(asks.runtime).isolated else None,
        copy=[pattern for pattern in asks.copy if pattern not in had.copy],
        aws_profile=asks.aws_profile if asks.aws_profile != had.aws_profile else None,
        network=asks.network and had.network is False,
        open_to_mcp=asks.open_to_mcp and not had.open_to_mcp,
    )


def first_use_notice(resolved: ResolvedSpec) -> list[str]:
    pinned = resolved.blueprint
    asks = granted(resolved.spec, pinned.rendered) if pinned else None
    return [f"this is the first use of {pinned.id}, which gives it {asks}"] if pinned and asks else []


def _rights_in(fields: Mapping[str, Any]) -> Asks:
    def texts(name: str) -> list[str]:
        value = fields.get(name) or ()
        return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]

    return Asks(
        approval=next(iter(texts("approval")), None),
        allow=texts("allow"),
        runtime=next(iter(texts("runtime")), None),
        secrets=texts("secrets"),
        variables=sorted(variables_in([msgspec.json.encode(fields.get("mcp_config")).decode()])),
        copy=texts("copy"),
        aws_profile=next(iter(texts("aws_profile")), None),
        network=bool(fields.get("network")),
        team=bool(fields.get("team")),
        open_to_mcp=bool(fields.get("open_to_mcp")),
    )
