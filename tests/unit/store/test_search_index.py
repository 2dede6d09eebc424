"""What the index finds for a text, and what an erasure leaves in its file."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.core.events import ToolFinished
from roost.store.search import words
from roost.store.search.index import IN_MEMORY, Document, Index, IndexQuery, LastIndexed
from roost.store.search.words import Terms
from roost.supervisor.features.search.contents import said_in

MARK = LastIndexed(1, 1.0, "")


def found(index, text, agent_id=None):
    return list(index.find(IndexQuery(terms, (), agent_id, False))) if (terms := Terms(text)) else []


def finds(text, document):
    with closing(Index(IN_MEMORY)) as index:
        index.add([Document(1, "a", document, "", ())], MARK)
        return found(index, text) == [1]


@pytest.mark.parametrize(
    ("text", "has_it", "lacks_it"),
    [
        ("LOGIN test", "Test the login.", "Test the logout."),
        ("auth", "Authentication failed", "the coauthor"),
        ("go", "go on", "good"),
        ('"auth"', "auth failed", "authentication failed"),
        ('"login test"', "the login\ntest", "test the login"),
        ("foo_bar.py", "see src/foo_bar.py:12", "bar.py and foo"),
        ("cafe strasse", "Café in der Straße", "cafe"),
        ("ПРИВЕТ", "привет, мир", "мир"),
        ("abc", "\uff21\uff22\uff23", "ab"),
        ("猫", "我的猫很好", "我的狗很好"),
        ("京都", "明日は京都へ", "東京、都市"),
        ("修复login", "请修复login页面", "login修复"),
        ("login", "请修复login页面", "请修复页面"),
        ("数据\u3000错误", "错误的数据库", "数据库"),
        ("バグ", "このﾊﾞｸﾞを直す", "このハクを直す"),
        ("오류", "오류를 고쳐", "오늘"),
        ("ภาษา", "ฉันพูดภาษาไทย", "ฉันพูดไทย"),
        ("हिन्दी", "मैं हिन्दी बोलता", "हिन बोलता"),
        ("🚀", "shipped🚀🎉", "shipped🎉"),
        ("👍", "fine 👍🏽", "fine"),
        ("a OR b", "a or b", "a b"),
        ("NOT NEAR(x y)", "not near(x y)", "x y"),
        ('text:x* -y ^z "', "text:x* y z", "x y z"),
        ('say"it', 'say "it"', "it say"),
        ("nul\0byte", "a nul\0byte", "nul"),
        ("x\ue000", "x\ue000", "x"),
        ("&&", "make && make test", "make & wait"),
        ("→", "a→b", "a b"),
        ('"', 'a "b"', "a b"),
    ],
)
def test_a_text_finds_what_has_it(text, has_it, lacks_it):
    assert finds(text, has_it)
    assert not finds(text, lacks_it)


@given(st.text(), st.text(), st.text())
def test_any_text_is_a_query_that_finds_itself(before, text, after):
    assert finds(text, document := f"{before} {text} {after}") == bool(Terms(text))
    assert Terms(text).excerpt(document).splitlines()[1:] == []


@pytest.mark.parametrize("filler", ["plain words ", "Straße ﬁne é ", "没有空格的文字"])
def test_an_excerpt_is_one_printable_line_around_the_first_term(filler):
    excerpt = Terms("needle_x").excerpt(f"{filler * 500}\n\x1b[2J NEEDLE_x here\n{filler * 500}")
    assert "\\x1b[2J NEEDLE_x here " in excerpt and excerpt[0] == excerpt[-1] == "…" and len(excerpt) <= 200


def test_an_excerpt_folds_a_long_text_about_once(monkeypatch):
    lengths, fold = [], words._folded
    monkeypatch.setattr(words, "_folded", lambda text: lengths.append(len(text)) or fold(text))
    text = "é… " * 100_000 + "needle"
    assert Terms("needle").excerpt(text).endswith("é… needle") and sum(lengths) < 2 * len(text)


@pytest.mark.parametrize(("output", "is_found"), [("cat data", True), ("payroll", False), ("cat data\npayroll", False)])
def test_the_end_of_a_call_is_a_command_only_if_it_has_no_output(output, is_found):
    assert bool(said_in(ToolFinished("c_1", "exec", 'exec("cat data")', True, output))) == is_found


def test_an_erasure_leaves_no_word_of_the_agent_in_any_part_and_keeps_the_others(tmp_path):
    path, seqs = tmp_path / "index", range(1, 100_000, 25)
    with closing(Index(str(path))) as index:
        for first in range(0, len(seqs), 200):  # in many commits, so that FTS5 merges and moves what it has
            texts = ((seq, "gone" if seq % 2 else "kept") for seq in seqs[first : first + 200])
            index.add([Document(seq, who, f"both {seq}{who}word", "", ()) for seq, who in texts], MARK)
        assert found(index, "both") == list(reversed(seqs)) and b"goneword" in path.read_bytes()
        assert found(index, "both", "gone") == [seq for seq in reversed(seqs) if seq % 2]
        index.erase("gone", MARK)
        assert found(index, "both") == (kept := [seq for seq in reversed(seqs) if not seq % 2])
        index.scrub()
        assert found(index, "both") == kept
        scrubbed = path.read_bytes()
        index.scrub()
        assert path.read_bytes() == scrubbed
    assert b"goneword" not in path.read_bytes() and list(tmp_path.iterdir()) == [path]
