"""The tutorial's commands, run in the shell that it offers to readers with no key."""

import re
import subprocess
import sys

from harness import PATIENCE_S
from paths import DOCS

# A block of commands, and the block of output that follows it directly, if there is one.
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
# Request ids, process ids, the hashes of merges and the time that a task took.
VARYING = re.compile(r"r_[0-9a-f]+|(?<=pid )\d+|(?<=merged  )[0-9a-f]{9}|\b\d+s +")


def test_every_step_prints_what_the_tutorial_shows(tmp_path):
    steps = STEP.findall((DOCS / "tutorial.md").read_text())
    script = ""
    for number, (commands, _) in enumerate(steps):
        script += f"{{\n{commands}}} </dev/null >~/output-{number} 2>&1\necho $?\n"

    shell = subprocess.run(
        [sys.executable, DOCS / "tutorial_shell.py"],
        input=script,
        env={"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(tmp_path), "LANG": "C.UTF-8"},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S * 2,
        check=True,
    )

    printed = [(tmp_path / f"output-{number}").read_text() for number in range(len(steps))]
    assert [VARYING.sub("*", text) for text in printed] == [VARYING.sub("*", shown) for _, shown in steps]
    assert "after 1 fix" in "".join(printed)
    # Only the first `roost wait` exits otherwise than with 0, because a person is needed.
    assert shell.stdout.split() == ["3" if commands == "roost wait fix\n" else "0" for commands, _ in steps]
