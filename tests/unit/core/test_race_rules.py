"""Who is in a race and how they rank, as plain functions."""

from itertools import pairwise

import pytest

from roost import RoostError
from roost.config.backlog import parse_backlog
from roost.core import limits
from roost.core.races import AttemptResult, attempts_of


def test_the_order_of_attempts():
    good = AttemptResult(has_won=False, ended_ok=True, check="passed", files=1, lines=10, cost_usd=1.0)
    best_first = [
        good._replace(has_won=True, files=0, lines=0),
        good._replace(lines=9, files=3, cost_usd=50.0),
        good._replace(cost_usd=0.5),
        good,
        good._replace(cost_usd=None),
        good._replace(check=None, lines=5),
        good._replace(check="weakened", lines=1),
        good._replace(check=None, ended_ok=False, lines=2),
        good._replace(check="failed", ended_ok=False, lines=3),
        good._replace(files=0, lines=0, cost_usd=0.0),
    ]
    assert all(better.order() < worse.order() for better, worse in pairwise(best_first))


@pytest.mark.limit("RACE_ATTEMPTS")
def test_a_race_has_only_so_many_attempts():
    assert len(attempts_of("r", {}, limits.RACE_ATTEMPTS)) == limits.RACE_ATTEMPTS
    for attempts in (limits.RACE_ATTEMPTS + 1, 10**18, [{}] * (limits.RACE_ATTEMPTS + 1)):
        with pytest.raises(RoostError, match=f"at most {limits.RACE_ATTEMPTS} attempts"):
            attempts_of("r", {}, attempts)


def test_the_attempts_of_a_backlog_divide_the_budget_of_their_task():
    text = """
        budget_usd = 6
        [tasks.docs]
        task = "x"
        after = "r"
        [tasks.r]
        task = "y"
        model = "a"
        attempts = [{}, { model = "b", skills = ["s"] }, { budget_usd = 1 }]
    """
    backlog = parse_backlog("/plans/n.toml", text)
    assert [(task.name, task.fields.get("model"), task.fields.get("budget_usd")) for task in backlog.tasks] == [
        *(("r-1", "a", 2), ("r-2", "b", 2), ("r-3", "a", 1), ("docs", None, None)),
    ]
    assert backlog.tasks[1].fields["skills"] == ["/plans/s"]


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("attempts = 1", "at least 2"),
        ("attempts = true", "give a number"),
        ('attempts = ["--model a", "--model b"]', "give a number, or tables"),
        ('attempts = [{}, { modle = "a" }]', "did you mean 'model'"),
        ('attempts = [{}, { base = "old" }]', "r-2: base is the same for all"),
        ('attempts = 2\nbranch = "b"', "each attempt needs its own"),
        ("attempts = 2\nworktree = false", "each attempt of a race needs one"),
        ('attempts = 2\n[tasks.R-2]\ntask = "y"', "R-2 is a task and an attempt of r"),
    ],
)
def test_a_mistake_in_a_race_is_placed(rest, said):
    with pytest.raises(RoostError) as refusal:
        parse_backlog("/n.toml", f'[tasks.r]\ntask = "x"\n{rest}')
    assert refusal.value.message.startswith("n.toml:3: ") and said in refusal.value.message
