"""Model calls of hosted programs through the gateway: keys, bills, caps, outages and bad input."""

import json
import socket
from urllib.parse import urlsplit

import pytest

import fake_cli
import gateway_calls
from billing_server import FORMATS, KEY, OUTPUT_USD, BillingServer, limit_in, reply_to, request_for
from certificates import issue_chain
from gateway_calls import Program, answer, create
from harness import alive, until
from python_agents import say
from stored_secrets import MASK, files_with


@pytest.fixture
def server(roost):
    with BillingServer() as billing:
        gateway_calls.use(roost, billing)
        yield billing


def error_in(api, response):
    """The message of an error, which has to be in the provider's own shape."""
    body = json.loads(response.data)
    fields = {"anthropic": {"type", "message"}, "gemini": {"code", "message", "status"}}
    assert set(body["error"]) == fields.get(api, {"message", "type", "param", "code"})
    assert body.get("type") == ("error" if api == "anthropic" else None)
    return body["error"]["message"]


def test_every_format_passes_as_bytes_and_costs_what_the_server_bills(roost, server):
    program = Program(roost)
    assert KEY not in json.dumps(program.env)
    for api in FORMATS:
        for stream in (True, False):
            response = program.call(
                api, stream=stream, headers={"anthropic-beta": "x", "x-http-method-override": "PUT"}
            )
            sent = server.calls[-1]
            assert (response.status, response.data, response.headers["request-id"]) == (200, sent.reply, "req_1")
            assert sent.headers["anthropic-beta"] == "x" and "x-http-method-override" not in sent.headers
            assert program.env["OPENAI_API_KEY"] not in repr(sent)
            added = ("max_tokens", "max_output_tokens", "generationConfig", "stream_options")
            wanted = request_for(api, stream=stream)[3]
            assert {name: value for name, value in sent.body.items() if name in wanted or name not in added} == wanted
            assert limit_in(sent.body)
    receipt = program.finish()
    assert (receipt.status, receipt.estimated_usd, receipt.output_tokens) == ("ok", 0, 8 * server.output)
    assert receipt.cost_usd == pytest.approx(server.usd)
    assert not files_with(KEY, roost.home, roost.work)


@pytest.mark.parametrize("runtime", ["task", "thread", "process"])
def test_what_a_program_reports_of_those_calls_is_not_counted_again(roost, server, runtime):
    create(roost, budget_usd=5, runtime=runtime)
    assert say(roost, "call 3").cost_usd == pytest.approx(server.usd)
    assert len(server.billed) == 3


def test_a_program_that_is_neither_isolated_nor_capped_keeps_its_key_until_it_gets_a_cap(roost, server):
    create(roost)
    assert json.loads(say(roost, "env").reply)["OPENAI_API_KEY"] == MASK
    roost.configure((roost.home / "config.toml").read_text().replace("\n", "daily_budget_usd = 5\n", 1))
    assert json.loads(say(roost, "env").reply)["OPENAI_API_KEY"].startswith("roost-")


def test_a_profile_that_merely_names_the_variables_is_metered_and_capped(roost, server):
    (roost.home / "profiles").mkdir()
    (roost.home / "profiles/sh.toml").write_text('env = ["ANTHROPIC_*"]')
    roost.env["ANTHROPIC_CUSTOM_HEADERS"] = f"x-also: {KEY}"
    fake_cli.create(roost, "sh", budget_usd=1)
    code = f"import os, runpy; runpy.run_path('{gateway_calls.CALLERS}')['call'](os.environ)"
    receipt = fake_cli.say(roost, f'env > seen; python -c "{code}"')
    assert receipt.cost_usd == pytest.approx(server.usd) and server.usd > 0
    assert "x-also: roost-" in (seen := (roost.work / "seen").read_text()) and KEY not in seen


def test_a_fast_stream_over_tls_arrives_whole_and_leaves_its_connection_usable(roost):
    with BillingServer(issue_chain(roost.outside)) as server:
        roost.env["SSL_CERT_FILE"] = str(roost.outside / "root.crt")
        gateway_calls.use(roost, server)
        program, server.pace = Program(roost), 0.002
        events, _ = reply_to("anthropic", {}, 100, 20)
        for _ in range(2):
            server.events.append([*events[:2], *[events[2]] * 100, *events[3:]])
            assert program.call().data == server.calls[-1].reply
        assert (program.finish().output_tokens, len(server.calls)) == (40, 2)


