"""Making diffs and applying patches."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.worker import diffs
from roost.worker.hosting import edits

texts = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "-- d\n", "e"]), max_size=30).map("".join)


@settings(max_examples=60)
@given(texts, texts, st.sampled_from([2, 5, 2000]))
def test_git_makes_the_new_file_from_the_diff(tmp_path_factory, before, after, lines_at_a_time):
    (file := tmp_path_factory.mktemp("diff") / "f").write_text(before)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diffs, "_MATCHED_LINES", lines_at_a_time)
        hunks = diffs.file_diff("f", before, after).partition("\n")[2]
    if hunks:
        subprocess.run(["git", "apply"], input=f"--- a/f\n+++ b/f\n{hunks}\n", text=True, cwd=file.parent, check=True)
    assert file.read_text() == after


def test_a_patch_is_placed_as_codex_places_it(tmp_path):
    (tmp_path / "a").write_text("def f():\n  x\ndef g():\n  x\n")
    (tmp_path / "gone").write_text("old\n")
    patch = (
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ def g():\n-x\n+  y\n*** Delete File: gone\n"
        "*** Add File: new\n+one\n*** Update File: missing\n-p\n+q\n*** End Patch"
    )
    assert edits.preview(edits.from_patch(patch, str(tmp_path))).text.replace(f"{tmp_path}/", "").split("\n") == [
        *("move a to b (+1 -1)", "@@ -1,4 +1,4 @@", " def f():", "   x", " def g():", "-  x", "+  y"),
        *("delete gone (deleted, +0 -1)", "@@ -1,1 +0,0 @@", "-old"),
        *("write_file new (new file, +1 -0)", "@@ -0,0 +1,1 @@", "+one"),
        "edit_file missing",
        *(
            "[No diff against the file. The text to replace is not in it. This is what the agent sent.]",
            "@@",
            "-p",
            "+q",
        ),
    ]
