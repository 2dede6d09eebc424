"""A one-node Kubernetes cluster of the tests' own. It needs root, pulls nothing and leaves the machine's network alone.

As a script, it runs a command beside such a cluster. KUBECONFIG then has the rights of deploy/kubernetes in one
namespace, ADMIN_KUBECONFIG has all rights, BENCHMARK_IMAGE names the worker's image, and kubectl is on PATH.
"""

import base64
import contextlib
import fcntl
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import pytest
import yaml

from cluster_images import IMAGE, built_image
from components import component
from docker_engine import PATH, keep_table
from port_relay import in_background, listen_in, relay

DEPLOY = Path(__file__).resolve().parents[2] / "deploy/kubernetes"
NODE, NODE_IP = "node", "10.77.0.1"
STATE, VOLUMES = "/run/cluster", "/var/lib/volumes"  # as the node sees them
# Whether anything provides its volumes, and when. The first is the default.
STORAGE_CLASSES = {"standard": (True, "Immediate"), "late": (True, "WaitForFirstConsumer"), "dry": (False, "Immediate")}
STARTUP_S = 100

# It outlives the node, to remove the one thing that no namespace takes away.
_KEEPER = """
cgroup=$1; shift
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then roots=/sys/fs/cgroup; else roots=$(echo /sys/fs/cgroup/*/); fi
for root in $roots; do mkdir -p "$root/$cgroup"; done
unshare --net --mount --pid --fork --mount-proc --kill-child catatonit -- "$@"
for root in $roots; do find "$root/$cgroup" -depth -type d -delete; done
"""


def waiting_for(condition, what):
    deadline = time.monotonic() + STARTUP_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


@contextlib.contextmanager
def locked(path, how):
    with open(path, "a") as file:
        fcntl.flock(file, how)
        yield file


def kubeconfig(server, certificate, token, namespace):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority-data": certificate}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }


class Api:
    """Quicker than kubectl, for what every test needs."""

    def __init__(self, path):
        config = json.loads(Path(path).read_text())
        self.server, self.certificate = config["clusters"][0]["cluster"].values()
        self._token = config["users"][0]["user"]["token"]
        trust = ssl.create_default_context(cadata=base64.b64decode(self.certificate).decode())
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        self._opener = urllib.request.build_opener(*handlers)

    def open(self, method, path, body=None, timeout=30):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.server + path, body and json.dumps(body).encode(), headers, method=method)
        return self._opener.open(request, timeout=timeout)

    def call(self, method, path, body=None):
        with self.open(method, path, body) as response:
            return json.load(response)

    def create(self, path, metadata, **fields):
        return self.call("POST", path, {"metadata": metadata, **fields})

    def is_ready(self):
        with contextlib.suppress(OSError), self.open("GET", "/readyz"):
            return True
        return False


class Cluster:
    def __init__(self, directory):
        self.directory = directory  # with each program's log
        self.kubeconfig = directory / "kubeconfig"
        self.api = Api(self.kubeconfig)
        self.program = component("kubernetes", "bin/kubectl")
        keeper = psutil.Process(int((directory / "keeper.pid").read_text()))
        self._init = keeper.children()[0].children()[0].pid

    def popen(self, *arguments):
        """Starts kubectl."""
        command = [self.program, f"--kubeconfig={self.kubeconfig}", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, env={"PATH": PATH, "HOME": str(self.directory)}, text=True, **pipes)

    def try_kubectl(self, *arguments, input=""):
        process = self.popen(*arguments)
        output = process.communicate(input)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def kubectl(self, *arguments, input=""):
        done = self.try_kubectl(*arguments, input=input)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def on_node(self, *command):
        """That command, as it would be run on the node."""
        return ["nsenter", f"--target={self._init}", "--net", "--mount", "--pid", *map(str, command)]

    def path(self, on_node):
        return Path(f"/proc/{self._init}/root{on_node}")

    @contextlib.contextmanager
    def exposing(self, port, at=NODE_IP):
        """Gives the address at which pods, or the node, reach that port of the machine's loopback."""
        with listen_in(self._init, at) as listener:
            in_background(relay, listener, port)
            try:
                yield f"{at}:{listener.getsockname()[1]}"
            finally:
                listener.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def namespace(self):
        with contextlib.ExitStack() as stack:
            with locked(self.directory / "turnstile", fcntl.LOCK_EX):
                sharing = stack.enter_context(locked(self.directory / "tests", fcntl.LOCK_SH))
            made = Namespace(self, sharing)
            yield made
            # Removing the namespace itself would cost the cluster more than most tests do.
            for resource in ("pods?gracePeriodSeconds=0", "persistentvolumeclaims"):
                self.api.call("DELETE", f"/api/v1/namespaces/{made.name}/{resource}")