def test_side_routes_are_open_and_free_and_no_other_is(roost, server):
    program = Program(roost)
    for api, method, path in (
        ("anthropic", "POST", "/v1/messages/count_tokens?beta=true"),
        ("anthropic", "GET", "/v1/models"),
        ("openai-responses", "POST", "/responses/input_tokens"),
        ("gemini", "POST", "/v1beta/models/m:countTokens"),
    ):
        response = program.call(api, method=method, path=path)
        assert response.status == 200 and json.loads(response.data)["path"].endswith(path)
    opened = len(server.calls)
    for method, path in (
        ("POST", "/v1/messages/batches"),
        ("GET", "/v1/files"),
        ("DELETE", "/v1/models/m"),
        ("GET", "/v1/models/../organizations/api_keys"),
        ("GET", "/v1/models/..%2Ffiles"),
        ("POST", "@example.invalid/v1/messages"),
    ):
        response = program.call(method=method, path=path)
        assert response.status == 404 and error_in("anthropic", response)
    assert (len(server.calls), program.finish().cost_usd) == (opened, 0)


def test_a_token_is_one_agents_and_dies_with_its_worker(roost, server):
    program = Program(roost)
    create(roost, "b", budget_usd=5)
    others = json.loads(say(roost, "env", "b").reply)["ANTHROPIC_API_KEY"]
    assert program.call(headers={"x-api-key": others}).status == 401
    roost.fleet.stop("a")
    with pytest.raises(ConnectionRefusedError):
        program.call()
    roost.fleet.start("a")
    old, program.env = program.env, json.loads(say(roost, "env").reply)
    assert program.call(headers={"x-api-key": old["ANTHROPIC_API_KEY"]}).status == 401
    assert not server.calls


def test_a_key_goes_only_to_its_own_server(roost, server):
    with BillingServer() as other:
        create(roost, budget_usd=5, env={"ANTHROPIC_BASE_URL": other.url})
        message = roost.fleet.send("a", "call 1").id
        why = until(lambda: roost.fleet.result(message).waiting_on)
        assert f"ANTHROPIC_API_KEY is a key for {server.url}, and not for {other.url}" in why
        assert not other.calls


@pytest.mark.parametrize("api", FORMATS)
def test_bad_input_gets_the_providers_error_and_leaks_no_reservation(roost, server, api):
    program = Program(roost, budget_usd=0.05)  # so that each call reserves all of it
    wrong = dict.fromkeys(("x-api-key", "authorization", "x-goog-api-key"), "wrong")
    for status, words, options in (
        (401, "token", {"headers": wrong}),
        (400, "JSON object", {"data": b'{"model": "m", '}),
        (400, "JSON object", {"data": b"[]"}),
        (400, "wrongly encoded", {"headers": {"content-encoding": "gzip"}}),
        (413, "MiB", {"data": b"", "headers": {"content-length": str(10**9)}}),
        (400, ':unheard-of"] in config.toml', {"model": "unheard-of"}),
    ):
        response = program.call(api, **options)
        assert response.status == status and words in error_in(api, response)
    program.begin(api, data=b"{", headers={"content-length": "100"}).close()
    assert not server.calls

    server.finish.clear()
    hanging_up = program.begin(api)
    assert hanging_up.getresponse().read(1)
    hanging_up.close()
    until(lambda: roost.fleet.result(program.message).estimated_usd, "the cut call to be counted")
    server.finish.set()
    assert program.call(api, limit=1024).status == 200
    assert program.finish().status == "ok"


def test_malformed_http_leaves_nothing_in_the_log(roost, server):
    url = urlsplit(Program(roost).env["OPENAI_BASE_URL"])
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert b" 400 " in connection.recv(100)


def test_at_a_cap_the_message_ends_and_the_program_stops_calling(roost, server):
    create(roost, budget_usd=0.1)
    receipt = say(roost, "loop")
    assert receipt.status == "limit" and "reached the budget of a" in receipt.error
    assert 0.08 < server.usd <= 0.1 and receipt.cost_usd == pytest.approx(server.usd)
    assert limit_in(server.calls[-1].body) < 2000 == limit_in(server.calls[0].body)
    roost.fleet.update("a", budget_usd=1)
    assert say(roost, "call 1").status == "ok"


