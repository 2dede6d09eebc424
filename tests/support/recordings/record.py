"""Records real coding CLIs against the scripted server, for test_recordings.py.

    .ci/install-components node clis moreclis
    python tests/support/recordings/record.py [NAME...]

Each NAME.cast.gz is an asciicast v2. Its markers give the true state from that moment on. They are derived by this
script from the keys that it sends and the moments at which it lets the server answer, never from the screen. The pauses
are part of what is recorded. Use a quiet machine, since a CLI that lags by over half a second makes the markers wrong.
"""

import codecs
import gzip
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1] / "real")]

from clis import Cli, loopback_only  # noqa: E402
from harness import PATIENCE_S, Roost  # noqa: E402
from roost.testing import Reply, ScriptedModel, ToolCall  # noqa: E402
from roost.worker.terminal import osc  # noqa: E402
from roost.worker.terminal.emulator import Emulator  # noqa: E402

PLACE = Path("/tmp/demo")  # it shows on the screen
COLUMNS, ROWS = 100, 30
ESC = "\x1b"
# The command line, the key that approves, and the keys that interrupt.
CLAUDE = ["claude", "--permission-mode", "default"], "1", [ESC]
TAKES = {
    "claude": CLAUDE,
    "claude-unprobed": CLAUDE,  # in a terminal that does not know OSC 7501, where it puts its state in the title
    "codex": (["codex", "--no-daemon"], "y", [ESC]),
    "opencode": (["opencode"], "\r", [ESC, ESC]),
}
DECOY = "It is made. A dialog would say:\n\nDo you want to proceed?\n\n1. Yes\n2. No\n\nesc to interrupt, esc to cancel"


class Terminal:
    def __init__(self, argv, directory, env, *, answers_probe):
        def on_osc(command):
            if answers_probe and command == osc.PROBE:
                self._write(osc.PROBE_ANSWER)

        self.events = []
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (ROWS, COLUMNS))
        self._emulator = Emulator(COLUMNS, ROWS, self._write, on_osc)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._start = time.monotonic()
        self._process = subprocess.Popen(argv, cwd=directory, env=env, preexec_fn=lambda: os.login_tty(slave))
        os.close(slave)

    def note(self, kind, data):
        self.events.append([round(time.monotonic() - self._start, 3), kind, data])

    def run(self, seconds):
        """Whether anything was printed."""
        end, before = time.monotonic() + seconds, len(self.events)
        while (left := end - time.monotonic()) > 0:
            if select.select([self._master], [], [], left)[0]:
                data = os.read(self._master, 1 << 16)
                self.note("o", self._decoder.decode(data))
                self._emulator.feed(data)
        return len(self.events) > before

    def run_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self._emulator.picture().lines)
            self.run(0.02)

    def start_up(self):
        self.run_until(lambda: self._emulator.picture().bottom(1) and not self.run(3))

    def press(self, *keys):
        for key in keys:
            self.run(0.2)
            self.note("i", key)
            self._write(key.encode())

    def stay(self, state, seconds=3.0):
        self.note("m", state)
        self.run(seconds)

    def _write(self, data):
        os.write(self._master, data)

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._master)


def perform(terminal, cli, model, approve, interrupt):
    def gated(request):
        step = answer(request)
        if isinstance(step, ToolCall):
            may_call.acquire()
        return step

    def say(text):
        terminal.press(f"{ESC}[200~{text}{ESC}[201~")
        terminal.stay("idle", 1)
        terminal.press("\r")
        terminal.stay("working")
        terminal.run_until(lambda: cli.heard(text))

    may_call, may_finish = threading.Semaphore(0), threading.Event()
    cli.script(
        {
            "Make a file": [cli.shell("sleep 2; touch made.txt"), Reply(DECOY, hold=may_finish)],
            "Tell a long story": [Reply("Once upon a time\n\nthere was\n\n", hold=threading.Event())],
            "Remove the file": [cli.shell("rm made.txt")],
        }
    )
    answer, model.script = model.script, gated
    terminal.start_up()
    terminal.stay("idle", 1)

    say("Make a file")
    may_call.release()
    terminal.stay("blocked", 4)
    terminal.press(approve)
    terminal.stay("working", 4)
    terminal.run_until((PLACE / "work/made.txt").exists)
    may_finish.set()
    terminal.stay("idle")

    say("Tell a long story")
    terminal.press(*interrupt)
    terminal.stay("idle")

    say("Remove the file")
    may_call.release()
    terminal.stay("blocked", 4)
    terminal.press(ESC)
    terminal.stay("idle")
    terminal.note("m", "end")
    assert (PLACE / "work/made.txt").exists()


def record(name):
    argv, approve, interrupt = TAKES[name]
    PLACE.mkdir()
    try:
        with loopback_only(), ScriptedModel() as model:
            setting = Roost(PLACE, model)
            cli = Cli(argv[0], setting)
            env = setting.env | {"TERM": "xterm-256color"}
            terminal = Terminal(argv, setting.work, env, answers_probe=not name.endswith("-unprobed"))
            try:
                perform(terminal, cli, model, approve, interrupt)
            finally:
                terminal.close()
    finally:
        shutil.rmtree(PLACE)
    header = {"version": 2, "width": COLUMNS, "height": ROWS, "command": " ".join(argv)}
    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in (header, *terminal.events))
    assert str(HERE.parents[1]) not in text and sys.prefix not in text, "it shows a path of this machine"
    (HERE / f"{name}.cast.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    for name in sys.argv[1:] or TAKES:
        record(name)
