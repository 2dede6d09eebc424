"""A supervisor on a loopback port, and a client that has nothing else in common with it."""

import http.client
import json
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
