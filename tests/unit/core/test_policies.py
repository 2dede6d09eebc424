"""The policies of spec fields. Those that guard rights are pinned here, so that opening a field is a deliberate act."""

import pytest

from roost.core.policy import Policy, SetBy
from roost.core.spec import POLICIES, Spec, fields_set_by, fields_where


def names(text):
    return set(text.split())


def test_a_caller_may_set_only_these():
    assert set(fields_set_by(SetBy.CALLER)) == names(
        "description kind program blueprint params model approval check dir data_dir system_prompt "
        "system_prompt_file tool_files mcp_config aws_profile aws_region"
    )


def test_a_parent_may_choose_only_these():
    assert set(fields_set_by(SetBy.PARENT)) == names(
        "description kind program blueprint params model fallback system_prompt temperature reasoning_effort "
        "max_tokens max_steps tools check check_retries budget_usd"
    )


def test_a_blueprint_may_not_set_these():
    closed = names("blueprint params dir data_dir worktree base branch mounts owner_chats")
    assert closed.isdisjoint(fields_set_by(SetBy.BLUEPRINT))


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (
            {"risk": "harmless"},
            "description group model system_prompt system_prompt_file temperature reasoning_effort max_tokens "
            "memory_window context_window idle_timeout worktree base branch max_steps max_time max_wait budget_usd "
            "fallback preflight check_retries check_timeout skills restart_policy restart_delay max_restarts "
            "keep_order heartbeat_hours heartbeat_budget_usd",
        ),
        ({"risk": "grant"}, "allow secrets mounts copy"),
        ({"risk": "weighed"}, "approval tools runtime network dir"),
        ({"risk": "command"}, "check program setup"),
        (
            {"inherited_by": "none"},
            "data_dir worktree base branch copy setup check budget_usd owner_chats keep_order heartbeat",
        ),
        (
            {"inherited_by": "all"},
            "group dir max_time max_wait approval allow env secrets idle_timeout runtime"
            " mounts allow_hosts host_network",
        ),
        ({"in_snapshot": "nothing"}, "dir data_dir worktree base branch copy"),
    ],
)
def test_the_fields_with_a_policy_are_these(wanted, expected):
    assert set(fields_where(**wanted)) == names(expected)


def test_a_new_field_gives_no_right_to_anyone_but_the_user():
    policy = Policy("agent")
    assert (policy.set_by, policy.risk) == (SetBy.CONFIG, "unknown")


def test_every_field_has_a_policy():
    assert [name for name in Spec.__struct_fields__ if not isinstance(POLICIES[name], Policy)] == []
