"""`roost doctor --model`."""

import socket
import ssl
import threading

import pytest

from certificates import certify
from roost.testing import HttpError, Reply, call
from web_server import Site

LIST = call("list_dir", path=".")


def check(roost, *arguments, **options):
    findings = roost.json("doctor", "--model", *arguments, **options)
    return {finding["check"]: f"{finding['status']}: {finding['detail']}" for finding in findings}


def test_one_call_shows_that_all_is_well_and_is_counted(roost):
    roost.model.script = [LIST]
    roost.configure('context_window = 9000\n[prices."openai:scripted"]\ninput = 1000\noutput = 0\n')
    found = check(roost)
    assert list(found) == ["key", "tls", "model", "tools", "price", "context"]
    assert all(line.startswith("ok") for line in found.values()), found
    assert "OPENAI_API_KEY" in found["key"] and "cost $0.100000" in found["price"] and "9,000" in found["context"]
    assert len(roost.model.requests) == 1 and roost.fleet.agents() == []
    roost.fleet.restart()
    assert [(cost.name, cost.cost_usd) for cost in roost.fleet.costs()] == [("(doctor)", pytest.approx(0.1))]

    roost.configure('daily_budget_usd = 0.1\n[prices."openai:scripted"]\ninput = 1000\noutput = 0\n')
    assert "today's budget" in roost.cli("doctor", "--model", code=2).stderr
    assert len(roost.model.requests) == 1


def test_each_problem_comes_with_its_fix(roost):
    wrong = "a-key-that-is-wrong"
    found = check(
        roost,
        "anthropic:m",
        env={"ANTHROPIC_API_KEY": wrong, "ANTHROPIC_BASE_URL": roost.model.url.replace("127.0.0.1", "localhost")},
        code=1,
    )
    assert found["key"].startswith("problem") and "export ANTHROPIC_API_KEY" in found["key"]
    assert wrong not in str(found)

    found = check(roost, code=1)
    assert found["tools"].startswith("problem") and "--jinja" in found["tools"]
    assert '[prices."openai:scripted"]' in found["price"] and "set context_window" in found["context"]

    roost.model.inject(Reply(thinking="Hm", stop="length"))
    assert check(roost)["tools"].startswith("warning")
    assert "set here was refused" in check(roost, env={"OPENAI_API_KEY": wrong}, code=1)["key"]

    before = len(roost.model.requests)
    roost.model.inject(HttpError(404, "no such model"), HttpError(402), HttpError(529))
    for fix in ("check --model", "add credit", "try again later"):
        assert fix in check(roost, code=1)["model"]
    assert len(roost.model.requests) == before + 3

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        assert "check that the server runs" in check(roost, env={"OPENAI_BASE_URL": url}, code=1)["model"]
    assert "unknown provider" in roost.cli("doctor", "--model", "opnai:m", code=2).stderr
    roost.configure("daily_budget_usd = 1")
    assert "was not called" in check(roost, code=1)["price"]


def test_a_certificate_that_is_not_trusted(roost):
    certify(roost.outside)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(roost.outside / "cert.pem", roost.outside / "key.pem")
    with Site("127.0.0.1", tls) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,)).start()
        try:
            found = check(roost, env={"OPENAI_BASE_URL": f"https://127.0.0.1:{site.port}/v1"}, code=1)
        finally:
            site.shutdown()
    assert found["tls"].startswith("problem") and "SSL_CERT_FILE" in found["tls"]
    assert not found["key"].startswith("ok")
