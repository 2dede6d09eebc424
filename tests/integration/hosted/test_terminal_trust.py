"""A question of trust that comes late, as Gemini's does."""

import sys

from harness import until

LATE_QUESTION = r"""
import os, select, tty
tty.setraw(0)
print("\x1b]0;◇  Ready\x07 >   Type your message\r\x1b[3C", end="", flush=True)
select.select([0], [], [], 0.5)
print("\x1b[2J\x1b[H│ Do you trust the files in this folder?\r\n╰─╯", end="", flush=True)
while True:
    with open("typed", "ab") as typed:
        typed.write(os.read(0, 100))
"""


def test_nothing_is_typed_into_an_input_box_that_a_question_of_trust_then_replaces(roost):
    program, typed = roost.outside / "gemini", roost.work / "typed"
    program.write_text(f"#!{sys.executable}\n{LATE_QUESTION}")
    program.chmod(0o755)
    receipt = roost.run(kind="terminal", program=str(program))
    assert (receipt.status, receipt.reason) == ("queued", "approval")
    roost.fleet.keys("a", "3")
    assert until(lambda: typed.exists() and typed.read_text(), "the key to arrive") == "3"
