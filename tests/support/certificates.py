"""TLS certificates for servers on loopback: a self-signed one, or a chain as a company issues it."""

import ipaddress
import ssl
import subprocess
from datetime import UTC, datetime, timedelta


def issue_chain(folder, names=("IP:127.0.0.1",)):
    """Writes root.crt, intermediate.crt and server.crt, and gives the context of a server with these names."""
    issuer = ()
    for name, *extensions in (
        ("root", "basicConstraints=critical,CA:TRUE"),
        ("intermediate", "basicConstraints=critical,CA:TRUE"),
        ("server", "basicConstraints=CA:FALSE", f"subjectAltName={','.join(names)}"),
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


def certify(directory):
    """Writes a self-signed cert.pem for 127.0.0.1, and its key.pem."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=roost")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    (directory / "cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (directory / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
