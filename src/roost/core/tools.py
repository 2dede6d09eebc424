"""The built-in tools as the model sees them: names, arguments and effects. Workers hold their code."""

from functools import cache
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec
from msgspec import Meta

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.parsing import json_object, with_quantities
from roost.core.plans import PlanStep
from roost.core.quantities import seconds
from roost.core.text import one_line
from roost.core.tool_schemas import as_declared, repair_schema

# The first three happen in the worker, `fetch` in the supervisor, and `record` in the store alone.
Effect = Literal["read", "write", "run", "ask", "fetch", "record"]
Path = Annotated[str, Meta(description="Relative to the workspace, or absolute.", max_length=4096)]
Text = Annotated[str, Meta(min_length=1)]
_Timeout = Annotated[float, seconds, Meta(gt=0, le=limits.EXEC_MAX_S, description="In seconds.")]


class Tool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments of one call. The docstring of a subclass is what the model reads about it."""

    name: ClassVar[str]
    effect: ClassVar[Effect]


class ReadFile(Tool, frozen=True):
    """Read a text file. A long file comes in pages; the result says how to get the next one."""

    name = "read_file"
    effect = "read"
    path: Path
    offset: Annotated[int, Meta(ge=1, le=10**12, description="The first line to read, counting from 1.")] = 1
    limit: Annotated[int, Meta(ge=1, le=10**12, description="How many lines to read.")] = limits.READ_LINES


class WriteFile(Tool, frozen=True):
    """Create a file, and any missing directories, or replace all of its content."""

    name = "write_file"
    effect = "write"
    path: Path
    content: str


class EditFile(Tool, frozen=True):
    """Replace old_text with new_text in a file. old_text must match exactly, and once unless replace_all is set."""

    name = "edit_file"
    effect = "write"
    path: Path
    old_text: Text
    new_text: str
    replace_all: bool = False


class ListDir(Tool, frozen=True):
    """List a directory. Names of directories end in a slash."""

    name = "list_dir"
    effect = "read"
    path: Path = "."


class Grep(Tool, frozen=True):
    """Find lines that match a Python regular expression. Skips binary files and what git ignores."""

    name = "grep"
    effect = "read"
    pattern: Text
    path: Path = "."
    glob: Annotated[str, Meta(description="Only search files that match this, such as *.py.")] = "*"
    ignore_case: bool = False


class Glob(Tool, frozen=True):
    """Find files under a directory by a pattern such as **/*.py. Skips what git ignores."""

    name = "glob"
    effect = "read"
    pattern: Text
    path: Path = "."


class Exec(Tool, frozen=True):
    """Run a shell command in the workspace and get its output and exit code. It has no terminal and no input."""

    name = "exec"
    effect = "run"
    command: Text
    timeout: _Timeout = limits.EXEC_DEFAULT_S


class AskUser(Tool, frozen=True):
    """Ask the user a question and wait for the answer. They may be away, so ask only when you cannot go on."""

    name = "ask_user"
    effect = "ask"
    question: Text


class WebFetch(Tool, frozen=True):
    """Fetch a web page as Markdown, or any other text by its URL."""

    name = "web_fetch"
    effect = "fetch"
    url: Annotated[str, Meta(min_length=1, max_length=8192)]


class WebSearch(Tool, frozen=True):
    """Search the web. Gives titles, URLs and snippets."""

    name = "web_search"
    effect = "fetch"
    query: Annotated[str, Meta(min_length=1, max_length=400)]
    count: Annotated[int, Meta(ge=1, le=20)] = 5


class Message(Tool, frozen=True):
    """Tell the user something now, and go on working. Your final reply reaches them without this."""

    name = "message"
    effect = "record"
    text: str = ""
    files: Annotated[
        tuple[Annotated[str, Meta(min_length=1, max_length=4096)], ...],
        Meta(description="Paths of files or pictures to send.", max_length=limits.ATTACHMENTS),
    ] = ()

    def __post_init__(self) -> None:
        if not (self.text or self.files):
            raise ValueError("give text, files or both")


class GiveUp(Tool, frozen=True):
    """End the task as failed, if you cannot do it. A plain reply counts as success, and other work may build on it."""

    name = "give_up"
    effect = "record"
    reason: Text


class Spawn(Tool, frozen=True):
    """Give a task to a new agent, which works alongside you and knows only what you tell it.

    Do not wait or poll for it. End your turn when you have nothing else to do; its result starts another.
    """

    name = "spawn"
    effect = "record"
    task: Text
    child: Annotated[str, Meta(description="A name for it.")] = ""
    kind: Literal["builtin", "terminal", "acp"] = "builtin"
    program: Annotated[str, Meta(description="For terminal and acp: such as claude or codex.")] = ""
    model: Annotated[str, Meta(description="provider:model. Default: yours.")] = ""


class Delegate(Tool, frozen=True):
    """`spawn` for code, which may give spec fields and is told only the name."""

    name = "delegate"
    effect = "record"
    task: Text
    child: str = ""
    spec: dict[str, Any] = {}


class Roster(Tool, frozen=True):
    """`list_children` for code, as JSON."""

    name = "roster"
    effect = "record"


class ListChildren(Tool, frozen=True):
    """List the agents that you have spawned, or give the whole last reply of one."""

    name = "list_children"
    effect = "record"
    child: str = ""


class MessageChild(Tool, frozen=True):
    """Send a message to an agent that you spawned. Its reply comes back as the first did."""

    name = "message_child"
    effect = "record"
    child: Text
    text: Text
    steer: Annotated[bool, Meta(description="Reach the turn that it is in, instead of waiting behind it.")] = False


class CancelChild(Tool, frozen=True):
    """Cancel all that you have asked of an agent that you spawned."""

    name = "cancel_child"
    effect = "record"
    child: Text


class Cron(Tool, frozen=True):
    """Schedule a message to yourself in this chat, for a reminder or a recurring task; or list or remove schedules.

    To add one, give text and one of cron, every and at.
    """

    name = "cron"
    effect = "record"
    action: Literal["add", "list", "remove"]
    text: str = ""
    cron: Annotated[str, Meta(description="Five fields, such as 0 9 * * 1-5.")] = ""
    every: Annotated[str, Meta(description="Such as 30m or 2h.")] = ""
    at: Annotated[str, Meta(description="Once: 2030-01-31T09:00, tomorrow 9am, or in 20 minutes.")] = ""
    tz: Annotated[str, Meta(description="Such as Europe/Paris. Default: the user's.")] = ""
    quiet: Annotated[bool, Meta(description="For a check: the user hears of it only if there is news.")] = False
    id: Annotated[str, Meta(description="The one to remove.")] = ""


class Plan(Tool, frozen=True):
    """Replace your plan, which the user sees. Keep one for a task of many steps; an empty list clears it."""

    name = "plan"
    effect = "record"
    steps: Annotated[tuple[PlanStep, ...], Meta(max_length=limits.PLAN_STEPS)]


class SearchHistory(Tool, frozen=True):
    """Search your earlier conversations with this user for passages that have all of some words."""

    name = "search_history"
    effect = "record"
    query: Annotated[str, Meta(min_length=1, max_length=400)]


class Extension(Tool, frozen=True):
    """A call of an MCP or Python tool. Nothing is known of what it does."""

    effect = "run"
    tool: str
    arguments: dict[str, Any]


FileTool = ReadFile | WriteFile | EditFile | ListDir | Grep | Glob
WebTool = WebFetch | WebSearch
StoreTool = Message | GiveUp | Spawn | ListChildren | MessageChild | CancelChild | Cron | Plan | SearchHistory
# What a hosted program may ask of the supervisor.
HostedTool = Message | GiveUp | Spawn | Delegate | ListChildren | Roster | MessageChild | CancelChild
TOOLS: dict[str, type[Tool]] = {tool.name: tool for tool in get_args(FileTool | Exec | AskUser | WebTool | StoreTool)}


class ToolSchema(msgspec.Struct, frozen=True):
    """A tool as it is offered to a model: its name, its description and the JSON Schema of its arguments."""

    name: str
    description: str
    parameters: dict[str, Any]


@cache
def schema_of(name: str) -> ToolSchema:
    _, components = msgspec.json.schema_components([TOOLS[name]])
    for component in components.values():
        del component["title"]
    parameters = components.pop(TOOLS[name].__name__)
    for field in parameters["properties"].values():
        if reference := field.get("items", {}).get("$ref"):  # not every server follows one
            field["items"] = components[reference.rpartition("/")[2]]
    return ToolSchema(name, parameters.pop("description"), repair_schema(parameters))


def parse_call(tool: ToolSchema, arguments: str) -> Tool:
    """Raises ValueError with the exact fault, for the model to read."""
    name, fields = tool.name, as_declared(json_object(arguments.strip() or "{}"), tool.parameters)
    try:
        shape = TOOLS.get(name)
        return msgspec.convert(with_quantities(fields, shape), shape) if shape else Extension(name, fields)
    except (msgspec.ValidationError, RoostError) as error:
        raise ValueError(str(error)) from None


def hint(tool: Tool) -> str:
    """A call in one line, such as read_file("setup.py")."""
    first = next(iter(arguments_of(tool).values()), None)
    if isinstance(tool, Message):
        first = first or ", ".join(tool.files)
    if first and isinstance(first, str):
        return hint_of(name_of(tool), first)
    return f"{name_of(tool)}({'…' if first else ''})"


def name_of(tool: Tool) -> str:
    return tool.tool if isinstance(tool, Extension) else tool.name


def arguments_of(tool: Tool) -> dict[str, Any]:
    return tool.arguments if isinstance(tool, Extension) else msgspec.structs.asdict(tool)


def effect_of(name: str) -> Effect:
    return TOOLS.get(name, Extension).effect


def hint_of(name: str, subject: str) -> str:
    return f'{name}("{one_line(subject, 80)}")'
