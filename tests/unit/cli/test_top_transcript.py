"""How `roost top` shortens a transcript."""

from roost.cli.top import lines


def test_code_stays_code_when_its_beginning_is_cut_off(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINES", 4)
    reply = "```\n" + "__init__(*a*)\n" * 9 + "```\n*Done*"
    shown = [line.text.strip() for line in lines.markdown(reply, 40)]
    assert shown == ["", "__init__(*a*)", "__init__(*a*)", "", "Done"]
