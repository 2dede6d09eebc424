"""fork_client.py SOCKET COMMAND...: has a fork server run the command, or runs it itself if the server declines."""

# `socket` and `os` would double the time that this takes.
import _socket
import posix
import sys

server = _socket.socket(_socket.AF_UNIX)
server.connect(sys.argv[1])
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
server.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
answer = server.recv(16)
if answer != b"declined":
    posix._exit(int(answer))
with open("/proc/self/environ", "rb") as given:  # Python may have added a locale to its own copy
    posix.execve(sys.argv[2], sys.argv[2:], dict(pair.split(b"=", 1) for pair in given.read().split(b"\0") if pair))
