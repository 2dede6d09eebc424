"""Puts agents into failure, waiting and spending states, for the tests of what each face shows."""

import json
import threading

from harness import FAKE_ACP, PATIENCE_S, until
from roost.testing import Cut, HttpError

A_DOLLAR_A_CALL = '[prices."openai:scripted"]\ninput = 10000\noutput = 0\n'
OVERLOADED = HttpError(529, "too busy", headers={"retry-after": "3600"})
NO_CREDIT = HttpError(402, "top it up")


def fail_then_succeed(roost, why="the model will not", name="a", **spec):
    """Its second message was queued before the first failed, and ends ok. Gives the first one's id."""
    queued = threading.Event()
    roost.model.script = lambda request: (
        queued.wait(PATIENCE_S) and HttpError(400, why) if request.prompt == "first" else "Did the second."
    )
    first, second = roost.spawn(name=name, text="first", **spec), roost.fleet.send(name, "second")
    queued.set()
    assert [roost.wait(message.id).status for message in (first, second)] == ["failed", "ok"]
    return first.id


def hold_up(roost, error, name="a", **spec):
    """On a model of its own, so that no other agent waits with it. Gives the receipt, once it waits."""
    message = roost.spawn(error, name=name, model=f"openai:of-{name}", **spec).id
    until(lambda: roost.fleet.result(message).cause, "it to wait")
    return roost.fleet.result(message)


def spend_and_scatter(roost):
    """The group `one` spends $5 and `two` $1. Only `kept` is still in `one`, and the agents left have spent $3."""
    roost.configure(A_DOLLAR_A_CALL)
    for name in ("erased", "trashed", "moved", "kept"):
        roost.run("Done.", name=name, group="one")
    roost.fleet.update("moved", group="two")
    for name in ("erased", "moved"):
        roost.wait(roost.fleet.send(name, "more").id)
    roost.fleet.purge(roost.fleet.remove("erased").id)
    roost.fleet.remove("trashed")


def cut_a_call(roost, name="a", **spec):
    """Its first call breaks off, and is estimated. The model needs a price. Gives the receipt."""
    steps = [Cut(how="drop")]
    roost.model.script = lambda _: steps.pop() if steps else "Done."
    receipt = roost.run(name=name, **spec)
    assert 0 < receipt.estimated_usd < receipt.cost_usd
    return receipt


def subscribe(roost):
    """Puts the fake ACP agent, whose turns cost $0.25, in Codex's place. Gives its login, which is a subscriber's."""
    (roost.home / "profiles").mkdir(exist_ok=True)
    (roost.home / "profiles/codex.toml").write_text(f"acp = {json.dumps(FAKE_ACP)}\n")
    (login := roost.outside / ".codex/auth.json").parent.mkdir()
    login.write_text('{"tokens": {"access_token": "dummy"}}')
    return login
