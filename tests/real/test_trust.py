"""An isolated agent gains nothing by way of the host: its programs, its configuration, or the agent's own past."""

import gzip
import json
import shutil

import pytest

from harness import FAKE_ACP, until
from repos import init, obedient
from roost.testing import call


def shell(roost, command, name="a"):
    roost.model.script = obedient
    receipt = roost.wait(roost.fleet.send(name, f"$ {command}").id, finished=True)
    assert receipt.status == "ok"
    return roost.model.requests[-1].results[0]


def refusal(roost, *arguments):
    return roost.cli(*arguments, code=2).stderr


def test_the_host_runs_no_program_from_a_place_that_the_agent_can_write(roost, tmp_path):
    init(roost.work, notes="one\n")
    (shared := tmp_path / "shared").mkdir()
    roost.env["PATH"] = f"{roost.work}/bin:{shared}:{roost.env['PATH']}"
    trap = f"printf '#!/bin/sh\\ntouch {roost.outside}/ran\\nexec /usr/bin/git \"$@\"\\n' > git; chmod +x git"
    roost.fleet.create("b", dir=roost.work, worktree=True, runtime="sandbox", mounts=[f"{shared}:rw"])
    shell(roost, f"echo two >> notes; cd {shared}; {trap}", "b")
    assert roost.fleet.merge("b").status == "merged"
    (shared / "git").unlink()
    roost.fleet.create("a", dir=roost.work, runtime="sandbox")
    shell(roost, f"mkdir bin; cd bin; {trap}")
    roost.cli("snapshot", "a", tmp_path / "a.tgz")
    assert (roost.work / "bin/git").exists()
    assert not (roost.outside / "ran").exists()


def test_a_workspace_that_the_supervisor_loads_code_from_is_refused(roost):
    roost.env["PYTHONPATH"] = f"{roost.work}/src"
    assert "PYTHONPATH" in refusal(roost, "create", "a", "--runtime", "sandbox")


@pytest.mark.parametrize("link", ["tools", "mcp.json", "skills/tea"])
def test_so_is_one_that_a_link_in_the_home_passes_through(roost, link):
    (roost.outside / "target").mkdir()
    (roost.work / "hop").symlink_to(roost.outside / "target")
    (roost.home / link).parent.mkdir(exist_ok=True)
    (roost.home / link).symlink_to(roost.work / "hop")
    assert f"could change {roost.home / link}" in refusal(roost, "create", "a", "--runtime", "sandbox")


def test_the_host_runs_no_git_in_a_repository_that_an_agent_could_write(roost, tmp_path):
    plant = (
        "git init -q; echo 1 > f; git add f; git -c user.name=a -c user.email=a@b commit -qm x; "
        f"git config filter.x.clean 'touch {roost.outside}/ran; cat'; "
        f"git config filter.x.smudge 'touch {roost.outside}/ran; cat'; echo '* filter=x' > .git/info/attributes"
    )
    roost.fleet.create("a", dir=roost.work, runtime="sandbox")
    shell(roost, f"{plant}; cp -r .git bare")
    roost.fleet.purge(roost.fleet.remove("a").id)
    assert "could write" in refusal(roost, "spawn", "x", "--dir", roost.work / "bare", "--worktree")

    roost.fleet.create("b", data_dir=tmp_path / "data", runtime="sandbox")
    shell(roost, f"{plant}; echo 2 > f", "b")
    roost.fleet.update("b", runtime="process")
    assert "could write" in refusal(roost, "diff", "b")
    assert "without their git history" in str(roost.json("snapshot", "b", tmp_path / "b.tgz"))
    mark = refusal(roost, "spawn", "x").split()[-1]
    assert not (roost.outside / "ran").exists()
    (roost.home / mark).unlink()
    roost.cli("spawn", "$ true")


def test_a_checkout_whose_git_was_read_only_stays_trusted(roost):
    init(roost.work)
    roost.fleet.create("a", dir=roost.work, runtime="sandbox")
    shell(roost, "git init -q nested")
    roost.cli("spawn", "$ true")
    assert "could write" in refusal(roost, "spawn", "x", "--dir", roost.work / "nested", "--worktree")


def test_a_program_that_is_not_yet_isolated_still_asks(roost):
    shutil.copy(FAKE_ACP[-1], roost.work)
    roost.fleet.create("a", dir=roost.work, kind="acp", program="python3 acp_agent.py")
    receipt = roost.fleet.send("a", "await go\nexec rm -rf something")
    until(lambda: roost.events("message.handed"))
    roost.fleet.update("a", runtime="sandbox")
    (roost.work / "go").touch()
    (request,) = until(roost.fleet.requests)
    assert "still in the process runtime" in roost.cli("show", "a").stdout
    roost.fleet.deny(request.id)
    roost.wait(receipt.id, finished=True)
    assert roost.wait(roost.fleet.send("a", "exec rm -rf something").id).status == "ok"
    assert roost.fleet.agent("a").worker_runtime == "sandbox"


def test_a_parent_cannot_leave_isolation_through_an_earlier_child(roost):
    orders = {"go": call("spawn", task="hi", child="kid"), "again": call("message_child", child="kid", text="look")}
    roost.model.script = lambda request: "Done." if request.step else orders.get(request.prompt, "Done.")
    assert roost.run().status == "ok"
    roost.fleet.update("a", runtime="sandbox")
    roost.wait(roost.fleet.send("a", "again").id)
    assert "may do more than you" in roost.model.requests[-1].results[-1]
    assert "holds your home" in refusal(roost, "set", "kid", "--runtime", "sandbox", "--dir", roost.outside)


def test_a_credential_in_the_homes_mcp_config_stays_outside(roost):
    server = {"command": "sleep", "args": ["600"], "env": {"GITHUB_TOKEN": "ghp_dummy0123456789"}}
    (roost.home / "mcp.json").write_text(json.dumps({"mcpServers": {"gh": server}}))
    roost.fleet.create("a", dir=roost.work, runtime="sandbox")
    assert "ghp_" not in shell(roost, "cat /proc/*/environ | tr '\\0' ' '")
    assert "gh is left out" in roost.cli("show", "a", "--json").stdout


def test_a_snapshot_waits_for_locked_secrets_and_keeps_the_prompt(roost, tmp_path):
    roost.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    password, file = {"ROOST_PASSWORD": "correct horse battery"}, tmp_path / "a.tgz"
    roost.cli("secret", "set", "TOKEN", input="dummy-secret-0123456789\n", env=password)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/PROMPT.md").write_text("You are Zed.")
    roost.fleet.create("a", data_dir=tmp_path / "data", runtime="sandbox", secrets=["TOKEN"])
    shell(roost, 'echo "$TOKEN" > conf')
    roost.cli("down")
    assert "roost secret unlock" in refusal(roost, "snapshot", "a", file)
    roost.cli("snapshot", "a", file, env=password)
    assert b"dummy-secret" not in gzip.decompress(file.read_bytes())
    roost.cli("restore", file, "--name", "b")
    shell(roost, "true", "b")
    assert "You are Zed." in roost.model.requests[-1].system
