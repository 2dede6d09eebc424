"""Documents, sent files and background commands, for an agent whose files and processes are not the host's."""

import re
from base64 import b64encode
from pathlib import Path

import pytest

from document_files import pdf, picture
from roost.testing import call
from tool_turns import turn

pytestmark = pytest.mark.timeout(300)


@pytest.mark.parametrize("runtime", ["sandbox", "docker", "kubernetes"], indirect=True)
def test_they_all_go_through_the_worker(roost, runtime):
    (roost.outside / "private").write_text("the host's")
    files = {"a.pdf": pdf("Inside"), "/tmp/a.png": picture()}
    make = [f"echo {b64encode(data).decode()} | base64 -d > {name}" for name, data in files.items()]
    _, text, shown, escaped, _, started = roost.results(
        call("exec", command="; ".join([*make, f"ln -s {roost.outside}/private out; ln -s a.pdf in"])),
        call("read_file", path="in"),
        call("read_file", path="/tmp/a.png"),
        call("message", files=["out"]),
        call("message", files=["in", "/tmp/a.png"]),
        call("exec", command="until [ -e go ]; do sleep 0.02; done; echo done; exit 4", background=True),
        approval="ask",
        runtime=runtime,
    )
    assert (text, roost.model.requests[-1].images) == ("[Page 1 of 1]\nInside\n", [picture()]), shown
    assert escaped.startswith("Nothing was sent: No such file")
    (told,) = roost.events("message.told")
    assert [Path(each["path"]).read_bytes() for each in told.data["attachments"]] == list(files.values())

    command = re.search(r"b_\w+", started)[0]
    roost.kill_supervisor()
    _, ended = turn(
        roost, call("exec", command="touch go"), call("background", action="read", id=command, wait=60)
    ).results
    assert ended == f"done\n[{command} ended with exit code 4]"
