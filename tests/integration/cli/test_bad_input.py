"""Each gets one clear line and the right exit code, and nothing stored is lost or overwritten."""

import contextlib
import sqlite3
import stat

import psutil
import pytest

from harness import until
from roost import RoostError
from roost.testing import call

REFUSALS = [
    (["run", "x", "--model", "opnai:gpt"], "did you mean 'openai'"),
    (["run", "x", "--model", "gpt-4"], "PROVIDER:MODEL"),
    (["create", "../evil"], "not a valid name"),
    (["spawn", "x", "--name", "-"], "not a valid name"),
    (["create", "TAKEN"], "already exists"),
    (["run", "x", "--dir", "nowhere"], "does not exist"),
    (["run", "x", "--system-prompt-file", "nowhere"], "No such file"),
    (["run", " "], "empty"),
    (["run", "caf\udce9"], "not valid UTF-8"),
    (["run", "x", "--dir", "caf\udce9"], "is not valid UTF-8; rename it"),
    (["run", "x", "--max-steps", "0"], "max_steps"),
    (["run", "x", "--max-time", "soon"], "90s, 10m, 2h or 30d"),
    (["run", "x", "--temperature", "hot"], "--temperature"),
    (["run", "x", "--tools", "exce"], "did you mean 'exec'"),
    (["run", "x", "--allow", "pytest *"], "exec(pytest *)"),
    (["run", "x", "--runtime", "cloud"], "not one of task, thread, process"),
    (["run", "x", "--env", "NOVALUE"], "NAME=VALUE"),
    (["run", "x", "--modle", "y"], "--model"),
    (["send", "tkaen", "x"], "did you mean 'taken'"),
    (["rm", "tak"], "no agent 'tak'"),
    (["rm", "taken", "nobody"], "no agent 'nobody'"),
    (["cancel", "taken", "nobody"], "no agent 'nobody'"),
    (["trash", "empty", "binned", "nobody", "--yes"], "no 'nobody' in the trash"),
    (["show", "../status"], "no agent"),
    (["result", "m_0"], "no message"),
    (["approve", "r_0"], "no request"),
    (["set", "taken"], "nothing to change"),
    (["stats"], "did you mean 'status'"),
]


def test_refusals(roost):
    roost.run(call("ask_user", question="Still there?"), name="taken")
    roost.fleet.create("binned")
    roost.fleet.remove("binned")
    before = roost.events()
    for arguments, words in REFUSALS:
        done = roost.cli(*arguments, code=2)
        assert words in done.stderr, arguments
        assert (done.stdout, len(done.stderr.splitlines())) == ("", 1), arguments
    assert roost.events() == before


def test_no_model_or_a_bad_base_url(roost):
    nothing = dict.fromkeys(roost.model.environ)
    assert "export a key" in roost.cli("run", "x", env=nothing, code=2).stderr
    refused = roost.cli("run", "x", env={"OPENAI_BASE_URL": "http://me:hunter2@127.0.0.1/v1"}, code=2)
    assert "OPENAI_BASE_URL" in refused.stderr
    assert "hunter2" not in refused.stderr


CONFIGS = [
    ('modle = "openai:x"', "did you mean 'model'"),
    (
        '[providers.mine]\nbaseurl = "http://127.0.0.1"',
        "[providers.mine], unknown key 'baseurl'; did you mean 'base_url'",
    ),
    ("[providers.mine]", "base_url"),
    ('[prices."a:b"]\ninput = 1\noutptu = 2', "did you mean 'output'"),
    ('max_running = "many"', "max_running"),
    ("providers = 3", "tables"),
    ("\nmodel = openai", "line 2"),
    ("model = \u201copenai:x\u201d", "curly quotes"),
    ("a = " + "[" * 2000 + "]" * 2000, "nested"),
]


def test_a_bad_config(roost):
    roost.configure(CONFIGS[0][0])
    assert CONFIGS[0][1] in roost.cli("ls", code=2).stderr
    assert CONFIGS[0][1] in roost.cli("doctor", code=1).stdout
    roost.configure("")
    pid = roost.fleet.up().pid
    for text, words in CONFIGS:
        roost.configure(text)
        with pytest.raises(RoostError) as refusal:
            roost.fleet.create("a")
        assert refusal.value.code == "invalid_config"
        assert str(roost.home / "config.toml") in refusal.value.message
        assert words in refusal.value.message
    roost.cli("restart", code=2)
    assert roost.json("ls") == []
    assert roost.fleet.status().pid == pid


def from_the_future(database):
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA user_version = 999")


DAMAGE = {
    "garbage": (lambda database: database.write_bytes(b"not a database" * 1000), "damaged"),
    "empty": (lambda database: database.write_bytes(b""), "damaged"),
    "truncated": (lambda database: database.write_bytes(database.read_bytes()[:10_000]), "damaged"),
    "scribbled": (
        lambda database: database.write_bytes((old := database.read_bytes())[:4096] + b"\xff" * 8192 + old[12288:]),
        "damaged",
    ),
    "newer": (from_the_future, "newer Roost"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_database_is_reported_and_kept(roost, kind):
    receipt = roost.run()
    roost.fleet.down()
    database = roost.home / "roost.db"
    good = database.read_bytes()
    damage, words = DAMAGE[kind]
    damage(database)
    damaged = database.read_bytes()

    (line,) = roost.cli("run", "go", code=1).stderr.splitlines()
    assert words in line
    assert str(database) in line
    assert words in roost.cli("doctor", code=1).stdout
    assert database.read_bytes() == damaged

    database.write_bytes(good)
    assert roost.fleet.result(receipt.id).reply == "Done."


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="only Linux can limit another process")
def test_when_writes_fail_new_work_is_refused_and_running_work_waits(roost):
    gated = "echo $$ > pid; echo ran >> effects; until [ -e go ]; do sleep 0.02; done"
    receipt = roost.spawn(call("exec", command=gated), "Done.")
    roost.pid_in("pid")
    supervisor = psutil.Process(roost.fleet.status().pid)
    soft, hard = supervisor.rlimit(psutil.RLIMIT_FSIZE)
    supervisor.rlimit(psutil.RLIMIT_FSIZE, (1, hard))

    (line,) = roost.cli("send", "a", "more", code=1).stderr.splitlines()
    assert "the disk is full" in line
    (roost.work / "go").touch()
    until(lambda: roost.fleet.agent("a").state == "blocked")
    assert "the disk is full" in roost.fleet.agent("a").waiting_on

    supervisor.rlimit(psutil.RLIMIT_FSIZE, (soft, hard))
    assert roost.wait("a").id == receipt.id
    assert roost.fleet.result(receipt.id).status == "ok"
    assert (roost.work / "effects").read_text() == "ran\n"


def test_an_unusable_home(roost):
    (roost.work / "file").touch()
    (line,) = roost.cli("ls", env={"ROOST_HOME": str(roost.work / "file")}, code=1).stderr.splitlines()
    assert "ROOST_HOME" in line


def test_a_home_with_a_long_path_and_odd_characters(roost):
    roost.home = roost.home / ("a long way down " * 8) / "é?#%"
    roost.env["ROOST_HOME"] = str(roost.home)
    assert roost.results(call("exec", command="echo hi")) == ["hi\n[exit code 0]"]
    assert stat.S_IMODE(roost.home.stat().st_mode) == 0o700
