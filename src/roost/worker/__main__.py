"""python -m roost.worker LISTENING_FD OUTPUTS_DIR IDLE_SECONDS, with its incarnation in the environment."""

import asyncio
import os
import socket
import sys

from roost.worker.server import Server
from roost.worker.tags import WORKER_TAG

descriptor, outputs, idle_seconds = sys.argv[1:]
listener = socket.socket(fileno=int(descriptor))
listener.set_inheritable(False)
asyncio.run(Server(os.environ[WORKER_TAG], outputs, float(idle_seconds)).serve(listener))
