"""Defines an agent's spec, from which the flags, the config file, the HTTP API and the Python client are derived."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from roost.core import kinds, limits, runtimes
from roost.core.classes import ClassName
from roost.core.errors import RoostError, suggest
from roost.core.models import Dollars
from roost.core.names import MAIN_CHAT, check_label
from roost.core.parsing import check_keys, parse
from roost.core.policy import Policy, SetBy
from roost.core.quantities import seconds

Approval = Literal["ask", "auto", "readonly"]
Memory = Literal["shared", "per_chat", "off"]
RestartPolicy = Literal["never", "on-failure", "always"]
Size = Annotated[str, Meta(pattern=r"^[1-9]\d{0,5}[mgMG]$")]
Tries = Annotated[int, Meta(ge=0, le=100)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Seconds = Annotated[float, Meta(extra_json_schema={"type": ["number", "string"], "examples": [90, "10m"]})]

IMAGE_PATTERN = r"\w[\w./:@-]{0,400}"
_MAX_RESTART_DELAY_S = 600
CHOICES = {
    "kind": tuple(kinds.KINDS),
    "runtime": tuple(runtimes.RUNTIMES),
    "approval": get_args(Approval),
    "memory": get_args(Memory),
    "restart_policy": get_args(RestartPolicy),
}
_BY_FILES = SetBy.CONFIG | SetBy.BLUEPRINT
_ANYONE = _BY_FILES | SetBy.CALLER | SetBy.PARENT


def _one_of(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}"


def _help(text: str) -> Meta:
    return Meta(description=text)


# Each field is annotated with its type, its help text and its policy.
class Spec(msgspec.Struct, frozen=True, kw_only=True):
    """An agent's settings."""

    description: Annotated[
        str | None, _help("What the agent is for."), Policy("agent", set_by=_ANYONE, risk="harmless")
    ] = None
    group: Annotated[
        str | None,
        _help("A label for listings, caps and bulk commands. Default: $ROOST_GROUP."),
        Policy("agent", set_by=_BY_FILES, inherited_by="all", risk="harmless"),
    ] = None
    blueprint: Annotated[
        str | None,
        _help("A template to start from: author/name:version."),
        Policy("agent", set_by=SetBy.CALLER | SetBy.PARENT),
    ] = None
    params: Annotated[
        dict[str, Any],
        _help("Values for its blueprint or its Python class."),
        Policy("agent", set_by=SetBy.CALLER | SetBy.PARENT),
    ] = {}
    kind: Annotated[
        str, _help(f"What thinks: {_one_of(kinds.KINDS)}. It cannot be changed."), Policy("agent", set_by=_ANYONE)
    ] = kinds.DEFAULT
    program: Annotated[
        str | None,
        _help("A profile's name or a command line; for python, a class."),
        Policy("agent", set_by=_ANYONE, risk="command"),
    ] = None
    runtime: Annotated[
        str,
        _help(f"Where: {_one_of(runtimes.RUNTIMES)}."),
        Policy("isolation", set_by=_BY_FILES, inherited_by="all", risk="weighed"),
    ] = runtimes.DEFAULT
    network: Annotated[
        bool | None,
        _help("Reach public hosts from isolation. Default: on, except for builtin."),
        Policy("isolation", needs="isolation", set_by=_BY_FILES, risk="weighed"),
    ] = None
    allow_hosts: Annotated[
        tuple[str, ...],
        _help("Reach only these hosts from isolation, and those that its CLI needs."),
        Policy("isolation", needs="isolation", inherited_by="all"),
    ] = ()
    host_network: Annotated[
        bool,
        _help("Reach every address from isolation, private ones too, with no proxy."),
        Policy("isolation", needs="isolation", inherited_by="all"),
    ] = False
    mounts: Annotated[
        tuple[str, ...],
        _help("More for it to see in isolation: PATH[:INSIDE][:rw]."),
        Policy("isolation", needs="isolation", value="path", inherited_by="all", risk="grant"),
    ] = ()
    image: Annotated[
        str | None,
        _help("For docker, an image to add Roost to; for kubernetes, one with it."),
        Policy("isolation", needs="container", set_by=_BY_FILES),
    ] = None
    memory_limit: Annotated[
        Size,
        _help("Memory of its container, for docker and kubernetes."),
        Policy("isolation", needs="container", set_by=_BY_FILES),
    ] = "4g"
    cpus: Annotated[
        Annotated[float, Meta(ge=0.01, le=1024)],
        _help("CPUs, for docker and kubernetes."),
        Policy("isolation", needs="container", set_by=_BY_FILES),
    ] = 2.0
    max_processes: Annotated[
        Count,
        _help("Processes in its container, for docker."),
        Policy("isolation", needs="container", set_by=_BY_FILES),
    ] = 1024
    dir: Annotated[
        str | None,
        _help("The directory that it works in."),
        Policy(
            "workspace", value="path", set_by=SetBy.CALLER, inherited_by="all", in_snapshot="nothing", risk="weighed"
        ),
    ] = None
    worktree: Annotated[
        bool | Literal["auto"],
        _help("Work in a new git worktree of that directory."),
        Policy("workspace", inherited_by="none", in_snapshot="nothing", risk="harmless"),
    ] = False
    base: Annotated[
        str | None,
        _help("What the worktree starts from. Default: HEAD."),
        Policy("workspace", needs="worktree", inherited_by="none", in_snapshot="nothing", risk="harmless"),
    ] = None
    branch: Annotated[
        str | None,
        _help("The worktree's new branch. Default: roost/NAME."),
        Policy(
            "workspace",
            needs="worktree",
            set_by=SetBy.NOBODY,
            inherited_by="none",
            in_snapshot="nothing",
            risk="harmless",
        ),
    ] = None
    copy: Annotated[
        tuple[str, ...],
        _help("Files to copy into the worktree, such as .env."),
        Policy(
            "workspace", needs="worktree", set_by=_BY_FILES, inherited_by="none", in_snapshot="nothing", risk="grant"
        ),
    ] = ()
    setup: Annotated[
        str | None,
        _help("A command that makes a new worktree ready for work."),
        Policy("workspace", needs="worktree", set_by=_BY_FILES, inherited_by="none", risk="command"),
    ] = None
    data_dir: Annotated[
        str | None,
        _help("Where its memory, skills and tools are. Default: in the home."),
        Policy("workspace", value="path", set_by=SetBy.CALLER, inherited_by="none", in_snapshot="nothing"),
    ] = None
    model: Annotated[
        str | None,
        _help("provider:model. Default: $ROOST_MODEL, the config, or by key."),
        Policy("model", set_by=_ANYONE, risk="harmless"),
    ] = None
    fallback: Annotated[
        Annotated[tuple[str, ...], Meta(max_length=10)],
        _help("Models to go on with, in order, during an outage or a spent quota."),
        Policy("model", needs="builtin", set_by=_BY_FILES | SetBy.PARENT, risk="harmless"),
    ] = ()
    system_prompt: Annotated[
        str | None,
        _help("Replaces the default instructions."),
        Policy("model", needs="builtin", set_by=_ANYONE, risk="harmless"),
    ] = None
    system_prompt_file: Annotated[
        str | None,
        _help("Instructions from a file, which win; read every turn."),
        Policy(
            "model",
            needs="builtin",
            value="path",
            set_by=_BY_FILES | SetBy.CALLER,
            in_snapshot="files",
            risk="harmless",
        ),
    ] = None
    temperature: Annotated[
        Annotated[float, Meta(ge=0, le=2)] | None,
        _help("Sampling temperature."),
        Policy("model", needs="builtin", set_by=_BY_FILES | SetBy.PARENT, risk="harmless"),
    ] = None
    reasoning_effort: Annotated[
        str | None,
        _help("How hard the model thinks, such as low or high."),
        Policy("model", needs="builtin", set_by=_BY_FILES | SetBy.PARENT, risk="harmless"),
    ] = None
    max_tokens: Annotated[
        Count | None,
        _help("Output tokens per call. Default: the server's; 32000 for Anthropic."),
        Policy("model", needs="builtin", set_by=_BY_FILES | SetBy.PARENT, risk="harmless"),
    ] = None
    max_steps: Annotated[
        Count,
        _help("Model calls per message."),
        Policy("limits", needs="builtin", set_by=_BY_FILES | SetBy.PARENT, risk="harmless"),
    ] = 100
    max_time: Annotated[
        Seconds | None,
        _help("Working time per message; waits do not count."),
        Policy("limits", value="duration", set_by=_BY_FILES, inherited_by="all", risk="harmless"),
    ] = None
    max_wait: Annotated[
        Seconds,
        _help("How long a message waits out an outage or a usage limit."),
        Policy("limits", value="duration", set_by=_BY_FILES, inherited_by="all", risk="harmless"),
    ] = 86400.0
    budget_usd: Annotated[
        Dollars | None,
        _help("The most that it and its children may ever spend."),
        Policy("limits", set_by=_BY_FILES | SetBy.PARENT, inherited_by="none", risk="harmless"),
    ] = None
    check: Annotated[
        str | None,
        _help("A command that has to pass for a message to end ok."),
        Policy("checks", set_by=_ANYONE, inherited_by="none", risk="command"),
    ] = None
    preflight: Annotated[
        bool,
        _help("In a worktree, try setup and the check on the base first. Default: on."),
        Policy("checks", set_by=_BY_FILES, risk="harmless"),
    ] = True
    check_retries: Annotated[
        Tries,
        _help("How often a failing check goes back to the agent."),
        Policy("checks", set_by=_BY_FILES | SetBy.PARENT, risk="harmless"),
    ] = 3
    check_timeout: Annotated[
        Seconds,
        _help("Time for the check, and for setup."),
        Policy("checks", value="duration", set_by=_BY_FILES, risk="harmless"),
    ] = 1800.0
    restart_policy: Annotated[
        RestartPolicy,
        _help("Whether to go on after a failed turn or an exit."),
        Policy("checks", set_by=_BY_FILES, risk="harmless"),
    ] = "never"
    restart_delay: Annotated[
        Seconds,
        _help("The first wait before a restart; each one doubles it."),
        Policy("checks", value="duration", set_by=_BY_FILES, risk="harmless"),
    ] = 1.0
    max_restarts: Annotated[
        Tries, _help("Restarts in a row before it gives up."), Policy("checks", set_by=_BY_FILES, risk="harmless")
    ] = 5
    memory: Annotated[
        Memory,
        _help("Whether each chat has a memory of its own, all share one, or there is none."),
        Policy("assistant", needs="builtin", set_by=_BY_FILES),
    ] = "per_chat"
    owner_chats: Annotated[
        tuple[str, ...],
        _help("Chats of the same person as main, which share its memory and history."),
        Policy("assistant", needs="builtin", set_by=SetBy.NOBODY, inherited_by="none"),
    ] = ()
    keep_order: Annotated[
        bool | None,
        _help("Have later messages wait behind an open request. Default: on, except in chat apps."),
        Policy("assistant", needs="builtin", set_by=_BY_FILES, inherited_by="none", risk="harmless"),
    ] = None
    heartbeat: Annotated[
        Seconds | None,
        _help("How often it follows the HEARTBEAT.md of its workspace. 0 is never."),
        Policy("assistant", needs="builtin", value="duration", set_by=SetBy.BLUEPRINT, inherited_by="none"),
    ] = None
    heartbeat_hours: Annotated[
        str,
        _help("The part of the day in which it does so."),
        Policy("assistant", needs="builtin", set_by=_BY_FILES, risk="harmless"),
    ] = "08:00-22:00"
    heartbeat_budget_usd: Annotated[
        Dollars,
        _help("The most that it may spend on that in a day."),
        Policy("assistant", needs="builtin", set_by=_BY_FILES, risk="harmless"),
    ] = 1.0
    memory_window: Annotated[
        Count,
        _help("Messages and replies that a chat holds before it is consolidated."),
        Policy("model", needs="builtin", set_by=_BY_FILES, risk="harmless"),
    ] = 50
    context_window: Annotated[
        Count | None,
        _help("The model's context size in tokens, if Roost has it wrong."),
        Policy("model", needs="builtin", set_by=_BY_FILES, risk="harmless"),
    ] = None
    tools: Annotated[
        tuple[str, ...] | None,
        _help("Which built-in tools it has. Default: all."),
        Policy("tools", needs="builtin", set_by=_BY_FILES | SetBy.PARENT, risk="weighed"),
    ] = None
    tool_files: Annotated[
        tuple[str, ...],
        _help("Python files, or folders of them, with @roost.tool functions."),
        Policy("tools", needs="builtin", value="path", set_by=_BY_FILES | SetBy.CALLER, in_snapshot="files"),
    ] = ()
    mcp_config: Annotated[
        str | dict[str, Any] | None,
        _help("MCP servers: a file, or the JSON itself."),
        Policy("tools", needs="builtin", value="path", set_by=_BY_FILES | SetBy.CALLER, in_snapshot="files"),
    ] = None
    skills: Annotated[
        tuple[str, ...],
        _help("Skill folders, or folders of them."),
        Policy("tools", needs="builtin", value="path", set_by=_BY_FILES, in_snapshot="files", risk="harmless"),
    ] = ()
    approval: Annotated[
        Approval,
        _help("Ask before risky calls, allow them all, or allow only reading."),
        Policy("tools", set_by=_BY_FILES | SetBy.CALLER, inherited_by="all", risk="weighed"),
    ] = "ask"
    allow: Annotated[
        tuple[str, ...],
        _help("Calls that need no approval, such as 'exec(pytest *)'."),
        Policy("tools", set_by=_BY_FILES, inherited_by="all", risk="grant"),
    ] = ()
    env: Annotated[
        dict[str, str],
        _help("Extra variables for its commands; stored as plain text, so no keys."),
        Policy("tools", set_by=_BY_FILES, inherited_by="all"),
    ] = {}
    secrets: Annotated[
        tuple[str, ...],
        _help("Names from `roost secret` for its commands, or aws:PROFILE."),
        Policy("tools", set_by=_BY_FILES, inherited_by="all", risk="grant"),
    ] = ()
    team: Annotated[
        bool,
        _help("For terminal and acp: give it MCP tools to start and direct children."),
        Policy("agent", set_by=_BY_FILES),
    ] = False
    open_to_mcp: Annotated[
        bool, _help("Let callers of `roost mcp` direct it, whatever its rights."), Policy("agent", set_by=_BY_FILES)
    ] = False
    idle_timeout: Annotated[
        Seconds,
        _help("How long its worker stays up after a turn."),
        Policy("agent", value="duration", set_by=_BY_FILES, inherited_by="all", risk="harmless"),
    ] = 300.0
    aws_profile: Annotated[
        str | None,
        _help("The AWS profile for Bedrock. Default: $AWS_PROFILE."),
        Policy("model", needs="builtin", set_by=_BY_FILES | SetBy.CALLER),
    ] = None
    aws_region: Annotated[
        str | None,
        _help("The region for Bedrock. Default: $AWS_REGION, or the profile's."),
        Policy("model", needs="builtin", set_by=_BY_FILES | SetBy.CALLER),
    ] = None

    @property
    def isolated(self) -> bool:
        return self.runtime_traits.isolated

    @property
    def kind_traits(self) -> kinds.Kind:
        return kinds.traits_of(self.kind)

    @property
    def runtime_traits(self) -> runtimes.RuntimeType:
        return runtimes.traits_of(self.runtime)

    @property
    def mcp_file(self) -> str | None:
        """`mcp_config`, if that is a path."""
        return self.mcp_config if isinstance(self.mcp_config, str) and not is_inline(self.mcp_config) else None

    @property
    def has_network(self) -> bool:
        return self.kind_traits.runs_in_worker if self.network is None else self.network

    @property
    def has_host_network(self) -> bool:
        return self.has_network and self.host_network

    @property
    def uses_proxy(self) -> bool:
        """Whether its only way to a network is the supervisor's proxy."""
        return self.isolated and self.has_network and not self.host_network

    def is_owners(self, chat: str) -> bool:
        return chat == MAIN_CHAT or chat in self.owner_chats

    def chats_of_its_person(self, chat: str) -> tuple[str, ...]:
        """The chats that are known to be with the same person as this one."""
        return (MAIN_CHAT, *self.owner_chats) if self.is_owners(chat) else (chat,)

    def memory_of(self, chat: str) -> str:
        """The chat whose memory this one uses. Chats that use the same may know of each other's affairs."""
        return MAIN_CHAT if self.memory == "shared" or self.is_owners(chat) else chat

    def delay_before(self, restart: int) -> float:
        return min(self.restart_delay * 2.0 ** (restart - 1), max(self.restart_delay, _MAX_RESTART_DELAY_S))


