"""The table of dialects agrees with their modules, and a profile can name only what is in it."""

import pkgutil

import pytest

from roost.config.profiles import DIALECTS, parse_profile
from roost.core.errors import RoostError
from roost.worker.terminal import dialects
from roost.worker.terminal.dialects import Dialect, load_dialect


def test_the_table_lists_what_each_module_implements():
    def implemented(name):
        methods = {"hooks": "install_hooks", "log": "read_row"}
        return tuple(field for field, method in methods.items() if method in vars(load_dialect(name)))

    modules = [module.name for module in pkgutil.iter_modules(dialects.__path__)]
    assert {name: implemented(name) for name in modules} == DIALECTS


def test_a_program_with_no_dialect_gets_the_defaults():
    assert load_dialect(None) is load_dialect("bash") is Dialect


def test_a_profile_may_mix_dialects():
    profile = parse_profile("mine", {"hooks": "pi", "log": "gemini"}, None)
    assert (profile.hooks, profile.log) == ("pi", "gemini")


@pytest.mark.parametrize(
    ("field", "value", "listed"),
    [("hooks", "gemini", "claude, codex"), ("log", "pi", "codex, gemini"), ("log", "", "claude")],
)
def test_a_wrong_dialect_is_refused_with_the_right_ones(field, value, listed):
    with pytest.raises(RoostError, match=f"{field}: '{value}' is not one of .*{listed}"):
        parse_profile("mine", {field: value}, None)
