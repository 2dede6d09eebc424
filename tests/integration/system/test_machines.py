"""Proxies, authorities, bubblewrap, Podman and images as they differ between machines, against stand-ins."""

import asyncio
import http.server
import json
import os
import re
import shlex
import ssl
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from packaging import markers

from authorities import issue_chain
from harness import FAKE_ACP
from roost.core.errors import BlockedError
from roost.runtimes import sandbox
from roost.runtimes.docker import recipe
from roost.runtimes.docker.engine import Engine
from roost.system import extras, tls
from roost.system.proxies import proxy_in
from roost.testing import call

linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap and images are Linux's")

PROXY = "http://me:hunter2@127.0.0.1:9"
# It logs each call with what it was told of its storage and its proxy, and gets as far as `run`.
PODMAN = """#!/bin/sh
cd "$(dirname "$0")"
echo "data=$XDG_DATA_HOME proxy=$https_proxy $*" >> calls
case "$*" in
    --version) echo "podman version 4.3.1" ;;
    info*) cat info ;;
    pull*) touch pulled ;;
    "image inspect"*) [ -e pulled ] && echo 0123 ;;
    run*) echo "that will do" >&2; exit 125 ;;
esac
"""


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


@pytest.mark.parametrize(
    ("entry", "direct", "proxied"),
    [
        ("10.96.0.0/12", "10.100.0.1:6443", "10.112.0.1"),
        ("10.1.2.3/8", "10.9.9.9", "ten.test"),
        ("fd00::/8", "[fd12::1]:6443", "[fe80::1]"),
        ("[fd00::1]:6443", "[fd00:0::1]:6443", "[fd00::1]"),
        ("*.eks.test", "a.b.eks.test", "notEKS.test"),
        ("192.168.*", "192.168.49.2:8443", "192.169.0.1"),
        ("10.*", "10.1.2.3", "10.example.test"),
        (".Corp.test", "corp.test.", "corp.test.evil.test"),
        ("corp.test", "api.CORP.test", "acorp.test"),
        ("corp.test:443", "corp.test", "corp.test:6443"),
        ("a.test b.test,, 10.0.0.0/99,:,.", "b.test", "10.0.0.1"),
    ],
)
def test_no_proxy(entry, direct, proxied):
    environ = {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": entry}
    assert proxy_in(environ, f"https://{direct}/api") is None
    assert proxy_in(environ, f"https://{proxied}/api") == "http://proxy.test:3128"
    assert proxy_in(environ | {"no_proxy": "*"}, f"https://{proxied}/api") is None


@linux
def test_a_missing_bundle_is_not_replaced_by_the_systems(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    connection = tls.trusting().wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="a.test")
    assert connection.context.cert_store_stats()["x509"] == 0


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


@linux
@pytest.mark.parametrize(
    ("refused", "complaint", "restricted", "remedy"),
    [
        ("--perms", "Unknown option --perms", "0", "install version 0.5 or later"),
        ("--unshare-all", "setting up uid map: Permission denied", "1", "apparmor_parser -r /etc/apparmor.d/bwrap-"),
        ("--remount-ro", "No permissions to create new namespace", "0", "allow unprivileged user namespaces"),
    ],
)
def test_a_bubblewrap_that_refuses_a_workers_flags_names_its_remedy(
    tmp_path, monkeypatch, refused, complaint, restricted, remedy
):
    program(tmp_path / "bwrap", f'#!/bin/sh\ncase "$*" in *{refused}*) echo "bwrap: {complaint}" >&2; exit 1; esac')
    (tmp_path / "switch").write_text(f"{restricted}\n")
    monkeypatch.setattr(os, "defpath", str(tmp_path))
    monkeypatch.setattr(sandbox, "_APPARMOR_SWITCH", tmp_path / "switch")
    with pytest.raises(BlockedError, match=f"{complaint}.*{re.escape(remedy)}"):
        sandbox.bubblewrap(str(tmp_path))
    (tmp_path / "newer").mkdir()
    newer = program(tmp_path / "newer/bwrap", "#!/bin/sh\n")
    assert sandbox.bubblewrap(str(newer.parent)) == str(newer)


def test_podman_gets_its_storage_and_its_proxy_and_no_labels_under_selinux(roost):
    roost.configure(f'[docker]\ncommand = "{podman(roost.outside, rootless=True, selinuxEnabled=True)}"')
    roost.env |= {"XDG_DATA_HOME": "/data", "https_proxy": PROXY}
    assert "that will do" in roost.run(call("exec", command="true"), runtime="docker").waiting_on
    (pull,), (run,) = calls(roost.outside, "pull"), calls(roost.outside, "run")
    assert pull.startswith(f"data=/data proxy={PROXY} ")
    assert run.startswith("data=/data proxy= ") and "--security-opt=label=disable" in run
    assert not [file for file in roost.home.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]

    within = {"XDG_CONFIG_HOME": str(roost.work / "settings")}
    assert "could change" in roost.cli("create", "b", "--runtime", "docker", env=within, code=2).stderr


def test_an_engine_that_would_drop_limits_is_refused(tmp_path):
    engine = Engine(str(podman(tmp_path, "v1")), {"PATH": os.defpath})
    assert not asyncio.run(engine.traits()).selinux
    podman(tmp_path, "v1", ["cpu", "pids"])
    with pytest.raises(BlockedError, match="cannot limit memory;"):
        asyncio.run(engine.traits())
    podman(tmp_path, "v1", [], rootless=True)
    with pytest.raises(BlockedError, match="rootless engine on cgroup v1 ignores memory_limit"):
        asyncio.run(engine.traits())

    as_docker = {"SecurityOptions": ["name=rootless", "name=selinux"], "MemoryLimit": True}
    (tmp_path / "info").write_text(json.dumps(as_docker | {"CgroupVersion": "1"}))
    with pytest.raises(BlockedError, match="rootless engine on cgroup v1"):
        asyncio.run(engine.traits())
    (tmp_path / "info").write_text(json.dumps(as_docker | {"CgroupVersion": "2"}))
    assert asyncio.run(engine.traits()).selinux


def test_an_engine_that_drops_limits_is_used_once_they_are_turned_off(roost):
    config = f'[docker]\ncommand = "{podman(roost.outside, "v1", [], rootless=True)}"'
    roost.configure(config)
    blocked = roost.run(call("exec", command="true"), runtime="docker")
    assert "set `limits = false` under [docker]" in blocked.waiting_on
    assert not calls(roost.outside, "run")
    roost.configure(f"{config}\nlimits = false")
    assert "that will do" in roost.run(call("exec", command="true"), name="b", runtime="docker").waiting_on
    assert not re.search("--memory|--cpus|--pids-limit", calls(roost.outside, "run")[0])


@pytest.mark.parametrize(("version", "given"), [("podman version 4.3.1", "http://me:***@127.0.0.1:9"), ("Docker", "")])
def test_only_podman_gets_the_proxy_and_its_output_shows_no_password(tmp_path, monkeypatch, version, given):
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo {version} && exit\necho "proxy=$https_proxy"; exit 1'
    engine, heard = Engine(str(program(tmp_path / "docker", script)), {}), []
    monkeypatch.setenv("https_proxy", PROXY)
    answer = asyncio.run(engine.follow("build", heard=heard.append))
    assert heard == [answer.complaint] == [f"proxy={given}"]


def test_podman_builds_several_platforms_into_a_list(roost):
    roost.configure(f'[docker]\ncommand = "{podman(roost.outside)}"')
    roost.cli("image", "build", "a.test/b:1", "--platform", "linux/amd64,linux/arm64", "--push")
    (build,), (removal, push) = calls(roost.outside, "build"), calls(roost.outside, "manifest")
    assert "--manifest a.test/b:1" in build and "--tag" not in build
    assert removal.endswith("rm a.test/b:1") and push.endswith("push --all a.test/b:1 docker://a.test/b:1")


@linux
def test_the_emulator_is_left_out_of_an_image_without_glibc(tmp_path):
    with (tmp_path / "context").open("w+b") as context:
        recipe.write_context(context, "alpine", f"musl {tmp_path}/alpines", 1, 1, with_git=False)
        with tarfile.open(fileobj=context) as archive:
            for entry in (each for each in archive if each.name.startswith("dependencies/")):
                text = archive.extractfile(entry).read().decode().replace("/opt/roost", str(tmp_path))
                (tmp_path / Path(entry.name).name).write_text(text)
    python = f"""#!/bin/sh
        case "$*" in
            *CS_GNU_LIBC_VERSION* | *"pip install"*pyghostty*) exit 1 ;;
            "-m pip"*) echo "$*" > asked ;;
            *) exec {sys.executable} "$@" ;;
        esac"""
    program(tmp_path / "alpines", python)
    built = subprocess.run(["sh", tmp_path / "dependencies.sh"], env={"PATH": os.defpath}, capture_output=True)
    assert built.returncode == 0 and b"every kind of agent but terminal agents" in built.stdout
    assert {"msgspec", "psutil", "agent-client-protocol"} <= set((tmp_path / "asked").read_text().split())


def test_without_the_emulator_only_a_terminal_agent_is_refused(roost):
    (roost.outside / "sitecustomize.py").write_text("import sys; sys.modules['pyghostty'] = None")
    roost.env["PYTHONPATH"] = str(roost.outside)
    refused = roost.run(text="echo hi", kind="terminal", program="sh")
    assert refused.status == "failed" and "an Alpine image cannot host a terminal agent" in refused.error
    assert roost.run(name="b", text="say Hi.", kind="acp", program=shlex.join(FAKE_ACP)).reply == "Hi."
    assert roost.results(call("exec", command="echo hi"), name="c") == ["hi\n[exit code 0]"]
    (roost.work / "mine.py").write_text("import roost\nclass Mine(roost.Agent):\n  def handle(self, _): return 'Hi.'")
    assert roost.run(name="d", kind="python", program=f"{roost.work}/mine.py:Mine").reply == "Hi."


@pytest.mark.parametrize("extra", ["mcp", "secrets"])
def test_only_an_intel_mac_is_held_to_the_last_cryptography_with_a_wheel(monkeypatch, extra):
    here = markers.default_environment()
    for machine, is_held in (("x86_64", True), ("arm64", False)):
        mac = here | {"sys_platform": "darwin", "platform_machine": machine}
        monkeypatch.setattr(markers, "default_environment", mac.copy)
        assert ("cryptography<49,>=44" in extras.requirements(extra)) == is_held
        assert not any("cryptography" in line for line in extras.requirements(None))
