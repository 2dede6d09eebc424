"""A week in an assistant's life, on a fast clock: what reaches the phone, and what is paid for."""

from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from chat_services import Telegram
from fast_clock import FastClock
from harness import until
from limit_checks import refused
from roost.testing import Reply, call

ME, PARIS = 111, ZoneInfo("Europe/Paris")
MONDAY = datetime(2031, 3, 24, tzinfo=PARIS)  # the clocks go forward on the Sunday
REMINDERS = {
    "stretch": {"at": "17:30"},
    "dentist": {"at": "tomorrow 9am"},
    "bins": {"at": "thursday 7pm"},
    "pills": {"cron": "0 8 * * *"},
    "look at the rain": {"every": "1d", "quiet": True},
}
pytestmark = pytest.mark.cold_start


class Life:
    def __init__(self, roost, telegram):
        self.roost, self.telegram, self.clock = roost, telegram, FastClock(roost)
        self.news = []
        self.beats = []  # when the model was asked
        self.tokens = 100
        self.clock.set((MONDAY + timedelta(hours=7)).timestamp())
        roost.model.script = self.model
        roost.env |= {"TELEGRAM_BOT_TOKEN": Telegram.TOKEN, "TZ": PARIS.key}
        roost.configure(
            f'[channels.telegram]\nbase_url = "{telegram.url}"\nallow = [{ME}]\nagent = "assistant"\n'
            f'[notify.phone]\nchat = "telegram:{ME}"\n[prices."openai:scripted"]\ninput = 1\noutput = 1\n'
        )
        agent = roost.fleet.create("assistant", blueprint="roost/assistant", owner_chats=[f"telegram:{ME}"])
        self.file = Path(agent.dir, "HEARTBEAT.md")

    def model(self, request):
        if request.system.startswith("You consolidate"):
            return '{"history": "Reminders.", "summary": "Reminders."}'
        text = request.prompt.partition("\n")[0]
        if text.startswith("Follow your HEARTBEAT.md"):
            assert "- the parcel" in request.prompt
            self.beats.append(datetime.fromtimestamp(self.clock.now(), PARIS))
            return Reply(self.news.pop() if self.news else "NOTHING_TO_REPORT", input_tokens=self.tokens)
        if text == "set my reminders" and not request.step:
            return Reply(calls=[call("cron", action="add", text=text, **when) for text, when in REMINDERS.items()])
        if text == "tidy up" and not request.step:
            return call("exec", command="true")
        return "" if text == "look at the rain" else f"Done: {text[:20]}"

    def pass_until(self, day, hour):
        """Goes from one due time to the next, and lets each run end."""
        end = (MONDAY + timedelta(days=day, hours=hour)).timestamp()
        while (due := until(self.next_due)) <= end:
            self.clock.set(due + 0.001)
        self.clock.set(end)

    def sleep_until(self, day, hour):
        """The machine is off meanwhile."""
        self.settle()
        self.roost.kill_supervisor()
        self.clock.set((MONDAY + timedelta(days=day, hours=hour)).timestamp())
        self.roost.fleet.up()

    def next_due(self):
        schedules = self.roost.fleet.schedules()
        due = min(one.next_run for one in schedules)
        is_over = all(one.last_status in (None, "ok", "limit") for one in schedules)
        return is_over and due > self.clock.now() and due

    def settle(self):
        until(self.next_due)
        until(lambda: not any(outlet.waiting for outlet in self.roost.fleet.outlets()), "the outbox to empty")

    def beats_on(self, day):
        return [f"{beat:%H:%M}" for beat in self.beats if (beat - MONDAY).days == day]


@pytest.fixture
def life(roost):
    with Telegram() as telegram:
        yield Life(roost, telegram)


def test_every_reminder_comes_once_and_a_quiet_heartbeat_posts_nothing(roost, life):
    life.telegram.write(ME, "set my reminders")
    life.telegram.sees("Done: set my reminders")
    assert not roost.events("request.opened")
    life.pass_until(0, 12)
    life.file.write_text("# Heartbeat\n\n<!-- Add tasks here. -->\n- [ ]\n")
    life.pass_until(1, 0)
    assert life.beats == []

    life.file.write_text("- the parcel\n")
    life.pass_until(1, 8.75)
    life.sleep_until(1, 11.25)  # through the dentist
    life.pass_until(2, 12.25)
    life.news.append("The parcel has come.")
    life.telegram.write(ME, "tidy up")
    asked = life.telegram.sees("needs approval")  # and stays open for two days
    life.pass_until(2, 21.25)
    life.sleep_until(2, 23)  # the last beat of the day is not made up for at night
    life.pass_until(3, 18.9)
    roost.fleet.restart()
    life.pass_until(4, 9.25)
    life.telegram.press(ME, asked, asked.buttons["Approve"])
    life.telegram.sees("Done: [The user has approv")

    life.tokens = 400_000  # $0.40 of the day's $1
    life.pass_until(5, 0)
    life.tokens = 100
    life.pass_until(5, 9.25)
    life.sleep_until(6, 7)
    life.pass_until(7, 0)
    life.settle()

    posts = Counter(text[:40] for text in life.telegram.texts() if "needs approval" not in text)
    assert posts == {
        **{f"Done: {text}": 1 for text in ("set my reminders", "stretch", "dentist", "bins", "[The user has approv")},
        "Done: pills": 7,
        "The parcel has come.": 1,
        "[assistant ended limit: reached today's ": 1,
    }
    half_hours = [f"{hour:02}:{minute}" for hour in range(8, 22) for minute in ("00", "30")]
    assert life.beats_on(3) == life.beats_on(6) == half_hours
    assert life.beats_on(2) == half_hours[:-1] and life.beats_on(4) == half_hours[:6]
    assert not any(one.paused for one in roost.fleet.schedules())
    assert "NOTHING_TO_REPORT" not in str(
        [one["content"] for one in roost.model.requests[-1].body["messages"][:-1] if one["role"] == "assistant"]
    )
    assert len(roost.model.requests[-1].body["messages"]) < 60


def test_a_heartbeat_follows_its_agents_spec(roost, life):
    (beat,) = roost.fleet.schedules()
    assert (beat.chat, beat.every, beat.quiet, beat.tz) == (f"telegram:{ME}", 1800, True, PARIS.key)
    with refused("--heartbeat 0"):
        roost.fleet.unschedule(beat.id)
    with refused("nothing in HEARTBEAT.md"):
        roost.fleet.run_schedule(beat.id)
    roost.wait(roost.fleet.send("assistant", "hello").id)
    roost.fleet.messages("assistant")
    life.file.write_text("- the parcel")
    roost.fleet.update(
        "assistant", model="openai:unpriced", heartbeat="2h", heartbeat_hours="6:30-7:00", owner_chats=[]
    )
    assert roost.wait(roost.fleet.run_schedule(beat.id).id).status == "ok" and not roost.fleet.agent("assistant").unread
    (beat,) = roost.fleet.schedules()
    assert (beat.chat, beat.next_run) == ("main", (MONDAY + timedelta(days=1, hours=6.5)).timestamp())

    life.tokens = 400_000  # an unknown price does not lift the budget
    assert [roost.wait(roost.fleet.run_schedule(beat.id).id).status for _ in range(2)] == ["ok", "limit"]
    assert roost.wait(roost.fleet.send("assistant", "hello").id).status == "ok"
    roost.fleet.fork("assistant", name="twin")
    roost.fleet.update("assistant", heartbeat=0)
    assert roost.fleet.schedules() == []
