"""A private Roost for one test: a temporary home, a cleared environment, a dummy key and a scripted model."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from paths import FAKES
from roost import Fleet

PATIENCE_S = 60
APIS = ["openai-chat", "openai-responses", "anthropic"]
FAKE_ACP = [sys.executable, "-I", "-S", str(FAKES / "acp_agent.py")]
needs_chardetng = pytest.mark.xfail(sys.version_info >= (3, 14), reason="chardet can misread a word or two")


def until(condition, what="the condition"):
    """Wait for something outside this process, and return the condition's value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid), f"pid {pid} to die")


class Roost:
    cli_launcher = ()  # words that go before the command of `cli`; see fork_server.py

    def __init__(self, directory, model):
        self.model = model
        self.home = directory / "home"
        self.work = directory / "work"
        self.outside = directory / "outside"
        for made in (self.home, self.work, self.outside):
            made.mkdir()
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.outside),
            "LANG": "C.UTF-8",
            "ROOST_HOME": str(self.home),
            **model.environ,
        }
        self._clients = []

    @property
    def fleet(self):
        return Fleet(environ=self.env)

    def configure(self, text):
        (self.home / "config.toml").write_text(text)

    def speak(self, api):
        """Make new agents use this wire format."""
        if api == "anthropic":
            self.env["ROOST_MODEL"] = "anthropic:scripted"
        elif api == "openai-responses":
            self.configure('[providers.openai]\napi = "openai-responses"\n')

    def popen(self, *arguments, env=None, launcher=(), **options):
        """`env` is laid over the test's environment; None in it removes a variable."""
        environ = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [*launcher, sys.executable, "-P", "-m", "roost", *map(str, arguments)]
        self._clients.append(subprocess.Popen(command, cwd=self.work, env=environ, encoding="utf-8", **options))
        return self._clients[-1]

    def cli(self, *arguments, code=0, env=None, input=""):
        process = self.popen(*arguments, env=env, launcher=self.cli_launcher)
        stdout, stderr = process.communicate(input, timeout=PATIENCE_S)
        assert "Traceback" not in stderr, stderr
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def spawn(self, *script, name="a", text="go", **spec):
        """Set the script, if one is given, and start an agent in the work directory that needs no approvals."""
        if script:
            self.model.script = script
        return self.fleet.spawn(text, name=name, **{"dir": self.work, "approval": "auto", **spec})

    def run(self, *script, **options):
        return self.wait(self.spawn(*script, **options).id)

    def wait(self, target, **options):
        (receipt,) = self.fleet.wait(target, timeout=PATIENCE_S, **options)
        return receipt

    def results(self, *script, **options):
        """Run these calls to a good end, and give what the model was told about each."""
        receipt = self.run(*script, "Done.", **options)
        assert receipt.status == "ok", receipt
        return self.model.requests[-1].results

    def events(self, kind=None, agent=None):
        return [event for event in self.fleet.events(agent) if kind in (None, event.type)]

    def pid_in(self, name):
        """The pid that a command writes to this file, once it has."""
        file = self.work / name
        return int(until(lambda: file.exists() and file.read_text().strip(), f"a pid in {name}"))

    def kill_supervisor(self):
        kill(self.fleet.status().pid)

    def close(self):
        for client in self._clients:
            with client:
                client.kill()
        with contextlib.suppress(FileNotFoundError):
            (self.home / "config.toml").unlink()
        self.fleet.down()
        assert not list(self.home.glob("run/*.worker")), "a worker was left behind"
        assert not list(self.home.glob("run/*.tenant")), "a tenant was left behind"
        assert not list(self.home.glob("run/*.container")), "a container was left behind"
        for log in (*self.home.glob("roost.log"), *self.home.glob("agents/*/worker.log")):
            assert "Traceback" not in log.read_text(), log.read_text()
