"""Imports aiohttp without the system's certificates."""

import os


def import_aiohttp_without_them() -> None:
    """Imports aiohttp without letting it parse the system's certificates.

    It would do so twice, which is a sixth of the supervisor's start. Call this before any thread is started. Each
    connection must then bring a TLS context of its own.
    """
    previous = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    import aiohttp  # noqa: F401

    if previous is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = previous