POLICIES: dict[str, Policy] = {name: hint.__metadata__[-1] for name, hint in Spec.__annotations__.items()}


@cache
def fields_where(**wanted: str) -> tuple[str, ...]:
    """The fields whose policy has all of these values, such as `needs="worktree"`."""
    return tuple(
        name for name, policy in POLICIES.items() if all(getattr(policy, key) == wanted[key] for key in wanted)
    )


@cache
def fields_set_by(who: SetBy) -> tuple[str, ...]:
    return tuple(name for name, policy in POLICIES.items() if who in policy.set_by)


def unenforced_limits(runtime: str) -> list[str]:
    """The fields for containers that mean nothing in this runtime."""
    return [name for name in fields_where(needs="container") if name not in runtimes.traits_of(runtime).limits]


def with_time_limit(table: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """`table`, with the duration under that name in seconds, if it has one."""
    if name not in table:
        return table
    if not (limit := seconds(table[name], name)):
        raise RoostError("invalid_input", f"{name}: must be more than 0")
    return {**table, name: limit}


def with_paths(fields: Mapping[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """`fields` with every path in them converted. A value of the wrong type is left for `change` to refuse."""

    def one(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [one(item) for item in value]
        is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and value and not is_inline(value))
        return convert(os.fspath(value)) if is_path else value

    paths = fields_where(value="path")
    converted = {name: one(value) if name in paths else value for name, value in fields.items()}
    if kinds.traits_of(str(fields.get("kind"))).program == "class" and fields.get("program"):
        wanted = ClassName.parse(str(fields["program"]))
        converted["program"] = str(wanted._replace(source=convert(wanted.source)) if wanted.is_file else wanted)
    return converted


def is_inline(mcp_config: str) -> bool:
    """Whether this is the JSON itself, rather than the name of a file."""
    return mcp_config.lstrip().startswith("{") or "\n" in mcp_config


def with_implied(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields`, with what follows from them: a way of reaching hosts turns the network on, and the other off."""
    if fields.get("allow_hosts"):
        return {"network": True, "host_network": False, **fields}
    return {"network": True, "allow_hosts": (), **fields} if fields.get("host_network") else dict(fields)


def change(spec: Spec, changes: Mapping[str, Any]) -> Spec:
    """`spec` with `changes` checked and applied. None puts a field back to its default."""
    check_keys(changes, Spec.__struct_fields__)
    merged = {**msgspec.structs.asdict(spec), **with_implied(changes)}
    fields = {name: value for name, value in merged.items() if value is not None}
    for name in fields_where(value="duration"):
        if changes.get(name) is not None:
            fields[name] = seconds(changes[name], name)
    for name, choices in CHOICES.items():
        if name in fields and fields[name] not in choices:
            raise RoostError("invalid_input", f"{name}: {str(fields[name])[:40]!r} is not one of {', '.join(choices)}")
    changed = parse(fields, Spec)
    _check(changed)
    return changed


def _check(spec: Spec) -> None:
    from roost.core.approval import check_pattern
    from roost.core.hosts import HostList
    from roost.core.timing import parse_hours
    from roost.core.tools import TOOLS

    limits.check_size("the spec", len(msgspec.json.encode(spec)), limits.SPEC_BYTES, "shorten it")
    if spec.max_time == 0:
        raise RoostError("invalid_input", "max_time: must be more than 0; leave it out for no limit")
    if spec.check_timeout == 0:
        raise RoostError("invalid_input", "check_timeout: must be more than 0")
    for name, command in (("check", spec.check), ("setup", spec.setup)):
        if command is not None and (not command.strip() or "\0" in command):
            raise RoostError("invalid_input", f"{name}: give a shell command, or leave it out")
    for secret in spec.secrets:
        if not re.fullmatch(r"[A-Za-z_]\w{0,199}|aws:[^\s]{1,200}", secret, re.ASCII):
            raise RoostError("invalid_input", "secrets: give names, such as GITHUB_TOKEN or aws:PROFILE, and no values")
    if spec.image is not None and not re.fullmatch(IMAGE_PATTERN, spec.image, re.ASCII):
        raise RoostError("invalid_input", f"image: {spec.image[:80]!r} is not the name of an image")
    if spec.group is not None:
        check_label("group", spec.group)
    for chat in spec.owner_chats:
        check_label("owner_chats", chat)
    if spec.heartbeat and spec.heartbeat < limits.SHORTEST_INTERVAL_S:
        raise RoostError("invalid_input", f"heartbeat: must be at least {limits.SHORTEST_INTERVAL_S} s, or 0 for none")
    parse_hours(spec.heartbeat_hours)
    for tool in spec.tools or ():
        if tool not in TOOLS:
            advice = suggest(tool, TOOLS, f"choose from {', '.join(TOOLS)}")
            raise RoostError("invalid_input", f"tools: there is no tool {tool[:40]!r}; {advice}")
    if spec.allow_hosts and spec.host_network:
        raise RoostError("invalid_input", "allow_hosts and host_network rule each other out; give one")
    HostList(spec.allow_hosts)
    for pattern in spec.allow:
        check_pattern(pattern)
    for name, value in spec.env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
            raise RoostError("invalid_input", f"env: {name[:40]!r} needs a plain variable name and a value without NUL")
