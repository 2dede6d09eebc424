"""Records real coding CLIs against the scripted server, for test_recordings.py.

    .ci/install-components node clis moreclis gemini copilot qwen aider
    python tests/support/recordings/record.py [NAME...]

Each NAME.cast.gz is an asciicast v2. Its markers give the true state from that moment on. They are derived by this
script from the keys that it sends and the moments at which it lets the server answer, never from the screen. The pauses
are part of what is recorded. Use a quiet machine, since a CLI that lags by over half a second makes the markers wrong.

NAME-second scores rules on a scene that they were not written from. After a change to them, write a new scene.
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
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1] / "real")]

from clis import Cli, loopback_only  # noqa: E402
from harness import PATIENCE_S, Roost  # noqa: E402
from roost.testing import Reply, ScriptedModel  # noqa: E402
from roost.worker.terminal import osc  # noqa: E402
from roost.worker.terminal.dialects import load_dialect  # noqa: E402
from roost.worker.terminal.emulator import Emulator  # noqa: E402

PLACE = Path("/tmp/demo")  # it shows on the screen
ESC, CTRL_C, CTRL_U = "\x1b", "\x03", "\x15"


class Scene(NamedTuple):
    """A terminal's size and what is said in it."""

    columns: int
    rows: int
    prompts: tuple[str, str, str]  # for a command that is approved, a reply that is interrupted, and a denial
    file: str
    decoy: str  # a reply that quotes dialogs
    story: str


class Take(NamedTuple):
    """How to run one CLI, and in which scene."""

    argv: list[str]
    approve: list[str]
    interrupt: list[str]
    deny: list[str]
    scene: str = "first"
    clear: tuple[str, ...] = ()  # for one that puts an interrupted message back in the box
    dialect: str | None = None  # one that changes settings that show on the screen
    true_colour: bool = True  # as in a terminal of Roost's


SCENES = {
    "first": Scene(
        100,
        30,
        ("Make a file", "Tell a long story", "Remove the file"),
        "made.txt",
        "It is made. A dialog would say:\n\nDo you want to proceed?\n\n1. Yes\n2. No\n\n"
        "esc to interrupt, esc to cancel",
        "Once upon a time\n\nthere was\n\n",
    ),
    "second": Scene(
        72,
        26,
        (
            "Start a list of what we need for the journey, and keep it somewhere that we will both look",
            "Describe every station on the way",
            "We are staying at home.\nThrow the list away.",
        ),
        "things-to-pack-for-the-journey.md",
        "The list is there. You may see one of these:\n\n"
        "- Do you want to run this command?\n- Allow execution of: 'rm'?\n- Run shell command? (Y)es/(N)o [Yes]:\n\n"
        "1. Yes, allow once\n2. No\n\nWaiting for user confirmation...",
        "# Stations\n\n" + "".join(f"- Number {stop} has **two** platforms.\n" for stop in range(40)) + "\n> Or so\n\n",
    ),
}
CLAUDE = Take(["claude", "--permission-mode", "default"], ["1"], [ESC], [ESC])
TAKES = {
    "claude": CLAUDE,
    "claude-unprobed": CLAUDE,  # in a terminal that does not know OSC 7501, where it puts its state in the title
    "codex": Take(["codex", "--no-daemon"], ["y"], [ESC], [ESC]),
    "opencode": Take(["opencode"], ["\r"], [ESC, ESC], [ESC]),
    "copilot": Take(["copilot", "--no-auto-update"], ["1"], [ESC, ESC], [ESC], clear=(CTRL_U,)),
    "qwen": Take(["qwen", "--approval-mode", "default"], ["1"], [ESC], [ESC], clear=(CTRL_U,), dialect="qwen"),
    "aider": Take(["aider"], ["y", "\r"], [CTRL_C], ["n", "\r"], dialect="aider"),
}
TAKES["copilot-256"] = TAKES["copilot"]._replace(true_colour=False)  # it then draws another input box
TAKES |= {f"{name}-second": TAKES[name]._replace(scene="second") for name in ("copilot", "qwen", "aider")}


class Terminal:
    def __init__(self, argv, directory, env, size, *, answers_probe):
        def on_osc(command):
            if answers_probe and command == osc.PROBE:
                self._write(osc.PROBE_ANSWER)

        self.events = []
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, size[::-1])
        self._emulator = Emulator(*size, self._write, on_osc)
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
        self.run_until(lambda: self._emulator.picture().bottom(1) and not self.run(8))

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


def perform(terminal, cli, model, take, scene):
    def gated(request):
        step = answer(request)
        if step in (make, remove):
            may_call.acquire()
        return step

    def say(text):
        terminal.press(f"{ESC}[200~{text}{ESC}[201~")
        terminal.stay("idle", 1)
        terminal.press("\r")
        terminal.stay("working")
        terminal.run_until(lambda: cli.heard(text))

    may_call, may_finish = threading.Semaphore(0), threading.Event()
    made, (to_make, to_tell, to_remove) = PLACE / "work" / scene.file, scene.prompts
    make, remove = cli.shell(f"touch {scene.file}; sleep 2"), cli.shell(f"rm {scene.file}")
    if not cli.shell_tool:  # it asks the model nothing after a command, so the command itself is held
        make = f"{scene.decoy}\n\n" + cli.shell(f"touch {scene.file}; until [ -e ../go ]; do sleep 0.05; done")
    cli.script(
        {
            to_make: [make, Reply(scene.decoy, hold=may_finish)],
            to_tell: [Reply(scene.story, hold=threading.Event())],
            to_remove: [remove],
        }
    )
    answer, model.script = model.script, gated
    terminal.start_up()
    terminal.stay("idle", 1)

    say(to_make)
    may_call.release()
    terminal.stay("blocked", 4)
    terminal.press(*take.approve)
    terminal.stay("working", 4)
    terminal.run_until(made.exists)
    may_finish.set()
    (PLACE / "go").touch()
    terminal.stay("idle")

    say(to_tell)
    terminal.press(*take.interrupt)
    terminal.stay("idle")
    terminal.press(*take.clear)

    say(to_remove)
    may_call.release()
    terminal.stay("blocked", 4)
    terminal.press(*take.deny)
    terminal.stay("idle")
    terminal.note("m", "end")
    assert made.exists()


def record(name):
    take = TAKES[name]
    scene = SCENES[take.scene]
    PLACE.mkdir()
    try:
        with loopback_only(), ScriptedModel() as model:
            setting = Roost(PLACE, model)
            cli = Cli(take.argv[0], setting)
            env = setting.env | {"TERM": "xterm-256color"} | ({"COLORTERM": "truecolor"} if take.true_colour else {})
            load_dialect(take.dialect)().install_hooks("true", env, [])
            size = scene.columns, scene.rows
            terminal = Terminal(take.argv, setting.work, env, size, answers_probe=not name.endswith("-unprobed"))
            try:
                perform(terminal, cli, model, take, scene)
            finally:
                terminal.close()
    finally:
        shutil.rmtree(PLACE)
    header = {"version": 2, "width": scene.columns, "height": scene.rows, "command": " ".join(take.argv)}
    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in (header, *terminal.events))
    assert str(HERE.parents[2]) not in text and sys.prefix not in text, "it shows a path of this machine"
    (HERE / f"{name}.cast.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    for name in sys.argv[1:] or TAKES:
        record(name)
