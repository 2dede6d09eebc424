"""Sets up the fake CLI of fakes/tui.py, with or without a profile."""

import json
import sys

from harness import until
from paths import FAKES

PROFILE = r"""
args = ["--hook", "{hook}"]
resume_args = ["--resume", "{session}"]
first_only = ["--prompt"]
env = ["TUI_*"]
hooks = "pi"
empty_input = '^> ‸$'
keys = { interrupt = ["esc"], approve = ["1"], deny = ["2"], clear = ["ctrl-u"] }

[[rules]]
state = "blocked"
reason = "approval"
request = true
bottom = 'Run <(?P<text>.*)>\?\n\[1 yes, 2 no\]\Z'

[[rules]]
state = "blocked"
dismiss = "esc"
bottom = 'dearer model\?\n\[enter yes, esc no\]\Z'

[[rules]]
state = "working"
bottom = '\[busy\](\nre: .*)?\Z'

[[rules]]
state = "idle"
bottom = '\[ready\](\n>.*)?\Z'
"""


def install(roost, name="tui", *, profile=False):
    program = roost.outside / "bin" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!{sys.executable}\n" + (FAKES / "tui.py").read_text())
    program.chmod(0o755)
    roost.env["PATH"] = f"{program.parent}:{roost.env['PATH']}"
    if profile:
        (roost.home / "profiles").mkdir(exist_ok=True)
        (roost.home / f"profiles/{name}.toml").write_text(PROFILE)


def create(roost, program, name="a", **spec):
    return roost.fleet.create(name, kind="terminal", program=program, dir=roost.work, **spec)


def say(roost, text, name="a"):
    return roost.wait(roost.fleet.send(name, text).id)


def turns(roost, directory=None):
    log = (directory or roost.work) / "turns.jsonl"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def reaches(roost, state, name="a"):
    return until(lambda: (agent := roost.fleet.agent(name)).state == state and agent, f"the state {state}")


def shows(roost, text, name="a"):
    until(lambda: text in roost.fleet.screen(name).text, f"{text!r} on the screen")
