"""Starts a worker: python -m roost.worker LISTENING_FD|SOCKET_PATH OUTPUTS_DIR IDLE_SECONDS.

Its tags come in the environment. With `shared` for IDLE_SECONDS it is the shared worker, and the directory is where it
keeps a record of each tenant.
"""

import asyncio
import os
import socket
import sys

from roost.link.stream import StreamLink
from roost.system import threads
from roost.worker.children import Children, sessions_of, start_reaping
from roost.worker.server import Server
from roost.worker.tags import WORKER_TAG


async def serve(listener: socket.socket, directory: str, idle_seconds: str) -> None:
    incarnation = os.environ[WORKER_TAG]
    start_reaping()
    threads.use_for_to_thread()
    if idle_seconds == "shared":
        from roost.worker.tenants import Tenants

        server: Server | Tenants = Tenants(incarnation, directory)
    else:
        server = Server(incarnation, directory, float(idle_seconds), Children({}))
    await asyncio.start_unix_server(lambda reader, writer: server.attend(StreamLink(reader, writer)), sock=listener)
    await server.until_abandoned()
    from roost.worker.tree import end_tree

    end_tree(WORKER_TAG, incarnation, sessions={os.getpid(), *sessions_of(WORKER_TAG, incarnation)})
    os._exit(0)  # without waiting for the threads of Python agents


where, directory, idle_seconds = sys.argv[1:]
if where.isdecimal():
    listener = socket.socket(fileno=int(where))
    listener.set_inheritable(False)
else:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(where)
    listener.listen()
os.makedirs(directory, exist_ok=True)
asyncio.run(serve(listener, directory, idle_seconds))
