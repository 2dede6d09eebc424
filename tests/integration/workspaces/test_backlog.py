"""A night's work, end to end: twelve tasks of three kinds on one repository, four at a time, under one cap."""

import shlex
from pathlib import Path

import fake_cli
from harness import FAKE_ACP, until
from pseudo_terminal import Display
from repos import git, init, obedient
from roost.testing import HttpError

CONFIG = """
approval = "auto"
check = "! ls | grep broken"
check_retries = 1

[groups.night]
max_running = 4
budget_usd = 25

[prices."openai:scripted"]
input = 3
output = 15

[prices."program:tui"]
input = 0
output = 0
"""


def test_the_overnight_backlog(roost):
    repo, gate = roost.work, roost.outside / "gate"
    init(repo, shared="original\n", **{".gitignore": "turns.jsonl\n" + "?" * 32 + "\n"})  # the fakes' own records
    fake_cli.install(roost, profile=True)
    roost.configure(CONFIG)
    roost.env["ROOST_GROUP"] = "night"
    roost.model.script = obedient
    roost.model.inject(HttpError(429, headers={"Retry-After": "0.3"}))
    acp = ("--acp", shlex.join(FAKE_ACP))
    tasks = {
        "schema": (f"$ echo x >> schema; echo $$ > {gate}.pid; until [ -e {gate} ]; do sleep 0.05; done",),
        "api": ("$ cp schema api", "--after", "schema"),
        "client": ("$ cat schema api > client; echo y >> schema", "--after", "api"),
        "mended": ("$ touch broken mended; echo rm broken > remedy",),
        "hopeless": ("$ touch broken",),
        "stranded": ("$ touch stranded", "--after", "hopeless"),
        "left": ("$ echo left > shared",),
        "right": ("$ echo right > shared",),
        "acp1": ("touch acp1\nsay made", *acp),
        "acp2": ("touch acp2\nsay made", *acp, "--after", "left"),
        "tui": ("look around", "--terminal", "tui"),
        "docs": ("$ touch docs",),
    }
    for name, arguments in tasks.items():
        roost.cli("spawn", *arguments, "--name", name)
    until(Path(f"{gate}.pid").exists)
    roost.kill_supervisor()
    morning = Display(roost, "wait", size=(40, 140))
    morning.expect("NOW")
    gate.touch()
    assert morning.finish() == 1

    rows = {line.split()[0]: line.split()[1:] for line in morning.shown.splitlines() if line.strip()}
    assert {name: rows[name][0] for name in tasks if rows[name][0] != "ok"} == {
        "hopeless": "failed",
        "stranded": "cancelled",
    }
    assert rows["mended"][:7] == ["ok", "passed", "unmerged:", "1", "file", "+0", "-0"]
    assert rows["hopeless"][1] == "failed"
    assert "NOW" not in morning.shown
    (night,) = roost.json("cost", "--by", "group")
    assert 0.5 < night["cost_usd"] < night["cap_usd"] == 25
    assert most_at_once(roost) <= 4
    assert git(repo, "log", "--oneline").count("\n") == 0

    assert roost.json("merge", "hopeless", code=1)["status"] == "failed"
    assert roost.json("merge", "hopeless", "--anyway", code=1)["status"] == "check_failed"
    for name in ("schema", "api", "client", "mended", "left", "acp1", "acp2", "tui", "docs"):
        roost.cli("merge", name, *["--squash"] * (name in ("schema", "docs")))
    conflict = roost.json("merge", "right", code=1)
    assert (conflict["status"], conflict["files"]) == ("conflict", ["shared"])
    Path(roost.fleet.agent("right").dir, "remedy").write_text("echo both > shared")
    roost.cli("merge", "right", "--fix")

    assert git(repo, "status", "--short") == ""
    assert git(repo, "ls-files").split() == [
        *(".gitignore", "acp1", "acp2", "api", "client", "docs", "mended", "schema", "shared"),
    ]
    assert [(repo / name).read_text() for name in ("schema", "client", "shared")] == ["x\ny\n", "x\nx\n", "both\n"]


def most_at_once(roost):
    running, most = set(), 0
    for event in roost.events():
        if event.type in ("message.started", "turn.followed_up"):
            running.add(event.message)
        elif event.type in ("message.ended", "turn.ended"):
            running.discard(event.message)
        most = max(most, len(running))
    return most
