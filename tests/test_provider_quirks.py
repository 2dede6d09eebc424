"""How real servers depart from the formats that they claim to speak, imitated event by event."""

import json

import psutil
import pytest

from roost.testing import HttpError, RawStream, Reply, call

READ_A, READ_B = '{"path": "a"}', '{"path": "b"}'


class Servers:
    """Runs one agent for each case, side by side. An agent's model is named after it, which selects its script."""

    def __init__(self, roost):
        self.roost = roost
        self.scripts = {}
        rows = dict.fromkeys(("deepseek", "gemini", "openrouter"), "")  # these keep their built-in quirks
        rows["responses"] = 'api = "openai-responses"'
        rows["picky"] = 'quirks = ["no_stream_options", "max_completion_tokens"]'
        place = f'base_url = "{roost.model.url}/v1"\napi_key_env = "OPENAI_API_KEY"'
        roost.configure("".join(f"[providers.{name}]\n{place}\n{row}\n" for name, row in rows.items()))
        roost.model.script = self._next_step
        for name in "ab":
            (roost.work / name).write_text(f"inside {name}")

    def run(self, cases, **spec):
        """`cases` maps NAME, or PROVIDER:NAME, to the answers to its requests in turn. After those comes "Done."."""
        started = {}
        for case, steps in cases.items():
            provider, _, name = case.rpartition(":")
            self.scripts[name] = list(steps)
            started[name] = self.roost.spawn(name=name, model=f"{provider or 'openai'}:{name}", **spec)
        return {name: self.roost.wait(receipt.id) for name, receipt in started.items()}

    def finish(self, cases, **spec):
        receipts = self.run(cases, **spec)
        assert {name: one.error for name, one in receipts.items() if one.status != "ok"} == {}
        assert not self.roost.events("model.retried")
        return receipts

    def again(self, name):
        receipt = self.roost.wait(self.roost.fleet.send(name, "again").id)
        assert receipt.status == "ok", receipt

    def requests(self, name):
        return [request for request in self.roost.model.requests if request.body["model"] == name]

    def replayed(self, name):
        """The model's own replies, as the latest request gave them back."""
        return [message for message in self.requests(name)[-1].body["messages"] if message["role"] == "assistant"]

    def _next_step(self, request):
        steps = self.scripts[request.body["model"]]
        return steps.pop(0) if steps else "Done."


@pytest.fixture
def servers(roost):
    return Servers(roost)


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def chat(*chunks, finish="stop"):
    return RawStream([*chunks, chunk(finish), b"data: [DONE]\n\n"])


def piece(arguments=None, name=None, **fields):
    """A chunk with a piece of one tool call."""
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    return chunk(tool_calls=[{**fields, "function": function}])


def read(arguments=None, **fields):
    return piece(arguments, "read_file", **fields)


