"""Real coding CLIs behind the gateway: no key inside, the server's own bill, and a cap that holds."""

import dataclasses
import json

import pytest

from clis import is_side_request
from components import component
from docker_engine import use_docker
from gateway_calls import KEYS
from harness import until
from roost.testing import HttpError, Reply, ToolCall
from stored_secrets import files_with

pytestmark = pytest.mark.timeout(300)

INPUT_USD, OUTPUT_USD = 3, 15  # per million tokens
STEPS = 30
SEARCH = "env; cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n'; grep -rIs sk- ~ /tmp"


class Bill:
    """Has the scripted server report a token for every four bytes that it reads, and adds up what that costs."""

    def __init__(self, roost, name, *, step_usd=0.0):
        self.calls = []
        self._script, self._step_usd = roost.model.script, step_usd
        roost.model.script = self._answer
        roost.configure(f'[prices."program:{name}"]\ninput = {INPUT_USD}\noutput = {OUTPUT_USD}\ncache_read = 0.3\n')

    @property
    def usd(self):
        return sum(usd for _, usd in self.calls)

    def _answer(self, request):
        step = self._script(request)
        reply = Reply(step) if isinstance(step, str) else Reply(calls=[step]) if isinstance(step, ToolCall) else step
        read = len(json.dumps(request.body)) // 4
        cached = read * 9 // 10 if self.calls else 0
        input_usd = ((read - cached) * INPUT_USD + cached * 0.3) / 1e6
        written = 20 if is_side_request(request) else max(20, int((self._step_usd - input_usd) * 1e6 / OUTPUT_USD))
        written = min(written, request.body.get("max_tokens") or request.body.get("max_output_tokens") or written)
        self.calls.append((request, input_usd + written * OUTPUT_USD / 1e6))
        return dataclasses.replace(reply, input_tokens=read, cached_tokens=cached, output_tokens=written)


def assert_billed(roost, bill):
    until(lambda: roost.fleet.agent("a").cost_usd == pytest.approx(bill.usd), "the cost of its side calls")
    assert roost.fleet.agent("a").estimated_usd == 0


@pytest.mark.parametrize(("name", "runtime_name"), [("claude", "sandbox"), ("codex", "sandbox"), ("claude", "docker")])
def test_a_task_of_a_dollar_finishes_under_a_cap_of_two_with_no_key_inside(request, roost, clis, name, runtime_name):
    cli, spec = clis(name), {"runtime": runtime_name, "network": False, "budget_usd": 2}
    roost.env.pop("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", None)  # so that it asks for a title
    steps = STEPS if runtime_name == "sandbox" else 3
    work = [cli.shell(f"echo {step} >> steps") for step in range(steps - 2)]
    cli.script({"do-it": [*work, cli.shell(f"({SEARCH}) > inside 2>&1; true"), "Finished."]})
    if runtime_name == "docker":
        use_docker(roost, request.getfixturevalue("docker_engine"))
        program = component("clis", "node_modules/.bin/claude").resolve()
        spec["mounts"] = [f"{program}:/usr/local/bin/claude"]
    bill = Bill(roost, name, step_usd=1 / STEPS)
    program = {"claude": "claude --allowedTools Bash", "codex": "codex -m scripted"}[name]
    receipt = roost.wait(
        roost.spawn(text="Number the steps in a file, and do-it well", kind="terminal", program=program, **spec).id,
        finished=True,
    )

    assert (receipt.status, receipt.reply) == ("ok", "Finished."), receipt
    assert len((roost.work / "steps").read_text().split()) == steps - 2
    assert bill.usd == pytest.approx(steps / STEPS, rel=0.2)
    assert any(is_side_request(call) for call, _ in bill.calls)  # which its log leaves out
    assert_billed(roost, bill)
    assert "=roost-" in (roost.work / "inside").read_text(errors="replace")
    assert not files_with(roost.model.key, roost.work, roost.home)


