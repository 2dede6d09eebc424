"""The rules that each spec field declares for itself: what it needs, who may set it, and where it travels."""

from enum import Flag, auto
from typing import Literal, NamedTuple


class SetBy(Flag):
    """Who may set a field, besides the person who creates or changes the agent."""

    NOBODY = 0
    CONFIG = auto()  # as a default, at the top of config.toml
    BLUEPRINT = auto()
    CALLER = auto()  # a client of `roost mcp`
    PARENT = auto()  # for its child


class Policy(NamedTuple):
    """The rules for one field of the spec. The defaults give no right to a blueprint, a caller or a parent."""

    # Its heading in --help.
    section: Literal["agent", "workspace", "checks", "limits", "model", "tools", "assistant", "isolation"]
    # What the agent must be or have for the field to mean anything.
    needs: Literal["builtin", "worktree", "container", "isolation"] | None = None
    # How a value is read: a path is made absolute, and a duration may have a unit.
    value: Literal["path", "duration"] | None = None
    set_by: SetBy = SetBy.CONFIG
    # Which children have their parent's value: all, none, or only a built-in child of a built-in parent.
    inherited_by: Literal["all", "builtin", "none"] = "builtin"
    # What a snapshot keeps: the value, the files that it names, or nothing, since it is about this machine.
    in_snapshot: Literal["value", "files", "nothing"] = "value"
    # What it can give an agent beyond the config, which decides whether a caller may direct that agent.
    #   harmless: nothing. grant: each of its items is a right. command: it is run.
    #   weighed: `callers/rights.py` has a rule for it. unknown: any other value than the config's counts as a right.
    risk: Literal["harmless", "grant", "command", "weighed", "unknown"] = "unknown"