def message(*blocks, stop="end_turn"):
    """An Anthropic stream. A block is whole, or a list of its start and its deltas."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        start, *deltas = block if isinstance(block, list) else [block]
        events += [{"type": "content_block_start", "index": index, "content_block": start}, {"type": "ping"}]
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 9}}
    return RawStream([*events, ending, {"type": "message_stop"}])


def text(words):
    return {"type": "text", "text": words}


def use(call_id, name="read_file", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def response(*items, repeated=True):
    """A Responses stream. Some servers do not repeat the items in its last event."""
    last = {"type": "response.completed", "response": {"status": "completed", "output": items if repeated else []}}
    return RawStream([*({"type": "response.output_item.done", "item": item} for item in items), last])


@pytest.mark.heavy
def test_parallel_calls_are_told_apart_however_they_are_numbered(servers):
    a1, a2, b1, b2 = READ_A[:6], READ_A[6:], READ_B[:6], READ_B[6:]
    cases = {
        "no-index": [read(a1, id="x"), piece(a2), read(b1, id="y"), piece(b2)],
        "all-index-0": [read(a1, id="x", index=0), piece(a2, index=0), read(b1, id="y", index=0), piece(b2, index=0)],
        "interleaved": [read(a1, id="x", index=0), read(b1, id="y", index=1), piece(a2, index=0), piece(b2, index=1)],
        "interleaved-by-id": [read(a1, id="x"), read(b1, id="y"), piece(a2, id="x"), piece(b2, id="y")],
        "header-repeated": [read(a1, id="x", index=0), read(a2, id="x", index=0), read(READ_B, id="y", index=1)],
        "header-echoed": [read(READ_A, id="x", index=0), read("", id="x", index=0), read(READ_B, id="y", index=1)],
        "object-arguments": [read({"path": "a"}, id="x", index=0), read({"path": "b"}, id="y", index=1)],
        "one-chunk": [
            chunk(
                tool_calls=[
                    {"id": i, "function": {"name": "read_file", "arguments": arguments}}
                    for i, arguments in (("x", READ_A), ("y", READ_B))
                ]
            )
        ],
    }
    bad_ids = {
        "no-ids": [read(a1, index=0), piece(a2, index=0), read(READ_B, index=1, id="")],
        "one-id": [read(READ_A, id="x", index=0), read(b1, id="x", index=1), piece(b2, id="x", index=1)],
        "one-id-one-index": [read(READ_A, id="x", index=0), read(READ_B, id="x", index=0)],
        "nothing": [read(READ_A), read(READ_B)],
        "nothing-in-pieces": [read(""), piece(READ_A), read(""), piece(READ_B)],
    }
    # Each ends with `stop`, as Gemini's do. The scripted model refuses a history with a missing or repeated id.
    servers.finish({name: [chat(*chunks)] for name, chunks in (cases | bad_ids).items()})

    results = {name: servers.requests(name)[-1].results for name in cases | bad_ids}
    assert results == {name: ["inside a", "inside b"] for name in results}
    ids = {name: [one["id"] for one in servers.replayed(name)[0]["tool_calls"]] for name in cases}
    assert ids == {name: ["x", "y"] for name in cases}


def test_text_and_usage_are_read_however_they_are_framed(servers):
    usage = {"prompt_tokens": 11, "completion_tokens": 7}
    hello = json.dumps(chunk("stop", content="héllo") | {"usage": usage}, ensure_ascii=False).encode()
    crlf = b": OPENROUTER PROCESSING\r\n\r\ndata: %s\r\n\r\n: bye\r\ndata: [DONE]\r\n\r\n" % hello
    parts = [{"type": "thinking", "thinking": [text("hm")]}, text("héllo")]
    cases = {
        "in-choice": RawStream([chunk(content="héllo"), {"choices": [{"finish_reason": "stop", "usage": usage}]}]),
        "running-total": chat(
            chunk(content="hé") | {"usage": usage | {"completion_tokens": 1}}, chunk(content="llo") | {"usage": usage}
        ),
        "crlf": RawStream([crlf]),
        "byte-by-byte": RawStream([bytes([byte]) for byte in crlf]),
        "two-lines-no-space": RawStream([b"data:%s\ndata:%s\n\n" % (hello[:1], hello[1:])]),
        "parts": chat(chunk(content=parts) | {"usage": usage}),
        "no-usage": chat(chunk(reasoning="hm", content=None, tool_calls=None), chunk(content="héllo")),
    }
    receipts = servers.finish({name: [stream] for name, stream in cases.items()})

    heard = {name: (one.reply, one.input_tokens, one.output_tokens) for name, one in receipts.items()}
    assert heard == dict.fromkeys(cases, ("héllo", 11, 7)) | {"no-usage": ("héllo", None, None)}


def test_a_request_holds_only_fields_that_its_server_takes(servers):
    servers.finish({"plain": [], "responses:bare": [], "anthropic:current": []})
    servers.finish({"capped": [], "picky:picky": [], "anthropic:older": []}, max_tokens=50, temperature=0)
    sent = {name: servers.requests(name)[0] for name in servers.scripts}

    always = {"model", "stream", "messages", "tools"}
    assert sent["plain"].body.keys() == always | {"stream_options"}
    assert sent["capped"].body.keys() == always | {"stream_options", "max_tokens", "temperature"}
    assert sent["picky"].body.keys() == always | {"max_completion_tokens", "temperature"}
    assert not sent["bare"].body.keys() & {"temperature", "reasoning", "max_output_tokens"}
    assert not sent["current"].body.keys() & {"temperature", "thinking"}
    assert (sent["older"].body["temperature"], sent["older"].headers["anthropic-version"]) == (0, "2023-06-01")


def test_deepseek_gets_its_reasoning_back_even_when_there_was_none(servers):
    steps = [Reply(calls=[call("list_dir")], thinking="Look first."), call("read_file", path="a")]
    servers.finish({"deepseek:deep": steps, "plain": steps})
    for name in ("deep", "plain"):
        servers.again(name)

    assert [one.get("reasoning_content") for one in servers.replayed("deep")] == ["Look first.", "", ""]
    assert [one.get("reasoning_content") for one in servers.replayed("plain")] == ["Look first.", None, None]


def test_openrouter_gets_its_reasoning_details_back_whole(servers):
    thought = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    sealed = {"type": "reasoning.encrypted", "index": 0, "id": "x", "data": "c2VhbGVk"}
    details = [
        thought | {"text": "Look "},
        thought | {"text": "first.", "signature": None},
        thought | {"signature": "one"},
        thought | {"text": "Then read.", "signature": "two"},
        sealed,
        sealed | {"id": "y"},
    ]
    stream = chat(*(chunk(reasoning_details=[detail]) for detail in details), read(READ_A, id="x", index=0))
    servers.finish({"openrouter:routed": [stream]})
    servers.again("routed")

    assert [one.get("reasoning_details") for one in servers.replayed("routed")] == [
        [thought | {"text": "Look first.", "signature": "one"}, *details[3:]],
        None,
    ]


def test_gemini_gets_its_signatures_back_and_a_stand_in_for_foreign_calls(servers, roost):
    def signatures(name):
        return [one.get("extra_content") for one in servers.replayed(name)[0]["tool_calls"]]

    google, vertex = ({key: {"thought_signature": "c2lnbmVk"}} for key in ("google", "vertex"))
    servers.finish(
        {
            "gemini:google": [chat(read(READ_A, id="x", extra_content=google), read(READ_B, id="y"))],
            "gemini:vertex": [chat(read(READ_A, id="x", extra_content=vertex))],
            "anthropic:foreign": [Reply(calls=[call("list_dir"), call("read_file", path="a")], thinking="A secret.")],
        }
    )
    assert (signatures("google"), signatures("vertex")) == ([google, None], [vertex])

    for name, model in {"foreign": "gemini:foreign", "google": "openai:google"}.items():
        roost.fleet.update(name, model=model)
        servers.again(name)
    assert signatures("foreign") == [{"google": {"thought_signature": "skip_thought_signature_validator"}}, None]
    assert "A secret." not in json.dumps(servers.requests("foreign")[-1].body)
    assert signatures("google") == [None, None]


def test_anthropic_gets_signed_thinking_back_in_place_and_nothing_it_would_refuse(servers):
    def thinking(words, signature):
        return {"type": "thinking", "thinking": words, "signature": signature}

    streamed = [
        thinking("", ""),
        *({"type": "thinking_delta", "thinking": words} for words in ("Look ", "first.")),
        {"type": "signature_delta", "signature": "one"},
    ]
    redacted = {"type": "redacted_thinking", "data": "c2VhbGVk"}
    a, b = use("x", path="a"), use("y", path="b")
    rest = [redacted, text("Reading."), a, thinking("", "only-a-signature"), b]
    cases = {
        "signed": ([streamed, *rest], [thinking("Look first.", "one"), *rest]),
        "unsigned": ([thinking("Never signed.", ""), text("Reading."), a], [text("Reading."), a]),
        "blank": ([redacted, text("\n\n"), a], [redacted, a]),
        "blank-alone": ([text("\n\n"), a], [a]),
        "trailing": ([redacted, a, thinking("After.", "two")], [redacted, a]),
    }
    servers.finish({f"anthropic:{name}": [message(*sent, stop="tool_use")] for name, (sent, _) in cases.items()})
    servers.again("signed")

    replayed = {name: servers.replayed(name)[0]["content"] for name in cases}
    assert replayed == {name: expected for name, (_, expected) in cases.items()}
    assert servers.requests("signed")[1].results == ["inside a", "inside b"]


@pytest.mark.heavy
def test_a_name_repeated_in_every_delta_costs_little(servers, roost):
    arguments = json.dumps({"path": "big", "content": "abcd" * 30_000})
    parts = [arguments[at : at + 4] for at in range(0, len(arguments), 4)]
    supervisor = psutil.Process(roost.fleet.up().pid)
    seconds = {}
    for case, name in {"once": None, "always": "write_file"}.items():
        stream = chat(piece(name="write_file", index=0), *(piece(part, name, index=0) for part in parts))
        before = supervisor.cpu_times().user
        servers.finish({case: [stream]})
        seconds[case] = supervisor.cpu_times().user - before
        assert servers.requests(case)[-1].results == [f"Wrote 120,000 bytes to {roost.work}/big."]
        (roost.work / "big").unlink()
    assert seconds["always"] < 3 * seconds["once"] + 0.3


def test_anthropic_stop_reasons(servers, roost):
    write = use("x", "write_file", path="made", content="")
    receipts = servers.run(
        {
            "anthropic:paused": [message(text("So far."), stop="pause_turn")],
            "anthropic:schema": [message(text("Discard me."), write, stop="schema_enforcement_failed")],
            "anthropic:window": [message(text("Half"), stop="model_context_window_exceeded")],
            "anthropic:refused": [message(write, stop="refusal")],
            "anthropic:empty": [message()],
        }
    )

    assert {name: (one.status, one.steps, len(servers.requests(name))) for name, one in receipts.items()} == {
        "paused": ("ok", 2, 2),
        "schema": ("ok", 1, 2),
        "window": ("limit", 1, 1),
        "refused": ("failed", 1, 1),
        "empty": ("ok", 2, 2),
    }
    assert servers.requests("paused")[1].body["messages"][-1] == {"role": "assistant", "content": [text("So far.")]}
    assert servers.requests("schema")[1].body == servers.requests("schema")[0].body
    assert receipts["schema"].reply == "Done."
    assert not (roost.work / "made").exists()
    servers.again("empty")
    assert all(one["content"] for one in servers.requests("empty")[-1].body["messages"])


def test_responses_gets_its_encrypted_reasoning_back(servers):
    bare = {"type": "reasoning", "id": "rs_1", "summary": []}
    sealed = bare | {"encrypted_content": "c2VhbGVk"}
    said = {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary"}
    said["content"] = [{"type": "output_text", "text": "Reading.", "annotations": []}]
    called = {"type": "function_call", "id": "fc_1", "call_id": "x", "name": "read_file", "arguments": READ_A}
    cases = {
        "sealed": (response(sealed, said, called), [sealed, said, called]),
        "not-repeated": (response(sealed, said, called, repeated=False), [sealed, said, called]),
        "bare": (response(bare, called), [called]),
        "trailing": (response(called, sealed), [called]),
    }
    servers.finish({f"responses:{name}": [stream] for name, (stream, _) in cases.items()})

    result = {"type": "function_call_output", "call_id": "x", "output": "inside a"}
    bodies = {name: servers.requests(name)[-1].body for name in cases}
    assert {name: body["input"][1:] for name, body in bodies.items()} == {
        name: [*expected, result] for name, (_, expected) in cases.items()
    }
    assert (bodies["sealed"]["store"], bodies["sealed"]["include"]) == (False, ["reasoning.encrypted_content"])


def as_body(data):
    """An answer with status 200 that is plain JSON instead of events."""
    return RawStream([json.dumps(data, indent=2).encode()])


def test_a_passing_error_with_status_200_is_retried_and_its_reply_discarded(servers, roost):
    error = {"code": 502, "message": "Upstream fell over"}
    begun = read(READ_A, id="x", index=0)
    failed = {"code": "server_error", "message": "Upstream fell over"}
    cases = {
        "event": RawStream([chunk(content="Half"), {"error": error}]),
        "in-choice": chat(begun, {"choices": [{"delta": {}, "finish_reason": "error", "error": error}]}),
        "bare-text": chat(begun, {"error": "Upstream fell over"}),
        "body": as_body({"error": error}),
        "array": as_body([{"error": error | {"status": "UNAVAILABLE"}}]),
        "array-event": RawStream([begun, b"data: %s\n\n" % json.dumps([{"error": error}]).encode()]),
        "responses:failed": RawStream([{"type": "response.failed", "response": {"error": failed}}]),
        "responses:flat": RawStream([{"type": "error", **failed}]),
        "responses:nested": RawStream([{"type": "error", "error": failed}]),
        "anthropic:overload": RawStream(
            [{"type": "error", "error": {"type": "overloaded_error", "message": error["message"]}}]
        ),
    }
    receipts = servers.run({name: [step] for name, step in cases.items()})

    for name, receipt in receipts.items():
        assert (receipt.status, receipt.reply, receipt.steps) == ("ok", "Done.", 1), receipt
        (retried,) = roost.events("model.retried", name)
        assert retried.data["error"] in ("Upstream fell over", "HTTP 502: Upstream fell over"), name
    assert not roost.events("tool.started")


def test_overflow_ends_as_limit_in_every_servers_words(servers):
    gemini = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
    llama = {"code": 400, "type": "exceed_context_size_error", "message": "Too much.", "n_ctx": 4096}
    failed = {"code": "context_length_exceeded", "message": "Too much."}
    cases = {
        "by-code": HttpError(400, "Too much.", "context_length_exceeded"),
        "by-words": HttpError(400, "Your input exceeds the context window of this model."),
        "vllm": HttpError(400, "This model's maximum context length is 4096 tokens."),
        "bedrock": HttpError(400, "Input is too long for requested model."),
        "gemini:array": as_body([{"error": {"code": 400, "message": gemini, "status": "INVALID_ARGUMENT"}}]),
        "llama": RawStream([{"error": llama}]),
        "responses:failed": RawStream([{"type": "response.failed", "response": {"error": failed}}]),
        "anthropic:tokens": HttpError(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        "anthropic:bytes": HttpError(413, "Too much."),
    }
    lookalikes = {
        "throttled": HttpError(
            429, "Too many tokens: input is too long for this minute.", headers={"retry-after-ms": "1"}
        ),
        "other": HttpError(400, "The tool's description is too long."),
    }
    receipts = servers.run({name: [step] for name, step in (cases | lookalikes).items()})

    assert (receipts.pop("throttled").status, receipts.pop("other").status) == ("ok", "failed")
    for name, receipt in receipts.items():
        assert (receipt.status, len(servers.requests(name))) == ("limit", 1), receipt
        assert "no longer fits" in receipt.error


def test_exhausted_money_needs_a_person_at_once_even_when_it_looks_like_a_rate_limit(servers):
    cases = {
        "quota": HttpError(429, "You exceeded your current quota.", "insufficient_quota"),
        "deepseek:payment": HttpError(402, "Insufficient Balance"),
        "openrouter:event": RawStream([{"error": {"code": 402, "message": "Insufficient credits"}}]),
        "responses:flat": RawStream([{"type": "error", "code": "insufficient_quota", "message": "No more."}]),
        "anthropic:spend-429": HttpError(429, "No more.", "enforced_spend_limit_reached"),
        "anthropic:spend-400": HttpError(400, "You have reached your specified API usage limits."),
        "anthropic:credit": HttpError(400, "Your credit balance is too low to access the Anthropic API."),
    }
    receipts = servers.run({name: [step] for name, step in cases.items()})

    for name, receipt in receipts.items():
        assert (receipt.cause, len(servers.requests(name))) == ("credit", 1), receipt
        assert receipt.needs_a_person
