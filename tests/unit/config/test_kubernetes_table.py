"""Finding and entering a cluster, and its settings. A stand-in server refuses everything, and says to whom."""

import pytest

from paths import DOCS
from roost import RoostError
from roost.home.files import load_config
from roost.home.layout import Home


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('namespce = "a"', "did you mean 'namespace'"),
        ('namespace = "../secrets"', "namespace: use up to 63 lower-case"),
        ('storage_size = "10GB"', "'10GB' is not a quantity"),
        ('limits.memory = "1Gi"', "set memory_limit instead"),
        ("pod_template.containers = {}", "the known ones are metadata, spec"),
        ("start_timeout = 0", "must be more than 0"),
    ],
)
def test_a_bad_setting_names_its_fix(tmp_path, line, expected):
    (tmp_path / "config.toml").write_text(f"[kubernetes]\n{line}")
    with pytest.raises(RoostError, match=r"in \[kubernetes\]") as refusal:
        load_config(Home(tmp_path))
    assert expected in refusal.value.message


def test_the_example_settings_load(tmp_path):
    page = DOCS / "guides/kubernetes.md"
    (tmp_path / "config.toml").write_text(page.read_text().split("## Settings")[1].split("```")[1].removeprefix("toml"))
    assert load_config(Home(tmp_path)).kubernetes.start_timeout == 300
