"""The backlog on real coding CLIs: worktrees and their trust, checks, cost, caps and merging."""

import shutil

import pytest

from harness import until
from repos import git, init
from roost.testing import call

pytestmark = pytest.mark.timeout(180)
both = pytest.mark.parametrize("name", ["claude", "codex"])

PRICE = "input = 1000\ncache_read = 100\noutput = 5000\n"
CALL_USD = (60 * 1000 + 40 * 100 + 20 * 5000) / 1e6  # the server counts 100 tokens in, 40 of them cached, and 20 out
TERMINAL = {"kind": "terminal", "model": "scripted", "worktree": True}


def make_repository(roost, **files):
    """With settings of its own for each CLI, which are what trust is about."""
    for folder in (".claude", ".codex"):
        (roost.work / folder).mkdir()
    settings = {".claude/settings.json": '{"env": {"OURS": "1"}}', ".codex/config.toml": 'model_verbosity = "low"\n'}
    init(roost.work, **settings, **files)
    roost.configure(f'[prices."openai:scripted"]\n{PRICE}')


@pytest.mark.parametrize(("kind", "name"), [("terminal", "claude"), ("terminal", "codex"), ("acp", "codex")])
def test_a_task_in_a_worktree_of_a_trusted_repository_is_checked_priced_and_merged(roost, clis, kind, name):
    cli, fleet, repo = clis(name), roost.fleet, roost.work
    make_repository(roost, check="test -e mended || { echo please-mend; false; }\n")
    if kind == "acp":  # its usage names no model
        roost.configure(f'[prices."program:{name}"]\n{PRICE}')
    cli.script(
        {
            "make-it": [cli.shell("echo one > made"), "Made."],
            "please-mend": [cli.shell("echo two > mended"), "Mended."],
        }
    )
    program = (f"--{kind}", name, *(("--model", "scripted") if kind == "terminal" else ()))
    spawned = roost.json("spawn", "make-it", "--name", "a", *program, "--check", "sh check", "--approval", "auto")
    receipt = roost.wait(spawned["id"], finished=True)
    assert (receipt.status, receipt.check, receipt.reply) == ("ok", "passed", "Mended.")
    assert fleet.agent("a").dir.startswith(str(roost.home)) and not (repo / "made").exists()
    assert len(roost.events("turn.followed_up")) == cli.heard("make-it") == 1

    assert (len(cli.requests), receipt.input_tokens, receipt.output_tokens) == (4, 400, 80)
    assert receipt.cost_usd == fleet.costs()[0].cost_usd == pytest.approx(4 * CALL_USD)

    assert [(file.path, file.added) for file in fleet.diff("a").files] == [("made", 1), ("mended", 1)]
    assert fleet.merge("a").status == "merged"
    assert [(repo / file).read_text() for file in ("made", "mended")] == ["one\n", "two\n"]
    assert git(repo, "status", "--short") == ""


@both
def test_a_cli_with_a_key_of_its_own_is_stopped_in_mid_turn_at_its_cap(roost, clis, name):
    cli = clis(name)
    cli.hold_its_own_key()
    fleet = roost.fleet
    make_repository(roost)
    unasked = cli.shell("true") if name == "claude" else call("exec_command", cmd="true")  # so nothing slows it
    cli.script({"go-round": [*[unasked] * 200, "I was not stopped."], "come-back": ["I am back."]})
    message = roost.spawn(text="go-round", program=name, budget_usd=2.5 * CALL_USD, **TERMINAL)
    receipt = roost.wait(message.id, finished=True)
    assert receipt.status == "limit" and "reached the budget of a" in receipt.error
    until(lambda: fleet.agent("a").state != "working", "it to stop")

    assert roost.wait(fleet.send("a", "come-back").id, finished=True).status == "limit"
    assert not cli.heard("come-back")
    looped = len(cli.requests)
    assert 3 <= looped < 200

    fleet.update("a", budget_usd=100)
    back = roost.wait(fleet.send("a", "come-back").id, finished=True)
    assert (back.status, back.reply, len(cli.requests)) == ("ok", "I am back.", looped + 1)
    counted = round(fleet.costs()[0].cost_usd / CALL_USD) - 1
    print(f"{name} overshot by {looped - 3} calls, and {looped - counted} went uncounted")
    assert back.cost_usd == pytest.approx(CALL_USD)
    assert counted in (looped, looped - 1)  # the call that was interrupted may never be logged


@both
def test_a_worktree_has_no_trust_that_its_repository_lacks_and_one_answer_serves_them_all(roost, clis, name):
    def asks_for_trust():
        reports = [each for each in fleet.why("a").reports if each.source == f"manifest:{name}"]
        return any("whether to trust" in (each.detail or "") and each.age_s > 1 for each in reports)

    cli, fleet = clis(name, trusted=False), roost.fleet
    make_repository(roost)
    message = roost.spawn(program=name, **TERMINAL).id
    until(asks_for_trust, "the dialog to age, since Claude ignores keys while it is new")
    assert fleet.result(message).status == "queued" and not cli.requests

    fleet.keys("a", *{"claude": ["down", "enter"], "codex": ["enter"]}[name])
    assert roost.wait(message, finished=True).status == "ok"
    assert roost.wait(roost.spawn(name="b", program=name, **TERMINAL).id).status == "ok"


@pytest.mark.parametrize(("kind", "name"), [("terminal", "claude"), ("terminal", "codex"), ("acp", "claude")])
def test_a_cli_works_in_the_sandbox_from_its_skeleton_and_resumes_there(roost, clis, kind, name):
    cli, skeleton = clis(name), roost.home / "skel" / name
    shutil.copytree(cli.home, skeleton)
    for settings in (*skeleton.glob(".claude.json"), *skeleton.glob(".codex/config.toml")):
        settings.write_text(settings.read_text().replace(str(roost.work), "{workspace}"))
    (roost.outside / "private").write_text("classified")
    cli.script({"make-it": [cli.shell(f"cat {roost.outside}/private > made 2>&1"), "Made."], "again": ["Back."]})
    receipt = roost.spawn(text="make-it", kind=kind, program=name, runtime="sandbox", approval="ask")
    assert roost.wait(receipt.id, finished=True).reply == "Made."
    assert "No such file" in (roost.work / "made").read_text()
    roost.fleet.stop("a")
    assert roost.wait(roost.fleet.send("a", "again").id, finished=True).reply == "Back."
    assert cli.heard("make-it") == 1
