"""A stand-in for the login servers of Anthropic and OpenAI, which a CLI reaches as its HTTPS proxy on loopback."""

import base64
import contextlib
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from certificates import issue_chain

CODE = "the-code-from-the-browser"
_HOSTS = ("*.anthropic.com", "*.claude.com", "claude.ai", "*.openai.com", "chatgpt.com")


def jwt(**claims):
    parts = ({"alg": "none"}, {"exp": int(time.time()) + 10**6, **claims}, "unsigned")
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)


def _answers(token):
    plan = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account", "chatgpt_user_id": "user"}
    account = {"uuid": "account", "email": "me@example.com", "email_address": "me@example.com"}
    organization = {"uuid": "organization", "organization_type": "claude_max", "billing_type": "stripe_subscription"}
    workspace = {
        "id": "account",
        "plan_type": "plus",
        "workspace_backend_origin": "https://chatgpt.com",
        "account_routing_override": "NO_CONSTRAINT",
    }
    tokens = {"access_token": token, "refresh_token": "a-dummy-refresh-token", "expires_in": 10**6}
    return {
        "/api/hello": {},
        "/v1/oauth/hello": {},
        "/v1/oauth/token": tokens | {"scope": "user:profile user:inference", "account": account},
        "/api/oauth/profile": {"account": account, "organization": organization},
        "/api/oauth/claude_cli/roles": {"organization_role": "admin"},
        "/backend-api/wham/accounts/check": {"accounts": [workspace]},
        "/oauth/token": tokens | {"id_token": jwt(email=account["email"], **{"https://api.openai.com/auth": plan})},
    }


@contextlib.contextmanager
def login_service(folder, token):
    """Gives the variables that lead a CLI here. It hands out `token`, but only for CODE, and forwards nothing."""
    context, answers = issue_chain(folder, [f"DNS:{host}" for host in _HOSTS]), _answers(token)

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(ssl.SSLError, OSError), context.wrap_socket(self.connection, True) as inside:
                Handler(inside, self.client_address, self.server)

        def do_POST(self):
            sent, path = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.path.partition("?")[0]
            status = (
                404 if path not in answers else 400 if path.endswith("token") and CODE.encode() not in sent else 200
            )
            body = json.dumps(answers[path] if status == 200 else {"error": "refused"}).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = str(folder / "root.crt")
        proxy = {"HTTPS_PROXY": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1,localhost"}
        try:
            yield proxy | {"NODE_EXTRA_CA_CERTS": root, "SSL_CERT_FILE": root}
        finally:
            server.shutdown()
