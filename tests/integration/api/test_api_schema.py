"""schemathesis on the OpenAPI document: no 5xx, and no reply outside the schema.

It reaches only the port that the test opened. The model never calls a tool for it, and it gets no field or route by
which a request could run a command, name a URL or write outside the test's directory.
"""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from fake_cli import create
from github import GitHub
from paths import ROOT
from remote_api import Http, listen
from repos import git, init
from roost.testing import HttpError, call

# Any other field of a body is withheld, a new one too: program, check, setup, model, runtime, environ, paths, ...
HARMLESS_FIELDS = """
    name names text key chat attachments after steer stopped action queued targets any finished timeout always reason
    description group system_prompt temperature reasoning_effort max_tokens max_steps max_time max_wait budget_usd
    check_retries check_timeout restart_policy restart_delay max_restarts memory_window context_window tools approval
    allow idle_timeout squash message fix cron every at tz value password scope keys literal target source agent state
    blocked_reason ttl_ms detail metadata activity outputs dry_run anyway outages rm rounds preflight to only
""".split()  # noqa: SIM905
HARMLESS_ROUTES = {
    "agents",
    "blueprints",
    "callers",
    "dashboard",
    "messages",
    "outlets",
    "overview",
    "requests",
    "review",
    "schedules",
    "search",
    "secrets",
    "supervisor",
    "terminals",
    "tokens",
    "turns",
}
LEFT_OUT = {
    "down": "ends the server",
    "restart": "ends the server",
    "agent_updates": "never ends",
    **dict.fromkeys(("init", "trust", "apply", "race"), "take paths and commands"),
    **dict.fromkeys(("open_web", "close_web"), "open and close ports"),
    **dict.fromkeys(("sign_in", "sign_out"), "need a browser's code or cookie"),
    **dict.fromkeys(("start_mcp_login", "finish_mcp_login", "remove_mcp_login"), "call the servers of a config"),
    "attach": "is a WebSocket",
    "snapshot": "writes to any path",
    **dict.fromkeys(("restore", "import_nanobot"), "read any path"),
    "set_default_model": "calls any URL and writes the config",
    "test_outlets": "posts to the targets of the config",
    **dict.fromkeys(("add_target", "add_channel"), "call services, and edit the config"),
    **dict.fromkeys(("outlet_needs", "wait_for_pairing", "cancel_pairing"), "are steps of those"),
    "add_blueprint": "reads any path or URL",
    "check_blueprint": "reads any path or URL",
}
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,"
CHECKS += "response_schema_conformance,ignored_auth"


def shape(document):
    """Takes out what is not harmless. Gives the names of those fields."""
    withheld = set()
    for operations in document["paths"].values():
        for method, operation in list(operations.items()):
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            for name in body.get("properties", {}).keys() - HARMLESS_FIELDS:
                withheld.add(name)
                del body["properties"][name]
            if operation["operationId"] in LEFT_OUT:
                del operations[method]
            else:
                assert operation["tags"][0] in HARMLESS_ROUTES, f"is {operation['operationId']} harmless, or left out?"
    return sorted(withheld)


def populate(roost):
    """Gives what a path should name, by operation or by collection."""
    fleet = roost.fleet
    init(roost.work, readme="text")
    roost.model.script = lambda request: (
        "Done."
        if request.step or not request.prompt.startswith("prepare")
        else HttpError(400)
        if request.prompt.endswith("failure")
        else call("ask_user", question="Well?")
        if request.prompt.endswith("question")
        else call("exec", command="true")
    )
    ended = roost.run(name="a", worktree=True, approval="ask")
    asked = {
        name: roost.run(name=name, text=f"prepare {kind}", approval="ask").request
        for name, kind in [("approve", "approval"), ("deny", "approval"), ("answer", "question")]
    }
    create(roost, "cat", "terminal")
    failed = roost.run(name="failed", text="prepare failure")
    for name in ("remove_agent", "untrash", "purge", "stop_agent"):
        fleet.create(name)
    fleet.create("open", open_to_mcp=True)
    for name in ("untrash", "purge"):  # or emptying the trash would erase them first
        Path(fleet.agent(name).dir, "draft").write_text("the only copy")
    fleet.batch("remove", ["untrash", "purge"])
    fleet.add_blueprint("roost/coder")
    fleet.add_token("spare", "read")
    fleet.set_secret("SOME_SECRET", "not-a-real-secret")
    return {
        "agents": "a",
        "messages": ended.id,
        "blueprints": "roost%2Fcoder",
        "mcp": "open",
        "retry": failed.id,
        "check": roost.run(name="checked", worktree=True, check="true").agent,
        **{name: roost.run(name=name, worktree=True).agent for name in ("rewind", "fork", "list_turns")},
        "tokens": "spare",
        "secrets": "SOME_SECRET",
        **asked,
        **{name: name for name in ("remove_agent", "untrash", "purge", "stop_agent")},
        **dict.fromkeys(("get_screen", "press_keys"), "terminal"),
        **{name: fleet.schedule("a", "tick", every="1d").id for name in ("schedules", "remove_schedule")},
    }


def never_succeeded(document, recording):
    """Of these, only the refusals have been compared with the schema."""
    succeeded = {
        f"{entry['request']['method'].lower()} {urlsplit(entry['request']['url']).path}"
        for entry in recording["log"]["entries"]
        if 200 <= entry["response"]["status"] < 300
    }
    return {
        operation["operationId"]
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        if not any(map(re.compile(re.sub(r"{\w+}", "[^/]+", f"{method} {path}")).fullmatch, succeeded))
    }


@pytest.mark.timeout(600)
def test_generated_requests_get_only_documented_replies(roost, request, tmp_path):
    forge = (stack := ExitStack()).enter_context(GitHub(tmp_path / "forge"))
    request.addfinalizer(stack.close)
    roost.env |= forge.environ
    roost.env |= {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring", "ROOST_PASSWORD": "for the test"}
    no_engine = '[docker]\ncommand = "/nonexistent"\n'  # or a caller's agent might look for the machine's
    url = listen(roost, no_engine + '[prices."openai:scripted"]\ninput = 0\noutput = 0\n')
    token = roost.fleet.add_token("fuzzer", "full").token
    _, document = Http(url, token)("GET", "/api/openapi.json")
    real = populate(roost)
    git(roost.work, "remote", "add", "origin", forge.remote)
    plan = {"withheld": shape(document), "real": real, "ended": real["messages"], "token": "fuzzer"}
    assert {"program", "check", "dir", "model", "environ", "create", "file"} <= {*plan["withheld"]}
    (roost.outside / "openapi.json").write_text(json.dumps(document))

    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--url", url]
    command += ["--header", f"Authorization: Bearer {token}", "--checks", CHECKS, "--max-redirects=0", "--no-color"]
    command += ["--seed=8", "--max-examples=10", "--phases=examples,coverage,fuzzing", "--generation-database=none"]
    command += ["--no-shrink", "--suppress-health-check=all", "--request-timeout=60", "--report-har-path=seen.har"]
    hooks = {"SCHEMATHESIS_HOOKS": str(ROOT / "tests/support/fuzz_hooks.py"), "FUZZ_PLAN": json.dumps(plan)}
    done = subprocess.run(
        command, cwd=roost.outside, env={"HOME": str(roost.outside), **hooks}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert never_succeeded(document, json.loads((roost.outside / "seen.har").read_text())) <= {"report_state"}
