"""The dashboard in Chromium, used as a person would use it."""

import re
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import repos
import scenarios
from blueprint_files import write
from chromium import DESK, PHONE, chromium
from fake_cli import create
from harness import PATIENCE_S, until
from roost.core.spec import Spec, change
from roost.testing import HttpError, Reply, call
from transcriptions import Transcriptions, write_wav

expect.set_options(timeout=1000 * PATIENCE_S)

HOSTILE = (
    "<img src=x onerror=alert(1)><script>alert(2)</script> [click](javascript:alert(3)) [x](JaVa\tScript:alert(4)) "
    "![pixel](http://127.0.0.1:9/pixel.png) \x1b[31mred\x1b]0;title\x07 \u202egnp.exe"
)
SLOW_DOWN = """() => {
    const prompt = fetch;
    window.fetch = (...given) => prompt(...given).finally(() => new Promise((go) => setTimeout(go, 300)));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(roost, browser):
    """Opens a signed-in page. Any script error, breach of the policy, dialog or foreign request fails the test."""
    contexts, faults = [], []

    def visit(place="", size=DESK, link=None):
        link = link or roost.fleet.web(port=0)
        contexts.append(context := browser.new_context(**size))
        context.set_default_timeout(1000 * PATIENCE_S)
        context.on("request", lambda sent: urlsplit(sent.url).netloc in link or faults.append(sent.url))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: re.search("Security Policy|Trusted", line.text) and faults.append(line.text))
        page.goto(link)
        page.wait_for_selector(".shell, .gate")
        return go(page, place) if place else page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def go(page, place):
    page.evaluate("place => location.hash = place", f"#/{place}")
    return page


def button(within, name):
    """It is found only once it works: while an action is under way, the buttons beside it are dimmed."""
    ready = within.locator("button:not([aria-busy], [aria-busy] *)")
    return within.get_by_role("button", name=name, exact=True).and_(ready)


def card(page, name):
    return page.locator(".card", has=page.get_by_role("link", name=name, exact=True))


def test_an_agent_is_made_streams_and_is_steered_queued_and_cancelled(roost, visit):
    hold = threading.Event()
    first = Reply(
        "## Plan\n\n- **read** it\n\n```python\nimport os\n```\nThen", [call("list_dir", path=".")], hold=hold
    )
    roost.model.script = lambda request: first if request.prompt == "plan it" else f"Got {request.prompt[:20]}"
    (roost.work / "found.txt").touch()
    roost.fleet.up()
    roost.env["ROOST_MODEL"] = "openai:of-this-shell"
    page = visit()
    expect(page.get_by_text("No agents yet")).to_be_visible()

    page.keyboard.press("n")
    runtimes = page.get_by_label("Runtime").locator("option").all_text_contents()[1:]
    with pytest.raises(Exception, match="not one of") as refusal:
        change(Spec(), {"runtime": "?"})
    assert sorted(runtimes) == sorted(str(refusal.value).partition("one of ")[2].split(", "))
    for label, text in {"Task": "plan it", "Name": "a", "Directory": "/no/such/place", "Check": "true"}.items():
        page.get_by_label(label, exact=True).fill(text)
    button(page, "Start agent").click()
    expect(page.locator(".problem")).to_contain_text("/no/such/place")
    page.reload()
    expect(page.get_by_label("Task")).to_have_value("plan it")
    page.get_by_label("Directory", exact=True).fill(str(roost.work))
    started = threading.Event()
    roost.model.script, script = lambda request: started.wait(PATIENCE_S) and script(request), roost.model.script
    with page.expect_websocket(lambda socket: "/events" in socket.url) as opened:
        button(page, "Start agent").click()
    box = page.get_by_label("Message", exact=True)
    for text in ("later", "withdrawn"):
        box.fill(text)
        box.press("Enter")
        expect(page.locator(".queued")).to_contain_text(text)
        expect(box).to_have_value("")
    assert not opened.value.is_closed()
    started.set()
    expect(page.locator(".writing h3")).to_have_text("Plan")
    expect(page.locator(".writing .keyword")).to_have_text("import")
    assert (roost.fleet.agent("a").model, roost.fleet.agent("a").spec["check"]) == ("openai:of-this-shell", "true")

    button(page.locator(".queued > div", has_text="withdrawn"), "Withdraw").click()
    expect(page.locator(".queued > div")).to_have_count(1)
    page.locator("input[type=file]").set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"hi"})
    box.fill("sooner")
    button(page, "Steer").click()
    expect(box).to_have_value("")
    hold.set()
    expect(page.locator(".reply")).to_have_text([re.compile("^Plan"), re.compile("^Got sooner"), "Got later"])
    expect(page.locator(".said", has_text="Steered")).to_contain_text("notes.txt")
    expect(page.get_by_text("found.txt")).to_have_count(0)
    page.locator("summary", has_text="list_dir").click()
    expect(page.get_by_text("found.txt")).to_be_visible()

    roost.model.script = [call("exec", command="true")]
    box.fill("ask")
    box.press("Enter")
    expect(button(page, "Approve")).to_be_visible()
    button(page, "Cancel").click()
    expect(page.locator(".ending").last).to_contain_text("Cancelled")
    until(lambda: not roost.fleet.agent("a").unread, "what was shown to be marked read")


def test_a_strangers_blueprint_shows_what_it_asks_for_and_is_trusted(roost, visit):
    repos.init(write(roost.outside / "x", "acme/x:1", '[spec]\napproval = "auto"\n'))
    roost.fleet.add_blueprint(f"file://{roost.outside}/x")
    page = visit("new")
    page.get_by_label("Blueprint").select_option("acme/x:1")
    expect(page.get_by_text("It asks for approval: auto")).to_be_visible()
    button(page, "Trust it with that").click()
    expect(page.get_by_role("button", name="Trust it with that", exact=True)).to_have_count(0)
    assert roost.fleet.blueprint("acme/x").trusted


def test_requests_are_decided_in_the_inbox_and_a_preview_marks_nothing_read(roost, visit):
    command = "echo one > out\necho 'two  spaces' >> out"
    steps = {
        "runner": call("exec", command=command),
        "editor": call("write_file", path=str(roost.outside / "x.py"), content="new = 1\n"),
        "asker": call("ask_user", question="Which colour?"),
        "broken": HttpError(400, "the model will not"),
        "finished": "All **done**.",
    }
    roost.model.script = lambda request: f"Heard {request.results[0]}" if request.step else steps[request.prompt]
    for name in steps:
        roost.run(name=name, text=name, approval="ask")
    page = visit()
    expect(page).to_have_title("(5) Roost")
    expect(page.locator(".card .name")).to_have_text([*steps])
    assert card(page, "runner").locator("pre").text_content() == command
    expect(card(page, "editor").locator(".plus")).to_have_text("1+new = 1")
    expect(card(page, "broken")).to_contain_text(re.compile("Failed.*the model will not"))
    expect(card(page, "finished").locator(".preview strong")).to_have_text("done")
    assert roost.fleet.agent("finished").unread

    page.get_by_label("Your answer").fill("teal")  # it has to outlast all that happens around it
    page.keyboard.press("Escape")
    page.keyboard.type("kka")
    expect(page.locator(".request")).to_have_count(2)
    assert roost.wait("runner").status == "ok" and (roost.work / "out").read_text() == "one\ntwo  spaces\n"
    card(page, "editor").get_by_label("A reason for denying").fill("not there")
    button(card(page, "editor"), "Deny").click()
    button(card(page, "asker"), "Answer").click()
    expect(card(page, "asker")).to_contain_text("Heard teal")
    expect(card(page, "editor")).to_contain_text("They said: not there")
    assert not (roost.outside / "x.py").exists()

    button(card(page, "finished"), "Mark read").click()
    expect(page).to_have_title("(4) Roost")
    button(page, "Mark all read").click()
    expect(page).to_have_title("(1) Roost")
    expect(page.locator(".card .name")).to_have_text(["broken"])
    roost.fleet.remove("broken")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    expect(page).to_have_title("Roost")


def test_a_key_approves_only_what_it_was_meant_for_and_that_is_shown_whole(roost, visit):
    steps = {
        "d": call("exec", command="true\u00a0# ; false" + "\n" * 200),
        "e": call("write_file", path=str(roost.outside / "x"), content="line\n" * 2000 + "the end"),
    }
    roost.model.script = lambda request: (
        "Done." if request.step else steps.get(request.prompt, call("exec", command="true"))
    )

    def ask(names):
        return [roost.run(name=name, text=name, approval="ask").request for name in names]

    ask("ab")
    page = visit()
    expect(page.locator(".request")).to_have_count(2)
    page.clock.install()
    page.clock.pause_at(10**11)  # so that the moment in which cards settle does not pass
    page.evaluate(
        "fetch = (real => (...call) => (window.posts += call[1].method == 'POST', real(...call)))(fetch), posts = 0"
    )

    def draw_until(*names):
        until(lambda: page.clock.run_for(17) or page.locator(".request .name").all_text_contents() == [*names], names)

    def posts_after(keys):
        page.keyboard.type(keys)
        page.clock.run_for(400)  # in which another letter would make a word of it
        return page.evaluate("posts")

    assert posts_after("ja") == 1
    draw_until("b")
    assert posts_after("a") == 1  # b has moved up
    page.clock.run_for(600)
    assert posts_after("a") == 2
    draw_until()
    (typed_in,) = ask("c")
    draw_until("c")
    assert posts_after("ja") == 2  # c has come where b was

    ask("de")
    draw_until("c", "d", "e")
    page.keyboard.type("/no")
    roost.fleet.deny(typed_in)
    draw_until("d", "e")
    page.clock.run_for(600)
    assert posts_after(" thanks, ask again") == 2 and page.url.endswith("#/")
    expect(page.locator(".request:focus")).to_have_count(0)

    expect(card(page, "d")).to_contain_text(re.compile(r"trueU\+00A0# ; false.*201 lines in all", re.DOTALL))
    expect(card(page, "e")).to_contain_text("+the end")
    page.keyboard.press("Escape")
    assert posts_after("ja") == 2  # which goes to its end first
    assert posts_after("a") == 3


def test_a_sentence_that_misses_its_text_box_decides_nothing(roost, visit):
    (file := roost.outside / "config").write_text("port = 80\nadmin = 8010\n")
    steps = {
        "a": call("ask_user", question="Go on?"),
        "b": call("ask_user", question="Really?"),
        "c": call("edit_file", path=str(file), old_text="801", new_text="803", replace_all=True),
    }
    roost.model.script = lambda request: "Done." if request.step else steps[request.prompt]
    for name in steps:
        roost.run(name=name, text=name, approval="ask")
    page = visit()
    expect(card(page, "c").locator(".line code")).to_have_text(
        ["@@ -1,2 +1,2 @@", "port = 80", "admin = 8010", "admin = 8030"]
    )
    page.clock.install()
    posts = []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url.rpartition("/")[2]))

    def write(sentence):
        expect(page.locator(".settling")).to_have_count(0)
        page.keyboard.type(sentence, delay=30)
        page.clock.run_for(2000)

    button(card(page, "a"), "Answer").click()
    write("do the backup first")
    expect(card(page, "a").get_by_label("Your answer")).to_have_value("do the backup first")
    button(card(page, "a"), "Answer").click()
    expect(page.locator(".request")).to_have_count(2)
    write("d")  # the click has not chosen the next card
    write("do the backup first, jack\n")
    for name, sentence in ("b", "do it"), ("c", "a moment"), ("c", "add a test"), ("c", "data"):
        card(page, name).focus()
        write(sentence)
    button(card(page, "c"), "Approve").focus()
    write("hold on\n")
    assert posts == ["answer"] and len(roost.fleet.requests()) == 2

    card(page, "c").focus()
    write("a")
    expect(page.locator(".request")).to_have_count(1)
    assert roost.wait("c").status == "ok" and posts == ["answer", "approve"]


def test_markdown_is_as_models_mean_it_and_no_text_makes_a_page_too_large_to_lay_out(visit):
    page = visit()

    def drawn(text):
        module = page.locator("link[href$='/markdown.js']").get_attribute("href")
        draw = f"async text => (await import('{module}')).markdown(text).innerHTML"
        return re.sub(r'</?(p|div|table|thead|tbody|tr)\b[^>]*>| [a-z]+="[^"]*"', "", page.evaluate(draw, text))

    for literal in (
        "__init__.py, _one_two and _three",
        "2*3*4, 2**3 and 4**5",
        "*.py, src/**/*.js, a/**/b",
        "*" * 8 + "x",
    ):
        assert drawn(literal) == literal
    for text, html in {
        "**a *b***, *c **d** e*, _f_": "<strong>a <em>b</em></strong>, <em>c <strong>d</strong> e</em>, <em>f</em>",
        "(https://example.org/a_(b)).": "(<a>https://example.org/a_(b)</a>).",
        "1. a\n  - b\n    - c": "<ol><li>a<ul><li>b<ul><li>c</li></ul></li></ul></li></ol>",
        "- a\n\t- b": "<ul><li>a<ul><li>b</li></ul></li></ul>",
        "1. a\n   ```\n   b\n\n    c\n   ```": "<ol><li>a<pre>b\n\n c\n</pre></li></ol>",
        "|a|b|\n|-|-|\n|`c | d`|e<br>f|": "<th>a</th><th>b</th><td><code>c | d</code></td><td>e<br>f</td>",
        "a | b\n---": "a | b<hr>",
    }.items():
        assert drawn(text) == html
    for text, unit in {
        "- a\n" * 10_000: "a",
        "```\n" + "\u200b" * 10_000: "U+200B",
        "a word\n" * 20_000: "word",
    }.items():
        html = drawn(text)
        assert html.count(unit) >= 10_000 and 0 < html.count("<") < 1000


def test_only_a_reply_that_was_shown_is_marked_read(roost, visit):
    roost.run("line\n\n" * 100)
    page = visit("agents/a")
    until(lambda: not roost.fleet.agent("a").unread, "the first reply to be read")
    page.keyboard.press("Home")
    page.wait_for_function("() => document.querySelector('.scroller').scrollTop < -1000")
    roost.model.script = lambda _: "Second."
    roost.wait(roost.fleet.send("a", "again").id)
    expect(page.locator(".ending")).to_have_count(2)
    expect(page.get_by_role("link", name="Inbox")).to_have_text("Inbox1")
    assert roost.fleet.agent("a").unread
    page.keyboard.press("End")
    expect(page).to_have_title("Roost")

    # At work on a queue, it finishes one message after another with no change of state.
    gates = {text: threading.Event() for text in ("one", "two", "three")}
    roost.model.script = lambda request: Reply(f"Did {request.prompt}.", hold=gates[request.prompt])
    page.keyboard.press("1")
    sent = [roost.fleet.send("a", text) for text in gates]
    gates["one"].set()
    expect(page.locator(".preview")).to_have_text("Did one.")
    gates["two"].set()
    roost.wait(sent[1].id)
    button(page, "Mark read").click()
    expect(page.locator(".preview")).to_have_text("Did two.")
    button(page, "Mark read").click()
    expect(page).to_have_title("Roost")
    gates["three"].set()

    expect(page.locator(".preview")).to_have_text("Did three.")
    roost.kill_supervisor()
    expect(page.locator(".outage")).to_contain_text("Disconnected")
    expect(page.locator(".preview")).to_have_text("Did three.")


def test_a_terminal_is_shown_in_colour_and_takes_keys(roost, visit):
    (roost.outside / "echo.py").write_text(
        "print('\\x1b[38;2;1;2;3mpainted\\x1b[0m <b>bold?</b> \\x1b]8;;javascript:alert(1)\\x07link\\x1b]8;;\\x07')\n"
        "while True:\n"
        "    try: print('got', ascii(input()))\n"
        "    except KeyboardInterrupt: print('interrupted')\n"
    )
    create(roost, f"{sys.executable} {roost.outside}/echo.py")
    page = visit("agents/a")
    screen = page.locator(".screen")
    expect(screen.get_by_text("painted")).to_have_css("color", "rgb(1, 2, 3)")
    expect(screen).to_contain_text("<b>bold?</b> link")
    assert screen.locator("a, b").count() == 0
    screen.click()
    page.keyboard.type("n1 éx")  # the first two are shortcuts elsewhere
    for key in ("Backspace", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(screen).to_contain_text(r"got 'n1 \xe9\x1b[A'")
    page.keyboard.press("Control+c")
    expect(screen).to_contain_text("interrupted")

    roost.fleet.restart()
    roost.fleet.keys("a", "after", "enter")
    expect(screen).to_contain_text("got 'after'")
    button(page, "Stop").click()
    button(page, "Start it").click()
    expect(screen).to_contain_text("painted")
    expect(screen).not_to_contain_text("after")


def test_work_is_reviewed_and_merged_and_a_conflict_is_told(roost, visit):
    repos.init(roost.work, **{"app.py": "one = 1\ntwo = 2\n"})
    roost.model.script = repos.obedient
    roost.run(text="""$ sed -i s/2/22/ app.py; echo x > 'é "q".txt'""", worktree=True, check="echo all good")
    roost.run(text="$ sed -i s/2/3/ app.py", name="rival", worktree=True)
    page = visit()
    card(page, "a").get_by_role("link", name="Review").click()
    expect(page.locator(".file .path")).to_have_text(["app.py", 'é "q".txt'])
    expect(page.locator(".line.minus")).to_have_text("2-two = 2")
    expect(page.locator(".line.plus")).to_have_text(["2+two = 22", "1+x"])
    page.get_by_text("Check passed").click()
    expect(page.locator(".call-body")).to_contain_text("all good")
    (Path(roost.fleet.agent("a").dir) / "unseen").write_text("x\n")
    button(page, "Merge").click()
    expect(page.locator(".problem:not(:empty)")).to_contain_text("its files have changed")
    expect(page.locator(".file .path")).to_contain_text(["unseen"])
    assert not (roost.work / "unseen").exists()
    button(page, "Merge").click()
    expect(page.locator(".verdict")).to_contain_text("Merged into main as")
    assert (roost.work / "app.py").read_text() == "one = 1\ntwo = 22\n"
    roost.fleet.send("a", "$ touch later")
    expect(page.locator(".file .path")).to_have_text(["later"])
    expect(page.locator(".verdict")).to_have_count(0)

    go(page, "agents/rival/changes")
    expect(page.get_by_text("It has no check")).to_be_visible()
    button(page, "Merge").click()
    expect(page.locator(".verdict")).to_contain_text(re.compile("Not merged: it conflicts.*app.py"))


def test_an_open_page_goes_through_a_crash_with_no_gap_and_keeps_the_draft(roost, visit):
    roost.model.script = lambda request: f"Reply to {request.prompt}"
    roost.run(text="1")
    roost.fleet.create("doomed")
    link = roost.fleet.web(port=0)
    page = visit("agents/a", link=link)
    expect(page.locator(".reply")).to_have_text(["Reply to 1"])
    expect(visit(link=link).get_by_text("has been used")).to_be_visible()

    roost.kill_supervisor()
    expect(page.locator(".outage")).to_contain_text("Disconnected")
    expect(page).to_have_title("Roost (disconnected)")
    box = page.get_by_label("Message", exact=True)
    box.fill("4")
    box.press("Enter")
    expect(page.locator(".composer .problem")).to_contain_text("did not answer")
    expect(box).to_have_value("4")

    page.context.set_offline(True)  # so that these happen while it is away
    for text in "23":
        roost.wait(roost.fleet.send("a", text).id)
    roost.fleet.remove("doomed")
    page.context.set_offline(False)
    expect(page.locator(".outage")).to_be_empty()
    expect(page.get_by_role("link", name="Fleet")).to_have_text("Fleet1")

    page.route("**/messages", lambda route: (route.fetch(), route.abort()), times=1)  # it arrives; its answer is lost
    box.press("Enter")
    expect(page.locator(".reply")).to_have_count(4)
    expect(page.locator(".composer .problem")).to_contain_text("did not answer")
    box.press("Enter")
    expect(box).to_have_value("")
    assert len(roost.events("message.queued")) == 4
    expect(page.locator(".reply")).to_have_text([f"Reply to {number}" for number in "1234"])

    roost.fleet.close_web()
    roost.fleet.web(port=urlsplit(link).port)
    expect(page.get_by_text("Sign in to Roost")).to_be_visible()


def test_hostile_text_stays_text_and_every_page_fits_a_phone(roost, visit):
    repos.init(roost.work, readme="text")
    long = "w" * 300
    steps = [
        call("plan", steps=[{"text": HOSTILE[:200], "status": "doing"}, {"text": long[:200]}]),
        call("write_file", path="<img src=x>.html", content=HOSTILE + long),
        Reply(
            f"{HOSTILE}\n\n|{long}|\n|-|\n\n{'> ' * 5000}\n\n{'*a [' * 5000}", [call("exec", command=HOSTILE + long)]
        ),
    ]
    roost.run(
        *steps, name="a" * 63, text=HOSTILE, group="<b>group</b>", description=HOSTILE, worktree=True, approval="ask"
    )
    roost.run(f"{HOSTILE} {long} [fine](https://example.org/)", name="b", data_dir=roost.outside)
    (roost.outside / "MEMORY.md").write_text(HOSTILE)
    roost.fleet.schedule("b", HOSTILE, every="1d")
    scenarios.fail_then_succeed(roost, HOSTILE + long, "c")
    scenarios.hold_up(roost, HttpError(402, HOSTILE + long), "d")
    page, agent = visit(size=PHONE), f"agents/{'a' * 63}"
    places = {
        "": "fine",
        "fleet": "<b>group</b>",
        "activity": "Needs a person",
        agent: "Image: pixel",
        f"{agent}/changes": "<script>alert(2)</script>",
        f"{agent}/details": "integration:roost",
        "agents/b/memory": "<script>alert(2)</script>",
        "agents/b/schedules": "<script>alert(2)</script>",
        "agents/c": "Did the second.",
        "agents/d": "Had to wait on more credit",
        "agents/<b>nobody": "There is no agent",
        "new": "Start agent",
    }
    for place, text in places.items():
        expect(go(page, place).locator("main")).to_contain_text(text)
        assert page.locator("main :is(img, script, b, iframe)").count() == 0
        links = page.locator("main a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
        assert all(link.startswith(("#/", "http://", "https://")) for link in links), links
        assert not re.search("[\x1b\u202e]", page.locator("main").text_content())
        boxes = page.locator("html, main, .scroller, .scroller-plain")
        assert not any(boxes.evaluate_all("boxes => boxes.map(box => box.scrollWidth - box.clientWidth)")), place
    expect(go(page, "").locator(".request .unseen")).to_have_text(["U+001B", "U+001B", "U+0007", "U+202E"])


def test_the_fleet_is_filtered_and_its_costs_history_and_schedules_are_shown(roost, visit):
    roost.configure('[prices."openai:scripted"]\ninput = 10000\noutput = 0\n')
    steps = {"lead": call("spawn", task="help"), "ask": call("exec", command="true")}
    roost.model.script = lambda request: "Done." if request.step else steps.get(request.prompt, "Done.")
    roost.run(name="asker", text="ask", group="two", approval="ask")
    roost.run(name="lead", text="lead", group="one")
    for number in range(60):
        roost.fleet.send("talker", f"note {number}", create={"memory_window": 1000})
    roost.wait("talker")
    child = next(agent.name for agent in roost.fleet.agents() if agent.parent)
    page = visit()
    page.keyboard.press("2")
    names = page.locator(".row .name")
    expect(names).to_have_text(["asker", "talker", "lead", child])
    page.get_by_label("Group").select_option("one")
    expect(names).to_have_text(["lead", child])
    page.get_by_label("Filter agents").fill(child)
    page.reload()
    expect(page.locator(".row.context .name")).to_have_text("lead")
    go(page, "fleet?state=needs-you")
    expect(page.locator("a.row")).to_have_text(re.compile(r"asker.*Needs approval.*true.*\$1.00"))

    total = sum(agent.cost_usd for agent in roost.fleet.agents())
    roost.cli("set", "lead", "--model", "openai:unpriced")
    roost.wait(roost.fleet.send("lead", "more").id)
    go(page, "activity")
    expect(page.locator(".ranking a")).to_contain_text(["lead"])
    expect(page.locator(".figure")).to_have_text(f"${total:.2f}")
    expect(page.locator(".track .span-person")).to_have_count(1)

    go(page, "agents/talker")
    expect(page.locator(".bubble").last).to_have_text("note 59")
    assert page.locator(".bubble").count() < 60
    until(
        lambda: (
            page.locator(".scroller").evaluate("box => box.scrollTo(0, -1e9)") or page.locator(".bubble").count() == 60
        )
    )
    expect(page.locator(".bubble")).to_have_text([f"note {number}" for number in range(60)])

    page.get_by_role("link", name="Schedules").click()
    page.get_by_label("The message to send").fill("tick")
    page.get_by_label("An interval").fill("0 9 * * 1")
    page.get_by_label("Quiet").check()
    button(page, "Add").click()
    button(page, "Pause").click()
    expect(page.locator(".schedule")).to_contain_text("quiet · paused")
    button(page, "Remove").click()
    button(page.get_by_role("dialog"), "Remove").click()
    expect(names).to_have_count(3)
    assert [trashed.name for trashed in roost.fleet.trash()] == ["talker"]


def test_a_failure_stays_on_every_page_until_it_is_retried(roost, visit):
    scenarios.fail_then_succeed(roost)
    roost.fleet.send("next", "go", create={}, after=["a"])
    page = visit("agents/a")
    expect(page.locator(".reply")).to_have_text("Did the second.")
    expect(page.locator(".troubles")).to_contain_text(re.compile("Failed.*the model will not"))
    expect(button(page, "Retry")).to_be_visible()
    until(lambda: not roost.fleet.agent("a").unread, "it to be read")
    go(page, "fleet?state=failed")
    expect(page.locator("a.row")).to_have_text([re.compile("next.*Cancelled.*after a"), re.compile("Failed.*will not")])
    go(page, "")
    expect(page).to_have_title("(2) Roost")
    expect(card(page, "a")).to_contain_text(re.compile("Failed.*the model will not"))

    roost.fleet.stop("a")
    expect(go(page, "fleet").locator("a.row", has_text="Stopped")).to_contain_text(re.compile("Failed.*will not"))
    roost.model.script = ["Mended."]
    card(go(page, ""), "a").press("r")
    expect(page.locator(".result .preview")).to_have_text(["Mended.", "Mended."])
    expect(page.locator(".card.failed")).to_have_count(0)
    expect(go(page, "agents/a").locator(".thread")).to_contain_text(re.compile("Retried.*first.*Mended."))
    expect(page.locator(".troubles")).to_be_hidden()
    expect(page.get_by_role("button", name="Retry", exact=True)).to_have_count(0)


def test_a_plan_is_followed_live_and_a_transcript_is_shown(roost, visit):
    def plan(*statuses):
        texts = ["Read it", HOSTILE[:200], "w" * 200]
        roost.model.script = [
            call("plan", steps=[{"text": t, "status": s} for t, s in zip(texts, statuses, strict=True)]),
            "Done.",
        ]
        roost.wait(roost.fleet.send("a", "go on").id)

    with Transcriptions() as server:
        roost.configure(server.config())
        server.text = "<b>Spoken</b>"
        roost.run("Done.", attach=[write_wav(roost.outside / "memo.wav")])
    page = visit("agents/a", PHONE)
    expect(page.locator(".said", has_text="Transcribed").locator(".bubble")).to_have_text("<b>Spoken</b>")
    expect(page.locator(".plan")).to_be_hidden()
    plan("doing", "pending", "pending")
    expect(page.locator(".plan summary")).to_have_text("Plan0 of 3Read it")
    page.locator(".plan summary").press("Enter")
    plan("done", "doing", "pending")
    steps = page.get_by_role("list", name="Steps of the plan")
    expect(steps.locator("[aria-current]")).to_contain_text("<script>alert(2)</script>")
    assert [mark.get_attribute("aria-label") for mark in steps.get_by_role("img").all()] == [
        "Done",
        "Under way",
        "To do",
    ]
    assert not any(
        page.locator("html, main, .plan ol").evaluate_all("all => all.map(b => b.scrollWidth - b.clientWidth)")
    )
    expect(go(page, "fleet").locator(".rows .now")).to_contain_text("1 of 3 <img src=x")
    plan("done", "done", "done")
    expect(page.locator(".rows .now")).to_have_text("")


def test_a_rewind_is_shown_in_the_conversation(roost, visit):
    roost.run("Done.")
    page = visit("agents/a")
    roost.fleet.rewind("a", only="conversation")
    expect(page.get_by_text("Rewound: undid the conversation of turn 1.")).to_be_visible()


def test_a_wait_shows_its_cause_and_next_try_and_what_needs_a_person_is_in_the_inbox(roost, visit):
    waiting = scenarios.hold_up(roost, scenarios.OVERLOADED, "busy")
    scenarios.hold_up(roost, scenarios.NO_CREDIT, "broke")
    page = visit()
    expect(page).to_have_title("(1) Roost")
    expect(card(page, "broke")).to_contain_text(re.compile("Needs credit.*top it up.*next try"))
    expect(card(page, "broke").get_by_role("button")).to_have_text(["Retry now"])
    minute = page.evaluate("time => String(new Date(time * 1000).getMinutes()).padStart(2, 0)", waiting.next_try)
    go(page, "fleet?state=waiting")
    expect(page.locator("a.row")).to_contain_text(re.compile(f"busy.*Waiting.*Overload; next try .*:{minute}"))
    go(page, "agents/busy")
    expect(page.locator(".troubles")).to_contain_text(re.compile("Waiting on an overload.*too busy.*next try"))
    expect(page.locator(".log .notice")).to_have_text([re.compile("Had to wait on an overload")])

    roost.model.script = ["Back."]
    button(page, "Retry now").click()
    expect(page.locator(".reply")).to_have_text("Back.")
    button(card(go(page, ""), "broke"), "Retry now").click()
    expect(card(page, "broke").locator(".preview")).to_have_text("Back.")


def test_failed_work_is_merged_only_when_that_is_asked_for(roost, visit):
    repos.init(roost.work, readme="text")
    roost.run(call("write_file", path="half", content="done\n"), HttpError(400, "the model will not"), worktree=True)
    page = visit("agents/a/changes")
    page.evaluate(SLOW_DOWN)  # a button must work from the moment that it shows
    button(page, "Merge").click()
    expect(page.locator(".verdict")).to_contain_text(re.compile("Not merged: its work did not end ok.*will not"))
    assert not (roost.work / "half").exists()
    button(page, "Merge anyway").click()
    expect(page.locator(".verdict")).to_contain_text(re.compile("Merged into main.*the outcome of a is failed"))
    assert (roost.work / "half").read_text() == "done\n"


def test_every_total_is_the_ledgers_whoever_has_left_and_an_estimate_is_marked(roost, visit):
    scenarios.spend_and_scatter(roost)
    page = visit()
    expect(page.locator(".tile").last).to_contain_text("$6.00")
    for group, total in {"": "$6.00", "one": "$5.00", "two": "$1.00"}.items():
        expect(go(page, f"fleet?group={group}").locator(".page-title")).to_contain_text(f"has spent {total}")
        expect(go(page, f"activity?group={group}").locator(".figure")).to_have_text(total)
        expect(page.locator(".card header").first).to_contain_text(f"{total} in all")
    by_agent, by_group = (go(page, "activity").locator(".ranking").nth(place) for place in (0, 1))
    expect(by_group).to_have_text("one$5.00two$1.00")
    assert sum(map(float, re.findall(r"\$(\d+\.\d\d)", by_agent.text_content()))) == 6
    assert sorted(by_agent.locator("a").all_text_contents()) == ["kept", "moved"]

    cut = scenarios.cut_a_call(roost, "cut")
    total = f"~${6 + cut.cost_usd:.2f}"
    expect(go(page, "").locator(".tile").last).to_contain_text(total)
    expect(go(page, "fleet").locator("a.row", has_text="cut").locator(".cost")).to_have_text(f"~${cut.cost_usd:.2f}")
    expect(go(page, "agents/cut").locator(".log").first).to_contain_text(f"an estimated ${cut.estimated_usd:.2f}")
    for agent in roost.fleet.agents():
        roost.fleet.purge(roost.fleet.remove(agent.name).id)
    expect(go(page, "fleet").locator(".page-title")).to_contain_text(f"0 agents · the fleet has spent {total}")
    expect(go(page, "activity").locator(".figure")).to_have_text(total)
    expect(page.get_by_label("Group").locator("option")).to_have_text(["All groups", "one", "two"])


def test_a_subscriptions_cost_is_marked_on_every_page(roost, visit):
    scenarios.subscribe(roost)
    roost.run(text="say Hello", kind="acp", program="codex")
    page = visit()
    expect(page.locator(".tile").last).to_contain_text("$0.25 on subscriptions, not billed")
    expect(go(page, "fleet").locator("a.row .cost")).to_have_text("$0.25notional")
    expect(go(page, "activity").locator(".figure")).to_have_text("$0.25 notional")
    expect(page.get_by_text("It is not a bill, but caps count it.")).to_be_visible()
    expect(go(page, "agents/a").get_by_text("$0.25 notional")).to_be_visible()
