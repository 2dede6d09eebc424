"""TLS contexts for clients, and the certificate authorities that they trust."""

import ssl
import sys


def for_the_system() -> ssl.SSLContext:
    """Returns a context for the system's authorities. Call its `load_default_certs`, which blocks, before using it.

    On macOS they are in the keychain, which OpenSSL cannot read. On Linux truststore would parse a bundle again for
    each connection, on the event loop, and would trust the system's although SSL_CERT_FILE names another that is
    missing.
    """
    if sys.platform == "darwin":
        import truststore

        return _as_client(truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return _as_client(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


def trusting(*, file: str | None = None, folder: str | None = None, text: str | None = None) -> ssl.SSLContext:
    """Returns a context that trusts only the given authorities, or the system's if none is given. Blocks."""
    if file or folder or text:
        context = _as_client(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        context.load_verify_locations(file or None, folder or None, text or None)
    else:
        context = for_the_system()
        context.load_default_certs()
    return context


def _as_client(context: ssl.SSLContext) -> ssl.SSLContext:
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an authority need not be a root, as in Go and curl
    return context
