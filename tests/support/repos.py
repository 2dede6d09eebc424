"""A git repository in a test's work directory, and a model that does to it what each task says."""

import re
import subprocess
from pathlib import Path

from roost.testing import call


def git(directory, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    environ = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/nonexistent"}
    done = subprocess.run(["git", *identity, *arguments], cwd=directory, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(directory, **files):
    for name, content in files.items():
        (directory / name).write_text(content)
    git(directory, "add", "--all")
    git(directory, "commit", "--quiet", "--allow-empty", "-m", "A commit")
    return git(directory, "rev-parse", "HEAD")


def init(directory, **files):
    git(directory, "init", "--quiet", "--initial-branch=main")
    return commit(directory, **files)


def obedient(request):
    """Runs the `$ COMMAND` on the first line of its message. Told of trouble, it runs the one in the file `remedy`."""
    if request.step:
        return f"Did {request.prompt.splitlines()[0]}"
    command = re.match(r"\$ (.*)", request.prompt)
    return call("exec", command=command[1] if command else "sh remedy; rm -f remedy")


def work(roost, command, name="a", **spec):
    """Have a new agent run a command in a worktree, and give that."""
    receipt = roost.fleet.spawn(f"$ {command}", name=name, dir=roost.work, worktree=True, **spec)
    assert roost.wait(receipt.id).status == "ok"
    return Path(roost.fleet.agent(name).dir)


def say(roost, command, name="a", status="ok", **options):
    """Have an agent run another command."""
    receipt = roost.wait(roost.fleet.send(name, f"$ {command}", **options).id)
    assert receipt.status == status, receipt
    return receipt


def untouched(repo):
    return [git(repo, *command.split()) for command in ("status --short", "rev-parse HEAD", "stash list", "diff")]
