"""What has been released stays: exported names, commands, flags, routes, and the fields of the spec and the config."""

from scripts.surface import pinned, present


def test_nothing_is_removed_or_changed():
    assert sorted(pinned() - present()) == [], "users rely on these; add beside them instead"


def test_every_addition_is_recorded():
    assert sorted(present() - pinned()) == [], "if these are meant to last, run `.venv/bin/python -m scripts.surface`"
