"""How `roost top` lays out a transcript."""

from roost.cli.top import lines
from roost.cli.top.conversation import ConversationView
from roost.core.views import Event


def test_code_stays_code_when_its_beginning_is_cut_off(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINES", 4)
    reply = "```\n" + "__init__(*a*)\n" * 9 + "```\n*Done*"
    shown = [line.text.strip() for line in lines.markdown(reply, 40)]
    assert shown == ["", "__init__(*a*)", "__init__(*a*)", "", "Done"]


def test_a_rewind_is_shown_unless_it_has_failed():
    view = ConversationView()
    for summary in ("undid turn 2", ""):
        view.add_event(Event(seq=1, agent="a", time=0, type="rewind.ended", data={"summary": summary}))
    shown = [line.text.strip() for passage in view.passages() for line in passage.lines(40)]
    assert shown == ["", "rewound: undid turn 2"]
