"""A stand-in for GitHub on loopback: the REST calls that Roost makes, and git over HTTP.

tests/real/test_github_description.py holds each of its exchanges to GitHub's published OpenAPI description.
"""

import base64
import hashlib
import itertools
import json
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from repos import git

TOKEN = "dummy-github-token-0123456789"
PATH = "dev/shop"
_RIGHTS = {"dev": "admin", "reviewer": "write", "stranger": "read"}


class Exchange(NamedTuple):
    method: str
    path: str
    query: dict
    body: object
    status: int
    answer: object


class Refusal(Exception):
    def __init__(self, status, message, **more):
        self.status, self.answer = status, {"message": message, "documentation_url": "https://docs.example/", **more}


def _invalid(message):
    return Refusal(422, "Validation Failed", errors=[{"resource": "PullRequest", "code": "custom", "message": message}])


class GitHub:
    """Its public methods are what people do on the forge. tests/real/gitea.py has the same."""

    token_variable = "GITHUB_TOKEN"
    token = TOKEN

    def __init__(self, folder):
        self.bare = folder / f"{PATH}.git"
        self.bare.mkdir(parents=True)
        git(self.bare, "init", "--quiet", "--bare", "--initial-branch=main")
        self.exchanges = []
        self.remaining, self.reset = 5000, int(time.time()) + 3600
        self.forbidden = set()  # pairs of a method and a path's last part, as for a fine-grained token
        self.retry_after = None  # set, the next call meets the secondary rate limit
        self._ids = itertools.count(1000)
        self._pulls, self._issues, self._comments = {}, {}, {}
        self._reviews, self._line_comments, self._statuses, self._runs, self._logs = {}, {}, {}, {}, {}
        self._lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"forge": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.remote = f"{self.url}/{PATH}.git"
        self.remote_for_people = str(self.bare)
        self.environ = {"GITHUB_SERVER_URL": self.url, "GITHUB_TOKEN": TOKEN}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def pulls(self):
        return [self._shown(pull) for pull in self._pulls.values()]

    def edit(self, number, **changes):
        self._pulls[number] |= changes

    def fail(self, commit, name, log):
        with self._lock:
            run = {"id": next(self._ids), "name": name, "conclusion": "failure", "app": {"slug": "github-actions"}}
            run |= {"html_url": f"{self.url}/{PATH}/runs/1", "output": {"title": None, "summary": None}}
            self._logs[run["id"]] = "".join(f"2027-01-01T00:00:00.0000000Z {line}\n" for line in log.splitlines())
            self._runs.setdefault(commit, []).append(run)

    def set_status(self, commit, name, state, description):
        status = {"context": name, "state": state, "description": description, "target_url": None}
        self._statuses.setdefault(commit, {})[name] = status

    def review(self, number, author, verdict, text, *comments):
        state = {"changes": "CHANGES_REQUESTED", "comment": "COMMENTED", "approve": "APPROVED", "draft": "PENDING"}
        with self._lock:
            review = {"id": next(self._ids), "user": {"login": author}, "state": state[verdict], "body": text}
            self._reviews.setdefault(number, []).append(review)
            for path, line, body in comments:
                comment = {"id": next(self._ids), "user": review["user"], "pull_request_review_id": review["id"]}
                comment |= {"path": path, "line": line, "body": body, "diff_hunk": "@@ -0,0 +1 @@\n+one"}
                self._line_comments.setdefault(number, []).append(comment)

    def merge(self, number):
        with self._lock:
            pull = self._pulls[number]
            tree = git(self.bare, "merge-tree", "--write-tree", pull["base"], pull["head"])
            squash = git(self.bare, "commit-tree", "-p", pull["base"], "-m", pull["title"], tree)
            git(self.bare, "update-ref", f"refs/heads/{pull['base']}", squash)
            git(self.bare, "update-ref", f"refs/pull/{number}/head", self._tip(pull["head"]))
            pull |= {"state": "closed", "merged": True}

    def open_issue(self, author, title, body, *comments):
        number = len(self._pulls) + len(self._issues) + 1
        page = {"html_url": f"{self.url}/{PATH}/issues/{number}"}
        self._issues[number] = {"user": {"login": author}, "title": title, "body": body, **page}
        self._comments[number] = [{"user": {"login": by}, "body": text, **page} for by, text in comments]
        return number

    def protect(self, pattern):
        hook = self.bare / "hooks/update"
        hook.write_text(f'#!/bin/sh\ncase "$1" in refs/heads/{pattern}) echo "GH013: rule violations"; exit 1;; esac\n')
        hook.chmod(0o755)

    def _tip(self, branch):
        return git(self.bare, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def _shown(self, pull):
        ends = {end: {"ref": pull[end], "sha": self._tip(pull[end]), "label": pull[end]} for end in ("head", "base")}
        return {**pull, **ends, "html_url": f"{self.url}/{PATH}/pull/{pull['number']}"}

    def _open_pull(self, body):
        head, base = body["head"], body["base"]
        if not (self._tip(head) and self._tip(base)):
            raise _invalid("invalid head or base")
        if any((pull["head"], pull["state"]) == (head, "open") for pull in self._pulls.values()):
            raise _invalid(f"A pull request already exists for dev:{head}.")
        if not git(self.bare, "rev-list", f"{base}..{head}"):
            raise _invalid(f"No commits between {base} and {head}")
        if len(body["title"]) > 256 or len(body["body"]) > 65536:
            raise _invalid("it is too long")
        number = len(self._pulls) + len(self._issues) + 1
        self._pulls[number] = {"number": number, "state": "open", "merged": False, **body}
        return self._shown(self._pulls[number])

    def _answer(self, method, parts, query, body):
        """Returns an object, or a list with the function that wraps a page of it."""
        match method, *parts:
            case ["GET"]:
                return {"permissions": {"admin": True, "push": True, "pull": True}}
            case "GET", "pulls":
                wanted = (pull for pull in self.pulls() if query.get("head") in (None, f"dev:{pull['head']['ref']}"))
                listed = (pull for pull in wanted if pull["state"] == query.get("state", "open"))
                return [{key: pull[key] for key in pull.keys() - {"merged"}} for pull in listed], list
            case "POST", "pulls":
                return self._open_pull(body)
            case "GET" | "PATCH", "pulls", int(number):
                self._pulls[number] |= body or {}
                return self._shown(self._pulls[number])
            case "GET", "pulls", int(number), "reviews" | "comments" as which:
                return (self._reviews if which == "reviews" else self._line_comments).get(number, []), list
            case "GET", "commits", commit, "status":
                return list(self._statuses.get(commit, {}).values()), lambda page: {"statuses": page}
            case "GET", "commits", commit, "check-runs":
                runs = self._runs.get(commit, [])
                return runs, lambda page: {"total_count": len(runs), "check_runs": page}
            case "GET", "collaborators", login, "permission":
                return {"permission": _RIGHTS[login]}
            case "GET", "issues", int(number) if number in self._pulls:
                page = f"{self.url}/{PATH}/pull/{number}"
                return {"user": {"login": "dev"}, "html_url": page, "pull_request": {"html_url": page}}
            case "GET", "issues", int(number):
                return self._issues[number]
            case "GET", "issues", int(number), "comments":
                return self._comments.get(number, []), list
        raise KeyError

    def _call(self, method, path, query, body, headers):
        if headers.get("Authorization") not in (f"token {self.token}", f"Bearer {self.token}"):
            raise Refusal(401, "Bad credentials")
        if not headers.get("User-Agent"):
            raise Refusal(403, "Please make sure your request has a User-Agent header")
        if self.reset <= time.time():
            self.remaining, self.reset = 5000, int(time.time()) + 3600
        if self.retry_after or not self.remaining:
            raise Refusal(403, "You have exceeded a rate limit")
        if not f"{path}/".startswith(f"/repos/{PATH}/"):
            raise KeyError
        if (method, path.rpartition("/")[2]) in self.forbidden:
            raise Refusal(403, "Resource not accessible by personal access token")
        if job := re.search(r"/actions/jobs/(\d+)/logs$", path):
            return 302, None, {"Location": f"{self.url}/blob/{job[1]}"}
        parts = [int(part) if part.isdecimal() and len(part) < 9 else part for part in path.split("/")[4:]]
        answer, more = self._answer(method, parts, query, body), {}
        if isinstance(answer, tuple):
            (items, wrap), page, size = answer, int(query.get("page", 1)), min(int(query.get("per_page", 30)), 100)
            answer = wrap(items[(page - 1) * size : page * size])
            if page * size < len(items):
                more["Link"] = f'<{self.url}/api/v3{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        if method == "GET":
            more["ETag"] = f'W/"{hashlib.sha1(json.dumps(answer, sort_keys=True).encode()).hexdigest()}"'
            if headers.get("If-None-Match") == more["ETag"]:
                return 304, None, more  # which is free
        self.remaining -= 1
        return 201 if method == "POST" else 200, answer, more


class _Handler(BaseHTTPRequestHandler):
    forge: GitHub

    def do_GET(self):
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path.startswith("/blob/"):
            is_signed_in = "Authorization" in self.headers  # its storage refuses a GitHub token
            self._send(401 if is_signed_in else 200, {}, self.forge._logs[int(url.path[6:])].encode())
        elif url.path.startswith("/api/v3/"):
            self._api(url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query)), json.loads(sent) if sent else None)
        else:
            self._git(url, sent)

    do_POST = do_PATCH = do_GET

    def _api(self, path, query, body):
        forge = self.forge
        with forge._lock:
            try:
                status, answer, headers = forge._call(self.command, path, query, body, self.headers)
            except KeyError:
                status, answer, headers = 404, Refusal(404, "Not Found").answer, {}
            except Refusal as refusal:
                status, answer = refusal.status, refusal.answer
                headers = {"Retry-After": forge.retry_after} if forge.retry_after else {}
                forge.retry_after = None
            headers |= {"X-RateLimit-Remaining": forge.remaining, "X-RateLimit-Reset": forge.reset}
            forge.exchanges.append(Exchange(self.command, path, query, body, status, answer))
        self._send(status, headers, b"" if answer is None else json.dumps(answer).encode())

    def _git(self, url, sent):
        credentials = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if credentials.partition(":")[2] != self.forge.token:
            return self._send(401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b"")
        environ = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "GIT_PROJECT_ROOT": str(self.forge.bare.parents[1]),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "dev",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=sent, env=environ, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return self._send(int(headers.pop("Status", "200")[:3]), headers, body)

    def _send(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
