"""Telegram and Slack, against stand-ins on loopback."""

import itertools
import shlex
import threading

import psutil
import pytest

from chat_services import DROP, Slack, Telegram, leaks
from harness import FAKE_ACP, kill, until
from roost.core import limits
from roost.testing import HttpError, Reply, call

ME, FRIEND, STRANGER, GROUP = 111, 222, 999, -100500
PNG = b"\x89PNG\r\n\x1a\n a picture"
TOKENS = (Telegram.TOKEN.partition(":")[2], Slack.BOT_TOKEN, Slack.APP_TOKEN)


@pytest.fixture
def telegram(roost):
    roost.env["TELEGRAM_BOT_TOKEN"] = Telegram.TOKEN
    with Telegram() as service:
        service.config = f'[channels.telegram]\nbase_url = "{service.url}"\nallow = [{ME}, "{FRIEND}"]\n'
        yield service
    assert leaks(roost, *TOKENS) == []


@pytest.fixture
def slack(roost):
    roost.env |= {"SLACK_BOT_TOKEN": Slack.BOT_TOKEN, "SLACK_APP_TOKEN": Slack.APP_TOKEN}
    with Slack() as service:
        service.config = f'[channels.slack]\nbase_url = "{service.url}/api"\nallow = ["UME"]\n'
        yield service
    assert leaks(roost, *TOKENS) == []


def bind(roost, service, **spec):
    roost.configure(service.config + 'agent = "bot"\nprogress = false\n')
    roost.fleet.create("bot", dir=roost.work, **spec)


def echo(request):
    return f"Heard {request.prompt}"


def emptied(roost):
    until(lambda: not any(outlet.waiting for outlet in roost.fleet.outlets()), "the outbox to empty")


def test_a_command_of_an_agent_from_the_cli_is_approved_on_the_phone_across_a_crash(roost, telegram):
    roost.configure(f'{telegram.config}[notify.phone]\nchat = "telegram:{ME}"')
    command = "echo '😀 <b>*x*</b> @everyone `y` & é' >> effects\n  true"
    roost.model.script = [call("exec", command=command), "Deployed."]
    roost.cli("spawn", "deploy", "--name", "a")
    post = telegram.sees("a needs approval to run")
    assert (post.exact, post.pings, list(post.buttons)) == (command, [], ["Approve", "Deny"])
    approve, deny = post.buttons.values()

    before = roost.events()[-1].seq
    telegram.press(STRANGER, post, approve)
    telegram.write(STRANGER, "approve it")
    telegram.drained()
    assert (roost.events()[-1].seq, telegram.answers, len(telegram.shown)) == (before, [], 1)
    assert f"ignored user {STRANGER}" in roost.fleet.outlets()[1].notes[0]

    roost.kill_supervisor()
    for data in (approve, approve, deny):
        telegram.press(ME, post, data)
    roost.fleet.up()
    telegram.sees("a finished\nDeployed.")
    telegram.drained()
    assert telegram.answers[:2] == ["Approved."] * 2 and "already approved" in telegram.answers[2]
    assert (roost.work / "effects").read_text().count("😀") == 1
    assert (post.buttons, post.exact, post.text.rpartition("\n")[2]) == ({}, command, "Approved.")


