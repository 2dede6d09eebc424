"""Roost against a real llama-server and a real, tiny model. This proves the protocol, not the quality of the work."""

import http.client
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from components import component
from harness import until
from roost.testing import call

CONTEXT_TOKENS = 1024
MODEL = "llamacpp:smollm"
SPEC = {"temperature": 0, "system_prompt": "You are a helpful assistant."}


@pytest.fixture(scope="module")
def llama_url(tmp_path_factory):
    home = tmp_path_factory.mktemp("llama")
    command = [component("llama", "bin/llama-server"), "--model", component("smollm", "model.gguf")]
    command += ["--jinja", "--chat-template-file", Path(__file__).with_name("chat_template.jinja")]
    command += ["--ctx-size", str(CONTEXT_TOKENS), "--parallel", "1", "--host", "127.0.0.1", "--port", "0"]
    command += ["--threads", "1"]  # its threads spin, and so crawl beside other tests
    with (home / "log").open("w") as log:
        server = psutil.Popen(command, env={"HOME": str(home)}, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def ready_port():
        assert server.poll() is None, (home / "log").read_text()
        ports = [socket.laddr.port for socket in server.net_connections() if socket.status == psutil.CONN_LISTEN]
        return next(filter(is_healthy, ports), None)

    try:
        yield f"http://127.0.0.1:{until(ready_port, 'llama-server to load the model')}/v1"
    finally:
        server.kill()
        server.wait()


def is_healthy(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    finally:
        connection.close()


@pytest.fixture(autouse=True)
def configured(roost, llama_url):
    roost.configure(f'[providers.llamacpp]\nbase_url = "{llama_url}"\n')


def test_the_model_calls_a_tool_and_reads_its_result(roost):
    def read(file, content):
        (roost.work / file).write_text(f"{content}\n")
        return roost.wait(roost.fleet.send("a", f"Read the file {file}").id)

    # So small a model needs worked examples, which the scripted model supplies. After only one it is a close call.
    roost.fleet.create("a", dir=roost.work, tools=["read_file"], **SPEC)
    for file, content in {"a.txt": "banana", "b.txt": "violin"}.items():
        roost.model.script = [call("read_file", path=file), f"The file says: {content}"]
        assert read(file, content).status == "ok"
    scripted = len(roost.model.requests)
    roost.fleet.update("a", model=MODEL, max_tokens=60, max_steps=3)

    receipt = read("c.txt", "giraffe")

    assert (receipt.status, receipt.steps) == ("ok", 2), receipt
    assert "giraffe" in receipt.reply  # which only the tool's result could have told it
    (finished,) = [event.data for event in roost.events("tool.finished") if event.message == receipt.id]
    assert (finished["hint"], finished["ok"]) == ('read_file("c.txt")', True)
    assert len(roost.model.requests) == scripted
    assert not roost.events("model.retried")


def test_a_reply_cut_at_max_tokens_ends_as_limit(roost):
    receipt = roost.run(text="Tell me a long story about a hen.", model=MODEL, tools=[], max_tokens=8, **SPEC)

    assert (receipt.status, receipt.output_tokens) == ("limit", 8), receipt
    assert "max_tokens" in receipt.error
    assert receipt.reply
    assert receipt.input_tokens > 0


def test_a_message_that_overflows_the_context_is_cut_to_fit(roost):
    receipt = roost.run(text="hen " * 2 * CONTEXT_TOKENS, model=MODEL, tools=[], max_tokens=5, **SPEC)

    assert receipt.reply and 0 < receipt.input_tokens < CONTEXT_TOKENS, receipt
    assert "it saw both ends" in receipt.warnings[0]


def test_a_system_prompt_that_overflows_it_ends_as_limit(roost):
    receipt = roost.run(model=MODEL, tools=[], system_prompt="hen " * 2 * CONTEXT_TOKENS)

    assert receipt.status == "limit", receipt
    assert re.search(rf"no longer fits.*HTTP 400.*\b{CONTEXT_TOKENS}\b", receipt.error)
    assert not roost.events("model.retried")
