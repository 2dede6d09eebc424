"""Where one sample is taken: a temporary home and workspace, a cleared environment and a dummy key."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import workload
from benchmarks.lineup import ROOST, ROOT, TIKTOKEN_CACHE, Contestant
from benchmarks.model import Model
from benchmarks.workload import MODEL, Invalid, Turn
from roost import Fleet, RoostError
from roost.home import launch
from roost.home.layout import Home
from roost.home.prestart import ALLOCATOR

PATIENCE_S = 300
KEY = "dummy-key"
NO_CALLS_HOME = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Process:
    """A running command. `tell` and `play` are for a contestant's program."""

    def __init__(self, child: subprocess.Popen[str]) -> None:
        assert child.stdin and child.stdout
        self.pid = child.pid
        self.output = child.stdout
        self._input = child.stdin

    def tell(self, *order: object) -> object:
        print(json.dumps(order), file=self._input, flush=True)
        if not (answer := self.output.readline()):
            raise Invalid("the contestant's program ended early")
        return json.loads(answer)

    def play(self, chat: str, turn: Turn) -> None:
        if (reply := self.tell("say", chat, turn.prompt)) != turn.reply:
            raise Invalid(f"the reply was {reply!r}")


class Stage:
    def __init__(self, contestant: Contestant, model: Model, directory: Path) -> None:
        self.contestant = contestant
        self.model = model
        self.work = directory / "work"
        self.log = directory / "stderr"
        self.env = {
            "PATH": f"{contestant.venv}/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(directory),
            "PYTHONPATH": str(ROOT),
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": KEY,
            "ROOST_HOME": str(directory / "roost"),
            "ROOST_MODEL": f"openai:{MODEL}",
            "TIKTOKEN_CACHE_DIR": str(TIKTOKEN_CACHE),
            **NO_CALLS_HOME,
        }
        self.log.touch()
        self.work.mkdir()
        for name, text in workload.files().items():
            (self.work / name).write_text(text)
        self._configure_nanobot(directory / ".nanobot")

    @property
    def fleet(self) -> Fleet:
        return Fleet(environ=self.env)

    @contextmanager
    def start(self, *command: str, pass_fds: tuple[int, ...] = ()) -> Iterator[Process]:
        """On leaving, its input is closed and it must exit with 0."""
        pipe = subprocess.PIPE
        with self.log.open("a") as log:
            child = subprocess.Popen(
                command, cwd=self.work, env=self.env, stdin=pipe, stdout=pipe, stderr=log, text=True, pass_fds=pass_fds
            )
        watchdog = threading.Timer(PATIENCE_S, child.kill)
        watchdog.start()
        try:
            yield Process(child)
            child.communicate()
        finally:
            watchdog.cancel()
            child.kill()
            child.wait()
        if child.returncode:
            raise Invalid(f"{command[0]} exited with {child.returncode}")

    @contextmanager
    def supervisor(self, *run_module: str) -> Iterator[None]:
        """Roost's, in the foreground, where it has the stage's whole environment."""
        home = Home.of(self.env)
        home.prepare()
        lock = launch.try_lock(home)
        assert lock is not None
        self.env |= ALLOCATOR  # as `roost serve` sets it
        with self.start(*run_module, "roost.api", home.path, str(lock), pass_fds=(lock,)):
            os.close(lock)
            self.fleet.up()
            yield
            self.fleet.down()

    def time(self, *command: str) -> float:
        """From its start to its exit, in milliseconds."""
        began = time.perf_counter()
        with self.start(*command):
            pass
        return 1000 * (time.perf_counter() - began)

    def stop_daemons(self) -> None:
        if self.contestant is ROOST:
            self.fleet.down()

    def _configure_nanobot(self, home: Path) -> None:
        """Its CLI and its library both read this file."""
        config = {
            "agents": {"defaults": {"provider": "custom", "model": MODEL, "workspace": str(self.work)}},
            "providers": {"custom": {"apiBase": self.model.url, "apiKey": KEY}},
        }
        home.mkdir()
        (home / "config.json").write_text(json.dumps(config))


@contextmanager
def staged(contestant: Contestant, model: Model) -> Iterator[Stage]:
    """On leaving, the server must vouch for the work, and nothing is left running."""
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        stage = Stage(contestant, model, Path(directory).resolve())
        try:
            yield stage
        except (Invalid, RoostError) as error:
            logs = (log.read_text()[-3000:] for log in (stage.log, Path(directory, "roost/roost.log")) if log.exists())
            raise Invalid("\n".join([str(error), *logs])) from None
        finally:
            stage.stop_daemons()
        model.verify()
