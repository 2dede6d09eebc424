"""Which replies to a quiet run are news, and which heartbeat files are worth a run."""

import pytest

from roost.core.quiet import has_tasks, says_nothing


@pytest.mark.parametrize(
    "reply",
    [
        None,
        " \n",
        "NOTHING_TO_REPORT",
        "**Nothing to report.**",
        r"`NOTHING\_TO\_REPORT`",
        "I looked.\n\nHEARTBEAT_OK\n",
    ],
)
def test_these_say_nothing(reply):
    assert says_nothing(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "The disk is full. Otherwise nothing to report.",
        "NOTHING_TO_REPORT\nBut the disk is full.",
        "OK",
        "...",
        "Disk: full.\n\nMail:\nNothing to report.",
    ],
)
def test_these_are_news(reply):
    assert not says_nothing(reply)


@pytest.mark.parametrize("text", ["", "# Heartbeat\r\n\r\n## Tasks\r\n- [ ]\r\n-\r\n---\r\n", "<!-- one\n- two -->\n#"])
def test_these_have_no_tasks(text):
    assert not has_tasks(text)


@pytest.mark.parametrize("text", ["# Tasks\n- [ ] the build", "#general has news?", "<!-- a -->mail<!-- b -->", "🌧"])
def test_these_have_tasks(text):
    assert has_tasks(text)
