"""Explains why work was not merged or pushed, and what to do about it."""

from roost.cli.render.output import remark
from roost.core.views import Merge, Push

_PROBLEMS = {
    "working": "it is still at work",
    "unfinished": "its work did not end ok",
    "stopped": "it was stopped",
    "fixing": "it is fixing what stopped its merge",
    "closed": "its pull request was closed",
    "rewritten": "its branch on the forge no longer has what Roost pushed",
    "unpushed": "work that it built on is not on the forge yet",
    "error": "something went wrong",
    "conflict": "it conflicts with {target} in these files",
    "blocked": "it would overwrite your own changes to these files; commit or stash them, and merge again",
    "check_failed": "the check fails on the result",
    "failed": "its work did not end ok",
    "weakened": "the check passes only with its changes to these files",
    "stale": "work that it built on has changed",
    "removed": "it was removed with its work unmerged",
    "lost": "only one attempt of a race may land",
    "undecided": "it is an attempt that has not won its race",
    "secret": "its commits hold a secret, in these files",
    "hook": "the repository's commit hooks refuse it",
}
_FIX = "`roost {command} {name} --fix` hands this back to the agent"
_ADVICE = {
    "working": "`roost wait {name}`, and try again.",
    "unfinished": "`roost retry {name}` runs it again; `roost {command} {name}` takes it as it is.",
    "lost": "`roost {command} {name} --anyway` takes it as well.",
    "undecided": "Settle the race first: `roost review` ranks its attempts, and `roost {command} NAME` takes one.",
    "closed": "`roost pr {name}` opens another.",
    "unpushed": "Once the work of {name} is pushed, run this again.",
    "failed": "`roost retry {name}` runs it again; `roost {command} {name} --anyway` takes it as it is.",
    "weakened": "`roost {command} {name} --anyway` accepts them; " + _FIX + ".",
    "stale": "`roost {command} {name} --fix` brings it up to date.",
    "secret": _FIX + ". If the secret is only in its history, --squash leaves that out.",
    **dict.fromkeys(("conflict", "check_failed", "hook"), _FIX + "."),
}


def problem_of(outcome: Merge | Push) -> str:
    """Say in a few words what has stopped it."""
    target = outcome.target if isinstance(outcome, Merge) else "what someone has pushed"
    if outcome.status == "conflict" and outcome.output:
        return "its worktree is not in order"
    return _PROBLEMS.get(outcome.status, outcome.status).format(target=target)


def advice_on(outcome: Merge | Push) -> str:
    command = "merge" if isinstance(outcome, Merge) else "pr"
    if outcome.message and outcome.status != "fixing":
        return f"Handed back as {outcome.message}. `roost wait {outcome.agent}`, then run this again."
    return _ADVICE.get(outcome.status, "").format(name=outcome.stopped_by or outcome.agent, command=command)


def explain(outcome: Merge | Push) -> None:
    whose = f" because of {outcome.stopped_by}, which it came after" if outcome.stopped_by else ""
    details = outcome.output or "\n".join(f"  {file}" for file in outcome.files)
    verb = "merged" if isinstance(outcome, Merge) else "pushed"
    remark(f"{outcome.agent} is not {verb}{whose}: {problem_of(outcome)}{':' if details else ''}", fg="red")
    for text in filter(None, (details, advice_on(outcome))):
        remark(text)


def in_brief(outcome: Merge | Push) -> str:
    """Explain it in one cell of a table."""
    whose = f"because of {outcome.stopped_by}: " if outcome.stopped_by else ""
    details = outcome.output if outcome.status in ("error", "failed", "working", "lost") else ", ".join(outcome.files)
    return f"{whose}{problem_of(outcome)}{': ' + details if details else ''}"
