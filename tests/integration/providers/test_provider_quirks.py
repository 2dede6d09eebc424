"""How real servers depart from the formats that they claim to speak, imitated event by event."""

import json

import psutil

from provider_streams import chat, chunk, message, piece, read, response, text, use
from roost.testing import HttpError, RawStream, Reply, call

READ_A, READ_B = '{"path": "a"}', '{"path": "b"}'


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


def test_a_reply_that_ends_in_done_alone_passes_only_if_it_is_whole(servers, roost):
    done, usage = b"data: [DONE]\n\n", {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 50}}
    receipts = servers.run(
        {
            "text": [RawStream([chunk(content="Whole."), done])],
            "call": [RawStream([read(READ_A, id="x"), done])],
            "half-a-call": [RawStream([chunk(content="Reading."), read(READ_A[:9], id="x"), done])],
            "only-thought": [RawStream([chunk(reasoning_content="Hm"), done])],
            "no-done": [RawStream([chunk(content="Half")])],
            "at-the-limit": [RawStream([chunk(content="Half"), usage, done])],
        },
        max_tokens=50,
    )
    retried = {event.agent for event in roost.events("model.retried")}
    assert retried == {"half-a-call", "only-thought", "no-done"}
    assert (receipts["text"].reply, receipts["no-done"].reply) == ("Whole.", "Done.")
    assert servers.requests("call")[-1].results == ["inside a"]
    assert receipts["at-the-limit"].status == "limit"

    servers.scripts["no-done"] = [RawStream([chunk(content="First I will delete the"), done])]  # it names its ends
    assert roost.wait(roost.fleet.send("no-done", "again").id).reply == "Done."


def test_a_response_that_is_incomplete_for_any_reason_is_a_cut_reply(servers):
    def incomplete(details):
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Half"}]}
        whole = {"status": "incomplete", "incomplete_details": details, "output": [said]}
        usage = {"input_tokens": 7, "output_tokens": 3}
        return [RawStream([{"type": "response.incomplete", "response": whole | {"usage": usage}}])]

    cases = {"late": incomplete({"reason": "reasoning_deadline_exceeded"}), "mute": incomplete(None)}
    receipts = servers.run({f"responses:{name}": steps for name, steps in cases.items()})
    for name, receipt in receipts.items():
        assert (receipt.status, receipt.reply, receipt.output_tokens) == ("limit", "Half", 3)
        assert len(servers.requests(name)) == 1 and "max_tokens" not in receipt.error
    assert "reasoning_deadline_exceeded" in receipts["late"].error


def test_what_openrouter_charges_is_the_cost(servers, roost):
    def charging(**fields):
        usage = {"prompt_tokens": 1000, "completion_tokens": 0, **fields}
        return [chat(chunk(content="Hi"), chunk("stop"), {"choices": [], "usage": usage}, finish=None)]

    with open(roost.home / "config.toml", "a") as config:
        config.writelines(f'[prices."{name}"]\ninput = 1\noutput = 1\n' for name in ("openrouter:odd", "openai:other"))
    upstream = {"upstream_inference_cost": 2}
    receipts = servers.finish(
        {
            "openrouter:credits": charging(cost=0.25, is_byok=False, cost_details=upstream),
            "openrouter:own-key": charging(cost=0.25, is_byok=True, cost_details=upstream),
            "openrouter:free": charging(cost=0),
            "openrouter:odd": charging(cost=-1),
            "other": charging(cost=500),  # in units of its own
        }
    )
    costs = {name: receipt.cost_usd for name, receipt in receipts.items()}
    assert costs == {"credits": 0.25, "own-key": 2.25, "free": 0, "odd": 0.001, "other": 0.001}


def test_claude_on_openrouter_is_asked_to_cache_up_to_the_end_of_each_request(servers):
    servers.finish({"openrouter:claude-x": [call("read_file", path="a")], "openrouter:gpt-x": []})
    for request in servers.requests("claude-x"):
        marked = ["cache_control" in json.dumps(one) for one in request.body["messages"]]
        assert marked == [True, *[False] * (len(marked) - 2), True]
    assert "cache_control" not in json.dumps(servers.requests("gpt-x")[0].body)


def test_call_ids_suit_mistral_after_a_change_of_model_and_when_it_gave_none(servers, roost):
    servers.finish({"first": [call("read_file", path="a")]})
    servers.scripts["mistral-small"] = [chat(read(READ_A), read(READ_B)), call("read_file", path="b")]
    roost.fleet.update("first", model="mistral:mistral-small")
    servers.again("first")
    ids = [one["id"] for reply in servers.replayed("mistral-small") for one in reply.get("tool_calls", ())]
    assert len(set(ids)) == 4 and roost.model.refused == []


def test_the_built_in_tools_suit_gemini_and_take_values_as_text(servers, roost):
    (roost.work / "a").write_text("one\n2\n2\n")
    edit = call("edit_file", path="a", old_text="2", new_text="3", replace_all="true")
    servers.finish({"gemini:gemini-x": [edit, call("read_file", path="a", offset="3", limit="1")]})
    assert servers.requests("gemini-x")[-1].results[-1].strip() == "3"
    assert roost.model.refused == []
