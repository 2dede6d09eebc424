"""Roost's own edits of config.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from roost.core.errors import RoostError
from roost.home.config_edits import edit_config
from roost.home.files import load_config
from roost.home.layout import Home

BEFORE = "# Café's fleet\nmax_running   =  4  # two cores\n\n[groups.night]\nbudget_usd = 5.0\n"


def set_model(document):
    document["model"] = "openai:gpt-5"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_new_line_differs(tmp_path, encoding, newline):
    (file := tmp_path / "config.toml").write_bytes(BEFORE.replace("\n", newline).encode(encoding))
    edit_config(home := Home(tmp_path), set_model)
    after = BEFORE.replace("cores\n", 'cores\nmodel = "openai:gpt-5"\n')
    assert file.read_bytes() == after.replace("\n", newline).encode(encoding)
    assert load_config(home).defaults.model == "openai:gpt-5"


def test_a_missing_file_and_home_are_made(tmp_path):
    edit_config(home := Home(tmp_path / "new"), set_model)
    assert Path(home.config).read_text() == 'model = "openai:gpt-5"\n'


def test_a_link_and_a_mode_are_kept(tmp_path):
    (real := tmp_path / "dotfile.toml").write_text(BEFORE)
    real.chmod(0o664)
    (link := tmp_path / "config.toml").symlink_to(real)
    edit_config(Home(tmp_path), set_model)
    assert link.is_symlink() and "gpt-5" in real.read_text() and real.stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize(
    ("before", "mode", "change", "cause"),
    [
        (BEFORE, 0o600, lambda document: document.update(max_running="many"), "was not changed: .*max_running"),
        ("max_running = ", 0o600, set_model, "not valid TOML"),
        (BEFORE, 0o444, set_model, "make it writable"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_refused_edit_changes_nothing(tmp_path, before, mode, change, cause, dry_run):
    (file := tmp_path / "config.toml").write_text(before)
    file.chmod(mode)
    with pytest.raises(RoostError, match=cause):
        edit_config(Home(tmp_path), change, dry_run=dry_run)
    assert file.read_text() == before and os.listdir(tmp_path) == ["config.toml"]


def test_a_dry_run_writes_nothing(tmp_path):
    edit_config(Home(tmp_path), set_model, dry_run=True)
    assert os.listdir(tmp_path) == []


def test_what_a_person_saves_meanwhile_is_kept(tmp_path):
    (file := tmp_path / "config.toml").write_text(BEFORE)

    def change(document):
        file.write_text(BEFORE.replace("=  4", "=  9"))
        set_model(document)

    edit_config(home := Home(tmp_path), change)
    config = load_config(home)
    assert (config.max_running, config.defaults.model) == (9, "openai:gpt-5")


def test_edits_at_the_same_time_all_hold(tmp_path):
    def add(number):
        edit_config(Home(tmp_path), lambda document: document.setdefault("groups", {}).update({f"g{number}": {}}))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(16)))
    assert len(load_config(Home(tmp_path)).groups) == 16
