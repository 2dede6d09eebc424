"""The processes that descend from this one, which are the only ones that a campaign ever signals."""

import contextlib
import ctypes
import os
import subprocess

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans():
    """From now on, nothing that a supervisor starts can leave this process's tree. Linux only."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def descendants():
    """Each that is alive, with its command line, parents first. Those that have died as our children are reaped."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
            if process.status() != psutil.STATUS_ZOMBIE:
                found.append((process, process.cmdline()))
            elif process.ppid() == os.getpid():
                os.waitpid(process.pid, os.WNOHANG)
    return found


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


@contextlib.contextmanager
def suspended():
    """All of them, as under a closed lid. It looks again, since one may have forked before it was stopped."""
    stopped = []
    try:
        while running := [process for process, _ in descendants() if process not in stopped]:
            for process in running:
                stopped.append(process)
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
        yield
    finally:
        for process in reversed(stopped):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


def descriptors(process):
    """What each of them is open on. Connections to the model are left out, since they are pooled on purpose."""
    pooled = {str(connection.fd) for connection in process.net_connections("tcp")}
    found = []
    for number in set(os.listdir(f"/proc/{process.pid}/fd")) - pooled:
        with contextlib.suppress(FileNotFoundError):
            found.append(os.readlink(f"/proc/{process.pid}/fd/{number}"))
    return found, len(pooled)


def docker(roost, *arguments):
    return subprocess.run(["docker", *arguments], env=roost.env, capture_output=True, text=True)


def containers(roost, *options):
    """Those of this home."""
    if "DOCKER_HOST" not in roost.env:
        return []
    listed = docker(roost, "ps", "--quiet", f"--filter=label=roost.home={roost.home}", *options)
    listed.check_returncode()
    return listed.stdout.split()
