"""In a worktree, commands and checks use the agent's files, whatever names the user's checkout."""

import subprocess
import sys

import pytest

from repos import commit, git, init
from roost.core.checkouts import pointed_at, with_startup
from roost.testing import call

SHOW = "python -c 'import calc; print(calc.WHOSE)'"


@pytest.fixture
def packages(roost):
    """The site-packages of an active environment, which is in the checkout and has src/ installed."""
    for folder in ("src", "bin"):
        (roost.work / folder).mkdir()
    (roost.work / "bin/whose").write_text("echo user")
    (roost.work / "bin/whose").chmod(0o755)
    init(roost.work, **{".gitignore": ".venv\nvendor\n__pycache__\n", "src/calc.py": "WHOSE = 'user'"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := roost.work / ".venv"], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "calc.pth").write_text(f"{roost.work}/src\n")
    roost.env |= {"PATH": f"{venv}/bin:{roost.work}/bin:{roost.env['PATH']}", "VIRTUAL_ENV": str(venv)}
    return packages


@pytest.fixture
def tree(roost, packages):
    git(roost.work, "worktree", "add", "--quiet", tree := roost.outside / "tree")
    (tree / "src/calc.py").write_text("WHOSE = 'agent'")
    return tree


def shell(roost, tree, command, **variables):
    env = with_startup(pointed_at(str(tree), str(roost.work), roost.env | variables, home=str(roost.home)))
    done = subprocess.run(command, shell=True, cwd=tree, env=env, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()


def test_commands_and_the_preflight_the_check_and_that_of_a_merge_each_see_their_own_checkout(roost, packages):
    edit = f"echo \"WHOSE = 'agent'\" > src/calc.py; echo 'echo agent' > bin/whose; {SHOW}; whose"
    check = f"python -c 'import calc; print(calc.WHOSE, calc.__file__)' >> {roost.outside}/checked"
    assert roost.results(call("exec", command=edit), worktree=True, check=check) == ["agent\nagent\n[exit code 0]"]
    commit(roost.work, other="The target has moved on.")
    assert roost.fleet.merge("a").status == "merged"
    own = roost.fleet.agent("a").data_dir
    expected = [f"agent {own}/{checkout}/src/calc.py" for checkout in ("worktree", "merging")]
    assert (roost.outside / "checked").read_text().splitlines() == [f"user {own}/merging/src/calc.py", *expected]


def test_a_child_and_a_terminal_see_the_worktree_too(roost, packages):
    def script(request):
        if request.step or request.prompt.startswith("[Your child"):
            return "Done."
        return (
            call("exec", command=f"{SHOW} > seen") if request.prompt.startswith("look") else call("spawn", task="look")
        )

    roost.model.script = script
    assert roost.run(worktree=True, setup="echo \"WHOSE = 'agent'\" > src/calc.py").status == "ok"
    assert (roost.home / f"agents/{roost.fleet.agent('a').id}/worktree/seen").read_text() == "agent\n"
    text = f"echo WHOSE = 7 > src/calc.py; {SHOW}"
    assert roost.run(name="b", text=text, kind="terminal", program="sh", worktree=True).reply == "7"


def test_an_isolated_agent_that_is_shown_the_environment_imports_its_clone(roost, packages):
    command = f"echo \"WHOSE = 'agent'\" > src/calc.py; {SHOW}"
    spec = {"worktree": True, "runtime": "sandbox", "mounts": [str(roost.work / ".venv")]}
    assert roost.results(call("exec", command=command), **spec) == ["agent\n[exit code 0]"]


def test_what_the_agent_has_deleted_is_gone_and_what_is_not_the_projects_stays(roost, packages, tree):
    (roost.work / "vendor").mkdir()
    for file in (roost.work / "vendor/kept.py", packages / "installed.py"):
        file.touch()
    (tree / "src/calc.py").unlink()
    assert "No module named 'calc'" in shell(roost, tree, SHOW)
    assert shell(roost, tree, "python -c 'import kept, installed'", PYTHONPATH=f"{roost.work}/vendor") == ""


def test_pythonpath_a_link_and_another_agents_install_lead_to_the_worktree(roost, packages, tree):
    (packages / "calc.pth").unlink()
    (roost.outside / "link").symlink_to(roost.work)
    assert shell(roost, tree, SHOW, PYTHONPATH=f"{roost.outside}/link/src") == "agent"
    git(roost.work, "worktree", "add", "--quiet", other := roost.outside / "other")
    (packages / "calc.pth").write_text(f"{other}/src\n")
    assert shell(roost, tree, SHOW) == "agent"
    assert shell(roost, tree, f"cd {roost.work}; {SHOW}") == "user"


def test_the_environments_own_sitecustomize_still_runs(roost, packages, tree):
    (packages / "sitecustomize.py").write_text("print('customized')")
    assert shell(roost, tree, SHOW) == "customized\nagent"
