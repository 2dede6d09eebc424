"""A real Gitea on loopback. It will not run as root, so it runs as `nobody`, from a copy that that user can read."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from components import component
from harness import until

_SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron]
ENABLED = false
[log]
LEVEL = error
"""
_WORKFLOW = "on: workflow_dispatch\njobs:\n  {name}:\n    runs-on: test\n    steps:\n      - run: exit 1\n"
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_names = itertools.count(1)


@contextlib.contextmanager
def gitea_server():
    """Gives its URL, and a token for each of its users."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        shutil.copy(component("gitea", "bin/gitea"), program := Path(folder, "gitea"))
        Path(folder, "app.ini").write_text(_SETTINGS.format(folder=folder, port=port))
        how = {"cwd": folder, "env": {"PATH": "/usr/bin:/bin", "HOME": folder, "USER": "nobody"}}
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", "nobody", folder], check=True)
            how |= {"user": "nobody", "group": "nogroup", "extra_groups": []}

        def run(*arguments):
            command = [program, "-c", f"{folder}/app.ini", *arguments]
            return subprocess.run(command, capture_output=True, text=True, check=True, **how).stdout.strip()

        run("migrate")
        tokens = {}
        for user in ("dev", "reviewer", "stranger"):
            account = ("--username", user, "--email", f"{user}@example.com", "--must-change-password=false")
            tokens[user] = run("admin", "user", "create", *account, "--random-password", "--access-token").split()[-1]
        with subprocess.Popen([program, "-c", f"{folder}/app.ini", "web"], stdout=subprocess.DEVNULL, **how) as server:
            try:
                until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0, "Gitea to listen")
                yield f"http://127.0.0.1:{port}", tokens
            finally:
                server.kill()


class Gitea:
    """A new repository there, with the methods of the stand-in for GitHub."""

    token_variable = "GITEA_TOKEN"

    def __init__(self, url, tokens):
        self.url, self.tokens, self.token = url, tokens, tokens["dev"]
        self._repo = f"/repos/dev/{(name := f'shop-{next(_names)}')}"
        self._call("POST", "/user/repos", {"name": name, "default_branch": "main"})
        self._call("PUT", f"{self._repo}/collaborators/reviewer", {"permission": "write"})
        self.remote = f"{url}/dev/{name}.git"
        self.remote_for_people = self.remote.replace("//", f"//reviewer:{tokens['reviewer']}@")
        self.environ = {"GITEA_URL": url, "GITEA_TOKEN": self.token}

    def await_first_push(self):
        """Gitea notices it a moment later, and until then has no routes for pull requests."""
        until(lambda: not self._call("GET", self._repo)["empty"], "Gitea to notice the first push")

    def pulls(self):
        return self._call("GET", f"{self._repo}/pulls?state=all&sort=oldest")

    def edit(self, number, **changes):
        self._call("PATCH", f"{self._repo}/pulls/{number}", changes)

    def set_status(self, commit, name, state, description):
        status = {"context": name, "state": state, "description": description}
        self._call("POST", f"{self._repo}/statuses/{commit}", status)

    def fail(self, commit, name, log):
        """Starts a workflow, and plays the runner that takes its job and fails it."""
        workflow = {"content": base64.b64encode(_WORKFLOW.format(name=name).encode()).decode()}
        self._call("POST", f"{self._repo}/contents/.gitea/workflows/ci.yml", workflow)
        registration = self._call("POST", f"{self._repo}/actions/runners/registration-token")["token"]
        runner = self._as_runner("Register", {"name": "test", "token": registration, "labels": ["test"]})["runner"]
        start = f"{self._repo}/actions/workflows/ci.yml/dispatches"
        self._call("POST", start, {"ref": "main"})
        task = until(lambda: self._as_runner("FetchTask", {}, runner).get("task"), "a job")
        rows = [{"time": "2027-01-01T00:00:00Z", "content": line} for line in log.splitlines()]
        self._as_runner("UpdateLog", {"taskId": task["id"], "index": 0, "rows": rows, "noMore": True}, runner)
        self._as_runner("UpdateTask", {"state": {"id": task["id"], "result": "RESULT_FAILURE"}}, runner)
        status = {"context": name, "state": "failure", "target_url": f"{self._repo[6:]}/actions/runs/1/jobs/0"}
        self._call("POST", f"{self._repo}/statuses/{commit}", status)

    def review(self, number, author, verdict, text, *comments):
        event = {"changes": "REQUEST_CHANGES", "comment": "COMMENT", "approve": "APPROVED", "draft": "PENDING"}[verdict]
        lines = [{"path": path, "new_position": line, "body": body} for path, line, body in comments]
        self._call(
            "POST", f"{self._repo}/pulls/{number}/reviews", {"event": event, "body": text, "comments": lines}, author
        )

    def merge(self, number):
        def merged():
            with contextlib.suppress(urllib.error.HTTPError):  # it is still looking for conflicts
                return self._call("POST", f"{self._repo}/pulls/{number}/merge", {"Do": "squash"}) is None

        until(merged, "Gitea to merge")

    def open_issue(self, author, title, body, *comments):
        number = self._call("POST", f"{self._repo}/issues", {"title": title, "body": body}, author)["number"]
        for by, text in comments:
            self._call("POST", f"{self._repo}/issues/{number}/comments", {"body": text}, by)
        return number

    def open_from_a_fork(self, branch):
        fork = self._call("POST", f"{self._repo}/forks", {}, "stranger")["full_name"]
        self._call("POST", f"/repos/{fork}/contents/theirs", {"content": "eA==", "new_branch": branch}, "stranger")
        pull = {"title": "A stranger's", "head": f"stranger:{branch}", "base": "main"}
        self._call("POST", f"{self._repo}/pulls", pull, "stranger")

    def rename(self):
        name = self._call("PATCH", self._repo, {"name": f"renamed-{next(_names)}"})["full_name"]
        self._repo = f"/repos/{name}"

    def protect(self, pattern):
        self._call("POST", f"{self._repo}/branch_protections", {"rule_name": pattern})

    def _call(self, method, path, body=None, user="dev"):
        return self._request(method, f"/api/v1{path}", body, {"Authorization": f"token {self.tokens[user]}"})

    def _as_runner(self, name, body, runner=None):
        headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]} if runner else {}
        return self._request("POST", f"/api/actions/runner.v1.RunnerService/{name}", body, headers)

    def _request(self, method, path, body, headers):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json", **headers}, method=method
        )
        with _opener.open(request) as response:
            return json.loads(response.read() or "null")
