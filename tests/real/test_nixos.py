"""The real sandbox on a system that is laid out as NixOS is, which an outer bubblewrap makes of this one."""

import os
import subprocess
import sys

INSIDE = """
import subprocess, sys
from roost.link.worker_config import WorkerConfig
from roost.runtimes import sandbox

plan = WorkerConfig(runtime="sandbox", idle_seconds=0, outputs="/", path=sys.argv[1], program="mine")
subprocess.run([*sandbox.command(plan), "/bin/sh", "-c", sys.argv[2]], env={"PATH": sys.argv[1]}, check=True)
"""


def test_the_profiles_are_shown_and_the_daemon_is_not(tmp_path):
    for profile, name in (("system/sw", "systems"), ("default", "defaults"), ("user", "mine"), ("user", "also-mine")):
        program = tmp_path / f"nix/store/{profile}/bin/{name}"
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f"#!/bin/sh\necho {name}\n")
        program.chmod(0o755)
    for folder in ("daemon-socket", "profiles"):
        (tmp_path / "nix/var/nix" / folder).mkdir(parents=True)
    (tmp_path / "nix/var/nix/profiles/default").symlink_to("/nix/store/default")
    (tmp_path / ".nix-profile").symlink_to("/nix/store/user")
    tops = (f"/{name}" for name in os.listdir("/") if name not in ("nix", "run"))
    system = [word for top in tops for word in ("--dev-bind-try", top, top)]
    system += ["--bind", tmp_path / "nix", "/nix", "--symlink", "/nix/store/system", "/run/current-system"]
    path = f"{tmp_path}/.nix-profile/bin:/nix/var/nix/profiles/default/bin:/run/current-system/sw/bin"
    command = "systems && defaults && mine && also-mine && echo /nix/var/nix/* /run/*"
    done = subprocess.run(["bwrap", *system, sys.executable, "-c", INSIDE, path, command], capture_output=True)
    expected = "systems defaults mine also-mine /nix/var/nix/profiles /run/current-system"
    assert done.stdout.decode().split() == expected.split(), done.stderr
