"""A stand-in keyring, and a git server that wants a token from it."""

import base64
import contextlib
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import repos
from paths import FAKES
from roost.testing import call

TOKEN = "ghp_dummy0123456789"
MASK = "[key hidden]"


def run(command):
    return call("exec", command=command)


def files_with(text, *directories):
    """A checkpoint may be under way, so git's temporary files and folders may go while they are looked at."""
    found = []
    for path in (Path(parent, name) for top in directories for parent, _, names in os.walk(top) for name in names):
        with contextlib.suppress(FileNotFoundError):
            found += [path] if path.is_file() and text.encode() in path.read_bytes() else []
    return found


@contextlib.contextmanager
def git_server(root):
    """`git http-backend` behind a check of the token. Gives its URL, and the credentials and paths that it saw."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            seen.append((given, self.path))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if given != f"x-access-token:{TOKEN}":
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            environ = {
                "PATH": "/usr/local/bin:/usr/bin:/bin",
                "GIT_PROJECT_ROOT": root,
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "u",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            answer = subprocess.run(["git", "http-backend"], input=body, env=environ, capture_output=True).stdout
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def check_git_with_a_granted_token(roost, tmp_path, runtime):
    """The token clones and pushes, goes to no other server, and is written to no file."""
    repos.git(tmp_path, "init", "--quiet", "--bare", "--initial-branch=main", "served/r.git")
    roost.fleet.set_secret("GITHUB_TOKEN", TOKEN)
    with git_server(tmp_path / "served") as (url, seen), git_server(tmp_path / "served") as (other, seen_by_other):
        own = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "From Spec"}
        pushed, refused = roost.results(
            run(
                f"git config --global credential.helper 'store --file={roost.work}/saved' && git clone {url}/r.git && "
                "cd r && git -c user.email=a@example.com commit --allow-empty -m One && git push origin HEAD:main; "
                "echo $GITHUB_TOKEN"
            ),
            run(f"GIT_TERMINAL_PROMPT=0 git clone {other}/r.git other"),
            secrets=["GITHUB_TOKEN"],
            env={"GITHUB_SERVER_URL": url, **own},
            runtime=runtime,
            **(
                {"allow_hosts": [url.removeprefix("http://"), other.removeprefix("http://")]}
                if runtime == "sandbox"
                else {}
            ),
        )
    assert repos.git(tmp_path / "served/r.git", "log", "--format=%an %s") == "From Spec One", pushed
    assert MASK in pushed and "could not read Username" in refused
    assert {given for given, _ in seen_by_other} == {""}
    assert not any(TOKEN in path for _, path in seen)
    assert files_with(TOKEN, tmp_path) == [roost.outside / "keyring.json"]

    ask = "printf 'url=%s\\n' {} | GIT_TERMINAL_PROMPT=0 git credential fill".format  # which contacts nobody
    urls = ("https://github.com/a/b", "http://github.com/a/b", "https://github.com.example/a/b")
    answers = roost.results(*(run(ask(url)) for url in urls), name="b", secrets=["GITHUB_TOKEN"], runtime=runtime)
    assert [f"password={MASK}" in answer for answer in answers] == [True, False, False]


def use_stand_in_keyring(roost):
    roost.env |= {
        "PYTHONPATH": str(FAKES),
        "PYTHON_KEYRING_BACKEND": "stand_in_keyring.StandIn",
        "DBUS_SESSION_BUS_ADDRESS": "stand-in",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
