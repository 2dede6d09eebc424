"""What a model says, and what its tools find."""

import asyncio
import itertools
import json
import re
import socket
import threading
import time
from pathlib import Path

import psutil
import pytest

from harness import Roost, until
from limit_checks import FAR, bomb, cap_memory, many, refused, shrunk, sparse
from roost.core import limits
from roost.link.stream import LinkLost, StreamLink
from roost.testing import RawStream, Reply, call
from tool_turns import turn
from web_server import Site


@pytest.fixture
def site():
    with Site("127.0.0.1") as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.closing.set()
        server.shutdown()


def stored(result):
    return Path(re.search(r"(?:is|are) in (.+?)]", result)[1])


@pytest.mark.limit("CONFIG_BYTES", "PROMPT_DOCUMENT_CHARS")
def test_files_that_a_person_writes(roost, name):
    roost.configure("#" * limits.CONFIG_BYTES)
    roost.fleet.create(name, dir=roost.work, data_dir=roost.work, memory="shared")
    for size in (limits.CONFIG_BYTES + 1, FAR):
        sparse(roost.home / "config.toml", size)
        with refused("config.toml", "limit of 1 MiB"):
            roost.fleet.create("refused")
    roost.configure("")

    (roost.work / "AGENTS.md").write_text(most := "x" * limits.PROMPT_DOCUMENT_CHARS)
    (roost.work / "MEMORY.md").write_text("y" * (limits.PROMPT_DOCUMENT_CHARS + 1))
    (warning,) = turn(roost, name=name).warnings
    assert "room for 32,768 of the 32,769 characters" in warning and most in roost.model.requests[-1].system

    files = [sparse(roost.work / file, FAR) for file in ("AGENTS.md", "MEMORY.md", "PROMPT.md", "SKILL.md", "mcp.json")]
    warnings = turn(roost, name=name, chat="other").warnings
    assert len(warnings) == 4 and all("limit of 1 MiB" in warning for warning in warnings)
    for field, path in (("system_prompt_file", files[0]), ("skills", [roost.work]), ("tool_files", files[:1])):
        with refused("limit of 1 MiB"):
            roost.fleet.update(name, **{field: path})
    assert {file.stat().st_size for file in files} == {FAR}