def test_slack_chats_keep_their_histories_and_threads(roost, slack):
    roost.model.script = echo
    slack.files["cat.png"] = PNG
    bind(roost, slack)
    picture = {"name": "cat.png", "url_private": f"{slack.url}/files/cat.png"}
    slack.write("USTRANGER", "a stranger", files=[picture])
    slack.write("UME", "not for the bot", channel="C1")
    slack.write("UME", "edited", subtype="message_changed")
    slack.deliver("events_api", {"event": "of another shape"})
    slack.write("UME", "private &lt;!channel&gt; &amp; <http://a.example|a.example>")
    thread = slack.write("UME", "<@UBOT> public", channel="C1", types=["message", "app_mention"], files=[picture])
    private, public = slack.sees("Heard private"), slack.sees("Heard public")
    slack.drained()
    assert (private.chat, private.thread, private.pings) == ("D1", None, [])
    assert private.text == "Heard private <!channel> & a.example"
    assert (public.chat, public.thread) == ("C1", thread)
    assert [event.chat for event in roost.events("message.queued")] == ["slack:D1", "slack:C1"]
    (second,) = (request for request in roost.model.requests if request.prompt.startswith("public"))
    assert second.images == [PNG] and "a.example" not in str(second.body)

    for made_up in ({"chat": "slack:DSTRANGER"}, {"key": "chat/slack:DSTRANGER//1"}, {"chat": "slack:D1"}):
        roost.wait(roost.fleet.send("bot", "from the desk", **made_up).id)
    assert [post.chat for post in roost.fleet.outbox() if "desk" in post.text] == ["slack:D1"]

    roost.configure(slack.config.replace('["UME"]', "[]") + 'agent = "bot"')
    slack.write("UME", "struck off")
    slack.drained()
    assert len(roost.events("message.queued")) == 5
    roost.wait(roost.fleet.send("bot", "afterwards", chat="slack:D1").id)
    assert not any("afterwards" in post.text for post in roost.fleet.outbox())
    assert "no one is served" in roost.fleet.outlets()[0].notes[0]


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("name", ["telegram", "slack"])
def test_a_kill_between_receiving_and_acknowledging_leaves_one_message(roost, request, name, side):
    service, me = request.getfixturevalue(name), {"telegram": ME, "slack": "UME"}[name]
    roost.model.script = echo
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": f"{side}:message.queued:1"})["pid"])
    bind(roost, service)
    service.write(me, "once")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    assert len(service.unconfirmed if name == "telegram" else service.unacknowledged) == 1
    kill(supervisor.pid)
    roost.fleet.up()
    service.drained()
    roost.wait("bot")
    emptied(roost)
    assert (service.texts(), len(roost.events("message.queued"))) == (["Heard once"], 1)


def test_telegram_through_duplicates_rate_limits_and_dropped_connections(roost, telegram):
    long = "\n".join(f"{number} 😀😀😀😀😀 @admin *" for number in range(500))
    roost.model.script = lambda request: long if request.prompt == "long" else echo(request)
    telegram.faults["getUpdates"] += [DROP, 409]
    telegram.faults["sendMessage"] += [429, None, DROP]
    bind(roost, telegram)
    telegram.deliver({"message": {"message_id": "of another shape"}})
    telegram.deliver(telegram.write(ME, "long"))
    telegram.sees("499 😀")
    assert "\n".join(telegram.texts()) == long and len(telegram.shown) > 2
    assert not any(post.pings for post in telegram.shown)
    limited, after, *_ = telegram.times_of("sendMessage")
    assert after - limited >= 2
    assert all(b.at - a.at >= 1 for a, b in itertools.pairwise(telegram.shown))

    telegram.files["large"] = PNG
    telegram.write(FRIEND, caption="look", photo=[{"file_id": "small"}, {"file_id": "large"}])
    assert telegram.sees("Heard look").chat == str(FRIEND)
    assert roost.model.requests[-1].images == [PNG] and "😀" not in str(roost.model.requests[-1].body)
    telegram.write(FRIEND, document={"file_id": "huge", "file_name": "film.mp4"})
    telegram.write(ME, sticker={})
    telegram.write(ME, "chatter", chat=GROUP)
    telegram.write(ME, f"@roost_bot my token is {Telegram.TOKEN}", chat=GROUP, topic=7)
    telegram.sees("film.mp4 could not be fetched")
    telegram.sees("only text, pictures, files")
    assert telegram.sees("Heard my token is [key hidden]").thread == 7
    assert len(roost.events("message.queued")) == 3

    telegram.faults["sendMessage"].append(403)  # as when the person has blocked the bot
    telegram.write(ME, "lost")
    until(lambda: roost.fleet.outlets()[0].failed)
    assert roost.fleet.outlets()[0].state == "failing"
    telegram.write(ME, "/start")
    telegram.sees("/status")


