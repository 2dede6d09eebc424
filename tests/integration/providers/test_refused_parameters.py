"""A model that refuses a part of a request which it can do without."""

import json

from roost.testing import HttpError, RawStream, Reply, call

READ = call("read_file", path="a")
PRICED = "input = 1\noutput = 1\n"


def sent(servers, name):
    return servers.requests(name)[-1].body


def test_it_goes_on_without_remembers_and_warns_once(servers, roost):
    servers.scripts["gpt-4.1"] = [READ]
    first, second = (roost.run(name=name, model="responses:gpt-4.1") for name in "ab")
    assert (first.status, second.status, first.cost_usd) == ("ok", "ok", second.cost_usd)
    assert first.warnings == ["responses:gpt-4.1 refuses `include`, so its calls go without"]
    assert (second.warnings, len(roost.model.refused)) == ([], 1)
    assert sent(servers, "gpt-4.1")["store"] is False


def test_each_agent_hears_once_of_its_own_setting(servers, roost):
    servers.scripts["claude-opus-5"] = []
    receipts = [roost.run(name=name, model="anthropic:claude-opus-5", temperature=0) for name in "ab"]
    assert all("refuses `temperature`" in " ".join(receipt.warnings) for receipt in receipts)
    assert roost.wait(roost.fleet.send("a", "again").id).warnings == []
    assert len(roost.model.refused) == 1
    assert roost.model.requests[-1].headers["anthropic-version"] == "2026-10-21"

    assert roost.run(name="c", model="anthropic:claude-opus-5", temperature=1).warnings == []
    assert sent(servers, "claude-opus-5")["temperature"] == 1


def test_only_what_is_refused_is_left_out(servers):
    both = HttpError(400, "`temperature` may only be set to 1 when thinking is enabled or in adaptive mode")
    camel = HttpError(400, "Model grok-4 does not support parameter reasoningEffort.")
    cases = {"anthropic:claude-haiku-4-5": [], "anthropic:both": [both], "responses:gpt-4o": [], "grok": [camel]}
    servers.finish(cases | {"devstral": [Reply(calls=[READ], thinking="Hm.")]}, temperature=0, reasoning_effort="low")

    optional = {"temperature", "thinking", "output_config", "reasoning", "reasoning_effort", "stream_options"}
    assert {name: sent(servers, name).keys() & optional for name in servers.scripts} == {
        "claude-haiku-4-5": {"temperature"},
        "both": {"thinking", "output_config"},
        "gpt-4o": {"temperature"},
        "grok": {"temperature", "stream_options"},
        "devstral": {"temperature", "reasoning_effort"},
    }
    assert "Hm." not in json.dumps(sent(servers, "devstral"))


def test_a_refusal_that_only_mentions_a_parameter_teaches_nothing(servers, roost):
    mention = HttpError(400, "Invalid schema for function 'weather': 'temperature' has no type")
    assert servers.run({"a": [mention, mention]}, temperature=0)["a"].status == "failed"
    servers.again("a")
    assert sent(servers, "a")["temperature"] == 0

    assert servers.run({"unset": [mention]})["unset"].status == "failed"
    assert len(servers.requests("unset")) == 1


