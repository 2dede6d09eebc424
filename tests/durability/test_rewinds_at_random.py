"""Random turns, edits by hand, rewinds, forks and kills. Each turn's files come back exactly, with modes and links."""

import random
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from file_states import files_in
from harness import kill, until
from repos import commit, say

STEPS = 14
NAMES = ("a", "b", "a/b", "a/b/c", "d/é f", "text.txt", "-x*")
PAUSES = ("before:rewind.due", "after:rewind.due", "before:agent.rewound", "after:agent.rewound")


def random_change(chance, names=NAMES):
    """A command that changes a few files. It first removes whatever is in the way."""
    commands = []
    for name in chance.sample(names, min(len(names), chance.randint(1, 3))):
        path, content = (
            shlex.quote(f"./{name}"),
            f"{chance.random()}" + chance.choice(["\\n", "\\r\\n\\n", "\\0\\377", ""]),
        )
        parents = [shlex.quote(str(parent)) for parent in reversed(Path(name).parents[:-1])]
        clear = [f"test -d {one} -a ! -L {one} || {{ rm -f {one}; mkdir {one}; }}" for one in parents]
        mode = chance.choice(["644", "755", "600", "700", "444"])
        commands += clear + chance.choice(
            [
                [f"rm -rf {path}", f"printf '{content}' > {path}"],
                [f"rm -rf {path}", f"printf '{content}' > {path}", f"chmod {mode} {path}"],
                [f"rm -rf {path}", f"ln -s {chance.choice(['..', 'b', '/nowhere'])} {path}"],
                [f"if test -f {path} -a ! -L {path}; then chmod {mode} {path}; fi"],
                [f"rm -rf {path}"],
            ]
        )
    return "; ".join(commands)


def by_hand(directory, command):
    subprocess.run(["sh", "-ec", command], cwd=directory, check=True)


def rewind_through_a_kill(roost, name, to, point):
    """The supervisor dies at that point, and the client's call goes on with the next one."""
    roost.fleet.down()
    roost.cli("up", env={"ROOST_PAUSE_AT": f"{point}:1"})
    supervisor = psutil.Process(roost.fleet.status().pid)
    with ThreadPoolExecutor() as pool:
        rewinding = pool.submit(roost.fleet.rewind, name, to)
        until(lambda: supervisor.status() == psutil.STATUS_STOPPED, point)
        kill(supervisor.pid)
        rewinding.result()


@pytest.mark.parametrize("seed", range(3))
def test_a_worktree_goes_to_the_end_of_any_turn(roost, repo, seed):
    chance, fleet = random.Random(seed), roost.fleet
    commit(repo, **{".gitattributes": "* text=auto\n*.txt eol=crlf\n", "text.txt": "one\n"})
    fleet.create("a", dir=repo, worktree=True)
    ends = {"a": {}}  # each agent's files at the end of each turn, and the commands in its conversation by then
    said = {"a": []}
    for step in range(STEPS):
        name = chance.choice(sorted(ends))
        directory = fleet.agent(name).dir
        action = chance.choice(["turn", "turn", "edit", "rewind", "kill", "fork"]) if ends[name] else "turn"
        if action == "turn":
            turn = say(roost, f"{random_change(chance)} # step-{step}.", name).turn
            said[name] = [*said[name], step]
            ends[name][turn] = files_in(directory), said[name]
            body = str(roost.model.requests[-1].body)
            assert [earlier for earlier in range(STEPS) if f"step-{earlier}." in body] == said[name]
        elif action == "edit":
            by_hand(directory, random_change(chance))
        else:
            turn = chance.choice(sorted(ends[name]))
            if action == "fork":
                source, name = name, f"fork-{step}"
                directory = fleet.fork(source, turn, name=name).dir
                ends[name] = {number: end for number, end in ends[source].items() if number <= turn}
            elif action == "kill":
                rewind_through_a_kill(roost, name, turn, chance.choice(PAUSES))
            else:
                fleet.rewind(name, turn)
            files, said[name] = ends[name][turn]
            assert files_in(directory) == files, (step, action, name, turn)
    for name, turns in ends.items():
        for turn in chance.sample(sorted(turns), len(turns)):
            fleet.rewind(name, turn)
            assert files_in(fleet.agent(name).dir) == turns[turn][0], (name, turn)


@pytest.mark.parametrize("seed", range(2))
def test_in_place_the_agents_files_come_back_and_the_persons_stay(roost, repo, seed):
    chance, fleet = random.Random(seed), roost.fleet
    fleet.create("a", dir=repo, worktree=False)

    def split():
        files = files_in(repo)
        mine = {name: files.pop(name) for name in list(files) if name.startswith("mine")}
        return files, mine

    ends = {0: split()[0]}
    for step in range(STEPS):
        action = chance.choice(["turn", "turn", "edit", "rewind", "kill"]) if step else "turn"
        if action == "turn":
            turn = say(roost, random_change(chance)).turn
            ends[turn] = split()[0]
        elif action == "edit":
            by_hand(repo, random_change(chance, ["mine", "mine/x", "mine.txt"]))
        else:
            turn, mine = chance.choice(sorted(ends)), split()[1]
            if action == "kill":
                rewind_through_a_kill(roost, "a", turn, chance.choice(PAUSES))
            else:
                fleet.rewind("a", turn)
            assert split() == (ends[turn], mine), (step, action, turn)


def test_a_rewind_that_a_kill_has_left_half_done_is_finished_and_keeps_an_edit_made_meanwhile(roost, repo):
    roost.fleet.create("a", dir=repo, worktree=False)
    start = files_in(repo)
    say(roost, "echo two >> notes; touch new other")
    roost.fleet.down()
    roost.cli("up", env={"ROOST_PAUSE_AT": "after:rewind.due:1"})
    supervisor = psutil.Process(roost.fleet.status().pid)
    client = roost.popen("rewind", "a")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    by_hand(repo, "rm new; echo mine > notes")
    kill(supervisor.pid)
    stdout, stderr = client.communicate()
    assert "undid turn 1" in stdout and files_in(repo) == start
    assert Path(stderr.split()[-1], "notes").read_text() == "mine\n"
    assert len(roost.events("agent.rewound")) == 1
