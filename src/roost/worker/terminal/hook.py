"""The hook that CLIs run: python -I -S hook.py SOCKET [QUESTION]. It imports little, and always succeeds.

It prints nothing, unless it is to ask the worker a question about the event.
"""

import _socket
import sys

try:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(1)
    event, question = sys.stdin.buffer.read(), "".join(sys.argv[2:]).encode()
    connection.connect(sys.argv[1])
    connection.sendall(b'{"%s":%s}' % (question or b"hook", event))
    if question:
        connection.shutdown(_socket.SHUT_WR)
        sys.stdout.buffer.write(connection.recv(1 << 16))
    connection.close()
except Exception:
    pass
