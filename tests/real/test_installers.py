"""Editable installs as pip and uv really make them, seen from a worktree."""

import subprocess
import sys

import pytest

from components import component, for_the_index
from repos import git, init
from roost.core.checkouts import pointed_at, with_startup

pytestmark = pytest.mark.timeout(300)

PIP = "python -m pip install --no-index --no-build-isolation -e ."
UV = "uv pip install --offline --no-build-isolation -e ."
SETUPTOOLS, HATCH = "setuptools.build_meta", "hatchling.build"
# Each has its package's folder, its backend, the rest of its pyproject.toml, and the command that installs it.
PROJECTS = {
    "path": ("src/path_", SETUPTOOLS, "", PIP),
    "finder": ("lib", SETUPTOOLS, '[tool.setuptools]\npackages = ["finder_"]\npackage-dir = {finder_ = "lib"}', UV),
    "strict": ("src/strict_", SETUPTOOLS, "", f"{PIP} --config-settings editable_mode=strict"),
    "egg": ("src/egg_", SETUPTOOLS, "", "python -c 'import setuptools; setuptools.setup()' develop --no-deps"),
    "exact": ("exact_", HATCH, '[tool.hatch.build]\npackages = ["exact_"]\ndev-mode-exact = true', UV),
}
MAIN = "def main():\n    from . import whose\n    print(whose.NAME)\n"


def test_every_kind_of_install_and_its_console_script_use_the_worktree(tmp_path):
    def shell(command, directory, env):
        done = subprocess.run(command, shell=True, cwd=directory, env=env, capture_output=True, text=True)
        return done.returncode, (done.stdout + done.stderr).strip()

    work, tree, venv = (tmp_path.resolve() / name for name in ("work", "tree", "venv"))
    for name, (folder, backend, rest, _) in PROJECTS.items():
        (package := work / name / folder).mkdir(parents=True)
        (package / "__init__.py").write_text(MAIN)
        (package / "whose.py").write_text("NAME = 'user'")
        project = f'[project]\nname = "{name}"\nversion = "1"\nscripts = {{ run-{name} = "{name}_:main" }}'
        build = f'[build-system]\nrequires = []\nbuild-backend = "{backend}"'
        (work / name / "pyproject.toml").write_text(f"{build}\n{project}\n{rest}\n")
    init(work, **{".gitignore": "build\n*.egg-info\n__pycache__\n"})
    git(work, "worktree", "add", "--quiet", tree)
    path = f"{venv}/bin:{component('uv', 'bin/uv').parent}:/usr/bin:/bin"
    env = {"PATH": path, "VIRTUAL_ENV": str(venv), "HOME": str(tmp_path)}
    tools = f"uv venv --python {sys.executable} {venv} && uv pip install pip 'setuptools<80' hatchling editables"
    code, said = shell(tools, tmp_path, env | for_the_index())
    assert code == 0, said
    pointed = with_startup(pointed_at(str(tree), str(work), env, home="/nonexistent"))
    for name, (folder, _, _, install) in PROJECTS.items():
        code, said = shell(install, work / name, env)
        assert code == 0, said
        (tree / name / folder / "whose.py").write_text("NAME = 'agent'")
        assert [shell(f"run-{name}", tree, each) for each in (env, pointed)] == [(0, "user"), (0, "agent")], name
        (tree / name / folder / "whose.py").unlink()
        assert "cannot import name 'whose'" in shell(f"run-{name}", tree, pointed)[1], name
    assert list(venv.glob("lib/*/site-packages/egg.egg-link"))
    assert list(venv.glob("lib/*/site-packages/__editable___finder*.py"))
