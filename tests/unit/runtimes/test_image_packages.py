"""An image gets only some of Roost's packages, and a worker has to run from those alone."""

import ast
import subprocess
import sys
import tarfile

import pytest

import roost
from roost.runtimes.docker import recipe

# The copy comes first on the path, and a package is looked for in one place only.
IMPORT_EACH = """
import importlib, sys
sys.path.insert(0, sys.argv[1])
for name in sys.argv[2:]:
    assert importlib.import_module(name).__file__.startswith(sys.argv[1]), name
"""
SCRIPTS = ("__main__", "sitecustomize", "hook")  # importing one would run it


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Roost's source as it is in a worker's image."""
    folder = tmp_path_factory.mktemp("image")
    with (folder / "context.tar").open("w+b") as context:
        recipe.write_context(context, "base", "another-abi python3", 1000, 1000, with_git=False)
        with tarfile.open(fileobj=context) as archive:
            for member in archive:
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder / "worker/source"


def module_name(file, source):
    return ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__")


def imports_in(file):
    """Every dotted name that the file imports, inside functions too."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_module_of_a_workers_image_loads_without_the_rest_of_roost(source):
    modules = [module_name(file, source) for file in source.rglob("*.py") if file.stem not in SCRIPTS]
    assert "roost.worker.server" in modules and not (source / "roost/supervisor").exists()
    done = subprocess.run([sys.executable, "-I", "-c", IMPORT_EACH, source, *modules], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_import_in_a_workers_image_leads_out_of_it_however_late_it_runs(source):
    present = {"__version__", *(path.stem for path in (source / "roost").iterdir())}
    present |= {name for name in roost.__all__ if getattr(roost, name).__module__.split(".")[1] in present}
    leading_out = [
        (module_name(file, source), name)
        for file in source.glob("roost/*/**/*.py")
        for name in imports_in(file)
        if name.startswith("roost.") and name.split(".")[1] not in present
    ]
    assert leading_out == []
