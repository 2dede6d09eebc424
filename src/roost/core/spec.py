"""What an agent is. This one definition feeds the flags, the config file, the HTTP API and the Python client."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from roost.core import limits
from roost.core.classes import ClassName
from roost.core.errors import RoostError, suggest
from roost.core.models import Dollars
from roost.core.names import check_label
from roost.core.parsing import check_keys, parse
from roost.core.quantities import seconds

Approval = Literal["ask", "auto", "readonly"]
RestartPolicy = Literal["never", "on-failure", "always"]
Size = Annotated[str, Meta(pattern=r"^[1-9]\d{0,5}[mgMG]$")]
Tries = Annotated[int, Meta(ge=0, le=100)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Seconds = Annotated[float, Meta(extra_json_schema={"type": ["number", "string"], "examples": [90, "10m"]})]

DURATION_FIELDS = ("max_time", "max_wait", "idle_timeout", "check_timeout", "restart_delay")
PATH_FIELDS = ("dir", "data_dir", "system_prompt_file", "mcp_config", "tool_files", "skills", "mounts")
# A program that does its own thinking could not be held to these.
BUILTIN_FIELDS = (
    *("system_prompt", "system_prompt_file", "temperature", "reasoning_effort"),
    *("max_tokens", "max_steps", "memory_window", "context_window"),
    *("tools", "tool_files", "mcp_config", "skills", "aws_profile", "aws_region"),
)
WORKTREE_FIELDS = ("base", "branch", "copy", "setup")
CONTAINER_RUNTIMES = ("docker", "kubernetes")
ISOLATED_RUNTIMES = ("sandbox", *CONTAINER_RUNTIMES)
SHARED_RUNTIMES = ("task", "thread")
CONTAINER_FIELDS = ("image", "memory_limit", "cpus")
DOCKER_FIELDS = (*CONTAINER_FIELDS, "max_processes")
IMAGE_PATTERN = r"\w[\w./:@-]{0,400}"
_LONGEST_RESTART_DELAY_S = 600
CHOICES = {
    "kind": ("builtin", "terminal", "acp", "python"),
    "runtime": (*SHARED_RUNTIMES, "process", *ISOLATED_RUNTIMES),
    "approval": get_args(Approval),
    "restart_policy": get_args(RestartPolicy),
}


def _help(text: str) -> Meta:
    return Meta(description=text)


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    description: Annotated[str | None, _help("What the agent is for.")] = None
    group: Annotated[str | None, _help("A label for listings, caps and bulk commands. Default: $ROOST_GROUP.")] = None
    blueprint: Annotated[str | None, _help("A template to start from: author/name:version.")] = None
    params: Annotated[dict[str, Any], _help("Values for its blueprint or its Python class.")] = {}
    kind: Annotated[str, _help("What thinks: builtin, terminal, acp or python. It cannot be changed.")] = "builtin"
    program: Annotated[str | None, _help("A profile's name or a command line; for python, a class.")] = None
    runtime: Annotated[str, _help("Where: task, thread, process, sandbox, docker or kubernetes.")] = "process"
    network: Annotated[bool | None, _help("Network access in isolation. Default: on, except for builtin.")] = None
    mounts: Annotated[tuple[str, ...], _help("More for it to see in isolation: PATH[:INSIDE][:rw].")] = ()
    image: Annotated[str | None, _help("For docker, an image to add Roost to; for kubernetes, one with it.")] = None
    memory_limit: Annotated[Size, _help("Memory of its container, for docker and kubernetes.")] = "4g"
    cpus: Annotated[Annotated[float, Meta(ge=0.01, le=1024)], _help("CPUs, for docker and kubernetes.")] = 2.0
    max_processes: Annotated[Count, _help("Processes in its container, for docker.")] = 1024
    dir: Annotated[str | None, _help("The directory that it works in.")] = None
    worktree: Annotated[bool | Literal["auto"], _help("Work in a new git worktree of that directory.")] = False
    base: Annotated[str | None, _help("What the worktree starts from. Default: HEAD.")] = None
    branch: Annotated[str | None, _help("The worktree's new branch. Default: roost/NAME.")] = None
    copy: Annotated[tuple[str, ...], _help("Files to copy into the worktree, such as .env.")] = ()
    setup: Annotated[str | None, _help("A command that makes a new worktree ready for work.")] = None
    data_dir: Annotated[str | None, _help("Where its memory, skills and tools are. Default: in the home.")] = None
    model: Annotated[str | None, _help("provider:model. Default: $ROOST_MODEL, the config, or by key.")] = None
    system_prompt: Annotated[str | None, _help("Replaces the default instructions.")] = None
    system_prompt_file: Annotated[str | None, _help("Instructions from a file, which win; read every turn.")] = None
    temperature: Annotated[Annotated[float, Meta(ge=0, le=2)] | None, _help("Sampling temperature.")] = None
    reasoning_effort: Annotated[str | None, _help("How hard the model thinks, such as low or high.")] = None
    max_tokens: Annotated[
        Count | None, _help("Output tokens per call. Default: the server's; 32000 for Anthropic.")
    ] = None
    max_steps: Annotated[Count, _help("Model calls per message.")] = 100
    max_time: Annotated[Seconds | None, _help("Working time per message; waits do not count.")] = None
    max_wait: Annotated[Seconds, _help("How long a message waits out an outage or a usage limit.")] = 86400.0
    budget_usd: Annotated[Dollars | None, _help("The most that it and its children may ever spend.")] = None
    check: Annotated[str | None, _help("A command that has to pass for a message to end ok.")] = None
    check_retries: Annotated[Tries, _help("How often a failing check goes back to the agent.")] = 3
    check_timeout: Annotated[Seconds, _help("Time for the check, and for setup.")] = 1800.0
    restart_policy: Annotated[RestartPolicy, _help("Whether to go on after a failed turn or an exit.")] = "never"
    restart_delay: Annotated[Seconds, _help("The first wait before a restart; each one doubles it.")] = 1.0
    max_restarts: Annotated[Tries, _help("Restarts in a row before it gives up.")] = 5
    memory_window: Annotated[Count, _help("Messages and replies that a chat holds before it is consolidated.")] = 50
    context_window: Annotated[Count | None, _help("The model's context size in tokens, if Roost has it wrong.")] = None
    tools: Annotated[tuple[str, ...] | None, _help("Which built-in tools it has. Default: all.")] = None
    tool_files: Annotated[tuple[str, ...], _help("Python files, or folders of them, with @roost.tool functions.")] = ()
    mcp_config: Annotated[str | dict[str, Any] | None, _help("MCP servers: a file, or the JSON itself.")] = None
    skills: Annotated[tuple[str, ...], _help("Skill folders, or folders of them.")] = ()
    approval: Annotated[Approval, _help("Ask before risky calls, allow them all, or allow only reading.")] = "ask"
    allow: Annotated[tuple[str, ...], _help("Calls that need no approval, such as 'exec(pytest *)'.")] = ()
    env: Annotated[dict[str, str], _help("Extra variables for its commands; stored as plain text, so no keys.")] = {}
    secrets: Annotated[tuple[str, ...], _help("Names from `roost secret` for its commands, or aws:PROFILE.")] = ()
    team: Annotated[bool, _help("For terminal and acp: give it MCP tools to start and direct children.")] = False
    open_to_mcp: Annotated[bool, _help("Let callers of `roost mcp` direct it, whatever its rights.")] = False
    idle_timeout: Annotated[Seconds, _help("How long its worker stays up after a turn.")] = 300.0
    aws_profile: Annotated[str | None, _help("The AWS profile for Bedrock. Default: $AWS_PROFILE.")] = None
    aws_region: Annotated[str | None, _help("The region for Bedrock. Default: $AWS_REGION, or the profile's.")] = None

    @property
    def isolated(self) -> bool:
        return self.runtime in ISOLATED_RUNTIMES

    @property
    def in_container(self) -> bool:
        return self.runtime in CONTAINER_RUNTIMES

    @property
    def has_volume(self) -> bool:
        """Whether its worker shares no disk with the supervisor."""
        return self.runtime == "kubernetes"

    @property
    def mcp_file(self) -> str | None:
        """`mcp_config`, if that is a path."""
        return self.mcp_config if isinstance(self.mcp_config, str) and not is_inline(self.mcp_config) else None

    @property
    def has_network(self) -> bool:
        return self.kind != "builtin" if self.network is None else self.network

    def delay_before(self, restart: int) -> float:
        return min(self.restart_delay * 2.0 ** (restart - 1), max(self.restart_delay, _LONGEST_RESTART_DELAY_S))


def container_fields(runtime: str) -> tuple[str, ...]:
    """Those of DOCKER_FIELDS that this runtime enforces."""
    return {"docker": DOCKER_FIELDS, "kubernetes": CONTAINER_FIELDS}.get(runtime, ())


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

    converted = {name: one(value) if name in PATH_FIELDS else value for name, value in fields.items()}
    if fields.get("kind") == "python" and fields.get("program"):
        wanted = ClassName.parse(str(fields["program"]))
        converted["program"] = str(wanted._replace(source=convert(wanted.source)) if wanted.is_file else wanted)
    return converted


def is_inline(mcp_config: str) -> bool:
    """Whether this is the JSON itself, rather than the name of a file."""
    return mcp_config.lstrip().startswith("{") or "\n" in mcp_config


def change(spec: Spec, changes: Mapping[str, Any]) -> Spec:
    """`spec` with `changes` checked and applied. None puts a field back to its default."""
    check_keys(changes, Spec.__struct_fields__)
    merged = {**msgspec.structs.asdict(spec), **changes}
    fields = {name: value for name, value in merged.items() if value is not None}
    for name in DURATION_FIELDS:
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
    for tool in spec.tools or ():
        if tool not in TOOLS:
            advice = suggest(tool, TOOLS, f"choose from {', '.join(TOOLS)}")
            raise RoostError("invalid_input", f"tools: there is no tool {tool[:40]!r}; {advice}")
    for pattern in spec.allow:
        check_pattern(pattern)
    for name, value in spec.env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
            raise RoostError("invalid_input", f"env: {name[:40]!r} needs a plain variable name and a value without NUL")
