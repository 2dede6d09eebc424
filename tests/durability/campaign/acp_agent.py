"""The campaign's ACP agent: the fake one, which here records each turn as the fake terminal program does."""

import json
import runpy
from pathlib import Path

Fake = runpy.run_path(str(Path(__file__).parents[2] / "support/fakes/acp_agent.py"))["Agent"]


class Agent(Fake):
    def prompt(self, params):
        with open("turns.jsonl", "a") as log:
            log.write(json.dumps({"text": params["prompt"][0]["text"]}) + "\n")
        return super().prompt(params)


Agent().serve()
