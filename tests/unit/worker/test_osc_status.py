"""The status that a program reports through its terminal."""

import base64

from hypothesis import example, given
from hypothesis import strategies as st

from roost.worker.terminal.emulator import Emulator
from roost.worker.terminal.osc import Status, parse_status
from strategies import CUTS, has_controls, made_of, some, split_at


@some
@given(
    st.sampled_from(["idle", "working", "done"]), st.text("aé☃;:=", max_size=8), st.sampled_from(["\a", "\x1b\\"]), CUTS
)
def test_a_status_reaches_us_through_the_terminal_in_any_split(state, message, terminator, cuts):
    encoded, heard = base64.b64encode(message.encode()).decode().rstrip("="), []
    emulator = Emulator(20, 2, on_osc=heard.append)
    for chunk in split_at(f"a\x1b]7501;app=x:state={state}:msg={encoded}{terminator}b".encode(), cuts):
        emulator.feed(chunk)
    assert list(map(parse_status, heard)) == [Status(state, None, message or None)]


@some
@given(
    st.sampled_from(["7501;", "7501;", "750;"]),
    st.lists(made_of("state=blocked", "state=idle", "kind=auth", "msg=", "G1sySg", "/w", "=", "é", most=3), max_size=4),
)
@example("7501;", ["state=idle", "kind=auth", "msg=G1sySg"])
def test_any_osc_command_is_ignored_or_gives_a_sound_status(number, fields):
    if status := parse_status(number + ":".join(fields)):
        assert number == "7501;"
        assert f"state={status.state}" in fields
        assert (status.reason is not None) == (status.state == "blocked")
        assert not has_controls(status.message or "")
