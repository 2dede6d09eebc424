"""Opens a shell in which the tutorial works with no key: `.venv/bin/python docs/tutorial_shell.py`.

A scripted model plays the agent's part. The Roost home and the working directory are temporary.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from roost import Fleet
from roost.testing import ModelRequest, ScriptedModel, call

DISCOUNT, README = "- Apply the discount.\n", "- Add a README.\n"


def add_entry(entry: str):
    return call("edit_file", path="CHANGELOG.md", old_text="# Changes\n", new_text=f"# Changes\n{entry}")


REPLIES = {
    "Call list_dir": [call("list_dir", path=".")],
    "Fix the failing test": [
        call("read_file", path="cart.py"),
        call("edit_file", path="cart.py", old_text="sum(prices)", new_text="sum(prices) - discount"),
        call("exec", command="python3 -m unittest"),
        add_entry(DISCOUNT),
        "Subtract the discount from the total.",
    ],
    "Write a README": [
        call("write_file", path="README.md", content="A shopping cart.\n"),
        add_entry(README),
        "Write a README.",
    ],
    "Your work could not be merged": [
        call("read_file", path="CHANGELOG.md"),
        call("write_file", path="CHANGELOG.md", content=f"# Changes\n{DISCOUNT}{README}"),
        "Keep both entries.",
    ],
}


def reply(request: ModelRequest):
    for task, steps in REPLIES.items():
        if request.prompt.startswith(task):
            return steps[min(request.step, len(steps) - 1)]
    return call("give_up", reason="This model is scripted, and knows only the tasks in the tutorial.")


def main() -> None:
    with ScriptedModel(reply) as model, tempfile.TemporaryDirectory(prefix="roost-tutorial-") as directory:
        environ = {name: value for name, value in os.environ.items() if not name.startswith("ROOST_")}
        environ |= model.environ
        environ["ROOST_HOME"] = str(Path(directory, "home"))
        environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        print("This shell uses a scripted model. Type `exit` to leave it and delete its files.", file=sys.stderr)
        try:
            # No start-up files, since they could replace the variables above with real keys and servers.
            subprocess.run(["bash", "--norc"], cwd=directory, env=environ, check=False)
        finally:
            Fleet(environ=environ).down()


if __name__ == "__main__":
    main()
