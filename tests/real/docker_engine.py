"""A Docker engine of the tests' own. It needs root, pulls nothing and leaves the machine's network alone.

As a script, it runs a command with DOCKER_HOST and BENCHMARK_BASE_IMAGE set for such an engine.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from components import component

BASE_IMAGE = "localhost/debian:test"  # with Python 3.11 and git
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
STARTUP_S = 60


class DockerEngine:
    def __init__(self, directory):
        self.host = f"unix://{directory}/docker.sock"
        self.env = {"PATH": PATH, "HOME": str(directory), "DOCKER_HOST": self.host}

    def try_docker(self, *arguments, input=""):
        command = ["docker", *map(str, arguments)]
        return subprocess.run(command, env=self.env, input=input, capture_output=True, text=True)

    def docker(self, *arguments, input=""):
        done = self.try_docker(*arguments, input=input)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def containers(self, roost):
        """The ids of that home's containers, running or not."""
        return self.docker("ps", "--all", "--quiet", "--no-trunc", f"--filter=label=roost.home={roost.home}").split()

    def inspect(self, container):
        return json.loads(self.docker("inspect", container))[0]

    def build(self, name, steps):
        self.docker("build", "--network=none", "--tag", name, "-", input=f"FROM {BASE_IMAGE}\n{steps}\n")


@contextlib.contextmanager
def private_engine(under=None):
    if os.getuid() or not shutil.which("dockerd", path=PATH):
        pytest.fail("the tests' Docker engine needs root, and what `.ci/install-packages` installs", pytrace=False)
    files = component("debian", "root.tar")
    with tempfile.TemporaryDirectory(prefix="engine-", dir=under) as name:  # short, for the sake of its sockets
        directory, engine = Path(name), DockerEngine(name)
        settings = {
            "hosts": [engine.host],
            "data-root": f"{name}/data",
            "exec-root": f"{name}/exec",
            "pidfile": f"{name}/pid",
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
            "shutdown-timeout": 1,
        }
        (directory / "settings.json").write_text(json.dumps(settings))
        with (directory / "log").open("w") as log:
            command = ["dockerd", "--config-file", f"{name}/settings.json"]
            daemon = subprocess.Popen(command, env={"PATH": PATH}, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + STARTUP_S
            while engine.try_docker("ps").returncode:
                assert daemon.poll() is None and time.monotonic() < deadline, (directory / "log").read_text()
                time.sleep(0.1)
            engine.docker("import", files, BASE_IMAGE)
            yield engine
        finally:
            daemon.terminate()
            daemon.wait()
            # The engine leaves this mounted once a container has used the host's network.
            subprocess.run(["umount", f"{name}/exec/netns/default"], capture_output=True)


@pytest.fixture(scope="session")
def docker_engine():
    """Each process of pytest-xdist has its own."""
    with private_engine() as engine:
        yield engine


def use_docker(roost, docker_engine):
    """`host_network` gives the host's own, since this engine has no bridge."""
    roost.env["DOCKER_HOST"] = docker_engine.host
    keep_table(roost, "[docker]", f'base_image = "{BASE_IMAGE}"\nnetwork = "host"')


def keep_table(roost, heading, lines):
    """The table survives a later `roost.configure` that has none of its own."""
    config, write = roost.home / "config.toml", roost.configure
    roost.configure = lambda text: write(text if heading in text else f"{text}\n{heading}\n{lines}\n")
    roost.configure(config.read_text() if config.exists() else "")


if __name__ == "__main__":
    with private_engine() as started:
        variables = {"DOCKER_HOST": started.host, "BENCHMARK_BASE_IMAGE": BASE_IMAGE}
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | variables).returncode)
