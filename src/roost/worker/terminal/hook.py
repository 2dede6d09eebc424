"""The hook that CLIs run: python -I -S hook.py SOCKET. It imports little, prints nothing and always succeeds."""

import _socket
import sys

try:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(1)
    event = sys.stdin.buffer.read()
    connection.connect(sys.argv[1])
    connection.sendall(b'{"hook":' + event + b"}")
    connection.close()
except Exception:
    pass
