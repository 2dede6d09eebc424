"""The gateway's promises under load, kills and its own limits."""

import pytest

import gateway_calls
from billing_server import BillingServer
from gateway_calls import Program, answer, create
from harness import until
from roost.core import limits

PROGRAMS, CAP_USD, KILLS = 20, 6.0, 4


@pytest.mark.timeout(240)
def test_twenty_programs_in_a_loop_never_pass_their_cap_through_kills(roost):
    with BillingServer() as server:
        gateway_calls.use(roost, server, f"max_running = {PROGRAMS}\n[groups.all]\nbudget_usd = {CAP_USD}")
        names = [f"a{number}" for number in range(PROGRAMS)]
        for name in names:
            create(roost, name, group="all", runtime="thread" if name[-1] in "12346789" else "process")
        server.hold_from = 2 * PROGRAMS
        messages = [roost.fleet.send(name, "loop").id for name in names]
        for later in reversed(range(KILLS)):
            until(lambda: not server.finish.is_set(), "calls to be under way")
            roost.kill_supervisor()
            server.finish.set()
            server.hold_from = len(server.billed) + 2 * PROGRAMS if later else None
            roost.fleet.up()
        receipts = [roost.wait(message, finished=True) for message in messages]
        (cost,) = roost.fleet.costs("group")
        assert {receipt.status for receipt in receipts} == {"limit"}
        assert server.usd <= cost.known_usd <= CAP_USD and cost.known_usd > 0.95 * CAP_USD


@pytest.mark.limit("GATEWAY_BYTES")
def test_one_worker_has_only_so_many_bytes_under_way(roost):
    with BillingServer() as server:
        gateway_calls.use(roost, server)
        program = Program(roost, budget_usd=1000)
        body = b'{"model": "m", "max_tokens": 9}'.ljust(limits.GATEWAY_BYTES // 2)
        server.finish.clear()
        held = [program.begin("anthropic", data=body) for _ in range(2)]
        until(lambda: len(server.billed) == 2, "both to arrive")
        assert program.call().status == 429
        server.finish.set()
        assert [answer(connection).status for connection in held] == [200, 200]
        assert program.call().status == 200
