"""roost top, driven by Textual's pilot against a real supervisor, and once on a real terminal."""

import asyncio
import functools
import os
import threading
import time
from contextlib import asynccontextmanager
from unittest.mock import patch

from textual import events

import repos
import scenarios
from fake_cli import create, shows
from harness import PATIENCE_S, until
from pseudo_terminal import Display
from remote_api import afar, listen
from roost.cli.top.app import Top
from roost.cli.top.card import READING_S, Card
from roost.cli.top.prose import NEXT_LETTER_S
from roost.testing import HttpError, Reply, call

NASTY = "[bold red]x[/] [@click=app.quit]y[/] [/nothing] \x1b]0;owned\x07\x1b[2J"
SPELLED = r"[bold red]x[/] [@click=app.quit]y[/] [/nothing] \x1b]0;owned\x07\x1b[2J"


class Person:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def shown(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def listed(self):
        return [agent.name for agent in self.app.main_screen.listing.agents]

    async def waits(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"gave up; the screen has\n{self.shown}"
            await asyncio.sleep(0.02)

    async def sees(self, *texts, without=None):
        await self.waits(lambda: all(t in (now := self.shown) and (without or "\0") not in now for t in texts))

    def types(self, text):
        """All at once, without waiting for the screen."""
        for character in text:
            self.app.post_message(events.Key({"\r": "enter", "/": "slash"}.get(character, character), character))

    async def presses(self, *keys):
        await self.pilot.press(*keys)

    async def reads(self):
        await self.pilot.pause()
        await self.waits(lambda: time.monotonic() - self.app.screen.query_one(Card)._since > READING_S)

    async def chooses(self, name):
        await self.waits(lambda: name in self.listed)
        pressed_on = None
        while pressed_on != self.listed:  # news may reorder the list between two keys
            pressed_on = self.listed
            await self.presses("home", *["down"] * pressed_on.index(name))
        assert self.app.main_screen.chosen.name == name


@asynccontextmanager
async def top(roost, *arguments, size=(80, 24), env=None):
    environ = {name: value for name, value in (roost.env | (env or {})).items() if value is not None}
    with patch.dict(os.environ, environ, clear=True):
        async with Top(*arguments).run_test(size=size) as pilot:
            yield Person(pilot)


def piloted(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def obliging(request):
    word, _, rest = request.prompt.partition(" ")
    if request.step:
        return f"Got: {request.results[-1]}"
    steps = {"run": call("exec", command=rest), "ask": call("ask_user", question=rest), "fail": HttpError(400, rest)}
    return steps.get(word) or (call("spawn", task=rest) if word == "delegate" else f"Heard {request.prompt}")


def start(roost, name, text, **spec):
    roost.model.script = obliging
    return roost.run(name=name, text=text, approval="ask", **spec)


@piloted
async def test_a_sentence_typed_at_the_list_decides_nothing(roost):
    (file := roost.outside / "config").write_text("port = 80\nadmin = 8010\n")
    roost.run(call("edit_file", path=str(file), old_text="801", new_text="803"), "Done.", approval="ask")
    async with top(roost, size=(120, 40)) as you:
        await you.sees(" port = 80", "-admin = 8010", "+admin = 8030")
        await you.reads()
        for sentence in ("you should wait\r", "can it wait\r", "okay, fix it\r", "add a test\r"):
            you.types(sentence)
            await you.sees("looks like typing")
        you.types("do the backup first\r")
        await you.sees("Not denied yet")
        await you.presses("escape")
        await asyncio.sleep(2 * NEXT_LETTER_S)  # for what must not happen
        assert len(roost.fleet.requests()) == 1
        await you.reads()
        you.types("y")
        await you.sees("Done.")


@piloted
async def test_those_in_need_come_first_and_only_opening_marks_read(roost):
    start(roost, "finished", "hello")
    start(roost, "asker", "ask Which port?")
    async with top(roost) as you:
        await you.sees("1 needs you", "1 finished", "▲ question", "✓ done", "asker asks:", "Which port?")
        assert you.listed == ["asker", "finished"]
        you.types("sport 80, yes\r")
        await you.sees("Got: port 80, yes", "0 need you", "2 finished")  # so the order has settled
        await you.chooses("finished")
        await you.sees("Heard hello")
        assert not roost.events("agent.read")
        await you.presses("enter")
        await you.waits(lambda: not roost.fleet.agent("finished").unread)
        assert roost.fleet.agent("asker").unread


@piloted
async def test_a_plan_is_followed_around_its_current_step(roost):
    def get_to(done):
        statuses = ["done"] * done + ["doing"] + ["pending"] * 9
        steps = [{"text": NASTY if n == 1 else f"step {n}", "status": statuses[n]} for n in range(9)]
        roost.model.script = [call("plan", steps=steps), "Done."]
        roost.wait(roost.fleet.send("a", "go on", create={}).id)

    get_to(1)
    shown = [" ".join(line.split()) for line in roost.cli("show", "a").stdout.splitlines()]
    assert shown[shown.index("plan [x] step 0") :][1:3] == [f"[>] {SPELLED}", "[ ] step 2"]
    async with top(roost, size=(100, 24)) as you:
        await you.sees("Plan: 1 of 9 done", "[x] step 0", f"[>] {SPELLED}", "[ ] step 2", without="step 3")
        get_to(6)
        await you.sees("Plan: 6 of 9 done", "[x] step 5", "[>] step 6", "[ ] step 7", without="step 0")
        get_to(9)
        await you.sees("Plan: 9 of 9 done", without="[x]")
        roost.fleet.run_schedule(roost.fleet.schedule("a", "look around", every="1d", quiet=True).id)
        await you.sees("from a quiet schedule", "look around")


@piloted
async def test_the_total_cost_does_not_fall_when_part_of_it_becomes_unknown(roost):
    roost.configure('[prices."openai:scripted"]\ninput = 0\noutput = 100000')
    spent = f"${start(roost, 'a', 'hello').cost_usd:.2f}"
    assert spent != "$0.00"
    roost.fleet.update("a", model="openai:unpriced")
    assert roost.wait(roost.fleet.send("a", "again").id).cost_usd is None
    async with top(roost) as you:
        await you.sees(f"{spent} + ?")


@piloted
async def test_a_subscriptions_cost_is_marked(roost):
    scenarios.subscribe(roost)
    roost.run(text="say Hello", kind="acp", program="codex")
    async with top(roost) as you:
        await you.sees("$0.25 notional", "$0.25*", "$0.25 on a subscription")


@piloted
async def test_totals_are_the_ledgers_and_an_estimate_is_marked(roost):
    scenarios.spend_and_scatter(roost)
    async with top(roost, "one") as you:
        await you.sees("at work  $5.00")
        assert you.listed == ["kept"]
        await you.presses("A")
        await you.sees("at work  $6.00")
        cut = scenarios.cut_a_call(roost, "cut")
        await you.chooses("cut")
        await you.sees(f"at work  ~${6 + cut.cost_usd:.2f}", f"~${cut.cost_usd:.2f} ·", "counts as an estimated $")

        # The call that a removal cuts off is counted when its agent is no longer listed.
        roost.spawn(Reply("Held.", hold=threading.Event()), name="late")
        await you.chooses("late")
        await you.waits(lambda: roost.fleet.agent("late").activity == "writing")
        roost.fleet.remove("late")
        await you.waits(lambda: roost.fleet.costs("day")[0].known_usd > 6.5 + cut.cost_usd)
        await you.sees(f"at work  ~${roost.fleet.costs('day')[0].known_usd:.2f}")


@piloted
async def test_a_failure_stays_until_it_is_retried(roost):
    scenarios.fail_then_succeed(roost, f"refused {NASTY}")
    roost.fleet.send("next", "go", create={}, after=["a"])
    async with top(roost, size=(240, 30)) as you:
        await you.chooses("a")
        await you.presses("m")
        await you.sees(" Failed ─", "✗ 2 failed", "✗ cancelled", "Did the second.", "R retry", without="a •")
        (row,) = (line for line in you.shown.splitlines() if line.startswith("▌ a "))
        assert "✗ failed" in row and "refused [bold red]" in row
        assert "✗ failed: " in you.shown and "\x1b" not in you.shown

        roost.model.script = [Reply("Busy.", hold=(hold := threading.Event()))]
        await you.presses("R")
        await you.sees("Trying a again, and after it next.", "retried", "● 2 at work", without=" Failed ─")
        hold.set()
        await you.sees("✓ 2 finished", without="R retry")
        await you.presses("R")
        await you.sees("a has nothing to retry")


@piloted
async def test_a_wait_shows_its_cause_and_next_try_and_can_be_cut_short(roost):
    waiting = scenarios.hold_up(roost, scenarios.OVERLOADED, "busy")
    scenarios.hold_up(roost, scenarios.NO_CREDIT, "broke")
    async with top(roost, size=(100, 30)) as you:
        await you.sees("1 needs you", "▲ no credit", "Waiting on more credit", "R retry now", without="approve")
        await you.chooses("busy")
        next_try = time.strftime("%H:%M", time.localtime(waiting.next_try))
        await you.sees("◌ waiting", "overload; next try", next_try, "had to wait on an overload")
        roost.model.script = ["Back."]
        await you.presses("R")
        await you.sees("Back.", "✓ done", without="Waiting on an overload")


@piloted
async def test_what_is_typed_is_neither_lost_nor_sent_twice(roost):
    start(roost, "a", "ask Which port?")
    async with top(roost) as you:
        await you.sees("a asks:")
        you.types("stoo late")
        await you.sees("too late")
        roost.fleet.answer(roost.fleet.requests()[0].id, "80")
        await you.presses("enter")
        await you.sees("already answered")
        await you.presses("escape")
        await you.sees("Got: 80", "✓ done")

        slow, send = asyncio.Event(), you.app._fleet.send

        async def send_slowly(*arguments, **options):
            await slow.wait()
            return await send(*arguments, **options)

        held = Reply(calls=[call("list_dir", path=".")], hold=(hold := threading.Event()))
        roost.model.script = lambda request: held if request.prompt == "too late" and not request.step else "Turned."
        with patch.object(you.app._fleet, "send", send_slowly):
            you.types("s\rmore")
            await you.sees("Working…", "too late")
            await you.presses("escape")
            slow.set()
            await you.sees("Queued for a")
            await you.sees("▍ too late", "● working")
        you.types("sturn left")
        await you.sees("│ turn left", "steer its turn")
        await you.presses("ctrl+s")
        await you.sees("Steering a")
        hold.set()
        await you.sees("steering the running turn", "Turned.")

        await you.presses("n")
        for size in (3, 30), (80, 24):
            await you.pilot.resize_terminal(*size)
        await you.sees("What should it do?")


@piloted
async def test_a_key_approves_only_the_request_that_has_been_read(roost):
    commands = ["touch one", "touch two", "\n".join(f"echo line-{n:02} >> long" for n in range(60))]
    start(roost, "older", "run touch older")
    roost.run(Reply(calls=[call("exec", command=command) for command in commands]), "Done.", approval="ask")
    async with top(roost) as you:
        await you.chooses("a")
        await you.sees("touch one", "y approve", "Y always allow this command")
        roost.fleet.stop("older")  # the rows move under the cursor
        await you.waits(lambda: you.listed == ["a", "older"])
        await you.reads()
        you.types("Y")
        late = events.Key("y", "y")  # pressed now, but held up until the next request is there
        await you.sees("  touch two", "a needs approval", without="  touch one")
        await you.reads()
        you.app.post_message(late)
        await you.sees("Not approved")
        assert [request.text for request in roost.fleet.requests()] == ["touch two"]
        you.types("dtoo risky\r\r")  # typed in one go, it needs Enter twice

        await you.sees("read all 60 lines", without="line-59")
        await you.reads()
        await you.presses("y")
        await you.sees("next page")
        await you.presses("d")
        await you.sees("Reason", "line-00", "enter deny")  # a long request leaves room for the field
        card = you.app.screen.query_one(Card)
        await you.presses("escape")
        await you.waits(lambda: not card.is_attached)
        card.on_sheet_seen()  # as when it is closed before its last redraw
        await you.presses("y")
        await you.sees("next page")
        await you.presses("end")  # which skips the middle
        await you.sees("line-59", without="line-30")
        await you.reads()
        await you.presses("y")
        await you.sees("line-30")
        await you.presses("y", "y")
        await you.reads()
        assert len(roost.fleet.requests()) == 1
        await you.presses("y")
        await you.sees("Done.")
    assert sorted(file.name for file in roost.work.iterdir()) == ["long", "one"]
    assert list(roost.fleet.agent("a").spec["allow"]) == ["exec(touch one)"]
    assert "too risky" in roost.model.requests[-1].results[1]


@piloted
async def test_an_agent_from_spawn_to_removal(roost, monkeypatch):
    repos.init(roost.work, a="1\n")
    monkeypatch.chdir(roost.work)
    roost.model.script = [call("write_file", path="a", content=NASTY), "Changed."]
    async with top(roost, "mine", size=(160, 40)) as you:
        await you.sees("No agents yet")
        you.types("nchange it")
        await you.sees("change it")
        await you.presses("tab", *"a b", "tab", *"--x", "enter")
        await you.sees("No such option", "change it")
        await you.presses(*["backspace"] * 3, "enter")
        await you.sees("a b", "change it", "letter")
        await you.presses("escape", "n", "tab", "backspace", "backspace", "enter")
        await you.sees("✓ done", "roost/a", "Changed.")
        roost.model.script = [Reply("word " * 200, pace=0.1)]
        you.types("sgo on\r")
        await you.sees("● working", "word word")
        assert roost.fleet.agent("a").group == "mine"
        await you.presses("v")
        await you.sees("-1", f"+{SPELLED}")
        await you.presses("escape", "slash", "z")
        await you.sees("No agent matches")
        await you.presses("escape")
        await you.sees("…", "word word")  # the reply's beginning was missed
        await you.presses("c")
        await you.sees("○ cancelled", "✓ 0 finished  ○ 1 other")
        await you.presses("x")
        await you.sees("■ stopped")
        await you.presses("r")
        await you.sees("Resumed a")
        await you.presses("a")
        await you.sees("a has no terminal")
        await you.presses("X")
        await you.sees("Remove a?")
        await you.presses("n")
        assert roost.fleet.agents()
        await you.presses("X", "y")
        await you.sees("No agents yet")
    assert [agent.name for agent in roost.fleet.trash()] == ["a"]


@piloted
async def test_families_filters_and_hostile_text(roost):
    start(roost, "broken", f"fail {NASTY}", group="mine")
    start(roost, "other", NASTY, group="[b]theirs")
    start(roost, "parent", f"delegate run {NASTY}", group="mine")
    (child,) = (agent.name for agent in roost.fleet.agents() if agent.parent)
    async with top(roost, "mine", size=(240, 40)) as you:
        await you.sees("└ run-", "✗ failed", "1 failed", SPELLED)
        assert you.listed == ["parent", child, "broken"]
        await you.presses("space")
        await you.sees("needs approval", f"  {SPELLED}")
        await you.presses("f")
        assert you.listed == [child]
        await you.presses("escape", "A")
        await you.chooses("other")
        await you.sees(f"Heard {SPELLED}", "group [b]theirs")
        assert "\x1b" not in you.shown
        you.types("/FAILED\r")
        await you.waits(lambda: you.listed == ["broken"] and not you.app.main_screen.is_searching)
        await you.sees("▌ broken •")
        await you.presses("g", "down", "enter")
        await you.sees("No agent matches", "[b]theirs")
        await you.presses("escape")
        assert you.listed == ["other"]


@piloted
async def test_a_long_transcript_scrolls_back_and_keeps_its_place(roost):
    start(roost, "a", "first", memory_window=1000)
    roost.fleet.wait(*(roost.fleet.send("a", f"number {n}.").id for n in range(70)))
    async with top(roost) as you:
        await you.sees("Heard number 69.")
        await you.presses("tab", "home")
        await you.sees("Heard first", "more lines")
        before = you.shown.split("more lines")[0]
        roost.wait(roost.fleet.send("a", "news").id)
        await you.sees("Heard first", without=before.rpartition("\n")[2] + "more lines")
        await you.presses("end")
        await you.sees("Heard news")


@piloted
async def test_a_diff_takes_comments_and_is_merged_only_as_it_was_shown(roost, repo):
    directory = repos.work(roost, "echo two >> notes; echo three >> notes")
    async with top(roost) as you:
        await you.chooses("a")
        await you.presses("v")
        await you.sees("+three")
        await you.presses("c")
        await you.sees("Move to a line of code")
        for keys, text in ((["end", "c"], "Not three."), (["up", "c"], "Nor two.")):
            await you.presses(*keys)
            await you.sees("Leave it empty")
            you.types(f"{text}\r")
            await you.sees(f"» {text}")
        await you.presses("escape", "v")
        await you.sees("» Not three.", "send 2")
        await you.presses("s")
        await you.sees("Sent your comments")
        await asyncio.to_thread(roost.wait, "a")
        sent = roost.events("message.queued")[-1].data["text"]
        assert sent.endswith("notes:2\n> two\nNor two.\n\nnotes:3\n> three\nNot three.")

        await you.presses("v")
        await you.sees("+three", without="»")
        (directory / "unseen").touch()
        await you.presses("m", "y")
        await you.sees("its files have changed")
        await you.presses("escape", "v")
        await you.sees("unseen")
        await you.presses("m", "y")
        await you.sees("Merged a into main")
    assert (repo / "unseen").exists()


@piloted
async def test_it_outlasts_a_crash_and_does_not_undo_down(roost):
    start(roost, "a", "one")
    start(roost, "b", "two")
    async with top(roost, size=(140, 30)) as you:
        await you.chooses("a")
        await you.sees("Heard one")
        roost.kill_supervisor()  # top cannot run until these three are over, so it misses them
        roost.wait(roost.fleet.send("a", "meanwhile").id)
        roost.fleet.remove("b")
        await you.sees("Heard one", "Heard meanwhile")
        await you.waits(lambda: you.listed == ["a"])
        assert you.shown.count("Heard one") == 1

        you.types("skept")
        await you.sees("kept")
        await asyncio.to_thread(roost.fleet.down)
        await you.presses("enter")
        await you.sees("the supervisor was stopped", "kept")
        await you.presses("escape", "down", "x", "r", "v", "enter")
        await you.sees("The supervisor was stopped", without="done")
        assert roost.fleet.status() is None
        await you.presses("u")
        await you.sees("Heard meanwhile")
        await you.presses("s", "enter")
        await you.sees("Heard kept")


@piloted
async def test_from_another_machine_with_a_token_that_only_reads(roost):
    url = listen(roost)
    start(roost, "a", "hello")
    async with top(roost, env=afar(roost, url, roost.fleet.add_token("viewer", "read").token)) as you:
        await you.sees("Heard hello")
        you.types("sdo more\r")
        await you.sees("scope", "do more")
        await you.presses("escape")
        roost.fleet.remove_token("viewer")
        await you.sees("Not connected", "token")
    assert not (roost.outside / "laptop").exists()


def test_on_a_terminal_it_shows_a_live_screen_and_attaches(roost):
    assert "top needs a terminal" in roost.cli("top", code=2).stderr
    create(roost, "seq -f 'row %g.' 300; echo '[red]ready[/]'; cat")
    shows(roost, "ready")
    display = Display(roost, "top")
    display.expect("[red]ready[/]")
    roost.fleet.keys("a", "live", "enter")
    display.expect("live", times=2)
    display.type("\t\x1b[H")
    display.expect("row 1.")
    display.type("\x1b[Fa")
    until(lambda: roost.fleet.screen("a").columns == 80, "the terminal to take its viewer's size")
    display.type("typed\r")
    display.expect("typed", times=2)
    display.type("\x1d")
    display.expect("Detached from a")
    display.type("q")
    assert display.finish() == 0
