"""How a model's Markdown becomes posts."""

import re
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chat_services import Shown, Telegram
from roost.channels.protocol import POST_UNITS, Block, Post, Run, utf16_units
from roost.channels.telegram_text import content_of
from roost.core import limits
from roost.supervisor.features.outbound import formatting


def one(source, **words):
    (post,) = formatting.rendered(source, **words)
    return post


def runs_of(*posts):
    return [run for post in posts for block in post.blocks for run in block.runs]


def seen(post):
    return "\n".join("".join(run.text for run in block.runs) for block in post.blocks) or post.text


@pytest.mark.parametrize(
    "source",
    [
        "a*b*c and 2**3**4 and 5 * 3 * 2",
        "snake_case_name, __init__.py, __main__ and _private_.py",
        "src/*.py, lib/*.js and src/**/a or lib/**/b",
        "COUNT(*) and SUM(*)",
        "<b>raw</b> <script>alert(1)</script> <!-- note --> &amp; &#x202e;",
        r"C:\Users\*.txt \\server\share \*a\* ¯\_(ツ)_/¯",
        "one\ntwo\n   indented\n\nthree",
        "3. three\n7. seven\n7) again",
        "1.\n2. b",
        "- old\n+ new",
        "* * * * *",
        "* * * * * backup",
        ">= 3\n>>> print(1)",
        "[1]: some/where\n\nsee [1]",
        "title\n===",
        "[x](javascript:alert(1)) [y](file:///etc/passwd) [z](tg://user?id=1) handlers[name](event)",
        "#",
        "```",
    ],
)
def test_what_is_not_clearly_markup_stays_as_written(source):
    post = one(source)
    assert (re.sub(" +\n", "\n", post.text), post.blocks) == (source, ())


def test_each_kind_of_markup():
    source = "# Plan\n**b** *i* ~~s~~ `c` ***bi*** 这是**重点**啊\n\n- x\n  - y\n\n> q\n> > r\n\n```py\n  a *b*\n```"
    post = one(source)
    assert post.text == "Plan\nb i ~~s~~ c bi 这是重点啊\n\n• x\n  • y\n\n> q\n> > r\n\n  a *b*"
    assert [(run.text, *run.styles) for run in runs_of(post) if run.styles] == [
        *(("Plan", "bold"), ("b", "bold"), ("i", "italic"), ("s", "strike"), ("c", "code")),
        *(("bi", "bold", "italic"), ("重点", "bold")),
    ]
    assert post.blocks[1:] == (Block("quote", (Run("q\n> r"),)), Block("code", (Run("  a *b*"),), "py"))


@pytest.mark.parametrize(
    ("source", "bold"),
    [
        ("**注意：**这是**「重点」**啊", ["注意：", "「重点」"]),  # noqa: RUF001
        ("これは**“大事”**です、**50%**も", ["“大事”", "50%"]),
        ("**사과(apple)**는", ["사과(apple)"]),
        ("请用**Python**3遍", []),
        ("甲 ** 乙 ** 丙", []),
    ],
)
def test_bold_in_text_that_has_no_spaces(source, bold):
    post = one(source)
    assert [run.text for run in runs_of(post) if run.styles] == bold
    assert post.text == (source.replace("**", "") if bold else source)


def test_a_table_has_a_fixed_width_and_keeps_every_cell():
    (block,) = one("| Name | n |\n|---|--:|\n| **日本** | 1 |\n| x | 200 |").blocks
    assert block == Block("code", (Run("Name |   n\n---- | ---\n日本 |   1\nx    | 200"),))
    for source in ("| a |\n|---|\n| 1 | ✅ |", "> " * 30 + "deep"):
        assert one(source).blocks == (Block("code", (Run(source),)),)


