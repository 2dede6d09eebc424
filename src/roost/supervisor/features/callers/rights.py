"""What a caller may ask for, and of which agents. A spec field is closed unless its policy opens it."""

from collections.abc import Collection, Mapping
from typing import Any

from roost.core.approval import Places, exact_pattern, judge
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.policy import SetBy
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import POLICIES, Spec, fields_set_by, fields_where
from roost.core.tools import Exec, Spawn
from roost.home.isolation.mounts import writable_places
from roost.store.queries import Queries
from roost.store.rows import AgentRow

_RANKS = ("readonly", "ask", "auto")


def check_fields(fields: Mapping[str, Any]) -> None:
    for name in fields:
        if name not in fields_set_by(SetBy.CALLER):
            raise RoostError("invalid_input", f"{name[:80]}: a caller of MCP cannot set this; a person can")
    if fields.get("blueprint") and (fields.get("kind") or fields.get("program")):
        raise RoostError("invalid_input", "a blueprint has its own kind and program; leave those out")


def check_params(spec: Spec, filled_in: Collection[str]) -> None:
    """Refuse params that fill in a closed field. Without isolation that includes `env`: think of PYTHONPATH."""
    closed = {*fields_where(risk="unknown")} - {*fields_set_by(SetBy.CALLER)}
    if spec.isolated:
        closed.remove("env")
    if name := min(closed.intersection(filled_in), default=None):
        why = " without isolation" if name == "env" else ""
        raise RoostError("invalid_input", f"params: they would set {name}, which a caller of MCP cannot do{why}")


def caps(spec: Spec, defaults: Spec) -> dict[str, Any]:
    """Return the config's caps that a blueprint would lift. The group is one, since it may have a budget."""
    kept: dict[str, Any] = {"group": defaults.group} if defaults.group not in (None, spec.group) else {}
    for name in ("budget_usd", "max_time", "max_steps"):
        cap, asked = getattr(defaults, name), getattr(spec, name)
        if cap != getattr(Spec(), name) and (asked is None or asked > cap):
            kept[name] = cap
    return kept


def check_commands(spec: Spec, defaults: Spec) -> None:
    """Refuse commands that would run without isolation, unless the config would let an agent run them."""
    if spec.isolated:
        return
    for name in sorted(fields_where(risk="command")):
        if (command := getattr(spec, name)) in (None, getattr(defaults, name)):
            continue
        call = Spawn("", kind="terminal", program=command) if name == "program" else Exec(command)
        if judge(call, mode=defaults.approval, allow=defaults.allow, places=Places("", "")) != "allow":
            fix = f"a person can allow it with allow = [{exact_pattern(call)[:500]!r}] in config.toml"
            raise RoostError("invalid_input", f"{name}: it would run without isolation; {fix}")


def check_not_raised(spec: Spec, defaults: Spec) -> None:
    if raised := _raised(spec, defaults):
        raise RoostError("invalid_input", f"{raised[0]}: a caller of MCP cannot go beyond what config.toml gives")


def fields_beyond_a_caller(resolved: ResolvedSpec, defaults: Spec, *, isolated: bool) -> list[str]:
    """List the fields that give a person's agent more rights than a caller's, which may be `isolated`."""
    spec = resolved.spec
    others = (name for name, policy in POLICIES.items() if policy.risk in ("command", "unknown"))
    beyond = [*_raised(spec, defaults), *(name for name in others if getattr(spec, name) != getattr(defaults, name))]
    acts_unasked = spec.approval == "auto" or spec.allow or spec.check
    if isolated and not spec.isolated and acts_unasked:
        beyond.append("runtime")
    if spec.isolated and spec.has_network and defaults.network is False:
        beyond.append("network")
    return beyond


def check_no_overlap(db: Queries, agent: AgentRow) -> None:
    """Refuse an agent that could write to another's data directory, or the reverse: the host follows links there."""
    ours = agent.resolved
    others = (*db.agents(), *db.trash()) if ours.spec.data_dir else db.agents_with_a_data_dir()
    for other in others:
        theirs = other.resolved
        is_same_dir = ours.spec.data_dir is not None and ours.spec.data_dir == theirs.spec.data_dir
        is_taken = is_same_dir and not theirs.spec.open_to_mcp
        if other.id != agent.id and (is_taken or _can_write(ours, theirs) or _can_write(theirs, ours)):
            where = " (in the trash)" if other.removed_at else ""
            raise RoostError(
                "conflict", f"its data_dir or dir would overlap with those of {other.name}{where}; name another place"
            )


def _can_write(writer: ResolvedSpec, owner: ResolvedSpec) -> bool:
    if not (writer.spec.isolated and (data_dir := owner.spec.data_dir)):
        return False
    read = (f"{data_dir}/tools", f"{data_dir}/skills")
    return any(
        holds(place, data_dir) or any(holds(folder, place) for folder in read) for place in writable_places(writer)
    )


def _raised(spec: Spec, defaults: Spec) -> list[str]:
    """List the fields in which a spec grants more than the defaults do."""
    grants = sorted(fields_where(risk="grant"))
    raised = [name for name in grants if {*getattr(spec, name)} - {*getattr(defaults, name)}]
    if _RANKS.index(spec.approval) > _RANKS.index(defaults.approval):
        raised.append("approval")
    if defaults.tools is not None and (spec.tools is None or {*spec.tools} - {*defaults.tools}) and not spec.program:
        raised.append("tools")
    return raised