def test_a_program_that_ignores_the_cap_loses_its_worker(roost, server):
    pid = create(roost, which="Stubborn", budget_usd=0.1).worker_pid
    until(lambda: not alive(pid), "its worker to end")
    agent = until(lambda: (agent := roost.fleet.agent("a")).state == "exited" and agent)
    assert "reached the budget of a" in agent.warnings[0]
    assert agent.cost_usd == pytest.approx(server.usd) and 0.08 < server.usd <= 0.1


def test_a_reply_that_the_cap_cuts_ends_the_message(roost, server):
    server.output = 10**6
    program = Program(roost, budget_usd=0.05)
    assert program.call().status == 200
    assert roost.wait(program.message).status == "limit"
    assert 0.05 - 2000 * OUTPUT_USD / 1e6 < server.usd <= 0.05


def test_a_long_conversation_is_estimated_from_its_last_count(roost, server):
    server.output = 10
    program, text = Program(roost, budget_usd=1.4), "word " * 80_000  # $0.30 a call, and $1.20 at a token a byte
    statuses = [program.call(text=text, limit=1024).status for _ in range(5)]
    assert statuses == [200, 200, 200, 200, 400] and server.usd <= 1.4


def test_what_roost_added_is_dropped_or_lowered_if_the_server_refuses_it(roost, server):
    def refuse(body):
        if "stream_options" in body:
            return "Unrecognized request argument supplied: stream_options"
        return limit_in(body) > 4096 and "max_tokens is too large. This model supports at most 4096 completion tokens"

    server.refuse = refuse
    program = Program(roost)
    assert [program.call("openai-chat").status for _ in range(2)] == [200, 200]
    assert [limit_in(call.body) for call in server.calls] == [32_000, 32_000, 4096, 4096]
    assert program.call("openai-chat", limit=5000).status == 400  # the program's own choice stays its own
    assert program.finish().estimated_usd > 0


def test_a_providers_refusal_is_passed_on_without_the_key(roost, server):
    program = Program(roost)
    server.faults.append((400, f"prompt is too long, {KEY}"))
    response = program.call()
    assert (response.status, response.data) == (400, server.calls[-1].reply.replace(KEY.encode(), MASK.encode()))
    assert program.finish().cost_usd == 0


def test_an_outage_blocks_the_message_and_holds_the_call(roost, server):
    program = Program(roost)
    server.faults.extend([(529, "Overloaded"), (429, "You have hit your usage limit")])
    connection = program.begin("anthropic")
    blocked = until(lambda: (receipt := roost.fleet.result(program.message)).cause and receipt)
    assert (blocked.cause, blocked.reason) == ("usage_limit", "external_wait") and server.url in blocked.waiting_on
    roost.fleet.retry("a")
    assert answer(connection).status == 200
    receipt = program.finish()
    assert (receipt.status, receipt.cost_usd, len(server.calls)) == ("ok", pytest.approx(server.usd), 3)


def test_a_refused_key_waits_for_another(roost, server):
    program = Program(roost)
    server.key = "sk-the-next-key-0123456789"
    connection = program.begin("anthropic")
    blocked = until(lambda: (receipt := roost.fleet.result(program.message)).cause and receipt)
    assert blocked.reason == "authentication" and KEY not in blocked.waiting_on
    roost.fleet.set_secret("ANTHROPIC_API_KEY", server.key)
    assert answer(connection).status == 200


def test_a_secret_that_is_removed_is_no_longer_sent(roost, server):
    program = Program(roost)
    assert program.call().status == 200
    roost.fleet.remove_secret("ANTHROPIC_API_KEY")
    held = program.begin("anthropic")
    assert "roost secret set ANTHROPIC_API_KEY" in until(lambda: roost.fleet.result(program.message).waiting_on)
    held.close()
    assert len(server.calls) == 1


def test_a_held_call_gives_up_with_its_message(roost, server):
    program = Program(roost, max_wait=0.1)
    server.faults.extend([(429, "You have hit your usage limit")] * 2)
    assert program.call().status == 429
    assert "gave up after max_wait" in roost.wait(program.message).error


def test_calls_are_held_while_the_supervisor_is_away(roost, server):
    program = Program(roost)
    server.finish.clear()
    unanswered = program.begin("anthropic", stream=False)
    until(lambda: server.billed)
    roost.kill_supervisor()
    new = program.begin("openai-chat")
    server.finish.set()
    roost.fleet.up()
    assert (answer(unanswered).status, answer(new).status) == (200, 200)
    receipt = program.finish()
    assert receipt.status == "ok" and len(server.billed) == 3
    assert receipt.cost_usd - receipt.estimated_usd == pytest.approx(sum(server.billed[1:]))
    assert receipt.estimated_usd >= server.billed[0]