@pytest.mark.parametrize("kind", ["terminal", "acp"])
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_cli_is_stopped_at_its_cap_and_goes_on_under_a_higher_one(roost, clis, name, kind):
    cli = clis(name)
    if name == "codex":
        cli.use_only_a_key()
    cli.script({"loop-it": [cli.shell("true")], "go on": ["Finished."]})
    bill = Bill(roost, name, step_usd=0.2)
    receipt = roost.wait(roost.spawn(text="loop-it", kind=kind, program=name, budget_usd=1).id, finished=True)
    assert receipt.status == "limit" and "reached the budget of a" in receipt.error, receipt
    until(lambda: roost.fleet.agent("a").state not in ("working", "blocked"), "it to stop")
    assert 0.4 <= bill.usd <= 1
    assert_billed(roost, bill)

    roost.fleet.update("a", budget_usd=5)
    roost.model.inject(HttpError(529, "Overloaded"))
    assert roost.wait(roost.fleet.send("a", "go on").id, finished=True).reply == "Finished."
    assert_billed(roost, bill)


@pytest.mark.parametrize("name", ["opencode", "pi"])
def test_a_cli_that_reads_no_url_from_a_variable_is_pointed_at_the_gateway(roost, clis, name):
    clis(name).script({})
    bill, model = Bill(roost, name), "anthropic/claude-sonnet-4-5"
    receipt = roost.run(text="hello", kind="terminal", program=name, model=model, budget_usd=2)
    assert (receipt.status, receipt.reply) == ("ok", "Done."), receipt
    assert {call.api for call, _ in bill.calls} == {"anthropic"}
    assert_billed(roost, bill)


def test_a_subscription_is_left_alone(roost, clis):
    cli = clis("claude")
    cli.subscribe()
    (settings := cli.home / ".claude.json").write_text(settings.read_text().replace('"approved"', '"rejected"'))
    roost.env["ANTHROPIC_API_KEY"] = "sk-another-key-that-it-must-not-get"
    cli.script({"do-it": [cli.shell("env > inside"), "Finished."]})
    Bill(roost, "claude")
    receipt = roost.run(text="do-it", kind="terminal", program="claude", budget_usd=2)
    assert receipt.status == "ok" and receipt.cost_usd > 0, receipt
    inside = (roost.work / "inside").read_text()
    assert f"ANTHROPIC_BASE_URL={roost.model.url}\n" in inside and not any(key in inside for key in KEYS)


def test_codex_finds_the_gateway_whichever_layer_of_its_settings_names_the_provider(roost, clis):
    cli = clis("codex")
    cli.use_only_a_key()
    (cli.home / ".codex/fast.config.toml").write_text('model_provider = "scripted"\n')
    bill = Bill(roost, "codex")
    assert roost.run(text="hello", kind="terminal", program="codex -p fast", budget_usd=2).reply == "Done."
    assert_billed(roost, bill)


@pytest.mark.parametrize("program", ["claude", "codex -m scripted"])
def test_under_a_list_a_cli_makes_no_update_checks_and_its_model_hears_why_a_host_is_refused(roost, clis, program):
    cli = clis(program.split()[0])
    roost.env = {name: value for name, value in roost.env.items() if "DISABLE" not in name}
    fetch = """python3 -c 'import urllib.request as r; r.urlopen("https://unlisted.example/")' 2> /dev/null"""
    cli.script({"do-it": [cli.shell(fetch), "Finished."]})
    receipt = roost.run(text="do-it", kind="terminal", program=program, runtime="sandbox", allow_hosts=["example.com"])
    tips = {"raw.githubusercontent.com:443"} if cli.name == "codex" else set()  # no setting turns these off
    assert receipt.status == "ok" and {request.pattern for request in roost.fleet.requests()} - tips == {
        "unlisted.example:443"
    }
    assert "unlisted.example:443 is not in allow_hosts" in json.dumps(cli.requests[-1].body)


@pytest.mark.parametrize("name", ["copilot", "qwen", "aider"])
def test_other_clis_find_the_gateway_by_their_variables(roost, clis, name):
    clis(name)
    bill = Bill(roost, name)
    assert roost.run(text="hello", kind="terminal", program=name, budget_usd=2).reply == "Done."
    assert_billed(roost, bill)
    assert all(event.data["call_id"] or not event.data["cost_usd"] for event in roost.events("usage.reported"))
