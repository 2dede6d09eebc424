"""Creates the Python agents of fakes/agents.py, and talks to them."""

from paths import FAKES

AGENTS = FAKES / "agents.py"


def create(roost, which, name="a", **spec):
    return roost.fleet.create(name, **{"kind": "python", "program": f"{AGENTS}:{which}", "dir": roost.work, **spec})


def say(roost, text, name="a", **options):
    return roost.wait(roost.fleet.send(name, text, **options).id)
