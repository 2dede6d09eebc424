"""Words a request for approval so that a person can decide it, with nothing left out of what it would do."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from roost.core.timing import Timing, described, zone
from roost.core.tools import (
    Cron,
    Exec,
    FileTool,
    Glob,
    Grep,
    ListDir,
    Spawn,
    Tool,
    WebFetch,
    WebSearch,
    arguments_of,
    name_of,
)


def for_call(tool: Tool) -> str:
    match tool:
        case Exec(command):
            return command
        case Grep(pattern, path):
            return f"Search for {pattern!r} in {path}"
        case Glob(pattern, path):
            return f"Find files named {pattern!r} in {path}"
        case ListDir(path):
            return f"List the folder {path}"
        case WebFetch(url):
            return f"Open {url}"
        case WebSearch(query):
            return f"Search the web for: {query}"
        case Spawn(task, program=program, model=model):
            return f"Start {program}{f' with {model}' if model else ''}, and give it this task: {task}"
    if isinstance(tool, FileTool):
        return f"Read {tool.path}"
    return _with_arguments(f"Use {name_of(tool)}", arguments_of(tool))


def for_new_schedule(cron: Cron, timing: Timing, now: float) -> str:
    """The zone is named only if the model chose one."""
    when = f"{_when(timing, now)} ({cron.tz})" if cron.tz else _when(timing, now)
    return f"Check {when}, and tell you any news: {cron.text}" if cron.quiet else f"Remind you {when}: {cron.text}"


def for_removal(text: str, timing: Timing, now: float) -> str:
    return f"Stop reminding you {_when(timing, now)}: {text}"


def _when(timing: Timing, now: float) -> str:
    if timing.cron:
        from cronsim import CronSim

        explained = CronSim(timing.cron, datetime.now()).explain()
        return explained[:1].lower() + explained[1:]
    if timing.every:
        return described(None, timing.every)
    moment, today = (datetime.fromtimestamp(time or 0, zone(timing.tz)) for time in (timing.at, now))
    year = "" if moment.year == today.year else f" {moment.year}"
    day = "" if moment.date() == today.date() else f"on {moment:%a} {moment.day} {moment:%b}{year} "
    return f"{day}at {moment:%H:%M}"


def _with_arguments(title: str, arguments: Mapping[str, Any]) -> str:
    """One argument on each line. Later lines of a value are indented, so that none can pass for another argument."""

    def shown(value: object) -> str:
        if isinstance(value, str) and value and value == value.strip():
            return value
        return msgspec.json.format(msgspec.json.encode(value).decode(), indent=0)

    lines = ("\n    ".join(f"{name}: {shown(value)}".splitlines()) for name, value in arguments.items())
    return "\n".join([f"{title}, with" if arguments else title, *lines])
