"""Finding and entering a cluster. A stand-in server refuses everything, and says to whom."""

import http.server
import json
import ssl
import subprocess
import threading

import pytest

from limit_checks import shrunk
from roost.core import limits
from roost.testing import call


class Refuser(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        who = self.connection.getpeercert()["subject"][0][0][1]
        body = json.dumps({"message": f"{who} as {self.headers['Impersonate-User']} \x1b[2J"}).encode()
        self.send_response(403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def port(roost):
    for name in ("server", "alice"):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key")
        about = ("-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:a.test", "-out", f"{name}.crt")
        subprocess.run(["openssl", "req", "-x509", *key, *about], cwd=roost.outside, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=roost.outside / "alice.crt")
    tls.load_cert_chain(roost.outside / "server.crt", roost.outside / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    with http.server.HTTPServer(("127.0.0.1", 0), Refuser) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.limit("KUBECONFIG_BYTES")
def test_a_kubeconfig_is_read_as_kubectl_reads_it_and_its_faults_are_named(roost, port):
    first, second = roost.outside / "first", roost.outside / "second"
    first.write_text("current-context: mine\ncontexts: [{name: mine, context: {cluster: c, user: u}}]")
    user = "client-certificate: alice.crt, client-key: alice.key, as: bob"
    good = f"""
        current-context: theirs
        contexts: [{{name: mine, context: {{cluster: shadowed}}}}]
        users: [{{name: u, user: {{{user}}}}}]
        clusters:
        - name: c
          cluster: {{server: "https://127.0.0.1:{port}", certificate-authority: server.crt, tls-server-name: a.test}}
    """
    roost.env["KUBECONFIG"] = f"{first}:{roost.outside}/missing:~/second"
    roost.configure('[kubernetes]\nimage = "localhost/roost:1"')
    roost.model.script = lambda request: call("exec", command="true")
    plug_in = "exec: {apiVersion: v1, command: %s}"
    for index, (old, new, expected) in enumerate(
        [
            ("a.test", "b.test", "is not trusted; renew the kubeconfig"),
            ("clusters:", "token: 'hunter2\nclusters:", "second is not valid YAML at line"),
            ("clusters:", "#" * limits.KUBECONFIG_BYTES, "over the limit of 4 MiB"),
            ("name: c", "name: d", "it names 'c', which is not there"),
            ("alice.key", "server.key", "cannot load the credentials of the context 'mine'"),
            (user, "auth-provider: {name: oidc}", "change to your provider's exec plug-in"),
            (user, plug_in % "no-such-login, installHint: Ask IT.", "is not on PATH; install it. Ask IT."),
            (user, plug_in % "sh, args: [-c, 'echo expired >&2; exit 1']", "`kubectl get pods` works: expired"),
            ("", "", "alice as bob \\x1b[2J"),
        ]
    ):
        second.write_text(good.replace(old, new))
        receipt = roost.run(name=f"a{index}", runtime="kubernetes")
        assert receipt.reason == "tool_error"
        assert expected in receipt.waiting_on
        assert "hunter2" not in receipt.waiting_on

    second.write_text(good, "utf-16", newline="\r\n")
    (roost.outside / "server.crt").write_text((roost.outside / "server.crt").read_text(), "utf-8-sig")
    for less, expected in enumerate(("alice as bob", "over the limit")):
        with shrunk(roost, KUBECONFIG_BYTES=second.stat().st_size - less):
            assert expected in roost.run(name=f"b{less}", runtime="kubernetes").waiting_on
    assert not list(roost.home.glob("volumes/*"))
