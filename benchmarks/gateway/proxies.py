"""Starts each proxy in front of the provider, with a temporary home and a cleared environment."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.gateway.provider import INPUT_TOKENS, KEY
from benchmarks.lineup import CACHE
from benchmarks.stage import NO_CALLS_HOME, PATIENCE_S
from benchmarks.workload import Invalid
from roost import Fleet

LITELLM = "litellm[proxy]==1.108.22"
LITELLM_VENV = CACHE / "litellm"


class Front(NamedTuple):
    """Where a client sends its calls."""

    urls: dict[str, str]  # by format
    key: str
    pids: tuple[int, ...] = ()
    calls: list[str] | None = None  # to which the client adds each one, if the proxy's count is to be checked


def direct(url: str, key: str = KEY, *pids: int) -> Front:
    return Front({"chat": f"{url}/v1/chat/completions", "messages": f"{url}/v1/messages"}, key, pids)


def _environ(home: Path) -> dict[str, str]:
    return {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(home), **NO_CALLS_HOME}


def _until(condition, what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise Invalid(f"{what} did not start")
        time.sleep(0.05)


@contextmanager
def roost(url: str, home: Path) -> Iterator[Front]:
    """A shell under a cap, in the middle of a message, whose variables the client uses."""
    (home / "roost/profiles").mkdir(parents=True)
    (home / "roost/profiles/sh.toml").write_text('env = ["OPENAI_*", "ANTHROPIC_*"]')
    (home / "roost/config.toml").write_text('[prices."program:sh"]\ninput = 3\noutput = 15\n')
    (work := home / "work").mkdir()
    keys = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url}
    fleet = Fleet(environ=_environ(home) | keys | {"ROOST_HOME": str(home / "roost")})
    try:
        command = "echo $OPENAI_BASE_URL $ANTHROPIC_BASE_URL $OPENAI_API_KEY > draft; mv draft given; sleep 3600"
        fleet.spawn(command, name="a", kind="terminal", program="sh", dir=work, budget_usd=10_000)
        _until((work / "given").exists, "the agent")
        openai, anthropic, token = (work / "given").read_text().split()
        urls = {"chat": f"{openai}/chat/completions", "messages": f"{anthropic}/v1/messages"}
        yield (front := Front(urls, token, (fleet.status().pid, fleet.agent("a").worker_pid), []))
        if (counted := fleet.agent("a").input_tokens) != INPUT_TOKENS * len(front.calls):
            raise Invalid(f"Roost counted {counted} tokens for {len(front.calls)} calls")
    finally:
        fleet.down()


@contextmanager
def litellm(url: str, home: Path) -> Iterator[Front]:
    """One process with a master key and no database, so it keeps no budget and records nothing."""
    price = {"api_key": KEY, "input_cost_per_token": 3e-6, "output_cost_per_token": 15e-6}
    models = [
        {"model_name": "chat", "litellm_params": {"model": "openai/m", "api_base": f"{url}/v1", **price}},
        {"model_name": "messages", "litellm_params": {"model": "anthropic/m", "api_base": url, **price}},
    ]
    (home / "litellm.yaml").write_text(json.dumps({"model_list": models}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    key = "sk-benchmark-dummy-master-key"
    settings = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    command = [LITELLM_VENV / "bin/litellm", "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    with open(home / "log", "w") as log:
        env = _environ(home) | settings | {"LITELLM_MASTER_KEY": key, "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
        server = subprocess.Popen(command, cwd=home, env=env, stdout=log, stderr=log)

    def is_up() -> bool:
        if server.poll() is not None:
            raise Invalid((home / "log").read_text()[-3000:])
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        _until(is_up, "LiteLLM")
        yield direct(f"http://127.0.0.1:{port}", key, server.pid)
    finally:
        server.kill()
        server.wait()