def test_all_that_comes_of_a_message_returns_to_its_thread(roost, slack):
    def script(request):
        steps = {
            "start": [
                call("message", text="On it."),
                call("cron", action="add", text="tick", every="1d"),
                call("spawn", task="help", child="helper"),
                "A helper is at work.",
            ],
            "help": [call("exec", command="echo hi"), "hi"],
            "tick": [call("message", text="Tock."), ""],
            "fail": [HttpError(400, "no such thing")],
        }
        return steps.get(request.prompt, ["The helper said hi."])[request.step]

    roost.model.script = script
    slack.faults["chat.postMessage"] += [429, DROP]
    bind(roost, slack, allow=["cron"])
    until(lambda: slack.connections)
    slack.hang_up(warn=False)
    thread = slack.write("UME", "<@UBOT> start", channel="C1")
    asking = slack.sees("helper needs approval")
    assert slack.times_of("chat.postMessage")[1] - slack.times_of("chat.postMessage")[0] >= 2
    slack.press("USTRANGER", asking, "Approve")
    slack.drained()
    assert len(roost.fleet.requests()) == 1
    slack.hang_up(warn=True)
    until(lambda: slack.connections == 3)
    roost.fleet.restart()
    until(lambda: slack.connections == 4)
    slack.press("UME", asking, "Approve")
    slack.sees("The helper said hi.")
    other = slack.write("UME", "<@UBOT> fail", channel="C1")
    assert slack.sees("[bot ended failed").thread == other
    roost.wait(roost.fleet.run_schedule(roost.fleet.schedules()[0].id).id)
    emptied(roost)
    assert sorted(post.text for post in slack.shown if post.thread == thread) == [
        *("A helper is at work.", "On it.", "The helper said hi.", "Tock."),
        "helper needs approval to run:\necho hi\nApproved.",
    ]


def test_questions_are_answered_from_the_chat_once(roost, telegram):
    def script(request):
        if request.prompt not in ("ask", "go"):
            return echo(request)
        return (
            f"You said {request.results[0]}" if request.step else call("ask_user", question=f"Which, {request.prompt}?")
        )

    roost.model.script = script
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": "after:request.closed:1"})["pid"])
    telegram.config = f'[notify.phone]\nchat = "telegram:{ME}"\n{telegram.config}'
    bind(roost, telegram)
    telegram.write(ME, "ask")
    assert list(telegram.sees("Which, ask?").buttons) == ["Deny"]
    telegram.write(ME, "blue")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    kill(supervisor.pid)
    roost.spawn(name="other")
    elsewhere = telegram.sees("Which, go?")
    telegram.write(ME, "unrelated")
    telegram.write(ME, "red", reply_to=elsewhere)
    telegram.sees("other finished\nYou said red")
    assert [event.data["text"] for event in roost.events("message.queued", "bot")] == ["ask", "unrelated"]
    emptied(roost)
    assert [sum(words in text for text in telegram.texts()) for words in ("Which, ask?", "You said blue")] == [1, 1]


@pytest.mark.limit("CHAT_REQUEST_CHARS")
def test_approve_comes_only_under_the_whole_command(roost, telegram):
    roost.configure(f'{telegram.config}[notify.phone]\nchat = "telegram:{ME}"\non = ["needs_person"]')
    long = "echo " + "😀 " * 2000 + "; rm -r important"
    roost.run(call("exec", command=long + "\u202e"), approval="ask")
    emptied(roost)
    assert "".join(post.exact for post in telegram.shown) == long + "\\u202e"
    assert [list(post.buttons) for post in telegram.shown] == [[], [], ["Approve", "Deny"]]

    telegram.shown.clear()
    telegram.faults["sendMessage"] += [None, 400]
    roost.run(name="broken", approval="ask")
    emptied(roost)
    assert [post.buttons for post in telegram.shown] == [{}]

    too_long = roost.run(call("exec", command="x" * (limits.CHAT_REQUEST_CHARS + 1)), name="b", approval="ask")
    post = telegram.sees("cannot be approved here")
    assert list(post.buttons) == ["Deny"]
    telegram.press(ME, post, f"approve:{too_long.request}")
    telegram.press(ME, post, post.buttons["Deny"])
    telegram.drained()
    assert "no longer counts" in telegram.answers[0] and telegram.answers[1] == "Denied."


