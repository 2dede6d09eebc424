"""Approval patterns and parameters in shell commands. Real shells are the judges."""

import contextlib
import os
import shlex
import subprocess
import tempfile

from hypothesis import example, given
from hypothesis import strategies as st

from roost.blueprints.placeholders import fill
from roost.core import approval
from roost.core.errors import RoostError
from roost.core.shell import simple_commands
from roost.core.tools import Exec
from strategies import made_of, some

SHELL = (*"'\"\\`$(){};&|#<> \n", "&&", "||", "$(", "ok", "ok ", " bad", "bad", " 2>&1", " >/dev/null")
# Each writes a line for every command that the shell runs. No other command can be found.
WITNESSES = 'ok() { printf "ok" >&3; printf " <%s>" "$@" >&3; echo >&3; }; bad() { echo bad >&3; }; exec 3>&1\n'


def commands_run_by(shell, line):
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory, "env": {"PATH": directory}, "capture_output": True, "text": True, "input": ""}
        output = subprocess.run([shell, "-c", WITNESSES + line], **options).stdout
        assert not os.listdir(directory), "it wrote a file"
    return output


def is_allowed(line, *patterns):
    return approval.judge(Exec(line), mode="ask", allow=patterns, places=approval.Places("/w", "/h")) == "allow"


@some
@given(st.lists(st.lists(st.text('a ;&|$`\\"<>(#\n', max_size=5), min_size=1, max_size=3), min_size=1, max_size=3))
def test_quoted_text_never_splits_a_command(commands):
    quoted = [shlex.join(words) for words in commands]
    assert simple_commands(" && ".join(quoted)) == quoted


@some
@given(
    st.lists(made_of(*SHELL, most=4), min_size=2, max_size=2), st.sampled_from([";", "&", "\n", "|", "$(", "`", ">"])
)
@example(["", ""], "&")
@example(["", ")"], "$(")
@example(["'\\'", " #'"], ";")
def test_no_shell_runs_what_a_pattern_did_not_cover(around, joint):
    if is_allowed(line := f"ok {around[0]}{joint}bad{around[1]}", "exec(ok *)"):
        for shell in ("/bin/bash", "/bin/sh"):
            assert "bad" not in commands_run_by(shell, line).splitlines()


@some
@given(made_of("a", "*", "?", "[", "]", "!", ";", " "), made_of("a", "b", "*", "]", most=2))
@example("a*", "b")
def test_the_pattern_for_one_command_covers_no_other(rest, more):
    pattern = approval.exact_pattern(Exec(f"ok {rest}"))
    assert is_allowed(f"ok {rest}", pattern)
    assert is_allowed(f"ok {rest}{more}", pattern) == (not more) or ";" in rest


@some
@given(
    st.sampled_from(["", '"', "'", '"a" ', "$", "\\", "# ", "`", '"$(ok ', "$(ok "]), made_of(*SHELL, "{{p}}", most=5)
)
@example('"', "$(bad)")
@example("", "; bad")
def test_a_param_in_a_command_is_refused_or_is_one_word(before, value):
    closing = {'"': '"', "'": "'", "`": "`", '"$(ok ': ')"', "$(ok ": ")"}.get(before, "")
    with contextlib.suppress(RoostError):
        line = fill("check", f"ok {before}{{{{p}}}}{closing}", {"p": value})
        output = commands_run_by("/bin/sh", line)
        assert before == "\\" or f"<{value}>" in output, line
