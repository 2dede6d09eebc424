"""A base install works outside the checkout, for a user who is not root. EVERY_INSTALL=1 tries all four ways."""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
import zipfile
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import pytest

from components import component, for_the_index
from paths import ROOT

pytestmark = pytest.mark.timeout(600)

WAYS = [("wheel", "3.11"), ("git", "3.13"), ("git", "3.11"), ("wheel", "3.13")]
NOBODY = pwd.getpwnam("nobody")
AS_USER = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}
MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("sums")
server.tool(name="add")(lambda: "2")
server.run()
"""


class Account:
    """A directory of that user's, with uv, a Python and a repository of Roost as it is in this checkout."""

    def __init__(self, home, version):
        self.home = home
        self.env = {"HOME": str(home), "PATH": f"{home}/venv/bin:{home}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.env |= for_the_index()
        python = component(f"python{version.replace('.', '')}", f"bin/python{version}")
        shutil.copytree(python.parents[1] / "lib", home / "lib", symlinks=True)
        for folder in ("bin", "work"):
            (home / folder).mkdir()
        for program in (python, component("uv", "bin/uv")):
            shutil.copy(program, home / "bin")
        listing = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
        self.files = [name for name in listing.splitlines() if (ROOT / name).is_file()]
        for name in self.files:
            (home / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, home / "source" / name)
        if AS_USER:
            for path in (home, *home.rglob("*")):
                os.lchown(path, NOBODY.pw_uid, NOBODY.pw_gid)
        self.run("cd ~/source && git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm Roost")
        self.run(f"uv venv --python ~/bin/python{version} ~/venv")

    def start(self, command, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        return subprocess.Popen(
            ["sh", "-c", command], cwd=self.home / "work", env=self.env, text=True, **AS_USER, **options
        )

    def run(self, command, code=0):
        output, _ = (process := self.start(command)).communicate()
        assert process.returncode == code and "Traceback" not in output, output
        return output

    def install(self, source):
        what = f"git+file://{self.home}/source"
        if source == "wheel":
            self.run("uv build --wheel --out-dir ~/dist ~/source")
            (what,) = (self.home / "dist").glob("*.whl")
            packed = {name for name in zipfile.ZipFile(what).namelist() if name.startswith("roost/")}
            assert packed == {name.removeprefix("src/") for name in self.files if name.startswith("src/")}
        self.run(f"uv pip install --python ~/venv -c ~/source/constraints.txt {what} && rm -rf ~/source ~/dist")


@pytest.fixture(scope="module", params=WAYS if os.environ.get("EVERY_INSTALL") else WAYS[:2], ids="-".join)
def account(request):
    source, version = request.param
    with tempfile.TemporaryDirectory(prefix="roost-install-") as home:  # pytest's own is closed to other users
        account = Account(Path(home), version)
        account.install(source)
        assert account.run("id -u") != "0\n"
        assert f"Python {version}." in account.run("roost doctor")
        yield account
        account.run("roost down")


def test_it_runs_the_demo_and_the_dashboard_and_says_how_to_add_the_rest(account, model):
    """One test, so that one runner does the installing."""
    assert "tests:    pass" in account.run("roost demo")
    visit_the_dashboard(account)
    add_the_extras(account, model)


def visit_the_dashboard(account):
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    with account.start("exec roost demo --web --no-open", stderr=subprocess.DEVNULL) as demo:
        try:
            base, code = demo.stdout.readline().strip().split("/#/sign-in/")
            files = re.findall(r'"(/web/[^"]+)"', browser.open(base).read().decode())
            assert {Path(file).suffix for file in files} == {".js", ".css", ".svg"}
            assert all(browser.open(base + file).read() for file in files)
            signed_in = json.load(browser.open(f"{base}/api/sign-in", json.dumps({"code": code}).encode()))
            listing = Request(f"{base}/api/agents", headers={"Roost-Page-Key": signed_in["page_key"]})
            finished = {agent["kind"] for agent in json.load(browser.open(listing)) if agent["outcome"] == "ok"}
            assert finished == {"builtin", "terminal", "python"}
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 0


def add_the_extras(account, model):
    def fix_in(text, extra):
        return re.search(rf"roost-agents\[{extra}\]; install it with: (uv pip .*')", text)[1]

    account.env |= model.environ | {"ROOST_PASSWORD": "dummy password"}
    model.script = ["Done."]
    account.run(fix_in(account.run("roost top", code=2), "top"))
    assert "needs a terminal" in account.run("roost top", code=2)

    program = 'import roost\ntry: roost.Fleet().set_secret("NAME", "dummy-value")\nexcept Exception as e: print(e)'
    refusals = account.run("roost secret set NAME </dev/null", code=2), account.run(f"python -c '{program}'")
    (fix,) = {fix_in(refusal, "secrets") for refusal in refusals}
    account.run(fix)
    assert "stored NAME" in account.run("echo dummy-value | roost secret set NAME")

    config = json.dumps({"sums": {"command": "python", "args": ["-c", MCP_SERVER]}})
    (account.home / "work/mcp.json").write_text(config)
    refusals = ("mcp", "create a --mcp-config mcp.json", "create a --acp true --team")
    (fix,) = {fix_in(account.run(f"roost {command}", code=2), "mcp") for command in refusals}
    account.run("cp mcp.json ~/.roost")  # which only the worker finds that it cannot serve
    assert fix_in(account.run("roost run hello --name a"), "mcp") == fix
    account.run(fix)
    assert "warning" not in account.run("roost send a again --wait")
    assert "mcp_sums_add" in str(model.requests[-1].body)
