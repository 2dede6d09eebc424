"""Imports a Python agent's class, into a process of its own or into the shared worker."""

import asyncio
import builtins
import contextlib
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from roost.core import text
from roost.core.classes import ClassName
from roost.core.names import new_id
from roost.worker.packages import put_packages_first
from roost.worker.python.agent import Agent


def load_alone(wanted: ClassName, folders: Sequence[str], directory: str, env: Mapping[str, str]) -> type[Agent]:
    """Import the class into the agent's own process, which takes on its directory, variables and packages."""
    os.chdir(directory)
    os.environ.update(env)
    put_packages_first()
    sys.path += folders  # last, so that a file called email.py hides nothing
    if not wanted.is_file:
        return _class_in(importlib.import_module(wanted.source), wanted)
    # Under its own name if that is free, so that a sibling which imports it shares its state.
    name = _stem(wanted.source)
    found = find_spec(name)
    taken = found and found.origin != wanted.source
    return _class_in(_import_file(_SourceLoader(f"{name}_" if taken else name, wanted.source)), wanted)


def load_shared(
    wanted: ClassName, folders: tuple[str, ...], session_task: "asyncio.Task[None]"
) -> "asyncio.Future[type[Agent]]":
    """Import the class into the shared worker. Agents with the same folders share modules until a file changes."""
    if not (namespace := _NAMESPACES.get(folders)) or namespace.is_stale():
        outdated, namespace = namespace, _Namespace(folders)
        _NAMESPACES[folders] = namespace
        if outdated:
            outdated.drop_if_unused()
    namespace.keep_for(session_task)
    return namespace.load(wanted)


class _SourceLoader(SourceFileLoader):
    """A loader that reads a file in any encoding, and leaves no bytecode that could hide an edit."""

    namespace: "_Namespace | None" = None

    def get_code(self, fullname: str) -> CodeType:
        return compile(text.decode(self.get_data(self.path)), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        if self.namespace:
            self.namespace.versions[self.path] = _version_of(self.path)
            vars(module)["__builtins__"] = self.namespace.builtins
        super().exec_module(module)


class _Namespace:
    """A package of its own for the modules in some folders, so that two agents may both `import helpers`."""

    def __init__(self, folders: tuple[str, ...]) -> None:
        self.versions: dict[str, tuple[int, int] | None] = {}
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._name = new_id("_roost")
        self._folders = list(folders)
        self._classes: dict[ClassName, asyncio.Future[type[Agent]]] = {}
        self._holds = cache(self._look_for)
        self._has_failed = False
        self._users = 0
        package = sys.modules[self._name] = module_from_spec(ModuleSpec(self._name, None, is_package=True))
        package.__path__ = self._folders
        sys.meta_path.insert(0, self)

    def is_stale(self) -> bool:
        return self._has_failed or any(_version_of(path) != seen for path, seen in list(self.versions.items()))

    def keep_for(self, session_task: "asyncio.Task[None]") -> None:
        def leave(_: object) -> None:
            self._users -= 1
            self.drop_if_unused()

        self._users += 1
        session_task.add_done_callback(leave)

    def drop_if_unused(self) -> None:
        """Unload an outdated namespace, or each edit and failed start would cost memory and slow imports."""
        if not self._users and _NAMESPACES[tuple(self._folders)] is not self:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]  # another thread may be in it
            for name in [name for name in list(sys.modules) if name.partition(".")[0] == self._name]:
                sys.modules.pop(name, None)

    def load(self, wanted: ClassName) -> "asyncio.Future[type[Agent]]":
        if wanted not in self._classes:
            thread = ThreadPoolExecutor(1, "import")  # of its own, since an import may never end
            self._classes[wanted] = asyncio.wrap_future(thread.submit(self._load, wanted))
            thread.shutdown(wait=False)
        return self._classes[wanted]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        found = PathFinder.find_spec(name, path) if name.startswith(f"{self._name}.") else None
        if found and isinstance(found.loader, SourceFileLoader):
            found.loader = self._source(name, found.loader.path)
        return found

    def _load(self, wanted: ClassName) -> type[Agent]:
        try:
            importlib.invalidate_caches()
            if not wanted.is_file:
                return _class_in(self._import(wanted.source, fromlist=[wanted.name]), wanted)
            return _class_in(_import_file(self._source(f"{self._name}.{_stem(wanted.source)}", wanted.source)), wanted)
        except BaseException as error:
            self._has_failed = True
            if isinstance(error, Exception):
                raise
            raise ImportError(f"importing it raised {error!r}") from error  # which would end the worker's loop

    def _source(self, name: str, path: str) -> _SourceLoader:
        source = _SourceLoader(name, path)
        source.namespace = self
        return source

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not self._holds(top):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._name}.{top}"]

    def _look_for(self, top: str) -> bool:
        """Whether a top-level name is in these folders. An installed module wins, as in a private process."""
        return top not in sys.modules and not find_spec(top) and bool(PathFinder.find_spec(top, self._folders))


_NAMESPACES: dict[tuple[str, ...], _Namespace] = {}


def _import_file(source: _SourceLoader) -> ModuleType:
    if getattr(known := sys.modules.get(source.name), "__file__", None) == source.path:
        assert known
        return known
    spec = spec_from_file_location(source.name, source.path, loader=source)
    assert spec
    module = sys.modules[source.name] = module_from_spec(spec)
    source.exec_module(module)
    return module


def _class_in(module: ModuleType, wanted: ClassName) -> type[Agent]:
    found = getattr(module, wanted.name, None)
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise ImportError(f"{wanted.source} has no subclass of roost.Agent called {wanted.name}")
    if found.handle is Agent.handle and found.run is Agent.run:
        raise TypeError(f"{wanted.name} would do nothing; give it a handle or a run method")
    return found


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].replace(".", "_")


def _version_of(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        found = os.stat(path)
        return found.st_mtime_ns, found.st_size
    return None
