"""Sets up agents that call a BillingServer through the gateway, and makes calls in their name."""

import http.client
import json
from types import SimpleNamespace
from urllib.parse import urlsplit

from billing_server import PRICES, key_header, request_for
from harness import PATIENCE_S, until
from paths import FAKES
from python_agents import say
from stored_secrets import use_stand_in_keyring

CALLERS = FAKES / "model_callers.py"
KEYS = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"]


def use(roost, server, config=""):
    site = roost.env.get("PYTHONPATH")
    use_stand_in_keyring(roost)
    roost.env["PYTHONPATH"] += f":{site}" if site else ""
    roost.env |= server.environ
    roost.configure(f'{config}\n{PRICES}[providers.gemini]\nbase_url = "{server.url}/v1beta/openai"\n')
    for name in KEYS:
        roost.fleet.set_secret(name, server.key)


def create(roost, name="a", which="Caller", **spec):
    spec = {"kind": "python", "program": f"{CALLERS}:{which}", "dir": roost.work, "secrets": KEYS, **spec}
    return roost.fleet.create(name, **spec)


class Program:
    """An agent in the middle of a message, whose variables the test uses."""

    def __init__(self, roost, name="a", **spec):
        self._roost = roost
        create(roost, name, **{"budget_usd": 5, **spec})
        self.env = json.loads(say(roost, "env", name).reply)
        self.message = roost.fleet.send(name, "idle").id
        until(lambda: (roost.work / "idle").exists() or roost.fleet.result(self.message).ended_at, "its turn to begin")
        assert (roost.work / "idle").exists(), roost.fleet.result(self.message)

    def finish(self):
        (self._roost.work / "go").touch()
        return self._roost.wait(self.message)

    def begin(self, api, *, path=None, data=None, headers=None, method="POST", **options):
        """Sends a request, and gives its connection."""
        url_variable, key_variable, usual_path, body = request_for(api, **options)
        url = urlsplit(self.env[url_variable])
        connection = http.client.HTTPConnection(url.netloc, timeout=PATIENCE_S)
        headers = key_header(api, self.env[key_variable]) | (headers or {})
        data = json.dumps(body).encode() if data is None else data
        connection.request(method, url.path + (path or usual_path), data, headers)
        return connection

    def call(self, api="anthropic", **options):
        return answer(self.begin(api, **options))


def answer(connection):
    try:
        response = connection.getresponse()
        return SimpleNamespace(status=response.status, headers=response.headers, data=response.read())
    finally:
        connection.close()
