"""Proxies, certificates, sandboxes and container engines as they differ between machines."""

import asyncio
import json
import os
import re
import ssl
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from packaging import markers

from fake_podman import PODMAN
from roost.core.errors import BlockedError
from roost.runtimes import sandbox
from roost.runtimes.docker import recipe
from roost.runtimes.docker.engine import Engine
from roost.system import extras, tls
from roost.system.proxies import proxy_in

linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap and images are Linux's")

PROXY = "http://me:hunter2@127.0.0.1:9"


def program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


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


@pytest.mark.parametrize(("version", "given"), [("podman version 4.3.1", "http://me:***@127.0.0.1:9"), ("Docker", "")])
def test_only_podman_gets_the_proxy_and_its_output_shows_no_password(tmp_path, monkeypatch, version, given):
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo {version} && exit\necho "proxy=$https_proxy"; exit 1'
    engine, heard = Engine(str(program(tmp_path / "docker", script)), {}), []
    monkeypatch.setenv("https_proxy", PROXY)
    answer = asyncio.run(engine.follow("build", on_line=heard.append))
    assert heard == [answer.error_text] == [f"proxy={given}"]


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


@pytest.mark.parametrize("extra", ["mcp", "secrets"])
def test_only_an_intel_mac_is_held_to_the_last_cryptography_with_a_wheel(monkeypatch, extra):
    here = markers.default_environment()
    for machine, is_held in (("x86_64", True), ("arm64", False)):
        mac = here | {"sys_platform": "darwin", "platform_machine": machine}
        monkeypatch.setattr(markers, "default_environment", mac.copy)
        assert ("cryptography<49,>=44" in extras.requirements(extra)) == is_held
        assert not any("cryptography" in line for line in extras.requirements(None))


def podman(folder, cgroups="v2", controllers=("cpu", "memory", "pids"), **security):
    host = {"cpus": 2, "cgroupVersion": cgroups, "cgroupControllers": controllers, "security": security}
    (folder / "info").write_text(json.dumps({"host": host, "version": {"Version": "4.3.1"}}))
    return program(folder / "podman", PODMAN)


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
