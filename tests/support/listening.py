"""A supervisor on a loopback port, and a client that has nothing else in common with it."""

import http.client
import ipaddress
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit


def listen(roost, more=""):
    """Gives the URL."""
    roost.configure(f'[api]\nlisten = "127.0.0.1:0"\n{more}')
    return roost.fleet.up().url


def afar(roost, url, token):
    """The variables of another machine, to lay over the test's. It has a key of its own, and no home yet."""
    return {
        **dict.fromkeys(roost.model.environ),
        "ROOST_HOME": str(roost.outside / "laptop"),
        "ROOST_URL": url,
        "ROOST_TOKEN": token,
        "OPENAI_API_KEY": "sk-of-the-laptop",
    }


class Http:
    def __init__(self, url, token=None):
        self.address = urlsplit(url).netloc
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def open(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.address)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, {"Connection": "close", **self.headers, **(headers or {})})
        return connection.getresponse()

    def __call__(self, *request, **options):
        with self.open(*request, **options) as response:
            return response.status, json.load(response)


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
