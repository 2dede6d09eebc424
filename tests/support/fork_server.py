"""Starts supervisors and CLI commands by forking a process that has already imported their code. Linux only.

Imports are most of the cost of either. Each test still gets processes of its own, which share no state. A process
that would start differently from the server, such as with PYTHONPATH or a blocked signal, is started the usual way.
"""

import contextlib
import gc
import importlib
import os
import re
import runpy
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

from roost.home import prestart

# Variables that nothing reads until the imports are done. All others have to equal the server's.
READ_LATER = re.compile(r"HOME|PATH|ROOST_\w+|\w+_(KEY|SECRET|TOKEN|URL)")
ENVIRON = {"roost": {"LANG": "C.UTF-8"}, "roost.api": {"LANG": "C.UTF-8", **prestart.ALLOCATOR}}


def launcher(folder, module):
    """The words to put before `python -P -m MODULE ...`, so that the server in this folder runs it."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("fork_client.py")), f"{folder}/{module}"]


def supervisor_command(folder, real=prestart.command):
    """Stands in for `prestart.command`."""
    return lambda home: [*launcher(folder, "roost.api"), *real(home)]


@contextlib.contextmanager
def serving(folder, module):
    with socket.create_server(f"{folder}/{module}", family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, folder, module, str(listener.fileno())],
            env=ENVIRON[module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
    with server:  # it ends when its input is closed
        yield


def _preload(folder, module):
    gc.disable()
    if module == "roost.api":
        importlib.import_module("roost.system.certificates").import_aiohttp_without_them()
        importlib.import_module("roost.api.daemon")
    else:
        for name in ("roost.cli", "roost.client.blocking", "roost.client.local"):
            importlib.import_module(name)
        prestart.command = supervisor_command(folder)
    gc.freeze()
    gc.enable()


def _accept(listener):
    """Returns only in a child, with the connection that it is to serve."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if not os.fork():
            listener.close()
            return client
        client.close()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    sys.exit()


def _words(file):
    return os.fsdecode(file.read_bytes()).split("\0")[:-1]


def _environ(process):
    return dict(pair.split("=", 1) for pair in _words(process / "environ"))


def _inherited(process):
    """What a fork would take from the server, and a new process from its parent."""
    return (
        {name: value for name, value in _environ(process).items() if not READ_LATER.fullmatch(name)},
        re.findall(r"^(?:Umask|Uid|Gid|SigBlk|SigIgn):.*", (process / "status").read_text(), re.M),
        (process / "limits").read_text(),
        [os.readlink(process / "ns" / kind) for kind in ("net", "mnt")],
    )


def _take_over(client, module):
    """Returns only in a child that has the client's streams, arguments, variables and directory."""
    pid, _, _ = struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    process = Path(f"/proc/{pid}")
    streams = socket.recv_fds(client, 1, 3)[1]
    has_more_files = len(os.listdir(process / "fd")) > len(streams) + 1
    if has_more_files or _inherited(process) != _inherited(Path("/proc/self")):
        client.sendall(b"declined")
        os._exit(0)
    words, environ, leads_session = _words(process / "cmdline"), _environ(process), os.getsid(pid) == pid
    os.chdir(process / "cwd")
    if child := os.fork():
        for stream in streams:
            os.close(stream)
        _report_exit(client, child)
    client.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if leads_session:
        os.setsid()
    os.environ.clear()
    os.environ.update(environ)
    sys.argv[1:] = words[words.index(module) + 1 :]


def _report_exit(client, child):
    def die_with_client():
        with contextlib.suppress(OSError):
            client.recv(1)
            os.kill(child, signal.SIGKILL)

    (watcher := threading.Thread(target=die_with_client, daemon=True)).start()
    ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # so that its pid goes to nobody else yet
    client.sendall(b"%d" % (ended.si_status + 128 * (ended.si_code != os.CLD_EXITED)))
    watcher.join()
    os.waitpid(child, 0)
    os._exit(0)


if __name__ == "__main__":
    folder, module, descriptor = sys.argv[1:]
    _preload(folder, module)
    client = _accept(socket.socket(fileno=int(descriptor)))
    try:
        _take_over(client, module)
    except (ConnectionError, FileNotFoundError, ProcessLookupError):  # the client was killed
        os._exit(0)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
