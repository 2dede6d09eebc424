"""The message of the commit that saves a turn's work."""

import pytest

from roost.supervisor.work.saves import commit_message


@pytest.mark.parametrize(
    ("reply", "status", "subject", "body"),
    [
        ("Add the users table.\n\nWith an index.", "ok", "Add the users table", "With an index.\n\n"),
        ("## **Fixed the login test**", "ok", "Fixed the login test", "## **Fixed the login test**\n\n"),
        ("I added it. It has an index.", "ok", "I added it", "I added it. It has an index.\n\n"),
        ("Done.", "ok", "the task", "Done.\n\n"),
        (None, "cancelled", "Unfinished: the task", ""),
    ],
)
def test_the_message_of_a_save(reply, status, subject, body):
    assert commit_message("a", "the task\nand more", reply, status).startswith(f"{subject}\n\n{body}The work of")
