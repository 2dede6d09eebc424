"""A whole night in four commands: twelve tasks of three kinds, an outage, a kill and three conflicts."""

import json
import shlex

from harness import FAKE_ACP, until
from pull_requests import heedful
from repos import commit, git, init
from roost.testing import HttpError, call

AGENT = """
import re, roost

class Appender(roost.Agent):
    def handle(self, message):
        self.spent(cost_usd=0)
        path = self.dir / message.text.split()[0]
        text = path.read_text() if path.exists() else ""
        path.write_text(re.sub(r"(?m)^[<=>]{7}.*\\n", "", text) if message.feedback else text + f"{self.name}\\n")
        return f"Wrote to {path.name}."
"""


def test_a_night(roost):
    repo, gate = roost.work, roost.outside / "gate"
    init(repo, Makefile="test:\n\t! grep -r '^<<<<<<<' shared-*\n", **{f"shared-{n}": "" for n in "123"})
    commit(repo, **{"appender.py": AGENT, ".gitignore": "__pycache__\n.acp*\n*.session\n"})
    roost.model.script = lambda request: (
        call("list_dir", path=".") if "list_dir" in request.prompt else heedful(request)
    )
    acp = {"kind": "acp", "program": shlex.join(FAKE_ACP)}
    python = {"kind": "python", "program": "appender.py:Appender"}
    slow = f"until test -e {gate}; do sleep 0.02; done; echo once >> {roost.outside}/effects"
    tasks = {
        "slow": {"task": f"$ {slow}; touch slow"},
        "after-slow": {"task": "$ cp slow after-slow", "after": ["slow"]},
        "acp-1": {"task": "run echo acp-1 >> shared-1", **acp},
        "acp-2": {"task": "run echo acp-2 >> shared-2", **acp},
        "acp-3": {"task": "run touch acp-3", **acp},
        "python-1": {"task": "shared-3", **python},
        "python-2": {"task": "shared-2", **python},
        "python-3": {"task": "python-3", "after": ["acp-3"], **python},
        "builtin-1": {"task": "$ echo builtin-1 >> shared-1"},
        "builtin-2": {"task": "$ echo builtin-2 >> shared-3"},
        "builtin-3": {"task": "$ touch builtin-3"},
        "last": {"task": "$ cat python-3 after-slow > last", "after": ["python-3", "after-slow"]},
    }
    tables = (
        f"[tasks.{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in tasks[name].items()) for name in tasks
    )
    (repo / "night.toml").write_text("max_steps = 20\n" + "\n".join(tables))

    roost.cli("init", "--approval", "auto")
    roost.model.script = lambda _: HttpError(529, "Overloaded")
    assert "12 tasks in the group night" in roost.cli("apply", "night.toml").stdout
    until(lambda: roost.fleet.agent("slow").cause, "the outage to be noticed")
    roost.model.script = heedful
    until(lambda: roost.events("tool.started", "slow"), "the slow task to begin")
    roost.kill_supervisor()
    gate.touch()
    roost.fleet.wait(*tasks)

    rows = roost.json("review")
    assert {(row["outcome"], row["work"], row["check"], row["ready"]) for row in rows} == {
        ("ok", "unmerged", "passed", True)
    }
    rivals = {(row["agent"], other) for row in rows for other in row["conflicts_with"] if row["agent"] < other}
    assert rivals == {("acp-1", "builtin-1"), ("acp-2", "python-2"), ("builtin-2", "python-1")}

    merged = roost.json("merge", "--group", "night", "--fix")
    assert [row["status"] for row in merged] == ["merged"] * 12
    assert {row["agent"] for row in merged if row["fixes"]} == {"builtin-1", "python-2", "builtin-2"}
    assert [set((repo / f"shared-{n}").read_text().split()) for n in "123"] == sorted(map(set, sorted(rivals)), key=min)
    assert (repo / "last").read_text() == "python-3\n" and (roost.outside / "effects").read_text() == "once\n"
    assert git(repo, "status", "--short").split() == ["??", "night.toml", "??", "roost.toml"]