@pytest.mark.limit("MODEL_REPLY_BYTES", "MODEL_CONTENT_CHARS")
def test_a_models_reply(roost, name):
    last = {"choices": [{"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}]}
    ending = f"data: {json.dumps(last)}\n\n".encode()
    comment = b":" + b"x" * (limits.MIB - 3) + b"\n\n"
    most = [*[comment] * (limits.MODEL_REPLY_BYTES // limits.MIB - 1), comment[: -len(ending) - 2] + b"\n\n", ending]
    assert roost.run(RawStream(most), name=name).reply == "Done."
    for events in ([b"\n", *most], itertools.repeat(b"x" * limits.MIB)):
        roost.model.script = [RawStream(events)]
        receipt = roost.wait(roost.fleet.send(name, "go").id)
        assert receipt.status == "failed" and "limit of 64 MiB" in receipt.error

    content = "x" * (limits.MODEL_CONTENT_CHARS - len(json.dumps({"path": "most", "content": ""})))
    roost.model.inject(call("write_file", path="most", content=content), "x" * (limits.MODEL_CONTENT_CHARS + 1))
    roost.fleet.update(name, context_window=10**9)
    assert "limit of 8 MiB" in roost.wait(roost.fleet.send(name, "go").id).error
    assert (roost.work / "most").stat().st_size == len(content)


@pytest.mark.limit("LINK_FRAME_BYTES")
def test_a_frame():
    async def receive(size):
        ours, theirs = socket.socketpair()
        with theirs:
            channel = StreamLink(*await asyncio.open_connection(sock=ours))
            theirs.sendall(size.to_bytes(4))
        try:
            await channel.receive_bytes()
        finally:
            channel.close()

    for size, words in ((limits.LINK_FRAME_BYTES, "0 bytes read"), (limits.LINK_FRAME_BYTES + 1, "over the limit")):
        with pytest.raises(LinkLost, match=words):
            asyncio.run(receive(size))


@pytest.mark.limit("MODEL_SILENCE_S", "EXEC_DEFAULT_S", "EXEC_MAX_S")
def test_times_that_a_supervisor_reads_once(tmp_path, model):
    def keep_alives():
        while True:
            yield b": %s\n\n" % (b"." * 200_000)  # more than the server buffers
            time.sleep(0.1)

    roost = Roost(tmp_path.resolve(), model)
    cap_memory(roost)
    try:
        with shrunk(roost, MODEL_SILENCE_S=1, EXEC_DEFAULT_S=0.2):
            model.inject(Reply("Never ends", hold=threading.Event()), RawStream(keep_alives()))
            timed = (call("exec", command="echo ran", timeout=limits.EXEC_MAX_S + more) for more in (0, 1))
            late, most, more = roost.results(Reply(calls=[call("exec", command="sleep 600"), *timed]))
        assert "timed out after 0.2 s" in late and most.startswith("ran") and "14400" in more
        assert model.requests[0].body == model.requests[1].body == model.requests[2].body
        assert ["made no progress" in event.data["error"] for event in roost.events("model.retried")] == [True] * 2
    finally:
        roost.close()


@pytest.mark.limit("RESULT_EDGE_BYTES", "STORED_OUTPUT_BYTES")
def test_a_commands_output(roost, name):
    sizes = (2 * limits.RESULT_EDGE_BYTES, limits.STORED_OUTPUT_BYTES)
    calls = [call("exec", command=f"head -c {size + more} /dev/zero | tr '\\0' x") for size in sizes for more in (0, 1)]
    calls[2:] = [call("exec", command=f"yes | head -c {size}") for size in (sizes[1], sizes[1] + 1, 600 * limits.MIB)]
    whole, cut, *long = roost.results(*calls, name=name, runtime="process")
    edge = "x" * limits.RESULT_EDGE_BYTES
    assert (
        whole.startswith(edge * 2) and cut.startswith(f"{edge}\n[1 bytes left out; the whole") and cut.count(edge) == 2
    )
    assert ["the first 64 MiB" in result for result in long] == [False, True, True]
    assert psutil.Process(roost.fleet.agent(name).worker_pid).memory_info().rss < 60 * limits.MIB
    for result in long:
        assert stored(result).stat().st_size == limits.STORED_OUTPUT_BYTES
        stored(result).unlink()


@pytest.mark.limit("EDITED_FILE_BYTES", "SEARCH_RESULTS", "LISTED_NAMES", "READ_LINES", "FILE_TOOL_S")
def test_file_tools(roost, name):
    calls = []
    for more in (0, 1):
        (roost.work / f"big{more}").write_text("old".ljust(limits.EDITED_FILE_BYTES + more))
        (roost.work / f"hay{more}").write_text("needle\n" * (limits.SEARCH_RESULTS + more))
        (roost.work / f"lines{more}").write_text("line\n" * (limits.READ_LINES + more))
        many(roost.work / f"names{more}", limits.LISTED_NAMES + more)
        calls += [
            call("edit_file", path=f"big{more}", old_text="old", new_text="new"),
            call("read_file", path=f"lines{more}"),
        ]
        calls += [call("grep", pattern="needle", path=f"hay{more}"), call("list_dir", path=f"names{more}")]
    huge = call("edit_file", path=sparse(roost.work / "huge", FAR).name, old_text="a", new_text="b")
    results = roost.results(Reply(calls=[*calls, huge]), name=name)
    for most, more, words in zip(
        results[:4], results[4:8], ("16 MiB", "offset=2001", "There are more", "1 more"), strict=True
    ):
        assert words not in most and words in more
    assert "16 MiB" in results[8]
    assert [(roost.work / f"big{more}").read_text()[:3] for more in (0, 1)] == ["new", "old"]

    with open(roost.work / "huge", "r+") as file:
        file.write("text\n" * 20_000)
    with shrunk(roost, FILE_TOOL_S=0.2):
        far, slow = turn(
            roost, call("read_file", path="huge", offset=10**6), call("grep", pattern="(.*)*x", path="big1"), name=name
        ).results
    assert "too large to read that far" in far and "0.2 s" in slow


@pytest.mark.limit("OPEN_CHILDREN", "CHILD_RESULT_CHARS")
def test_children(roost, name):
    def script(request):
        match request.prompt.split(), request.step:
            case ["flood"], 0:
                return call("spawn", task="ask")
            case ["flood"], 1:  # all to the one child, which waits for a person
                child = until(lambda: [agent.name for agent in roost.fleet.agents() if agent.parent == name])[0]
                return Reply(calls=[call("message_child", child=child, text="more")] * limits.OPEN_CHILDREN)
            case ["ask"], _:
                return call("ask_user", question="Well?")
            case ["go"], 0:
                return Reply(calls=[call("spawn", task=f"say {limits.CHILD_RESULT_CHARS + more}") for more in (0, 1)])
            case ["say", size], _:
                return "x" * int(size)
        return "Done."

    roost.model.script = script
    receipt = roost.spawn(name=name, text="flood")
    results = until(lambda: next((request.results for request in roost.model.requests if request.step == 2), None))
    assert ["at most 256 tasks" in result for result in results] == [False] * limits.OPEN_CHILDREN + [True]
    roost.fleet.cancel(receipt.id)

    assert roost.run(name=f"{name}.2").status == "ok"
    most, more = sorted((event.data["reply"] for event in roost.events("child.reported", f"{name}.2")), key=len)
    assert most == "x" * limits.CHILD_RESULT_CHARS and "[1 characters left out" in more


@pytest.mark.limit("DOWNLOAD_BYTES", "REDIRECTS", "MARKDOWN_BYTES", "CONVERSION_MEMORY_BYTES")
def test_downloads(roost, name, site):
    hops = [site.serve("/0", "There.")]
    hops += [site.redirect(f"/{hop + 1}", f"/{hop}") for hop in range(limits.REDIRECTS + 1)]
    links = f'<base href="http://127.0.0.1/{"x" * 100_000}/">' + '<a href="y">y</a>' * 110
    urls = (
        *hops[-2:],
        *(site.serve(f"/text{more}", "x" * (limits.DOWNLOAD_BYTES + more)) for more in (0, 1)),
        site.serve("/bomb", bomb(b"start", b"x"), Content_Encoding="gzip"),
        site.serve("/links", links, "text/html"),
    )
    there, lost, whole, *cut, markdown = roost.results(
        Reply(calls=[call("web_fetch", url=url) for url in urls]), name=name
    )
    assert there.endswith("There.") and "Gave up after 10 redirects" in lost
    assert stored(whole).stat().st_size == limits.DOWNLOAD_BYTES
    note = "[Only the first 5 MiB were read.]\n"
    for result in cut:
        assert result.startswith(note) and stored(result).stat().st_size == len(note) + limits.DOWNLOAD_BYTES
    assert markdown.endswith("[The Markdown is cut at 10 MiB.]")

    if psutil.LINUX:
        greedy = site.serve("/greedy", links * 20, "text/html")
        with shrunk(roost, CONVERSION_MEMORY_BYTES=128 * limits.MIB):
            assert "more than 128 MiB of memory" in turn(roost, call("web_fetch", url=greedy), name=name).results[0]


@pytest.mark.limit("WEB_CALLS_AT_ONCE")
def test_web_calls_at_once(roost, name, site):
    url = site.serve("/endless", "Here.")
    calls = [call("web_fetch", url=url)] * (limits.WEB_CALLS_AT_ONCE // 2 + 1)
    receipts = [roost.spawn(Reply(calls=calls), "Done.", name=f"{name}.{number}") for number in range(2)]
    until(lambda: len(site.requests) >= limits.WEB_CALLS_AT_ONCE)
    until(lambda: sum(len(roost.events("tool.started", receipt.agent)) for receipt in receipts) == 2 * len(calls))
    assert len(site.requests) == limits.WEB_CALLS_AT_ONCE
    site.closing.set()
    assert [roost.wait(receipt.id).status for receipt in receipts] == ["ok", "ok"]
    assert len(site.requests) == 2 * len(calls)
