"""python -m roost.worker LISTENING_FD|SOCKET_PATH OUTPUTS_DIR IDLE_SECONDS, with its tags in the environment."""

import asyncio
import os
import socket
import sys

from roost.worker.server import Server
from roost.worker.tags import WORKER_TAG

where, outputs, idle_seconds = sys.argv[1:]
if where.isdecimal():
    listener = socket.socket(fileno=int(where))
    listener.set_inheritable(False)
else:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(where)
    listener.listen()
os.makedirs(outputs, exist_ok=True)
asyncio.run(Server(os.environ[WORKER_TAG], outputs, float(idle_seconds)).serve(listener))
