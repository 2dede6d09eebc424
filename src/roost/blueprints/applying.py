"""From the fields that a person gave to those that an agent gets: the config's, then its blueprint's, then theirs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from roost.blueprints import params as typed
from roost.blueprints.bundle import Bundle
from roost.core import kinds
from roost.core.errors import RoostError
from roost.core.pinned import Pinned
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec, change, unenforced_limits

_OWN = ("blueprint", "params")
_DERIVED = ("kind", "model", "dir")  # every agent has these, whether or not a person set them

_THE_PARENTS = ("group", "image", "open_to_mcp")  # even where a parent has none, its child's blueprint has no say


class Applied(NamedTuple):
    fields: dict[str, Any]  # for a changed agent, only those that change
    pinned: Pinned | None


def apply(bundle: Bundle | None, old: ResolvedSpec | None, fields: Mapping[str, Any], defaults: Spec) -> Applied:
    """`bundle` is what the agent is to have from now on."""
    before = old.blueprint if old else None
    overrides = typed.merged(old.spec.params if old and (bundle or not before) else {}, fields.get("params", {}))
    stated = {name: value for name, value in fields.items() if name not in _OWN}
    given = _given(old, stated, defaults)
    undone = {name: getattr(defaults, name) for name in (before.rendered if before else ()) if name not in given}
    if not bundle:
        kind = stated.get("kind") or (old.spec if old else defaults).kind
        if "program" in undone and kinds.traits_of(str(kind)).runs_in_worker:
            raise RoostError("invalid_input", "its program comes from its blueprint; give another with --program")
        return Applied({**_changes(old, undone), **fields, "params": _untyped(overrides, kind)}, None)

    if (kind := stated.get("kind") or (old.spec if old else bundle.root).kind) != bundle.root.kind:
        raise RoostError(
            "invalid_input", f"{bundle.root.id} makes agents of the kind {bundle.root.kind}, not {kind}; choose another"
        )
    if old and (stale := sorted(overrides.keys() - bundle.declared.keys() - (fields.get("params") or {}).keys())):
        raise RoostError("invalid_input", f"{bundle.root.id} has no param {stale[0]!r}; add --reset params.{stale[0]}")
    bundle.check_keys((fields.get("params") or {}).keys() - (old.spec.params if old else ()))
    values = bundle.values(overrides := bundle.accept(overrides))
    rendered = {name: value for name, value in bundle.render(values).items() if name not in given or name == "kind"}
    runtime = rendered.get("runtime") or stated.get("runtime") or (old.spec if old else defaults).runtime
    unfit = unenforced_limits(str(runtime))
    rendered = {name: value for name, value in rendered.items() if name not in unfit}
    allow = change(Spec(), {"allow": rendered.get("allow")}).allow
    pinned = Pinned(
        id=str(bundle.root.id),
        folders=tuple(member.folder for member in bundle.members),
        params=bundle.own_values(bundle.root, values),
        components={member.id.package: bundle.own_values(member, values) for member in bundle.components},
        requirements=bundle.requirements,
        given=given,
        rendered=tuple(name for name in rendered if name != "kind"),
        allow=allow,
    )
    wanted = undone | rendered
    if old and before and "allow" in wanted and "allow" not in stated:
        approved = (pattern for pattern in old.spec.allow if pattern not in before.allow)
        wanted["allow"] = list(dict.fromkeys([*wanted["allow"], *approved]))
    reset = {name: rendered[name] for name in stated.keys() & rendered.keys()}
    if "runtime" in stated and rendered.get("network") is False:  # so that it is refused where it cannot hold
        reset["network"] = False
    return Applied({**_changes(old, wanted), **stated, **reset, "blueprint": pinned.id, "params": overrides}, pinned)


def for_child(bundle: Bundle, parent: ResolvedSpec, fields: Mapping[str, Any], defaults: Spec) -> Applied:
    if parent.blueprint and parent.blueprint.id == str(bundle.root.id):  # nothing of it, such as its check, twice
        return _without(apply(bundle, None, fields, defaults), [name for name in fields if fields[name] is None])
    overrides = bundle.accept(typed.merged({}, fields.get("params")))
    asked = change(Spec(approval="auto"), bundle.render(bundle.values(overrides)))
    if asked.isolated and not parent.spec.isolated:
        raise RoostError("invalid_input", f"{bundle.root.id} asks for isolation, but a child has its parent's runtime")
    if asked.mcp_config and "${" in str(overrides):
        raise RoostError("invalid_input", "params: in an MCP config, ${ could name a secret; leave it out")
    approval = min(asked.approval, parent.spec.approval, key=("readonly", "ask", "auto").index)
    network = {"network": False} if asked.network is False else {}
    held = {**fields, **network, "approval": approval, "env": parent.spec.env | asked.env}
    return _without(apply(bundle, None, held, defaults), [name for name in _THE_PARENTS if fields.get(name) is None])


def _without(applied: Applied, names: list[str]) -> Applied:
    """These stay unset, whatever the blueprint says."""
    assert applied.pinned
    unset = dict.fromkeys(names)
    return Applied(applied.fields | unset, with_given(applied.pinned, unset))


def leaves_rendering_alone(fields: Mapping[str, Any]) -> bool:
    return not (fields.keys() & {*_OWN, "runtime"}) and None not in fields.values()


def with_given(pinned: Pinned, fields: Mapping[str, Any]) -> Pinned:
    return replace(pinned, given=tuple(sorted({*pinned.given, *fields})))


def _given(old: ResolvedSpec | None, stated: Mapping[str, Any], defaults: Spec) -> tuple[str, ...]:
    earlier = set(old.blueprint.given if old and old.blueprint else ())
    if old and not old.blueprint:
        differing = (name for name in Spec.__struct_fields__ if getattr(old.spec, name) != getattr(defaults, name))
        earlier = set(differing) - {*_OWN, *_DERIVED}
    return tuple(sorted(name for name in earlier | stated.keys() if stated.get(name, True) is not None))


def _changes(old: ResolvedSpec | None, wanted: dict[str, Any]) -> dict[str, Any]:
    """To name a field has effects of its own: a program, for one, begins a new conversation."""
    if not old:
        return wanted
    after = change(old.spec, wanted)
    return {name: value for name, value in wanted.items() if getattr(after, name) != getattr(old.spec, name)}


def _untyped(overrides: dict[str, Any], kind: str) -> dict[str, Any]:
    if overrides and kinds.traits_of(str(kind)).program != "class":
        raise RoostError("invalid_input", "params are for a blueprint or a Python agent; add --blueprint or --python")
    params = {key: value if (text := typed.typed_text(value)) is None else text for key, value in overrides.items()}
    typed.check_size(params)
    return params
