"""read_file on documents and pictures. tests/unit/worker/test_documents.py has the formats."""

import os
import sys

import pytest

from document_files import excel, pdf, picture, saved, word
from limit_checks import shrunk, sparse
from roost.core import limits
from roost.testing import HttpError, Reply, call
from tool_turns import turn


def test_a_document_is_paged_masked_and_never_counts_as_seen_whole(roost):
    key = roost.env["OPENAI_API_KEY"]
    (roost.work / "no-suffix").write_bytes(pdf("One", f"key {key}", "Three"))
    (roost.work / "a.docx").write_bytes(report := saved(word()))
    (roost.work / "text.pdf").write_text("Only text.")
    (roost.work / "scan.pdf").write_bytes(pdf(None))
    (roost.work / "new").write_bytes(pdf("New"))
    first, rest, text, scan, _, changed, whole, wrote = roost.results(
        call("read_file", path="no-suffix", limit=2),
        call("read_file", path="no-suffix", offset=3),
        Reply(calls=[call("read_file", path="text.pdf"), call("read_file", path="scan.pdf")]),
        call("exec", command="cp new no-suffix"),
        call("read_file", path="no-suffix"),
        call("read_file", path="a.docx"),
        call("write_file", path="a.docx", content="gone"),
    )
    assert first.startswith("[Page 1 of 3]\nOne\n[Lines 1-2 of ") and first.endswith("go on with offset=3]")
    assert rest == "[Page 2 of 3]\nkey [key hidden]\n[Page 3 of 3]\nThree\n"
    assert (text, changed) == ("Only text.", "[Page 1 of 1]\nNew\n")
    assert f"{roost.work}/scan.pdf has no text" in scan
    assert whole.startswith("# Report") and "You had not read all that it held" in wrote
    assert [kept.read_bytes() for kept in roost.home.glob("agents/*/outputs/replaced-*")] == [report]


def test_a_picture_reaches_the_model_and_one_that_refuses_it_goes_on(roost):
    (roost.work / "photo").write_bytes(picture())
    # The first call starts the worker, so that the second is tried as a quick read.
    _, result = roost.results(call("list_dir"), call("read_file", path="photo"))
    assert (result, roost.model.requests[-1].images) == ("A picture (PNG, 40 x 30 pixels).", [picture()])

    def without_vision(request):
        if request.images:
            return HttpError(400, "This model does not support image input.")
        return request.results[0] if request.results else call("read_file", path="photo")

    roost.model.script = without_vision
    assert roost.run(name="b").reply.endswith("[An image is not shown here.]")


@pytest.mark.limit("DOCUMENT_BYTES")
def test_a_conversion_is_bounded_and_made_once(roost):
    (roost.work / "long.xlsx").write_bytes(saved(excel([[number] for number in range(3000)])))
    (roost.work / "other.pdf").write_bytes(pdf("Other"))
    (roost.work / "greedy.png").write_bytes(picture((6000, 4000)))
    with open(sparse(roost.work / "huge.pdf", limits.DOCUMENT_BYTES + 1), "r+b") as file:
        os.write(file.fileno(), b"%PDF-1.7")
    first, huge = roost.results(call("read_file", path="long.xlsx"), call("read_file", path="huge.pdf"))
    assert first.endswith("go on with offset=2001]") and "too large to read: it is over 100 MiB" in huge

    with shrunk(roost, CONVERSION_MEMORY_BYTES=128 * limits.MIB):
        if sys.platform == "linux":
            assert "more than 128 MiB of memory" in turn(roost, call("read_file", path="greedy.png")).results[0]
    with shrunk(roost, FILE_TOOL_S=0.01):
        assert "not converted within 0.01 s" in turn(roost, call("read_file", path="other.pdf")).results[0]
    with shrunk(roost, CONVERSION_MEMORY_BYTES=1):  # no conversion can succeed
        assert turn(roost, call("read_file", path="long.xlsx", offset=3002)).results == ["3000 | 2999 |\n"]
