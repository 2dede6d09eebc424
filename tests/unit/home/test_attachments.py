"""The stored copies of attached and sent files."""

import os
from pathlib import Path

import pytest

from roost.home.agent.attachments import store, store_masked


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("Отчёт за май.pdf", "Отчёт_за_май.pdf"),
        ("हिन्दी.txt", "हिन्दी.txt"),
        ("../$(a); b\n\u202e\udcff.txt", "_a_b_.txt"),
        ("表" * 200 + ".xlsx", "表" * 31 + ".xlsx"),
    ],
    ids=["letters", "marks", "unsafe", "long"],
)
def test_a_name_keeps_its_letters_and_nothing_unsafe(tmp_path, name, kept):
    assert os.path.basename(store(str(tmp_path), name, b"x").path).partition("-")[2] == kept


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_key_is_masked_and_nothing_else_changes(tmp_path, encoding):
    def file(key):
        return f"\ufeffé={key} \ud800".encode(encoding, "surrogatepass") + b"\xff"

    stored, is_changed = store_masked(str(tmp_path), "a", file("dummy"), lambda text: text.replace("dummy", "*"))
    assert (Path(stored.path).read_bytes(), is_changed) == (file("*"), True)
