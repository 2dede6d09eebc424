"""Validates a blueprint as far as is possible without running it. These functions block."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from roost.blueprints import folders
from roost.blueprints.bundle import Bundle
from roost.blueprints.manifest import is_wheel, path_inside
from roost.blueprints.placeholders import names_in
from roost.blueprints.requirements import urls_of
from roost.config.mcp import parse_servers
from roost.core import limits
from roost.core.blueprints import without_credentials
from roost.core.classes import ClassName
from roost.core.credential_detection import looks_like_credential
from roost.core.errors import RoostError
from roost.core.spec import Spec, change, fields_where
from roost.home.agent.skills import check_skills
from roost.home.agent.tool_files import check_tool_files
from roost.home.files import read_text

_SAMPLE_VALUES: dict[str, Any] = {"str": "x", "int": 1, "float": 1.0, "bool": True, "list": ["x"], "dict": {}}


@contextlib.contextmanager
def attributed_to(origin: str, folder: str) -> Iterator[None]:
    """Reports an error in the copy at `folder` as a fault of the blueprint at `origin`."""
    try:
        yield
    except RoostError as error:
        raise RoostError("invalid_blueprint", f"{origin}: {error.message.replace(f'{folder}/', '')}") from None


def check(bundle: Bundle) -> None:
    """Validates the bundle's root blueprint. Each component is validated by a call of its own."""
    root = bundle.root
    for line in root.requirements:
        _check_requirement(root.folder, line)
    for file in folders.files_in(root.folder):
        if file.name.lower().endswith(".py") and file.size <= limits.PARSED_BYTES:
            _parse(f"{root.folder}/{file.name}")
    spec = _trial_spec(bundle)
    check_skills(spec.skills)
    check_tool_files(spec.tool_files)
    if not root.kind_traits.runs_in_worker and "program" in root.spec:
        raise RoostError("invalid_input", "program needs a kind, such as python, terminal or acp")
    if root.kind_traits.runs_in_worker:
        if builtin_only := root.spec.keys() & fields_where(needs="builtin"):
            raise RoostError("invalid_input", f"{min(builtin_only)} is only for built-in agents; take it out")
        if not isinstance(program := root.spec.get("program"), str):
            raise RoostError("invalid_input", f"the kind {root.kind} needs a program; add one under [spec]")
        if spec.approval == "readonly" or (root.kind_traits.program == "class" and spec.model):
            field = "approval" if spec.approval == "readonly" else "model"
            raise RoostError("invalid_input", f"{field}: Roost cannot hold a program to that; take it out")
        if root.kind_traits.program == "class":
            _check_class(bundle, program)


def _trial_spec(bundle: Bundle) -> Spec:
    """Returns the spec with default params. Fields that use a required param cannot be judged, and are left out."""
    declared = bundle.declared
    required = {key: _SAMPLE_VALUES[each.type] for key, each in declared.items() if each.default is None}
    fields = bundle.render(bundle.values(required))
    unknown = {field for field, written in bundle.root.template.items() if names_in(written) & required.keys()}
    spec = change(Spec(), {field: value for field, value in fields.items() if field not in unknown})
    try:
        parse_servers(spec.mcp_config or {}).check_usable()
    except ValueError as error:
        raise RoostError("invalid_input", f"mcp_config: {error}") from None
    return spec


def _check_requirement(folder: str, line: str) -> None:
    def refusal(problem: str) -> RoostError:
        return RoostError("invalid_input", f"requirements: {without_credentials(line[:2000])[:200]!r} {problem}")

    try:
        urls = urls_of(f"{folder}/{line}" if is_wheel(line) else line)
    except (ValueError, RecursionError):
        if is_wheel(line):
            raise refusal("is not a valid wheel; build it again, and keep the name that it gets") from None
        fix = "write it as in 'httpx>=0.27', or give the path of a wheel in the blueprint"
        raise refusal(f"is not a requirement; {fix}") from None
    for url in (url.lower().removeprefix("git+") for url in urls):
        if not url.startswith(("https://", "http://", "ssh://")):
            raise refusal("needs a file outside the blueprint; copy that in as a wheel")
        if re.match("https?://[^/]*@", url) or looks_like_credential("", url):
            raise refusal("has a credential in its URL, which would be stored; keep that in ~/.netrc")


def _parse(path: str) -> ast.Module:
    try:
        tree = ast.parse(read_text(path), path)
        compile(tree, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise RoostError("invalid_input", f"{path}: line {error.lineno or 1}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise RoostError("invalid_input", f"{path}: {str(error) or 'it is nested too deeply'}") from None
    return tree


def _check_class(bundle: Bundle, program: str) -> None:
    """Raises unless the program's class is in the bundle, or may be in an installed package."""
    module, name = wanted = ClassName.parse(program)
    parts = module.split(".")
    if wanted.is_file:
        path = f"{bundle.root.folder}/{path_inside(bundle.root.folder, 'program', module)}"
    else:
        stems = (os.path.join(member.folder, *parts) for member in bundle.members)
        paths = (stem + ending for stem in stems for ending in ("/__init__.py", ".py"))
        if not (path := next(filter(os.path.isfile, paths), "")):
            if bundle.requirements or (parts[0] != "__main__" and find_spec(parts[0])):
                return  # the module is installed, or a requirement may install it
            raise RoostError("invalid_input", f"program: there is no module {module}; add it, or a requirement with it")
    if os.path.getsize(path) <= limits.PARSED_BYTES and not {name, "*"} & set(_defined_in(_parse(path))):
        raise RoostError("invalid_input", f"program: {module} has no class {name}; define it there, or mend the name")


def _defined_in(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield child.name
        elif isinstance(child, ast.alias):
            yield child.asname or child.name
        elif isinstance(child, ast.Assign | ast.AnnAssign):
            targets = child.targets if isinstance(child, ast.Assign) else [child.target]
            yield from (target.id for target in targets if isinstance(target, ast.Name))
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            yield from _defined_in(child)