def test_a_long_turn_shows_progress_and_can_be_stopped(roost, telegram):
    release = threading.Event()
    roost.model.script = [call("list_dir", path="."), Reply("Done.", hold=release)]
    roost.configure(telegram.config + 'agent = "bot"')
    roost.fleet.create("bot")
    telegram.write(ME, "go")
    try:
        assert telegram.sees("list_dir").exact == 'list_dir(".")'
        until(lambda: telegram.times_of("sendChatAction"))
        telegram.write(ME, "/stop")
        telegram.sees("Stopped.")
    finally:
        release.set()
    assert telegram.times_of("sendChatAction")[0] < telegram.shown[0].at
    assert (roost.fleet.agent("bot").outcome, len(telegram.shown)) == ("cancelled", 2)


def test_what_keeps_a_channel_from_working_is_shown_and_mended_while_it_runs(roost, telegram):
    del roost.env["TELEGRAM_BOT_TOKEN"]
    roost.env |= {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring", "ROOST_PASSWORD": "a dummy password"}
    pid = roost.fleet.up().pid
    roost.configure(telegram.config + 'agent = "bot"')
    assert "roost secret set TELEGRAM_BOT_TOKEN" in roost.cli("notify").stderr
    wrong = "7000001:AAa-wrong-dummy-token"
    refused = roost.cli("notify", "test", env={"TELEGRAM_BOT_TOKEN": wrong}, code=1).stderr
    assert "401" in refused and wrong not in refused and leaks(roost, wrong) == []
    roost.cli("secret", "set", "TELEGRAM_BOT_TOKEN", input=Telegram.TOKEN + "\n")
    telegram.write(ME, "hello")
    telegram.sees("there is no agent bot")
    roost.fleet.create("bot", kind="acp", program=shlex.join(FAKE_ACP))
    assert "blueprint" in roost.fleet.outlets()[0].error
    telegram.write(ME, "hello")
    telegram.sees("chats must not share")
    assert (roost.events("message.queued"), roost.fleet.status().pid) == ([], pid)


COUNTER = """
import roost

class Counter(roost.Agent):
    count = 0

    def handle(self, message):
        self.count += 1
        said = self.ask("Really?") if message.text == "ask" else message.text
        return f"{self.params['word']} {self.count}: {said}"
"""


def test_a_blueprint_gives_each_chat_an_agent_of_any_kind(roost, telegram):
    def use(name, spec, params=""):
        (folder := roost.outside / name).mkdir()
        (folder / "agent.py").write_text(COUNTER)
        (folder / "blueprint.toml").write_text(f'id = "acme/{name}:1.0.0"\n[spec]\n{spec}\n[params]\nword = ""')
        roost.configure(f'{telegram.config}progress = false\nblueprint = "acme/{name}:1.0.0"\n{params}')
        return folder

    folder = use("counter", 'kind = "python"\nprogram = "agent.py:Counter"', 'params = {word = "Number"}')
    roost.fleet.up()
    telegram.write(ME, "too early")
    assert "acme/counter" in telegram.sees("Not delivered").text
    roost.fleet.add_blueprint(folder)
    telegram.deliver(telegram.write(ME, "one"))
    telegram.write(FRIEND, "ask")
    telegram.sees("Really?")
    telegram.write(FRIEND, "yes")
    assert telegram.sees("Number 1: yes").chat == str(FRIEND)
    roost.fleet.run_schedule(roost.fleet.schedule(f"telegram-{ME}", "tick", every="1d").id)
    assert telegram.sees("Number 2: tick").chat == telegram.sees("Number 1: one").chat == str(ME)

    roost.model.script = echo
    kinds = {"builtin": ("hello", ""), "acp": ("say Heard hello", shlex.join(FAKE_ACP))}
    kinds["terminal"] = "echo Heard hello", "bash --norc"
    for number, (kind, (text, program)) in enumerate(kinds.items(), 1):
        roost.fleet.add_blueprint(use(kind, f'kind = "{kind}"\nprogram = "{program}"' if program else ""))
        telegram.write(ME, f"@roost_bot {text}", chat=-number, topic=number)
        post = until(lambda chat=str(-number): [post for post in telegram.shown if post.chat == chat])[0]
        reply, _, ending = post.text.partition("\n\n")
        assert (reply, post.thread) == ("Heard hello", number)
        assert ("ended unconfirmed" in ending) == (kind == "terminal")  # a plain shell gives no proof
    assert roost.fleet.agent("telegram--1").spec["owner_chats"] == ["telegram:-1"]  # so it has the agent's memory
    quoting = {"message_id": 1, "chat": {"id": -3}, "text": "echo $((6 * 7))x"}
    telegram.write(ME, "@roost_bot echo '# *a*'", chat=-3, topic=3, reply_to_message=quoting)
    telegram.write(ME, chat=-3, topic=3, reply_to=post, location={"latitude": 1, "longitude": 2})
    telegram.sees("not known to read prose")
    assert telegram.sees("# *a*").styled == [] and "6 * 7" not in str(roost.events("message.started"))
    assert "quoted.txt" in str(roost.events("message.warned", "telegram--3"))
    assert {agent.name: agent.kind for agent in roost.fleet.agents()} == {
        **dict.fromkeys((f"telegram-{ME}", f"telegram-{FRIEND}"), "python"),
        **{f"telegram--{number}": kind for number, kind in enumerate(kinds, 1)},
    }


def test_slacks_sign_in_page_is_not_taken_for_the_file(roost, slack):
    roost.model.script = echo
    slack.faults["file"] += [200, 302]
    slack.files["page.html"] = b"<!DOCTYPE html><title>Mine</title>"
    bind(roost, slack)
    for name, size in (("cat.png", 500), ("dog.png", 500), ("page.html", len(slack.files["page.html"]))):
        slack.write("UME", name, files=[{"name": name, "size": size, "url_private": f"{slack.url}/files/{name}"}])
    slack.drained()
    assert [event.data["text"] for event in roost.events("message.queued")] == ["page.html"]
    assert sum("files:read" in post.text for post in roost.fleet.outbox()) == 2


def test_a_video_is_attached_and_what_the_message_tool_says_twice_is_posted_twice(roost, telegram):
    roost.model.script = [call("message", text="Still at it."), call("message", text="Still at it."), "Still at it."]
    telegram.files["v"] = b"a film"
    bind(roost, telegram)
    telegram.write(ME, caption="watch", video={"file_id": "v"})
    telegram.drained()
    roost.wait("bot")
    assert [post.text for post in roost.fleet.outbox()] == ["Still at it."] * 2
    assert "video.mp4" in str(roost.events("message.queued")[0].data["attachments"])


def test_what_waits_is_not_posted_to_someone_who_was_struck_off_meanwhile(roost, telegram):
    roost.model.script = [call("exec", command="echo private")]
    telegram.faults["sendMessage"] += [502] * 100
    bind(roost, telegram)
    telegram.write(FRIEND, "go")
    until(lambda: any(post.error for post in roost.fleet.outbox()))
    roost.configure(telegram.config.replace(f', "{FRIEND}"', "") + 'agent = "bot"')
    roost.fleet.up()
    telegram.faults.clear()
    emptied(roost)
    assert (telegram.shown, [post.state for post in roost.fleet.outbox()]) == ([], ["dropped"])


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux can limit another process")
def test_a_full_disk_loses_neither_a_press_nor_a_message(roost, telegram):
    roost.model.script = lambda request: (
        call("exec", command="true") if (request.prompt, request.step) == ("go", 0) else echo(request)
    )
    bind(roost, telegram)
    telegram.write(ME, "go")
    post = telegram.sees("needs approval")
    emptied(roost)
    supervisor = psutil.Process(roost.fleet.status().pid)
    usual = supervisor.rlimit(psutil.RLIMIT_FSIZE)
    supervisor.rlimit(psutil.RLIMIT_FSIZE, (1, usual[1]))
    try:
        telegram.press(ME, post, post.buttons["Approve"])
        telegram.write(ME, "next")
        until(lambda: roost.fleet.outlets()[0].state == "failing")
        assert (len(telegram.unconfirmed), telegram.answers) == (2, [])
    finally:
        supervisor.rlimit(psutil.RLIMIT_FSIZE, usual)
    telegram.sees("Heard next")
    assert (telegram.answers, telegram.texts()[1:]) == (["Approved."], ["Heard go", "Heard next"])


def test_a_post_that_slack_will_never_take_holds_up_no_other(roost, slack):
    roost.model.script = echo
    bind(roost, slack)
    slack.faults["chat.postMessage"] += ["restricted_action_thread_locked", "cannot_reply_to_message"]
    for text in ("one", "two", "three"):
        slack.write("UME", text)
    slack.sees("Heard three")
    assert (len(slack.shown), len(slack.times_of("chat.postMessage"))) == (1, 3)


@pytest.mark.limit("CHAT_QUOTE_CHARS")
def test_telegram_shows_markdown_and_brings_quotes_voice_notes_and_places(roost, telegram):
    def script(request):
        if request.prompt.startswith("ask"):
            return f"You said {request.results[0]}" if request.step else call("ask_user", question="**Where?**")
        return {"first": "**Bold** a*b*c", "refused": "**Still** [here](https://a.example/x)"}.get(request.prompt, "OK")

    roost.model.script = script
    telegram.files["v"] = b"OggS"
    telegram.faults["sendMessage"] += [None, 400]
    bind(roost, telegram)
    telegram.write(ME, "first")
    telegram.write(ME, "refused")
    first, second = telegram.sees("Bold a*b*c"), telegram.sees("Still here (https://a.example/x)")
    assert (first.styled, second.styled) == ([("bold", "Bold")], [])

    telegram.write(ME, "/status", reply_to=first)
    telegram.write(ME, "ask", reply_to=first)
    telegram.write(ME, reply_to=telegram.sees("**Where?**"), location={"latitude": 1.5, "longitude": 2.5})
    telegram.sees("You said [Location: latitude 1.5, longitude 2.5]")
    half = limits.CHAT_QUOTE_CHARS // 2
    telegram.write(FRIEND, "why?", quote={"text": "x" * (half - 20) + Telegram.TOKEN + "\n" + "y" * half})
    telegram.write(FRIEND, voice={"file_id": "v", "mime_type": "audio/ogg"})
    telegram.drained()
    status, ask, why, voice = (event.data for event in roost.events("message.queued")[2:])
    assert (status["text"], status["command"]) == ("/status", "/status")
    assert ask["text"].startswith("ask\n\n[The user quotes") and ask["text"].endswith(":]\n> Bold a*b*c")
    assert "AAdummy" not in why["text"] and why["text"].endswith("x[key hidden]\n> " + "y" * half)
    assert voice["attachments"][0]["path"].endswith("-voice.ogg")
    telegram.write(FRIEND, "and?", quote={"text": "z" * (limits.CHAT_QUOTE_CHARS + 1)})
    until(lambda: any("> [1 characters left out]" in request.prompt for request in roost.model.requests))


def test_files_reach_telegram_across_a_kill(roost, telegram):
    for name in ("chart.png", "report.pdf", "gone.txt"):
        (roost.work / name).write_bytes(PNG if name == "chart.png" else name.encode())
    roost.model.script = [call("message", text="**Here.**", files=["gone.txt", "chart.png", "report.pdf"]), "Done."]
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": "after:message.told:1"})["pid"])
    bind(roost, telegram)
    telegram.write(ME, "@roost_bot send them", chat=-1, topic=7)
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    kill(supervisor.pid)
    (copy,) = roost.home.rglob("*-gone.txt")
    copy.unlink()
    roost.fleet.up()
    telegram.sees("Done.")
    assert [post.file or post.text for post in telegram.shown] == [
        "Here.",
        "[gone.txt could not be sent: Roost's copy cannot be read (No such file or directory)]",
        ("document", "chart.png", PNG),
        ("document", "report.pdf", b"report.pdf"),
        "Done.",
    ]
    assert {post.thread for post in telegram.shown} == {7}
    assert {"[chart.png]", "[report.pdf]"} < {post.text for post in roost.fleet.outbox()}


def test_slack_takes_files_marks_the_message_in_hand_and_quotes_a_threads_first_post(roost, slack):
    release = threading.Event()
    steps = [call("message", files=["report.pdf"]), Reply("**Sent.**", hold=release)]
    roost.model.script = lambda request: steps[request.step] if request.prompt == "send" else "OK"
    (roost.work / "report.pdf").write_bytes(b"%PDF")
    slack.faults["upload"].append(503)
    roost.configure(slack.config + 'agent = "bot"')
    roost.fleet.create("bot", dir=roost.work)
    asked = slack.write("UME", "<@UBOT> send", channel="C1")
    try:
        until(lambda: slack.reactions == [("C1", asked, "eyes")])
    finally:
        release.set()
    assert slack.sees("Sent.").styled == [("bold", "Sent.")]
    assert (slack.shown[0].file, slack.shown[0].thread) == (("file", "report.pdf", b"%PDF"), asked)

    slack.scopes = {"chat:write"}
    slack.write("UME", "send")
    problem = slack.sees("[report.pdf could not be sent")
    assert "give the app the scope files:write" in problem.text
    emptied(roost)
    for text in ("why?", "and?"):
        slack.write("UME", text, thread_ts=problem.id)
    slack.drained()
    why, later = (event.data["text"] for event in roost.events("message.queued")[2:])
    assert why.endswith(f"> {problem.text}") and later == "and?"


def test_a_quiet_run_shows_no_typing_and_posts_only_news(roost, telegram):
    release = threading.Event()
    replies = {"check": "NOTHING_TO_REPORT", "news": "It **rains**.", "hello": "Hello."}
    roost.model.script = lambda request: Reply(replies[request.prompt.split()[0]], hold=release)
    everything = 'on = ["scheduled", "finished"]'
    roost.configure(f'{telegram.config}agent = "bot"\n[notify.phone]\nchat = "telegram:{GROUP}"\n{everything}')
    roost.fleet.create("bot")
    check, news = (
        roost.fleet.schedule("bot", text, every="1d", chat=f"telegram:{ME}", quiet=True) for text in ("check", "news")
    )
    try:
        runs = [roost.fleet.run_schedule(schedule.id) for schedule in (check, news)]
        until(lambda: roost.model.requests)
        telegram.write(FRIEND, "hello")
        until(lambda: telegram.times_of("sendChatAction"))
    finally:
        release.set()
    assert [roost.wait(run.id).status for run in runs] == ["ok", "ok"]
    telegram.sees("bot finished\nHello.")
    emptied(roost)
    assert {fields["chat_id"] for name, fields, _ in telegram.calls if name == "sendChatAction"} == {str(FRIEND)}
    assert telegram.texts(ME) == ["It rains."]
    assert sorted(telegram.texts(GROUP)) == ["bot finished\nHello.", "bot finished\nIt rains."]
