"""Certificates as a company issues them: a root, an intermediate under it, and a server's under that."""

import ssl
import subprocess


def issue_chain(folder):
    """Writes root.crt, intermediate.crt and server.crt, and gives the context of a server at 127.0.0.1."""
    issuer = ()
    for name, *extensions in (
        ("root", "basicConstraints=critical,CA:TRUE"),
        ("intermediate", "basicConstraints=critical,CA:TRUE"),
        ("server", "basicConstraints=CA:FALSE", "subjectAltName=IP:127.0.0.1"),
    ):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key")
        about = ("-subj", f"/CN={name}", *(word for each in extensions for word in ("-addext", each)))
        command = ["openssl", "req", "-x509", *key, *about, *issuer, "-out", f"{name}.crt"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        issuer = ("-CA", f"{name}.crt", "-CAkey", f"{name}.key")
    (folder / "chain.crt").write_text((folder / "server.crt").read_text() + (folder / "intermediate.crt").read_text())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "chain.crt", folder / "server.key")
    return context
