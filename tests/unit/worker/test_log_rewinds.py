"""A CLI's log from which rows are taken out again."""

import json

import pytest

from roost.worker.terminal.logs import Log
from roost.worker.terminal.turn_signals import TurnSignals


def rows(*said):
    return "".join(f"{json.dumps({'type': f'{who}.message', 'data': {'content': text}})}\n" for who, text in said)


@pytest.mark.parametrize("length", [1, 100, 10_000])
def test_what_is_written_in_place_of_a_cancelled_turn_is_read(tmp_path, length):
    first = rows(("user", "one"), ("assistant", "One."))
    (file := tmp_path / "events.jsonl").write_text(first + rows(("user", "x" * length)))
    log = Log("copilot", str(file), skip_old=False)
    assert log.read(TurnSignals())
    file.write_text(first + rows(("user", "two"), ("assistant", "Two.")))
    assert log.read(signals := TurnSignals()) and signals.reply == "Two."
    assert not log.read(signals)
