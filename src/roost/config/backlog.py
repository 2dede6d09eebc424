"""Parses a backlog file: defaults at its top, and a [tasks.NAME] table for each task."""

import os
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import msgspec

from roost.config.repo_config import beside
from roost.config.toml_file import TomlFile
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.models import Dollars
from roost.core.names import check_label, check_name
from roost.core.parsing import parse
from roost.core.races import attempts_of
from roost.core.spec import Spec, change

_OF_THE_RUN = ("run_budget_usd", "defaults", "tasks")
_OF_A_TASK = ("task", "after", "attempts")
_SHARED = tuple(name for name in Spec.__struct_fields__ if name not in ("branch", "data_dir"))


class BacklogTask(NamedTuple):
    """One [tasks.NAME] table, or one attempt of it."""

    name: str
    text: str
    after: tuple[str, ...]
    fields: dict[str, Any]


class Backlog(NamedTuple):
    """A whole file, with its tasks in an order that puts each after those that it waits for."""

    file: TomlFile
    group: str
    budget_usd: float | None
    defaults: dict[str, Any]
    tasks: list[BacklogTask]
    races: dict[str, str]  # the race of each task that is an attempt

    def table_of(self, name: str) -> str:
        return self.races.get(name, name)

    def at(self, name: str, *keys: str) -> AbstractContextManager[None]:
        """Give the errors that are raised inside the line of this task."""
        return self.file.at("tasks", self.table_of(name), *keys)


class _Run(msgspec.Struct):
    run_budget_usd: Dollars | None = None


def parse_backlog(path: str, source: str) -> Backlog:
    file = TomlFile(os.path.basename(path), source)
    with file.at("run_budget_usd"):
        run = parse({key: file.table[key] for key in file.table.keys() & _Run.__struct_fields__}, _Run)
    defaults = file.spec_fields((), _SHARED, _OF_THE_RUN) | file.spec_fields(("defaults",), _SHARED, ())
    group = defaults.pop("group", None) or os.path.splitext(file.name)[0]
    with file.at("tasks"):
        check_label("group", group)
        if not (names := list(file.table_at("tasks"))):
            raise RoostError("invalid_input", 'it has no task; add a table such as [tasks.docs], with task = "…"')
        if len(names) > limits.BACKLOG_TASKS:
            raise RoostError("too_large", f"it has over {limits.BACKLOG_TASKS} tasks; split it")
    tasks: dict[str, BacklogTask] = {}
    for name in names:
        if twin := tasks.get(name.lower()):
            with file.at("tasks", name):
                raise RoostError("invalid_input", f"{name} and {twin.name} differ only in case; rename one")
        tasks[name.lower()] = _task(file, path, name)
    ordered, races = [], {}
    for task in _in_order(file, tasks):
        if "attempts" not in file.table_at("tasks", task.name):
            ordered.append(task)
            continue
        with file.at("tasks", task.name, "attempts"):
            for attempt in _attempts(file, path, task, defaults):
                if twin := tasks.get(attempt.name.lower()):
                    raise RoostError(
                        "invalid_input", f"{twin.name} is a task and an attempt of {task.name}; rename one"
                    )
                ordered.append(attempt)
                races[attempt.name] = task.name
            if len(tasks) + len(races) - len(set(races.values())) > limits.BACKLOG_TASKS:
                raise RoostError("too_large", f"with its attempts it has over {limits.BACKLOG_TASKS} tasks; split it")
    return Backlog(file, group, run.run_budget_usd, beside(path, defaults), ordered, races)


def _attempts(file: TomlFile, path: str, race: BacklogTask, defaults: dict[str, Any]) -> list[BacklogTask]:
    """Return a task for each attempt of a race. Each has an equal share of its budget, unless it has its own."""
    given = file.table_at("tasks", race.name)["attempts"]
    if isinstance(given, list) and all(isinstance(own, dict) for own in given):
        for own in given:
            change(Spec(), own)
        given = [beside(path, own) for own in given]
    elif type(given) is not int:
        raise RoostError("invalid_input", 'attempts: give a number, or tables such as [{model = "…"}, {model = "…"}]')
    shared = {key: value for key, value in race.fields.items() if key != "budget_usd"}
    each = attempts_of(race.name, shared, given)
    budget_usd = change(Spec(), {"budget_usd": (defaults | race.fields).get("budget_usd")}).budget_usd
    share = {} if budget_usd is None else {"budget_usd": budget_usd / len(each)}
    return [race._replace(name=name, fields=share | fields) for name, fields in each.items()]


def _task(file: TomlFile, path: str, name: str) -> BacklogTask:
    table = file.table_at("tasks", name)
    if "task" not in table and (inner := next((key for key in table if _is_a_task(table[key])), None)):
        with file.at("tasks", name):
            raise RoostError("invalid_input", f'a name with a dot needs quotes: [tasks."{name}.{inner}"]')
    fields = file.spec_fields(("tasks", name), [key for key in Spec.__struct_fields__ if key != "group"], _OF_A_TASK)
    text, after = table.get("task"), table.get("after", [])
    with file.at("tasks", name):
        check_name(name)
        if not isinstance(text, str):
            raise RoostError("invalid_input", f'{name} needs task = "what to do"')
        limits.check_message(text)
    after = [after] if isinstance(after, str) else after
    if not (isinstance(after, list) and all(isinstance(one, str) for one in after)):
        with file.at("tasks", name, "after"):
            raise RoostError("invalid_input", 'after: give names, as in after = ["schema"]')
    return BacklogTask(name, text.strip(), tuple(after), beside(path, fields))


def _is_a_task(value: object) -> bool:
    return isinstance(value, dict) and "task" in value


def _in_order(file: TomlFile, tasks: dict[str, BacklogTask]) -> list[BacklogTask]:
    """Sort the tasks so that each follows its parents. Otherwise they keep the order of the file."""
    placed: dict[str, BacklogTask] = {}
    for first in tasks:
        chain = [first]
        while chain:
            task = tasks[chain[-1]]
            parent = next((key for key in map(str.lower, task.after) if key in tasks and key not in placed), None)
            if parent is None:
                placed.setdefault(chain.pop(), task)
            elif parent in chain:
                cycle = " after ".join(tasks[key].name for key in (*chain[chain.index(parent) :], parent))
                with file.at("tasks", task.name, "after"):
                    raise RoostError("invalid_input", f"the tasks form a cycle ({cycle}); take one `after` out")
            else:
                chain.append(parent)
    return list(placed.values())
