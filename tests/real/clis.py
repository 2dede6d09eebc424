"""Real coding CLIs for a test: the installed copies, in a fresh home, with only the scripted server to talk to."""

import contextlib
import ctypes
import dataclasses
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from typing import NamedTuple

import pytest

from components import component
from roost.testing import HttpError, Reply, ToolCall, call

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_confined = False


class Installed(NamedTuple):
    """Where a CLI is installed, and what it calls its shell tool."""

    component: str
    shell_tool: str | None  # None: it has no tools, and offers to run the commands that a reply suggests
    folder: str = "node_modules/.bin"


INSTALLED = {
    "aider": Installed("aider", None, "bin"),
    "claude": Installed("clis", "Bash"),
    "codex": Installed("clis", "exec_command"),
    "copilot": Installed("copilot", "bash"),
    "gemini": Installed("gemini", "run_shell_command"),
    "opencode": Installed("moreclis", "bash"),
    "pi": Installed("moreclis", "bash"),
    "qwen": Installed("qwen", "run_shell_command"),
}


@contextlib.contextmanager
def loopback_only():
    """Moves this thread, and so the threads and processes that it starts, into a network namespace of its own."""
    global _confined
    if sys.platform != "linux":
        pytest.fail("coding CLIs are tested only in a network namespace, which needs Linux", pytrace=False)
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(_CLONE_NEWNET):
            cause = os.strerror(ctypes.get_errno())
            pytest.fail(f"cannot make a network namespace ({cause}); it takes CAP_SYS_ADMIN", pytrace=False)
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            _confined = True
            yield
        finally:
            _confined = False
            assert libc.setns(original.fileno(), _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


class Cli:
    """Puts a CLI on the test's PATH, past its onboarding and pointed at the scripted server."""

    def __init__(self, name, roost, *, trusted=True):
        assert _confined, "use the `clis` fixture"
        self.name = name
        self.home = roost.outside
        self._roost = roost
        self._model = roost.model
        installed = INSTALLED[name]
        self.shell_tool = installed.shell_tool
        program = component(installed.component, f"{installed.folder}/{name}")
        roost.env["PATH"] = f"{program.parent}:{component('node', 'bin/node').parent}:{roost.env['PATH']}"
        getattr(self, f"_set_up_{name}")(trusted)
        self.script({})

    def shell(self, command):
        """A call of its shell tool. Every CLI but pi asks before it runs one that writes."""
        if not (tool := self.shell_tool):
            return f"```bash\n{command}\n```"
        if self.name == "codex":
            return call(tool, cmd=command, sandbox_permissions="require_escalated", justification="A test")
        return call(tool, command=command, description="A test") if self.name != "pi" else call(tool, command=command)

    def script(self, turns):
        """`turns` maps a phrase to the steps that answer a prompt with it, one more after each tool result.

        The phrase said last counts. Past the end of its steps the last repeats, and with no phrase the reply is "Done."
        """

        def answer(request):
            if self._is_aside(request):
                return '{"title": "A test"}'
            steps, step = ["Done."], 0
            for kind, text in history(request):
                if kind == "result":
                    step += 1
                elif kind == "user" and (said := [phrase for phrase in turns if phrase in text]):
                    steps, step = turns[max(said, key=text.rfind)], 0
            return _in_namespaces(steps[min(step, len(steps) - 1)], request)

        self._model.script = answer

    def never_retry(self):
        """By itself, it would go on trying for up to three minutes."""
        self._roost.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
        if self.name == "codex":
            config = self.home / ".codex/config.toml"
            retries = "request_max_retries = 0\nstream_max_retries = 0\n"
            config.write_text(config.read_text().replace("wire_api", f"{retries}wire_api"))

    def use_only_a_key(self):
        """Codex with its own provider, which unlike a custom one wants a login."""
        config = self.home / ".codex/config.toml"
        own = f'openai_base_url = "{self._model.url}/v1"'
        config.write_text(config.read_text().replace('model_provider = "scripted"', own))

    def hold_its_own_key(self):
        """Claude Code or Codex with the key in its own settings, where the gateway cannot stand in for it."""
        if self.name == "claude":
            self._write(".claude/settings.json", {"env": {"ANTHROPIC_AUTH_TOKEN": self._model.key}})
        else:
            config, own = self.home / ".codex/config.toml", f'experimental_bearer_token = "{self._model.key}"'
            config.write_text(config.read_text().replace('env_key = "OPENAI_API_KEY"', own))

    def subscribe(self):
        """Claude Code believes in a usage limit only if it has a subscriber's token."""
        if self.name == "claude":
            self._roost.env["CLAUDE_CODE_OAUTH_TOKEN"] = self._roost.env.pop("ANTHROPIC_API_KEY")

    def usage_limit(self, until, window="five_hour"):
        """The refusal that a subscriber gets."""
        if self.name == "codex":
            return HttpError(429, fields={"type": "usage_limit_reached", "plan_type": "plus", "resets_at": until})
        limit = {"status": "rejected", "reset": str(until), "representative-claim": window}
        return HttpError(429, headers={f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()})

    @property
    def requests(self):
        """Those of the conversation itself."""
        return [request for request in self._model.requests if not self._is_aside(request)]

    def heard(self, phrase, kind="user"):
        """How often the latest request holds this phrase, in a `user`, `assistant` or `result` text."""
        latest = self.requests[-1:]
        return sum(text.count(phrase) for request in latest for said, text in history(request) if said == kind)

    def _is_aside(self, request):
        return bool(self.shell_tool) and is_side_request(request)

    def _write(self, path, content):
        file = self.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))

    def _set_up_claude(self, trusted):
        switches = ["DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"]
        self._roost.env |= dict.fromkeys([*switches, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"], "1")
        settings = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [self._model.key[-20:]], "rejected": []},
            "projects": {str(self._roost.work): {"hasTrustDialogAccepted": trusted}},
        }
        self._write(".claude.json", settings)

    def _set_up_codex(self, trusted):
        lines = [
            'model = "scripted"',
            'model_provider = "scripted"',
            'approval_policy = "on-request"',
            'sandbox_mode = "read-only"',
            "check_for_update_on_startup = false",
            "analytics = { enabled = false }",
            "[model_providers.scripted]",
            'name = "scripted"',
            f'base_url = "{self._model.url}/v1"',
            'wire_api = "responses"',
            'env_key = "OPENAI_API_KEY"',
            *([f'[projects."{self._roost.work}"]', 'trust_level = "trusted"'] if trusted else []),
        ]
        self._write(".codex/config.toml", "\n".join(lines) + "\n")

    def _set_up_gemini(self, trusted):
        """The scripted server does not speak its format, so set GOOGLE_GEMINI_BASE_URL to one that does."""
        self._roost.env |= {"GEMINI_API_KEY": self._model.key, "GEMINI_MODEL": "gemini-2.5-pro"}
        self._roost.env |= {"GEMINI_CLI_TRUST_WORKSPACE": "true"} if trusted else {}
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
        }
        self._write(".gemini/settings.json", settings)

    def _set_up_opencode(self, _trusted):
        for switch in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
            self._roost.env[f"OPENCODE_DISABLE_{switch}"] = "1"
        options = {"baseURL": f"{self._model.url}/v1", "apiKey": self._model.key}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
        settings = {"model": "scripted/m", "provider": {"scripted": provider}, "permission": {"bash": "ask"}}
        self._write(".config/opencode/opencode.json", settings)
        self._write(".npmrc", "offline=true\n")

    def _set_up_pi(self, _trusted):
        self._roost.env |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        provider = {"baseUrl": f"{self._model.url}/v1", "api": "openai-completions", "apiKey": self._model.key}
        self._write(".pi/agent/models.json", {"providers": {"scripted": provider | {"models": [{"id": "m"}]}}})
        self._write(".pi/agent/settings.json", {"defaultProvider": "scripted", "defaultModel": "m"})

    def _set_up_copilot(self, trusted):
        provider = {"BASE_URL": f"{self._model.url}/v1", "API_KEY": self._model.key}
        self._roost.env |= {f"COPILOT_PROVIDER_{name}": value for name, value in provider.items()}
        self._roost.env |= {"COPILOT_MODEL": "scripted", "COPILOT_OFFLINE": "true"}
        self._write(".copilot/config.json", {"trustedFolders": [str(self._roost.work)] if trusted else []})

    def _set_up_qwen(self, trusted):
        self._roost.env["OPENAI_MODEL"] = "scripted"
        security = {"auth": {"selectedType": "openai"}, "folderTrust": {"enabled": not trusted}}
        settings = {
            "security": security,
            "privacy": {"usageStatisticsEnabled": False},
            "memory": {"enableManagedAutoMemory": False},  # its calls look like those of the conversation
            "tools": {"useRipgrep": False},  # its own copy is not executable, and the warning shows where it is
        }
        self._write(".qwen/settings.json", settings)

    def _set_up_aider(self, trusted):
        """It knows no trust, but has questions of its own unless it is in a repository that ignores its files."""
        self._roost.env |= {"AIDER_MODEL": "openai/gpt-4o", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        self._write(".aider/caches/model_prices_and_context_window.json", {"none": {}})  # or it would fetch them
        self._write(".gitconfig", "[user]\nname = A Test\nemail = test@example.com\n")
        subprocess.run(["git", "init", "-q", self._roost.work], env=self._roost.env, check=True)
        (self._roost.work / ".git/info/exclude").write_text(".aider*\n" if trusted else "")


def is_side_request(request):
    """CLIs ask for a title beside the conversation, with no tools or with a schema."""
    body = request.body
    formats = [(body.get(field) or {}).get("format") for field in ("text", "output_config")]
    return not body.get("tools") or any(form and form["type"] == "json_schema" for form in formats)


def history(request):
    """A request's texts in order, each as (`user`, `assistant` or `result`, text), in any of the three formats."""
    for item in request.body.get("messages") or request.body["input"]:
        if item.get("type") == "function_call_output" or item.get("role") == "tool":
            yield "result", _text(item.get("output") or item.get("content"))
        elif item.get("role") in ("user", "assistant"):
            content = item.get("content") or []
            for block in [{"text": content}] if isinstance(content, str) else content:
                if block.get("type") == "tool_result":
                    yield "result", _text(block.get("content"))
                elif "text" in block:
                    yield item["role"], block["text"]


def _text(content):
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""


def _in_namespaces(step, request):
    """Codex offers some tools in groups, and wants a call to name the group."""
    if isinstance(step, Reply):
        return dataclasses.replace(step, calls=[_in_namespaces(each, request) for each in step.calls])
    if isinstance(step, ToolCall) and step.namespace:
        return step
    for group in request.body.get("tools", ()):
        if isinstance(step, ToolCall) and any(tool.get("name") == step.name for tool in group.get("tools", ())):
            return dataclasses.replace(step, namespace=group["name"])
    return step
