"""Makes a Python that an agent starts import the project from the agent's checkout, and from no other.

An editable install names the user's checkout, in one of many ways. So this goes by where an import ends up.
It runs in the project's own Python, 3.7 or newer, and imports nothing of Roost's.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import ModuleType


class Redirect:
    """A finder that asks the others, and moves what they find in another checkout of the repository."""

    def __init__(self, checkout: str, origin: str) -> None:
        self._checkouts = {checkout, origin} - {""}
        self._repositories = {_repository_of(top) for top in self._checkouts} - {None}
        self._tops: dict[str, str | None] = {}
        self._installations = {os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)}
        # A command that has gone to another checkout, to compare with it for instance, means that one.
        self._here = (os.path.exists(".") and self._top_of(os.path.realpath("."))) or checkout

    def install(self) -> None:
        """Redirect sys.path and add this finder. Old entries follow the new, as metadata may be only there."""
        moved = [(self._moved(entry), entry) for entry in (*sys.path, *_unseen_entries())]
        seen = set(sys.path)
        sys.path[:] = [path for new, old in moved for path in (new, old if old in seen else None) if path is not None]
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable___"):  # setuptools' finder gives nothing for a path that it cannot see
                mapping = getattr(module, "MAPPING", {})
                mapping.update({key: self._moved(path) or path for key, path in mapping.items() if _is_unseen(path)})
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin and spec.has_location:
            in_a_moved_package = path is not None and not any(map(self._moved, path))
            return self._module(spec, spec.origin, in_a_moved_package=in_a_moved_package)
        places = list(spec.submodule_search_locations or ()) if spec else []
        if spec and any(map(self._moved, places)):  # a namespace package
            spec.submodule_search_locations = list(dict.fromkeys([*filter(None, map(self._moved, places)), *places]))
        return spec

    def _module(self, spec: ModuleSpec, file: str, *, in_a_moved_package: bool) -> ModuleSpec | None:
        moved = self._moved(file)
        if not moved:
            return spec
        if os.path.isfile(moved):
            return spec_from_file_location(spec.name, moved)
        real = os.path.realpath(file)
        beside = os.path.dirname(os.path.dirname(moved) if spec.submodule_search_locations else moved)
        reshaped = PathFinder.find_spec(spec.name, [beside])
        if reshaped and reshaped.has_location:  # a module has become a package, or the reverse
            return reshaped
        # A dependency may be kept in the checkout. A part of the project that was built there is the user's version.
        if not in_a_moved_package and _is_ignored(real, self._top_of(real) or ""):
            return spec
        raise ModuleNotFoundError(f"No module named {spec.name!r} in {self._here}", name=spec.name)

    def _moved(self, path: str) -> str | None:
        """Return the path's counterpart in the agent's checkout, or None unless it is in another checkout."""
        real = os.path.realpath(path)
        top = self._top_of(real)
        return self._here + real[len(top) :] if top and top != self._here else None

    def _top_of(self, path: str) -> str | None:
        """Return the checkout that holds the path. A virtual environment is in none, wherever it is."""
        if path not in self._tops:
            parent, name = os.path.split(path)
            repository = _repository_of(path)
            if path in self._checkouts or repository in self._repositories:
                self._tops[path] = path
            elif path == parent or path in self._installations or name in ("site-packages", "dist-packages"):
                self._tops[path] = None
            else:
                self._tops[path] = self._top_of(parent)
        return self._tops[path]


def _repository_of(directory: str) -> str | None:
    """Return git's common directory, if `directory` is the top of a checkout."""
    git = os.path.join(directory, ".git")
    if os.path.isdir(git):
        return git
    lines = _lines_of(git)
    if not lines:
        return None
    own = os.path.realpath(os.path.join(directory, lines[0].partition("gitdir: ")[2]))
    return os.path.realpath(os.path.join(own, *_lines_of(os.path.join(own, "commondir"))[:1]))


def _is_ignored(file: str, top: str) -> bool:
    import subprocess

    command = ["git", "-C", top, "check-ignore", "--quiet", "--", file]
    try:
        return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode
    except OSError:
        return False


def _is_unseen(path: str) -> bool:
    """Whether an absolute path is missing, as the user's checkout is in isolation."""
    return os.path.isabs(path) and not os.path.exists(path)


def _unseen_entries() -> Iterator[str]:
    """Yield the paths in .pth files that Python skipped because they are missing."""
    for folder in sys.path:
        if folder.endswith("-packages") and os.path.isdir(folder):
            for name in sorted(os.listdir(folder)):
                if name.endswith(".pth"):
                    yield from filter(_is_unseen, _lines_of(os.path.join(folder, name)))


def _lines_of(file: str) -> list[str]:
    try:
        with open(file, "rb") as content:
            return [line.strip() for line in os.fsdecode(content.read()).splitlines()]
    except OSError:
        return []


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if os.environ.get("ROOST_CHECKOUT"):
        Redirect(os.environ["ROOST_CHECKOUT"], os.environ.get("ROOST_ORIGIN", "")).install()
    hidden = PathFinder.find_spec(__name__)  # the system's, or the project's
    if hidden and hidden.loader:
        sys.modules[__name__] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _start()
