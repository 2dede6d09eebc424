"""Importing aiohttp would parse all the system's certificates, twice, which is a sixth of the supervisor's start."""

import os


def import_aiohttp_without_them() -> None:
    """Call this before any thread is started. Each connection must then bring a TLS context of its own."""
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    import aiohttp  # noqa: F401

    if given is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = given
