"""The message tool's files."""

import os
from pathlib import Path

import pytest

from roost.core import limits
from roost.testing import Reply, call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def sent(roost, agent="a"):
    told = roost.events("message.told", agent)
    return [[Path(each["path"]).read_bytes() for each in event.data["attachments"]] for event in told]


def test_files_are_copied_masked_and_shown(roost):
    key = roost.env["OPENAI_API_KEY"]
    (roost.work / "chart.png").write_bytes(PNG)
    (roost.work / "notes.txt").write_bytes(b"\xff key=" + key.encode())
    roost.model.script = [
        call("message", files=["chart.png"]),
        call("message", text="Notes", files=["notes.txt"]),
        "Ok",
    ]
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as watched, open(terminal):
        assert roost.popen("run", "go", "--name", "a", "--approval", "readonly", stderr=terminal).wait() == 0
        shown = ""
        while "that was sent has [key hidden]" not in shown:
            shown += watched.read(4096).decode()
    (roost.work / "chart.png").unlink()

    assert sent(roost) == [[PNG], [b"\xff key=[key hidden]"]]
    (chart,), (notes,) = (event.data["attachments"] for event in roost.events("message.told"))
    assert (chart["media_type"], notes["media_type"]) == ("image/png", None)
    for text in (shown, roost.cli("messages", "a").stdout):
        assert f"[Attached: {chart['path']}]" in text
        assert f"[Attached: {notes['path']}]" in text


def test_a_file_that_needs_approval_is_sent_once_and_only_as_approved(roost):
    for name in ("one", "two", "three"):
        (roost.outside / name).write_text(name)
    (roost.work / "mine").write_text("mine")
    (roost.work / "link").symlink_to(roost.outside / "one")
    parked = roost.run(call("message", files=["mine", "link", "~/two"]), "Done.", approval="ask")

    def asked():
        return roost.events("request.opened")[-1].data["text"].replace(f"Send you the file {roost.outside}/", "")

    assert asked() == "one\ntwo"
    (roost.work / "link").unlink()
    (roost.work / "link").symlink_to(roost.outside / "three")
    roost.fleet.approve(parked.request)
    parked = roost.wait(parked.id)
    assert (asked(), sent(roost)) == ("three\ntwo", [])
    roost.fleet.approve(parked.request)
    roost.kill_supervisor()
    assert roost.wait(parked.id).status == "ok"
    assert sent(roost) == [[b"mine", b"three", b"two"]]

    parked = roost.run(call("message", files=["link"]), "Done.", name="b", approval="ask")
    roost.fleet.deny(parked.request)
    assert (roost.wait(parked.id).status, sent(roost, "b")) == ("ok", [])
    roost.results(call("message", files=["link"]), name="c", approval="ask", allow=["read_file(~/three)"])
    assert sent(roost, "c") == [[b"three"]]


@pytest.mark.limit("ATTACHMENT_BYTES", "ATTACHMENTS")
def test_all_files_are_sent_or_none(roost):
    (roost.work / "small").write_text("x")
    (roost.work / "large").write_bytes(bytes(limits.ATTACHMENT_BYTES))
    cases = {
        "No such file or directory": ["small", "missing"],
        "is a directory": ["."],
        "is not a regular file": ["/dev/zero"],
        "null byte": ["a\0b"],
        "over its limit of 20 MiB": ["small", "large"],
        "length <= 20": ["small"] * (limits.ATTACHMENTS + 1),
        "give text, files or both": [],
    }
    results = roost.results(Reply(calls=[call("message", files=files) for files in (*cases.values(), ["large"])]))
    assert [why for why, result in zip(cases, results, strict=False) if why not in result] == []
    assert [[len(data) for data in files] for files in sent(roost)] == [[limits.ATTACHMENT_BYTES]]
    (result,) = roost.results(call("message", files=["small"]), name="b", tools=["message"])
    assert ("do not have read_file" in result, sent(roost, "b")) == (True, [])
