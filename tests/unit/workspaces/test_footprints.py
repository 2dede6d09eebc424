"""The prediction of conflicts, against what git itself does."""

import asyncio
import os
import random

from repos import commit, git, init
from roost.core.footprints import Footprint, conflicts_among
from roost.workspaces import edits, history
from roost.workspaces.git import Git

LINES = [f"line {number}\n" for number in range(12)]


def change_at_random(folder, pick):
    lines, file = list(LINES), folder / "text"
    for _ in range(pick.randint(1, 2)):
        at = pick.randrange(len(lines) + 1)
        lines[at : at + pick.randint(0, 2)] = [f"{pick.choice('ab')} {at}\n"] * pick.randint(0, 1)
    file.write_text("".join(lines))
    match pick.randrange(12):
        case 0:
            file.unlink()
        case 1:
            file.rename(folder / "renamed")
        case 2:
            file.chmod(0o755)
        case 3 | 4:
            (folder / "new").write_text(pick.choice("xy"))
        case 5 | 6:
            (folder / "binary").write_bytes(b"\0" + pick.choice([b"x", b"y"]))


def test_it_agrees_with_git_on_every_pair(tmp_path):
    base, pick, tips = init(tmp_path, text="".join(LINES), binary="\0"), random.Random(1), {}
    for number in range(14):
        git(tmp_path, "reset", "--quiet", "--hard", base)
        change_at_random(tmp_path, pick)
        tips[str(number)] = commit(tmp_path)

    async def compare():
        repo = Git(str(tmp_path), {"PATH": os.environ["PATH"]})
        predicted = conflicts_among({name: Footprint([], await edits.between(repo, base, tips[name])) for name in tips})
        pairs = [(one, other) for one in tips for other in tips if int(one) < int(other)]
        real = {pair for pair in pairs if not (await history.merge(repo, *map(tips.get, pair))).clean}
        assert set(predicted) == real and 10 < len(real) < len(pairs) - 10

    asyncio.run(compare())
