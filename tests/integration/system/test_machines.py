"""Proxies, authorities, bubblewrap, Podman and images as they differ between machines, against stand-ins."""

import http.server
import json
import re
import shlex
import sys
import threading

import pytest

from certificates import issue_chain
from fake_podman import PODMAN
from harness import FAKE_ACP
from roost.testing import call
from stored_secrets import files_with

linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap and images are Linux's")

PROXY = "http://me:hunter2@127.0.0.1:9"


def program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def podman(folder, cgroups="v2", controllers=("cpu", "memory", "pids"), **security):
    host = {"cpus": 2, "cgroupVersion": cgroups, "cgroupControllers": controllers, "security": security}
    (folder / "info").write_text(json.dumps({"host": host, "version": {"Version": "4.3.1"}}))
    return program(folder / "podman", PODMAN)


def calls(folder, verb):
    return [line for line in (folder / "calls").read_text().splitlines() if line.split()[2] == verb]


class Cluster(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(403)
        self.end_headers()
        self.wfile.write(b'{"message": "it was reached"}')


@linux
def test_a_cluster_is_reached_past_a_proxy_and_under_an_intermediate_authority(roost):
    with http.server.HTTPServer(("127.0.0.2", 0), Cluster) as server:
        server.socket = issue_chain(roost.outside).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        roost.configure('runtime = "kubernetes"')
        issue_chain(roost.work)
        for folder, expected in ((roost.outside, "it was reached"), (roost.work, "is not trusted")):
            cluster = {"server": f"https://127.0.0.2:{server.server_port}", "tls-server-name": "127.0.0.1"}
            config = {
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "users": [{"name": "u", "user": {"token": "dummy"}}],
                "clusters": [{"name": "c", "cluster": cluster | {"certificate-authority": "intermediate.crt"}}],
            }
            (folder / "kubeconfig").write_text(json.dumps(config))
            env = {"KUBECONFIG": str(folder / "kubeconfig"), "HTTPS_PROXY": PROXY, "NO_PROXY": "127.0.0.0/24"}
            assert expected in roost.cli("doctor", env=env, code=1).stdout
        server.shutdown()


def test_podman_gets_its_storage_and_its_proxy_and_no_labels_under_selinux(roost):
    roost.configure(f'[docker]\ncommand = "{podman(roost.outside, rootless=True, selinuxEnabled=True)}"')
    roost.env |= {"XDG_DATA_HOME": "/data", "https_proxy": PROXY}
    assert "that will do" in roost.run(call("exec", command="true"), runtime="docker").waiting_on
    (pull,), (run,) = calls(roost.outside, "pull"), calls(roost.outside, "run")
    assert pull.startswith(f"data=/data proxy={PROXY} ")
    assert run.startswith("data=/data proxy= ") and "--security-opt=label=disable" in run
    assert not files_with("hunter2", roost.home)

    within = {"XDG_CONFIG_HOME": str(roost.work / "settings")}
    assert "could change" in roost.cli("create", "b", "--runtime", "docker", env=within, code=2).stderr


def test_an_engine_that_drops_limits_is_used_once_they_are_turned_off(roost):
    config = f'[docker]\ncommand = "{podman(roost.outside, "v1", [], rootless=True)}"'
    roost.configure(config)
    blocked = roost.run(call("exec", command="true"), runtime="docker")
    assert "set `limits = false` under [docker]" in blocked.waiting_on
    assert not calls(roost.outside, "run")
    roost.configure(f"{config}\nlimits = false")
    assert "that will do" in roost.run(call("exec", command="true"), name="b", runtime="docker").waiting_on
    assert not re.search("--memory|--cpus|--pids-limit", calls(roost.outside, "run")[0])


def test_podman_builds_several_platforms_into_a_list(roost):
    roost.configure(f'[docker]\ncommand = "{podman(roost.outside)}"')
    roost.cli("image", "build", "a.test/b:1", "--platform", "linux/amd64,linux/arm64", "--push")
    (build,), (removal, push) = calls(roost.outside, "build"), calls(roost.outside, "manifest")
    assert "--manifest a.test/b:1" in build and "--tag" not in build
    assert removal.endswith("rm a.test/b:1") and push.endswith("push --all a.test/b:1 docker://a.test/b:1")


def test_without_the_emulator_only_a_terminal_agent_is_refused(roost):
    (roost.outside / "sitecustomize.py").write_text("import sys; sys.modules['pyghostty'] = None")
    roost.env["PYTHONPATH"] = str(roost.outside)
    refused = roost.run(text="echo hi", kind="terminal", program="sh")
    assert refused.status == "failed" and "an Alpine image cannot host a terminal agent" in refused.error
    assert roost.run(name="b", text="say Hi.", kind="acp", program=shlex.join(FAKE_ACP)).reply == "Hi."
    assert roost.results(call("exec", command="echo hi"), name="c") == ["hi\n[exit code 0]"]
    (roost.work / "mine.py").write_text("import roost\nclass Mine(roost.Agent):\n  def handle(self, _): return 'Hi.'")
    assert roost.run(name="d", kind="python", program=f"{roost.work}/mine.py:Mine").reply == "Hi."
