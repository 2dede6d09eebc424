"""Works out an agent's spec fields: the config's defaults, then its blueprint's fields, then those a person gave."""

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

_BLUEPRINT_FIELDS = ("blueprint", "params")
_DERIVED = ("kind", "model", "dir")  # every agent has these, whether or not a person set them
_PARENT_ONLY = ("group", "image", "open_to_mcp")  # a child's blueprint cannot set these, even if the parent has none


class Applied(NamedTuple):
    """The result of applying a blueprint: the fields to set, and the record of the blueprint."""

    fields: dict[str, Any]  # for a changed agent, only those that change
    pinned: Pinned | None


def apply(bundle: Bundle | None, old: ResolvedSpec | None, fields: Mapping[str, Any], defaults: Spec) -> Applied:
    """Returns the fields for a new agent, or for a change to `old`. `bundle` is its blueprint from now on, if any."""
    before = old.blueprint if old else None
    overrides = typed.merged(old.spec.params if old and (bundle or not before) else {}, fields.get("params", {}))
    stated = {name: value for name, value in fields.items() if name not in _BLUEPRINT_FIELDS}
    given = _given(old, stated, defaults)
    rendered_before = before.rendered if before else ()
    back_to_default = {name: getattr(defaults, name) for name in rendered_before if name not in given}
    if not bundle:
        kind = stated.get("kind") or (old.spec if old else defaults).kind
        if "program" in back_to_default and kinds.traits_of(str(kind)).runs_in_worker:
            raise RoostError("invalid_input", "its program comes from its blueprint; give another with --program")
        return Applied({**_changed_fields(old, back_to_default), **fields, "params": _untyped(overrides, kind)}, None)

    if (kind := stated.get("kind") or (old.spec if old else bundle.root).kind) != bundle.root.kind:
        raise RoostError(
            "invalid_input", f"{bundle.root.id} makes agents of the kind {bundle.root.kind}, not {kind}; choose another"
        )
    if old and (stale := sorted(overrides.keys() - bundle.declared.keys() - (fields.get("params") or {}).keys())):
        raise RoostError("invalid_input", f"{bundle.root.id} has no param {stale[0]!r}; add --reset params.{stale[0]}")
    bundle.check_keys((fields.get("params") or {}).keys() - (old.spec.params if old else ()))
    overrides = bundle.accept(overrides)
    values = bundle.values(overrides)
    rendered = {name: value for name, value in bundle.render(values).items() if name not in given or name == "kind"}
    runtime = rendered.get("runtime") or stated.get("runtime") or (old.spec if old else defaults).runtime
    unenforced = unenforced_limits(str(runtime))
    rendered = {name: value for name, value in rendered.items() if name not in unenforced}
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
    wanted = back_to_default | rendered
    if old and before and "allow" in wanted and "allow" not in stated:
        approved = (pattern for pattern in old.spec.allow if pattern not in before.allow)
        wanted["allow"] = list(dict.fromkeys([*wanted["allow"], *approved]))
    reset = {name: rendered[name] for name in stated.keys() & rendered.keys()}
    if "runtime" in stated and rendered.get("network") is False:  # so that it is refused where it cannot hold
        reset["network"] = False
    changed = _changed_fields(old, wanted)
    return Applied({**changed, **stated, **reset, "blueprint": pinned.id, "params": overrides}, pinned)


def for_child(bundle: Bundle, parent: ResolvedSpec, fields: Mapping[str, Any], defaults: Spec) -> Applied:
    """Applies a blueprint to a child agent, which may get no more rights than its parent."""
    if parent.blueprint and parent.blueprint.id == str(bundle.root.id):
        # The parent has the same blueprint. What is unset for the child, such as the check, must not come back.
        return _keep_unset(apply(bundle, None, fields, defaults), [name for name in fields if fields[name] is None])
    overrides = bundle.accept(typed.merged({}, fields.get("params")))
    asked = change(Spec(approval="auto"), bundle.render(bundle.values(overrides)))
    if asked.isolated and not parent.spec.isolated:
        raise RoostError("invalid_input", f"{bundle.root.id} asks for isolation, but a child has its parent's runtime")
    if asked.mcp_config and "${" in str(overrides):
        raise RoostError("invalid_input", "params: in an MCP config, ${ could name a secret; leave it out")
    approval = min(asked.approval, parent.spec.approval, key=("readonly", "ask", "auto").index)
    network = {"network": False} if asked.network is False else {}
    capped = {**fields, **network, "approval": approval, "env": parent.spec.env | asked.env}
    unset = [name for name in _PARENT_ONLY if fields.get(name) is None]
    return _keep_unset(apply(bundle, None, capped, defaults), unset)


def _keep_unset(applied: Applied, names: list[str]) -> Applied:
    """Keeps the named fields unset, whatever the blueprint says."""
    assert applied.pinned
    unset = dict.fromkeys(names)
    return Applied(applied.fields | unset, with_given(applied.pinned, unset))


def leaves_rendering_alone(fields: Mapping[str, Any]) -> bool:
    """Whether a change to these fields can be made without rendering the blueprint again."""
    return not (fields.keys() & {*_BLUEPRINT_FIELDS, "runtime"}) and None not in fields.values()


def with_given(pinned: Pinned, fields: Mapping[str, Any]) -> Pinned:
    """Records that a person has set these fields."""
    return replace(pinned, given=tuple(sorted({*pinned.given, *fields})))


def _given(old: ResolvedSpec | None, stated: Mapping[str, Any], defaults: Spec) -> tuple[str, ...]:
    """Returns the names of the fields that a person has set, now or earlier, and not reset."""
    earlier = set(old.blueprint.given if old and old.blueprint else ())
    if old and not old.blueprint:
        differing = (name for name in Spec.__struct_fields__ if getattr(old.spec, name) != getattr(defaults, name))
        earlier = set(differing) - {*_BLUEPRINT_FIELDS, *_DERIVED}
    return tuple(sorted(name for name in earlier | stated.keys() if stated.get(name, True) is not None))


def _changed_fields(old: ResolvedSpec | None, wanted: dict[str, Any]) -> dict[str, Any]:
    """Returns only the fields that differ, since setting one has side effects: a program starts a new conversation."""
    if not old:
        return wanted
    after = change(old.spec, wanted)
    return {name: value for name, value in wanted.items() if getattr(after, name) != getattr(old.spec, name)}


def _untyped(overrides: dict[str, Any], kind: str) -> dict[str, Any]:
    """Returns the params of an agent that has no blueprint to declare their types."""
    if overrides and kinds.traits_of(str(kind)).program != "class":
        raise RoostError("invalid_input", "params are for a blueprint or a Python agent; add --blueprint or --python")
    params = dict(overrides)
    for key, value in overrides.items():
        if (text := typed.typed_text(value)) is not None:
            params[key] = text
    typed.check_size(params)
    return params