@pytest.mark.parametrize(
    ("source", "shown", "links"),
    [
        ("[the docs](https://a.example/x)", "the docs (a.example)", {"the docs": "https://a.example/x"}),
        ('![cat](https://a.example/c "Tom")', 'cat (a.example) "Tom"', {"cat": "https://a.example/c"}),
        ("[bank.example](https://b.example/)", "bank.example (https://b.example/)", None),
        ("[bank](https://bank.example@b.example)", "bank (https://bank.example@b.example (b.example))", None),
        ("https://bank.example@b.example/", "https://bank.example@b.example/ (b.example)", None),
        ("[x](https://пример.рф)", "x (xn--e1afmkfd.xn--p1ai)", {"x": "https://xn--e1afmkfd.xn--p1ai"}),
        ("[app](http://localhost:3000)", "app (http://localhost:3000)", None),
        ("[write](mailto:a@b.example)", "write (a@b.example)", {"a@b.example": "mailto:a@b.example"}),
        ("(see https://a.example/x_(y)).", "(see https://a.example/x_(y)).", None),
        ("[https://a.example](https://a.example)", "https://a.example", None),
    ],
)
def test_a_link_shows_where_it_leads(source, shown, links):
    post = one(source)
    found = {run.text: run.url for run in runs_of(post) if run.url}
    assert seen(post) == shown and found
    assert found == (links or {url: url for url in found})
    assert all(url.removeprefix("mailto:") in post.text or "xn--" in url for url in found.values())


def test_roosts_own_words_are_not_markdown():
    post = one("```\nopen", before="a_b_: ", after="[ended failed: *x* `y`]")
    assert [(block.kind, *block.runs) for block in post.blocks] == [
        ("text", Run("a_b_:")),
        ("code", Run("open")),
        ("text", Run("[ended failed: *x* `y`]")),
    ]
    assert one("**hi**", before="*kid*: ").text == "*kid*: hi"
    assert formatting.rendered("") == []


def test_formatting_goes_on_in_the_next_post():
    code = [f"    line({number}, '😀')" for number in range(400)]
    posts = formatting.rendered("```py\n" + "\n".join(code) + "\n```\n**" + "word " * 1000 + "end**")
    blocks = [block for post in posts for block in post.blocks]
    pieces = [block.runs[0].text for block in blocks if block.language == "py"]
    assert len(pieces) > 2 and "\n".join(pieces).split("\n") == code
    assert "".join(run.text for run in runs_of(*posts) if run.styles == ("bold",)) == "word " * 1000 + "end"
    assert all(utf16_units(post.text) <= POST_UNITS for post in posts)

    posts = formatting.rendered(" ".join(f"[a **b**](https://a.example/{number})" for number in range(150)))
    assert len(posts) > 1 and sum(seen(post).count("a b (a.example)") for post in posts) == 150


def test_rows_of_the_released_version_are_read():
    body = '{"text":"a","exact":"b","footer":"c","request":"r1","buttons":["deny"]}'
    assert formatting.decoded(body) == Post("a", "b", "c", "r1", ("deny",))


@pytest.mark.limit("CHAT_MARKDOWN_MS")
@pytest.mark.parametrize(
    "source",
    ["[" * 49_000, "![a" * 16_000, "*a* " * 12_000, "|a" * 200 + "\n" + "|-" * 200 + "\n" + "|b\n" * 10_000],
    ids=["brackets", "images", "emphasis", "table"],
)
def test_markdown_that_is_slow_to_read_is_posted_as_written(source):
    began = time.thread_time()
    posts = formatting.rendered(source)
    assert time.thread_time() - began < 3 * limits.CHAT_MARKDOWN_MS / 1000
    assert posts == formatting.plain(source)


PIECES = [
    *("*", "**", "_", "__", "~~", "`", "```", "\n", "\n\n", " ", "    ", "> ", "- ", "1. ", "# ", "|", "\n|-|-|\n"),
    *("[", "![", "]", "](https://a.example/x)", '](http://h "Z")', "](mailto:q@r.example)", "https://b.example/"),
    *("<i>", "\\", "&lt;", "A", "B C", "😀", "é", " @all ", " /stop ", "\r", "\x00"),
]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_word_vanishes_and_telegram_takes_every_post(source):
    posts, shown = formatting.rendered(source), []
    for post in posts:
        Telegram._render(None, on_screen := Shown(1, "1", None, 0), **content_of(post))
        assert not [ping for ping in on_screen.pings if ping.startswith("@all")]
        assert all(run.text for run in runs_of(post))
        shown.append(on_screen.text)
    languages = "".join(block.language for post in posts for block in post.blocks)
    for text in ("".join(shown), "".join(post.text for post in posts)):
        assert Counter(re.findall("[ABCZ😀]", source)) <= Counter(text + languages)
