"""Roost changes the permissions only of folders that are its own."""

import stat

import pytest

from roost import RoostError
from roost.home.layout import Home


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_folder_is_made_private_only_if_it_is_all_roosts(tmp_path):
    (tmp_path / "config.toml").touch()
    tmp_path.chmod(0o777)
    Home(tmp_path).prepare()
    assert mode_of(tmp_path) == 0o700
    (tmp_path / "thesis.tex").touch()
    tmp_path.chmod(0o777)
    with pytest.raises(RoostError, match="others can write"):
        Home(tmp_path).prepare()
    assert mode_of(tmp_path) == 0o777
