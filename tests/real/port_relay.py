"""Carries connections from a listener in one network namespace to a loopback port of this thread's."""

import contextlib
import ctypes
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor


def listen_in(pid, address):
    """In the network of that process. A socket stays in the namespace that it was made in."""

    def enter_and_listen():
        with open(f"/proc/{pid}/ns/net") as network:
            assert ctypes.CDLL(None, use_errno=True).setns(network.fileno(), 0) == 0, os.strerror(ctypes.get_errno())
        return socket.create_server((address, 0))

    with ThreadPoolExecutor(1) as spare:
        return spare.submit(enter_and_listen).result()


def relay(listener, port):
    """Until the listener is shut down."""
    with contextlib.suppress(OSError):
        while True:
            in_background(_join, listener.accept()[0], port)


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _join(client, port):
    with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answering = in_background(_pour, server, client)
        _pour(client, server)
        answering.join()


def _pour(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(256 * 1024):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
