"""Keys stay out of all that leaves Roost, and masking changes nothing without a word."""

import asyncio
import gzip
from contextlib import aclosing

import msgspec
import pytest

from fake_cli import create, shows
from harness import until
from repos import commit, init, obedient
from roost import AsyncFleet, RoostError
from roost.client.terminal import follow_screens
from roost.testing import call

MASK = "[key hidden]"
KEY = "dummy-4f9a7c21e8b35d60"
RANDOM = "Zk3Qw8Rt5Yu2Io9Pa7Sd4Fg6"

PRINTER = """
import roost

class Printer(roost.Agent):
    def handle(self, message):
        print(open(message.text).read())
        raise ValueError(open(message.text).read())
"""


@pytest.fixture
def roost(roost):
    roost.env |= {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring", "ROOST_PASSWORD": "dummy password 1"}
    return roost


def test_a_key_at_every_entrance_comes_out_of_no_exit(roost, tmp_path):
    keys = {name: f"{name}-{KEY}" for name in ("provider", "stored", "dotenv", "nested", "password", "server")}
    roost.env |= {"ANTHROPIC_API_KEY": keys["provider"], "SERVER_TOKEN": keys["server"]}
    fleet = roost.fleet
    fleet.set_secret("STORED", keys["stored"])
    init(roost.work, **{".gitignore": ".env*\n", "printer.py": PRINTER})
    (roost.work / ".env").write_text(f"A_KEY={keys['dotenv']}\nDB=postgres://app:{keys['password']}@db/app\n")
    (roost.work / "api").mkdir()
    (roost.work / "api/.env.local").write_text(f"B_TOKEN={keys['nested']}\n")
    (source := roost.outside / "keys").write_text(everything := " ".join(keys.values()))
    (roost.outside / "AGENTS.md").write_text(everything)
    servers = {"s": {"command": "true", "env": {"T": "${SERVER_TOKEN}"}}}

    roost.model.script = [
        call("exec", command=f"tee leaked $(cut -d' ' -f1 {source}) < {source}"),
        call("exec", command=f"for i in $(seq 999); do cat {source}; done"),
        call("read_file", path="leaked"),
        call("ask_user", question=f"Is it {everything}?"),
        f"It is {everything}.",
    ]
    spec = {"worktree": True, "copy": [".env"], "mcp_config": servers, "check": f"cat {source}"}
    spec |= {"system_prompt_file": roost.outside / "AGENTS.md", "setup": f"cat {source}"}
    fleet.create("a", dir=roost.work, approval="auto", **spec)
    sent = fleet.send("a", everything, attach=[source])
    (request,) = until(fleet.requests, "the question")
    fleet.answer(request.id, everything)
    receipt = roost.wait(sent.id)
    assert receipt.status == "ok"
    schedule = fleet.schedule("a", everything, every="1d")
    for changed in ("its text", "the attachment keys", "an answer", "its prompt"):
        assert any(warning.startswith(changed) and MASK in warning for warning in receipt.warnings), changed
    assert MASK in schedule.warnings[0]

    printer = f"{roost.work}/printer.py:Printer"
    for runtime in ("process", "thread"):
        raised = roost.run(name=runtime, text=str(source), kind="python", program=printer, runtime=runtime)
        assert MASK in raised.error
    logs = [roost.home / f"agents/{owner}/worker.log" for owner in (fleet.agent("process").id, "shared")]
    until(lambda: all(log.read_text().count(MASK) == len(keys) for log in logs), "the logs to be masked")

    # The first key wraps at the edge of the screen, and changes its colour on the way.
    draw = 'printf "%110s\\033[31m%.5s\\033[m" "" "$K"; printf "%s\\n\\033]0;%s\\007" "${K#?????}" "$K"'
    (roost.outside / "draw").write_text(f"K=$(cat {source}); {draw}; echo ready; cat")
    fleet.create("t", dir=roost.work, kind="terminal", program=f"sh {roost.outside}/draw")
    until(lambda: "ready" in fleet.screen("t").text, "the screen")

    async def watched():
        async with AsyncFleet(environ=roost.env) as watcher, aclosing(follow_screens(watcher, "t")) as screens:
            await anext(screens)
            await watcher.keys("t", "x")
            return await anext(screens)

    screens = [fleet.screen("t", styled=styled, scrollback=back) for styled in (False, True) for back in (False, True)]
    screens += [fleet.keys("t", "Enter"), asyncio.run(watched())]
    drawn = [screen.text.replace("\n", "") + screen.title for screen in screens]
    drawn += ["".join(run.text for line in screen.lines for run in line) for screen in screens if screen.lines]
    diff = roost.cli("diff", "a")
    assert MASK in diff.stderr and fleet.diff("a").masked
    fleet.snapshot("a", archive := tmp_path / "a.tgz")
    exits = {
        **{f"screen {number}": text for number, text in enumerate(drawn)},
        "diff": diff.stdout,
        "review": roost.cli("review", "--json").stdout,
        "files of the diff": roost.cli("diff", "a", "--stat").stdout,
        "diff of the turn": roost.cli("diff", "a@1").stdout,
        "turns": roost.cli("rewind", "a", "--list", "--json").stdout,
        "search": roost.cli("search", "--file", ".", "--json").stdout + roost.cli("search", "hidden", "--json").stdout,
        "rewind": roost.cli("rewind", "a").stdout,
        "model": repr(roost.model.requests),
        "events": msgspec.json.encode(list(fleet.events())).decode(),
        "snapshot": gzip.decompress(archive.read_bytes()).decode(errors="replace"),
    }
    assert [name for name, text in exits.items() if MASK not in text] == []
    fleet.down()
    its_own = {"worktree", "checkpoints"}  # the files that the agent wrote, and their exact copies
    files = (path for path in roost.home.rglob("*") if path.is_file() and its_own.isdisjoint(path.parts))
    exits |= {str(path): path.read_bytes().decode(errors="replace") for path in files}
    assert [name for name, text in exits.items() if KEY[6:] in text] == []


@pytest.mark.parametrize("worktree", [False, True])
def test_env_files_are_followed_through_changes_and_restarts(roost, worktree):
    def shown(command):
        assert roost.wait(roost.fleet.send("a", f"$ {command}").id).status == "ok"
        return roost.model.requests[-1].results[-1].split()[:-3]

    init(roost.work, **{".gitignore": ".env\n", "compose.yaml": "password: local-dev-password"})
    (env := roost.work / ".env").write_text(f"PASSWORD=local-dev-password\nA_KEY=first-{KEY}\n")
    roost.model.script = obedient
    task = roost.spawn(name=None, text=f"$ : first-{KEY}", worktree=worktree)
    assert "4f9a" not in task.agent and MASK in task.warnings[0]
    roost.wait(task.id)
    roost.fleet.create("a", dir=roost.work, worktree=worktree, approval="auto")
    hidden = ["PASSWORD=local-dev-password", "A_KEY=[key", "hidden]"]
    assert shown(f"cp {env} old; cat old") == hidden

    env.write_text(f"PASSWORD=local-dev-password\nA_KEY=second-{KEY}\n")
    assert shown(f"cat {env}") == hidden
    made = shown("mkdir web; echo A_KEY=made-$((1+1))-0123456789 > web/.env; cat web/.env")
    assert made == (["A_KEY=made-2-0123456789"] if worktree else hidden[1:])
    roost.cli("restart")
    assert shown(f"cat old; cp {env} old") == hidden

    roost.kill_supervisor()
    assert f"+A_KEY={MASK}\n" in roost.fleet.diff("a").patch


def test_a_key_is_masked_however_its_file_was_saved(roost):
    forms = {
        "utf-8": "PORT=1\r\nA_KEY={}\r\n",
        "utf-8-sig": "export A_KEY = '{}'",
        "utf-16": 'A_KEY="{}"\r\n',
        "utf-16-be": "\ufeffA_KEY={}\r\n",
        "cp1252": "# café\nA_KEY={} # née\n",
    }
    for encoding, form in forms.items():
        (roost.work / f"{encoding}.env").write_bytes(form.format(f"{KEY}-{encoding}.").encode(encoding))
    reads = [call("read_file", path=f"{encoding}.env") for encoding in forms]
    *read, printed = roost.results(*reads, call("exec", command="cat *.env"))
    assert all(MASK in text for text in read) and printed.count(MASK) == len(forms)
    roost.cli("restart")
    assert KEY not in roost.results(call("exec", command="cat *.env"), name="b")[0].replace("\0", "")


def test_what_an_agent_makes_up_is_no_secret_but_what_it_was_given_is(roost):
    init(roost.work, **{".gitignore": ".env*\n!.env.example\n"})
    (env := roost.work / ".env").write_text(f"A_KEY=copied-{KEY}\n")
    (pulled := roost.outside / "pulled").write_text(f"B_KEY=pulled-{KEY}\n")
    *written, shown = roost.results(
        call("write_file", path=".env.example", content="JWT_SECRET=dev-only-not-a-secret\n"),
        call("exec", command="cat .env.example >> .env"),
        call("write_file", path="test.env", content="TOKEN=fake-token-for-tests\n"),
        call("write_file", path="compose.yml", content="dev-only-not-a-secret fake-token-for-tests\n"),
        call("exec", command="cat .env .env.local"),
        worktree=True,
        copy=[".env"],
        setup=f"cp {pulled} .env.local",
    )
    assert written[-1].startswith("Wrote") and shown.count(MASK) == 2
    env.unlink()
    roost.kill_supervisor()
    roost.model.script = obedient
    roost.wait(roost.fleet.send("a", "$ cat .env .env.local").id)
    assert roost.model.requests[-1].results[-1] == shown
    roost.fleet.merge("a")
    assert (roost.work / "compose.yml").read_text() == "dev-only-not-a-secret fake-token-for-tests\n"


def test_an_example_excuses_a_placeholder_and_a_refusal_says_where_a_secret_is_from(roost):
    for name in (".env", ".env.example"):
        (roost.work / name).write_text(f"JWT_SECRET=dev-only-not-a-secret\nA_KEY={RANDOM}\n")
    origin = f"(A_KEY in {roost.work}/.env)"
    shown, refused = roost.results(call("exec", command="cat .env"), call("exec", command=f"echo {RANDOM}"))
    assert shown.startswith(f"JWT_SECRET=dev-only-not-a-secret\nA_KEY={MASK}\n") and origin in refused
    with pytest.raises(RoostError) as refusal:
        roost.fleet.create("b", dir=roost.work, description=RANDOM)
    assert origin in str(refusal.value)


def test_a_worktree_is_judged_by_its_base_and_not_by_what_was_committed_since(roost):
    init(roost.work, **{".gitignore": ".env\n"})
    roost.fleet.create("a", dir=roost.work, worktree=True, approval="auto")
    commit(roost.work, slip=KEY)
    (roost.work / ".env").write_text(f"A_KEY={KEY}\n")
    roost.model.script = obedient
    roost.wait(roost.fleet.send("a", "$ git show main:slip").id)
    assert roost.model.requests[-1].results[0].startswith(MASK)


def test_a_secret_that_is_an_ordinary_word_changes_nothing_unannounced(roost):
    (warning,) = roost.fleet.set_secret("DB_PASSWORD", "postgres").warnings
    assert "ordinary word" in warning and "postgres" not in warning
    assert not roost.fleet.set_secret("OTHER", KEY).warnings

    calls = call("exec", command="echo postgres > one"), call("exec", command=f"echo '{MASK}' > two")
    receipt = roost.run(*calls, "Done.", text="use postgres:16")
    assert [warning.partition(" has ")[0] for warning in receipt.warnings] == ["its text", "a call of exec"]
    assert roost.model.requests[1].results[0].startswith("Not run")
    assert [path.name for path in roost.work.iterdir()] == ["two"]


def test_a_screen_is_not_shown_while_its_secret_is_locked(roost):
    roost.fleet.set_secret("TOKEN", KEY)
    create(roost, "echo $TOKEN ready; cat", secrets=["TOKEN"])
    shows(roost, "ready")
    roost.kill_supervisor()
    password = roost.env.pop("ROOST_PASSWORD")
    with pytest.raises(RoostError, match="roost secret unlock"):
        roost.fleet.screen("a")
    roost.fleet.unlock(password)
    assert MASK in roost.fleet.screen("a").text