def test_the_output_limit_is_renamed_or_lowered_and_under_a_cap_never_left_out(servers, roost):
    def no_limits(request):
        refuses = request.model == "unlimited" and "max_tokens" in request.body
        return HttpError(400, "Unrecognized request argument supplied: max_tokens") if refuses else "Done."

    roost.model.script = no_limits
    models = ("openai:o3", "anthropic:claude-3-haiku", "openai:unlimited")
    roost.configure("".join(f'[prices."{model}"]\n{PRICED}' for model in models))
    roost.model.inject(HttpError(400, "Invalid 'max_tokens': integer below minimum value. Expected a value >= 16"))
    assert roost.run(name="tiny", model="openai:unlimited", max_tokens=10).status == "failed"
    assert roost.run(name="loose", model="openai:unlimited", max_tokens=900).warnings == [
        "openai:unlimited refuses `max_tokens`, so its calls go without"
    ]
    before = len(roost.model.requests)
    capped = roost.run(name="capped", model="openai:unlimited", budget_usd=1)
    assert capped.status == "failed" and "cap cannot hold" in capped.error
    assert [request.body["max_tokens"] for request in roost.model.requests[before:]] == [16_000]

    assert roost.run(name="renamed", model="openai:o3", budget_usd=1).status == "ok"
    assert sent(servers, "o3")["max_completion_tokens"] == 16_000
    for name, cap in {"lowered": None, "lowered-too": 1}.items():
        lowered = roost.run(name=name, model="anthropic:claude-3-haiku", budget_usd=cap)
        assert (lowered.status, lowered.warnings, sent(servers, "claude-3-haiku")["max_tokens"]) == ("ok", [], 4096)


def test_reasoning_that_another_account_stored_is_left_out_and_new_reasoning_is_kept(servers, roost):
    refusals = {
        "responses:sealed": HttpError(400, "It could not be verified.", "invalid_encrypted_content"),
        "anthropic:signed": HttpError(400, "messages.1.content.0: Invalid `signature` in `thinking` block"),
    }
    old, new = (Reply(calls=[READ], thinking=thought) for thought in ("Of old.", "Anew."))
    receipts = servers.finish({case: [old, refusal, new] for case, refusal in refusals.items()})
    roost.fleet.restart()
    for name, receipt in receipts.items():
        assert "without its earlier reasoning" in " ".join(receipt.warnings)
        servers.again(name)
        body = json.dumps(sent(servers, name))
        assert "Anew." in body and "Of old." not in body

    ended = servers.run({"anthropic:none": [refusals["anthropic:signed"]]})["none"]
    assert (ended.status, len(servers.requests("none"))) == ("failed", 1)


def test_the_output_limit_of_a_cap_does_not_crowd_out_a_small_context(roost):
    def counts_the_limit_in(request):
        limit = request.body["max_tokens"]
        said = f"'max_tokens' is too large: {limit}. This model's maximum context length is 8192 tokens."
        return HttpError(400, said) if limit > 5000 else "Done."

    roost.configure(f'[prices."openai:scripted"]\n{PRICED}')
    roost.model.script = counts_the_limit_in
    assert roost.run(budget_usd=1).status == "ok"
    assert [request.body["max_tokens"] for request in roost.model.requests] == [16_000, 2048]

    roost.model.script = [HttpError(400, "max_tokens is over the maximum context length of 1 million tokens")]
    assert roost.run(name="b", budget_usd=1).status == "limit" and len(roost.model.requests) < 6


def test_a_limit_that_the_server_did_not_count_takes_nothing_from_the_learned_size(roost):
    roost.model.context_size = 40_960
    assert roost.run(text="word " * 50_000, model="anthropic:m").status == "ok"
    assert roost.events("chat.compacted")[0].data["room"] == 40_960


def test_a_refusal_that_opens_a_stream_costs_nothing(roost):
    roost.configure(f'[prices."openai:scripted"]\n{PRICED}')
    roost.model.inject(RawStream([{"error": {"code": 400, "message": "temperature is not supported"}}]))
    receipt = roost.run(temperature=0)
    assert (receipt.status, receipt.input_tokens, receipt.estimated_usd) == ("ok", 100, 0)


def test_a_server_that_takes_no_stored_reasoning_is_soon_sent_none(roost):
    def takes_none(request):
        if "signed:" in json.dumps(request.body):
            return HttpError(400, "`thinking` or `redacted_thinking` blocks in the latest message cannot be modified")
        return Reply(calls=[call("list_dir", path=f"{request.step}")], thinking="Hm.") if request.step < 5 else "Done."

    roost.model.script = takes_none
    receipt = roost.run(model="anthropic:m")
    assert (receipt.status, len(receipt.warnings), len(roost.model.requests)) == ("ok", 2, 8)
