"""Imports a folder's modules from their text, so that the running version is known and an earlier one can be used."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

from roost.core import text


def read_source(path: str) -> str:
    with open(path, "rb") as file:
        return text.read(file)


class ToolImporter:
    """The import finder and loader for one folder of tools."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._pinned: dict[str, str] = {}
        self._read: set[str] = set()
        self._imported: dict[str, ModuleType] = {}
        self._newly_imported: dict[str, str] = {}
        sys.path.append(folder)  # last, so that a tool file called email.py hides nothing
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    @contextlib.contextmanager
    def loading(self, path: str, pinned: dict[str, str]) -> Iterator[ModuleType]:
        """Import a file. If that or the `with` body raises, undo the import and those of the siblings it brought in."""
        self._pinned = pinned
        importlib.invalidate_caches()
        name, before = self._name_for(path), set(self._imported)
        try:
            if path not in self._imported:
                sys.modules[name] = module_from_spec(self._spec(name, path))
                self.exec_module(sys.modules[name])
            yield self._imported[path]
        except BaseException:
            if path not in before:
                sys.modules.pop(name, None)
            for file in self._imported.keys() - before:
                sys.modules.pop(self._imported.pop(file).__name__, None)
                self._newly_imported.pop(file, None)
            raise
        finally:
            self._pinned = {}

    def has_read(self, path: str) -> bool:
        return path in self._read

    def take_imported(self) -> dict[str, str]:
        """Return the texts of the modules imported since the last call."""
        news, self._newly_imported = self._newly_imported, {}
        return news

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        found = PathFinder.find_spec(name, path)
        stem = os.path.join(self._folder, *name.split("."))
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            is_ours = found.origin == file if found else file in self._pinned  # a pinned file may have been deleted
            if is_ours:
                return self._spec(name, file)
        return found

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = str(module.__file__)
        source = self._pinned[path] if path in self._pinned else read_source(path)
        self._read.add(path)
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        self._imported[path], self._newly_imported[path] = module, source

    def _spec(self, name: str, path: str) -> ModuleSpec:
        spec = ModuleSpec(name, self, origin=path)  # type: ignore[arg-type]
        spec.has_location = True
        if path.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(path)]
        return spec

    def _name_for(self, path: str) -> str:
        """Choose a file's module name: its own if that is free, so that a sibling which imports it shares its state."""
        name = os.path.splitext(os.path.basename(path))[0].replace(".", "_")
        with contextlib.suppress(ValueError):
            if not (spec := find_spec(name)) or spec.origin == path:
                return name
        return f"roost_tool_{name}"
