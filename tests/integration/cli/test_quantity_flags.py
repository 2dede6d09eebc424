"""Flags and tools take money and durations as people and models type them."""

from roost.testing import call


def test_flags_and_tools_take_them(roost):
    roost.configure('[prices."openai:scripted"]\ninput = 0\noutput = 0')
    spec = roost.json("create", "b", "--budget-usd", "$2", "--max-time", "1w")["spec"]
    assert (spec["budget_usd"], spec["max_time"]) == (2, 604_800)
    _, ran, refused = roost.results(
        call("cron", action="add", text="Tea", at="in 20 minutes"),
        *(call("exec", command="echo ran", timeout=timeout) for timeout in ("2m", "2M")),
    )
    assert len(roost.fleet.schedules()) == 1 and "ran" in ran and "minutes or months" in refused