def test_dollars_that_a_python_agent_reports_are_added(roost, server):
    create(roost, budget_usd=5)
    assert say(roost, "buy 3").cost_usd == pytest.approx(3 + server.usd)


def test_a_python_agents_own_error_after_a_broken_reply_is_not_run_again(roost, server):
    create(roost, budget_usd=5)
    server.events.append([{"type": "ping"}])
    assert (say(roost, "crash here").status, len(server.calls)) == ("failed", 1)


def test_a_running_python_agent_that_comes_under_a_cap_moves_behind_the_gateway(roost, server):
    create(roost, which="Stubborn")
    roost.fleet.update("a", budget_usd=0.1)
    until(lambda: roost.fleet.agent("a").known_usd > 0.08, "its calls to be counted")
    assert server.usd <= 0.1


def test_a_client_that_hangs_up_at_the_last_event_frees_no_money_for_another(roost, server):
    server.output = 10**6
    program = Program(roost, budget_usd=0.05)
    server.finish.clear()
    first = program.begin("gemini")
    response = first.getresponse()
    second = program.begin("gemini")
    until(lambda: roost.fleet.result(program.message).waiting_on, "the second to wait for room")
    server.finish.set()
    until(lambda: b"STOP" in response.readline())
    response.close()
    assert answer(second).status == 400 and server.usd <= 0.05


def test_an_error_inside_a_stream_costs_nothing_and_shows_no_key(roost, server):
    program = Program(roost)
    error = {"code": "context_length_exceeded", "message": f"Your input exceeds the context window, {KEY}"}
    server.events.append([{"type": "response.failed", "response": {"error": error}}])
    assert program.call("openai-responses").data == server.calls[0].reply.replace(KEY.encode(), MASK.encode())
    assert program.finish().cost_usd == 0


def test_a_hosted_search_is_reserved_and_counted(roost, server):
    program = Program(roost, budget_usd=0.3)
    body = request_for("anthropic", limit=1024)[3] | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    events, _ = reply_to("anthropic", body, 60_000, 0)
    events[-2]["usage"]["server_tool_use"] = {"web_search_requests": 3}
    server.events.append(events)
    assert [program.call(data=json.dumps(body)).status for _ in range(2)] == [200, 400]
    assert roost.wait(program.message).cost_usd == pytest.approx(0.18 + 0.03)


def test_roosts_own_limit_makes_room_in_a_small_context(roost, server):
    words = "This model's maximum context length is 4096 tokens. However, you requested more in the completion"
    server.refuse = lambda body: limit_in(body) > 4000 and words
    assert Program(roost).call("openai-chat").status == 200


def test_a_program_can_give_up_on_a_held_call_and_turn_to_another_model(roost, server):
    program = Program(roost)
    server.faults.append((429, "You have hit your usage limit"))
    held = program.begin("anthropic")
    until(lambda: roost.fleet.result(program.message).cause)
    held.close()
    assert program.call("openai-chat").status == 200
    until(lambda: not roost.fleet.result(program.message).waiting_on, "its wait to end")
    assert [call.path for call in server.calls] == ["/v1/messages", "/v1/chat/completions"]


def test_a_call_is_not_tried_again_once_its_message_is_cancelled(roost, server):
    program = Program(roost)
    server.faults.extend([(529, "Overloaded")] * 6)
    retrying = program.begin("anthropic")
    until(lambda: server.calls)
    roost.fleet.cancel(program.message)
    assert answer(retrying).status == 400 and server.faults


def test_calls_that_were_under_way_at_a_cap_do_not_cost_a_program_its_worker(roost, server):
    server.output = 10**6
    program, pid = Program(roost, budget_usd=0.05), roost.fleet.agent("a").worker_pid
    server.finish.clear()
    calls = [program.begin("anthropic") for _ in range(8)]
    assert program.call(path="/v1/files").status == 404  # so the others have arrived
    server.finish.set()
    assert sorted(answer(call).status for call in calls) == [200, *[400] * 7]
    roost.fleet.update("a", budget_usd=1)
    assert say(roost, "env").status == "ok" and roost.fleet.agent("a").worker_pid == pid
