"""A short crash campaign, and one against a Roost that has been broken on purpose. Filling the disk needs root."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import roost
from paths import ROOT

pytestmark = pytest.mark.timeout(600)

# By the start of the violation that it should cause: the file, a line of it, and what that becomes.
BREAKS = {
    "run twice": (
        "builtin/calls.py",
        'harmless = effect_of(call.name) == "read"',
        "harmless = True",
    ),
    "lost": (
        "supervisor/turns/scheduler.py",
        "    async def start(self) -> None:",
        "    async def start(self) -> None:\n"
        "        last = \"SELECT max(seq) FROM messages WHERE status = 'queued'\"\n"
        "        await self._store.write(lambda db: db._db.execute(f'DELETE FROM messages WHERE seq = ({last})'))",
    ),
    "false ok": (
        "builtin/loop.py",
        'MessageEnded("limit", partial, "the reply was cut off',
        'MessageEnded("ok", partial, "the reply was cut off',
    ),
    "cap passed": (
        "builtin/loop.py",
        "progress.steps >= max_steps",
        "progress.steps > max_steps",
    ),
    "uncounted": (
        "supervisor/turns/model_calls.py",
        "if was_refused and not spent.whole:",
        "if was_refused or spent.estimated:",
    ),
    "overcharged": (
        "providers/billing.py",
        "Usage(0, 0), 0.0, call_id",
        "Usage(0, 0), 0.001, call_id",
    ),
    "totals differ": (
        "store/ledger.py",
        "if spent.cost_usd != 0 or spent.input_tokens or spent.output_tokens:",
        "if False:",
    ),
    "unexplained: .*HTTP 500": (
        "core/failures.py",
        '_Rule("outage", (408,',
        '_Rule("fatal", (500,)), _Rule("outage", (408,',
    ),
    "overtime": (
        "system/clock.py",
        "if self._timer and step > _TICK_S + _LATE_S:",
        "if False:",
    ),
}


def campaign(options, *sources):
    path = ":".join(map(str, (*sources, ROOT / "tests/durability", ROOT / "tests/support")))
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "PYTHONPATH": path}
    command = [sys.executable, "-P", "-m", "campaign", *options.split()]
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    return done.returncode, done.stdout.splitlines()


def test_a_short_campaign_finds_no_violation():
    code, lines = campaign("--kills 18 --messages 200 --disk")
    assert (code, lines[-1]) == (0, "No violation.")


def test_the_campaign_catches_a_broken_roost(tmp_path):
    copy = shutil.copytree(Path(roost.__file__).parent, tmp_path / "roost")
    for file, sound, broken in BREAKS.values():
        source = (copy / file).read_text()
        assert source.count(sound) == 1, f"{file} has changed; break it in some other way"
        (copy / file).write_text(source.replace(sound, broken))

    code, lines = campaign("--kills 12 --messages 150 --only talker runner", tmp_path)
    shutil.rmtree(lines[0].partition(", in ")[2])
    assert code == 1
    assert not [violation for violation in BREAKS if not any(re.match(f"{violation}.*:", line) for line in lines)]