class Namespace:
    """It enforces the `restricted` level. Its `kubeconfig` has only the rights that deploy/kubernetes grants."""

    def __init__(self, cluster, sharing):
        self.cluster, self._sharing = cluster, sharing
        self.name = f"test-{secrets.token_hex(4)}"
        api, core = cluster.api, f"/api/v1/namespaces/{self.name}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.create("/api/v1/namespaces", {"name": self.name, "labels": labels})
        for file in ("role.yaml", "account.yaml"):
            for each in yaml.safe_load_all((DEPLOY / file).read_text()):
                group = core if each["apiVersion"] == "v1" else f"/apis/{each['apiVersion']}/namespaces/{self.name}"
                api.call("POST", f"{group}/{each['kind'].lower()}s", each)
        token = api.create(f"{core}/serviceaccounts/roost/token", {}, spec={"expirationSeconds": 86400})["status"]
        self.kubeconfig = cluster.directory / f"{self.name}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(kubeconfig(api.server, api.certificate, token["token"], self.name)))
        waiting_for(lambda: len(self.list("serviceaccounts")) == 2, "the default service account")

    def kubectl(self, *arguments, input=""):
        """With every right."""
        return self.cluster.kubectl(f"--namespace={self.name}", *arguments, input=input)

    def list(self, resource):
        """Of the core group, such as pods or persistentvolumeclaims."""
        return self.cluster.api.call("GET", f"/api/v1/namespaces/{self.name}/{resource}")["items"]

    def volume(self, claim):
        """Where the files of that bound claim are."""
        return self.cluster.path(f"{VOLUMES}/{claim['spec']['volumeName']}")

    @contextlib.contextmanager
    def alone(self):
        """Waits until no other test uses the cluster, and keeps them out."""
        fcntl.flock(self._sharing, fcntl.LOCK_UN)
        with locked(self.cluster.directory / "turnstile", fcntl.LOCK_EX):
            fcntl.flock(self._sharing, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._sharing, fcntl.LOCK_SH)

    @contextlib.contextmanager
    def without(self, program="kube-apiserver"):
        """Kills that, or the kubelet, for the length of the block."""
        directory = self.cluster.directory
        with self.alone():
            try:
                with locked(directory / f"{program}.down", fcntl.LOCK_EX):
                    self._kill(program)
                    yield
            finally:
                waiting_for(self.cluster.api.is_ready, "the API server to come back")
                if program == "kube-apiserver":  # or they would back off for up to a minute, into other tests
                    for client in ("kubelet", "kube-scheduler", "kube-controller-manager"):
                        self._kill(client)

    def _kill(self, program):
        pid = int((self.cluster.directory / f"{program}.pid").read_text())
        subprocess.run(self.cluster.on_node("sh", "-c", f"kill -9 {pid}"), check=True)
        waiting_for(lambda: not self.cluster.path(f"/proc/{pid}").exists(), f"{program} to end")


@contextlib.contextmanager
def shared_cluster(directory):
    """Joins the cluster that is kept there, or starts it. It ends when its last user does, in whatever way."""
    if os.getuid() or not (shutil.which("catatonit", path=PATH) and os.path.exists("/usr/lib/cni/bridge")):
        pytest.fail("the tests' cluster needs root, and what `.ci/install-packages` installs", pytrace=False)
    directory.mkdir(exist_ok=True)
    with open(directory / "users", "a") as users:
        with locked(directory / "door", fcntl.LOCK_EX):
            fcntl.flock(users, fcntl.LOCK_SH)
            if not (directory / "kubeconfig").exists():
                _start(directory)
        try:
            yield Cluster(directory)
        finally:
            with contextlib.suppress(BlockingIOError), locked(directory / "door", fcntl.LOCK_EX):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)  # only the last user gets past this
                fcntl.flock(users, fcntl.LOCK_UN)
                with locked(directory / "running", fcntl.LOCK_EX):
                    pass


def _start(directory):
    programs, cgroup = component("kubernetes", "bin"), f"roost-cluster-{secrets.token_hex(4)}"
    node = [sys.executable, Path(__file__).with_name("cluster_node.py"), directory, programs, built_image(), cgroup]
    ready, log = directory / "kubeconfig", directory / "node.log"
    with (
        locked(directory / "running", fcntl.LOCK_EX) as running,
        socket.create_server(("127.0.0.1", 0), backlog=512) as listener,
        log.open("w") as output,
    ):
        keeper = subprocess.Popen(
            ["sh", "-c", _KEEPER, "keeper", cgroup, *node, str(listener.fileno())],
            env={"PATH": PATH, "HOME": STATE},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[running.fileno(), listener.fileno()],
            start_new_session=True,
        )
    (directory / "keeper.pid").write_text(str(keeper.pid))
    waiting_for(lambda: ready.exists() or keeper.poll() is not None, f"the cluster; see the logs in {directory}")
    assert ready.exists(), log.read_text()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """All processes of pytest-xdist share one."""
    base = tmp_path_factory.getbasetemp()
    with shared_cluster((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cluster") as joined:
        yield joined


@pytest.fixture
def namespace(cluster, roost):
    with cluster.namespace() as made:
        yield made
        # Its pods can be stopped only while the cluster is there.
        (roost.home / "config.toml").unlink(missing_ok=True)
        roost.fleet.down()


def use_kubernetes(roost, namespace):
    roost.env["KUBECONFIG"] = str(namespace.kubeconfig)
    keep_table(roost, "[kubernetes]", f'image = "{IMAGE}"')


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="cluster-") as name,
        shared_cluster(Path(name)) as started,
        started.namespace() as own,
    ):
        variables = {
            "KUBECONFIG": str(own.kubeconfig),
            "ADMIN_KUBECONFIG": str(started.kubeconfig),
            "KUBECACHEDIR": f"{name}/cache",
            "BENCHMARK_IMAGE": IMAGE,
            "PATH": f"{os.environ['PATH']}:{started.program.parent}",
        }
        code = subprocess.run(sys.argv[1:], env=os.environ | variables).returncode
    sys.exit(code)
