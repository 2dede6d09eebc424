"""How the commands that take the spec's flags list them in --help."""

import re

import click
import pytest

from roost.cli import roost
from roost.core.spec import POLICIES
from roost.home.profiles import shipped_profiles


def flags_by_heading(command: click.Command) -> dict[str, list[str]]:
    _, *parts = re.split(r"^([A-Z][a-z ]+):\n", command.get_help(click.Context(command)), flags=re.MULTILINE)
    return {
        heading: re.findall(r"^  (--[\w-]+)", body, re.MULTILINE)
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    }


def command_named(name: str) -> click.Command:
    return roost.get_command(click.Context(roost), name)


@pytest.mark.parametrize("name", ["run", "spawn"])
def test_the_eight_most_used_flags_come_first(name):
    heading, flags = next(iter(flags_by_heading(command_named(name)).items()))
    assert heading == "Most used"
    assert " ".join(flags) == "--name --model --terminal --check --budget-usd --approval --runtime --after"


@pytest.mark.parametrize("name", ["run", "spawn", "send", "chat", "create", "set", "restore"])
def test_each_flag_is_listed_once_and_a_spec_flag_under_its_section(name):
    command = command_named(name)
    sections = flags_by_heading(command)
    options = {param.opts[0]: param.name for param in command.params if isinstance(param, click.Option)}
    assert sorted(flag for flags in sections.values() for flag in flags) == sorted([*options, "--help"])
    assert set(POLICIES) < set(options.values())
    for flag, field in options.items():
        if field in POLICIES and flag not in sections.get("Most used", ()):
            assert flag in sections[POLICIES[field].section.capitalize()]
    assert {"--acp", "--python"} <= set(sections["Agent"])


def test_the_help_names_every_shipped_profile():
    (terminal,) = (param for param in command_named("spawn").params if param.name == "terminal")
    assert f"({', '.join(shipped_profiles())})" in terminal.help
