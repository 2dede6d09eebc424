"""Finds an agent's Python tool files and their last working versions, without running any. These functions block."""

import os
from collections.abc import Collection, Iterable
from typing import Self

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.extensions import ExtensionFindings
from roost.core.spec import Spec
from roost.home.agent.last_good import LastGoodCopy
from roost.home.files import read_text
from roost.home.layout import AgentFiles, Home

_STORED_AS = "python-tools.json"


class Working(msgspec.Struct, frozen=True):
    """The tool files that last worked. It is stored among the agent's last good copies."""

    named: dict[str, list[str]] = {}  # the files of each entry of `tool_files`
    texts: dict[str, str] = {}


class ToolFiles(msgspec.Struct, frozen=True):
    """The tool files that an agent has now, and those that last worked."""

    shared: list[str]  # from the home and the data directory
    named: dict[str, list[str]]
    working: Working

    @classmethod
    def find(cls, home: Home, files: AgentFiles, spec: Spec, last_good: LastGoodCopy) -> Self:
        shared = [path for folder in (home.tools, files.tools) for path in _listing(folder, last_good.warnings)]
        working = _recall(last_good) if shared or spec.tool_files else Working()
        named = {
            entry: _listing(entry, last_good.warnings) if os.path.isdir(entry) else working.named.get(entry, [entry])
            for entry in spec.tool_files
        }
        return cls(shared, named, working)

    def paths(self, stand_ins: Iterable[str] = ()) -> tuple[str, ...]:
        """Returns the files to load, each once. The tools of a later file win."""
        every = [*self.shared, *stand_ins, *(path for paths in self.named.values() for path in paths)]
        return tuple(reversed(dict.fromkeys(reversed(every))))

    def stand_ins(self, findings: ExtensionFindings) -> list[str]:
        """Returns the files that `tool_files` named before, while something that it newly names has never worked."""
        return [path for paths in self._replaced(findings).values() for path in paths]

    def keep(self, findings: ExtensionFindings, last_good: LastGoodCopy) -> None:
        """Stores which files have worked, and their texts."""
        failed = self._never_worked(findings)
        named = self._replaced(findings) | {entry: paths for entry, paths in self.named.items() if entry not in failed}
        folders = tuple({os.path.dirname(finding.source) for finding in findings.each})
        texts = {path: text for path, text in self.working.texts.items() if path.startswith(folders)}
        last_good.keep(_STORED_AS, msgspec.json.encode(Working(named, texts | findings.texts)).decode())

    def _replaced(self, findings: ExtensionFindings) -> dict[str, list[str]]:
        earlier = self.working.named if self._never_worked(findings) else {}
        return {entry: paths for entry, paths in earlier.items() if entry not in self.named}

    def _never_worked(self, findings: ExtensionFindings) -> Collection[str]:
        broken = {finding.source for finding in findings.each if not finding.works}
        return [entry for entry, paths in self.named.items() if entry not in self.working.named and broken & {*paths}]


def check_tool_files(entries: Iterable[str]) -> None:
    """Raises RoostError if a file cannot be read, or has a syntax error."""
    for entry in entries:
        problems: list[str] = []
        for path in _listing(entry, problems) if os.path.isdir(entry) else [entry]:
            try:
                if len(source := read_text(path)) <= limits.PARSED_BYTES:
                    compile(source, path, "exec", dont_inherit=True)
            except SyntaxError as error:
                problems.append(f"{path}: line {error.lineno or 1}: {error.msg}")
            except (ValueError, RecursionError, MemoryError) as error:
                problems.append(f"{path}: {str(error) or 'it is nested too deeply'}")
        if problems:
            raise RoostError("invalid_input", f"tool_files: {problems[0]}")


def _listing(folder: str, problems: list[str]) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower().endswith(".py") and name[0] not in "._")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        problems.append(f"{folder}: {error.strerror}")
        return []
    if len(names) > limits.TOOL_FILES:
        problems.append(
            f"{folder}: it has more than {limits.TOOL_FILES} Python files; give the tools a folder of their own"
        )
        return []
    problems += [f"{folder}: {name!a} is not a plain name; rename it" for name in names if not name.isprintable()]
    return [os.path.join(folder, name) for name in names if name.isprintable()]


def _recall(last_good: LastGoodCopy) -> Working:
    try:
        return msgspec.json.decode(last_good.recall(_STORED_AS) or "{}", type=Working)
    except msgspec.DecodeError:
        return Working()
