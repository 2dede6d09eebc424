"""The Textual application of `roost top`."""

import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

from rich.text import Text
from textual import events
from textual.app import App

from roost.cli.render import landings
from roost.cli.top import dialogs, themes, wording
from roost.cli.top.card import Card
from roost.cli.top.dialogs import Field, Form
from roost.cli.top.diff_review import Comments, DiffActions, DiffReview
from roost.cli.top.keys import KEYS
from roost.cli.top.main_screen import MainScreen
from roost.cli.top.prose import NEXT_LETTER_S, TypingDetector
from roost.client.environment import is_down
from roost.client.fleet import AsyncFleet
from roost.client.overview import follow_agents, mark_read
from roost.core.errors import RoostError
from roost.core.text import one_line, printable_lines
from roost.core.trees import Diff
from roost.core.views import AgentInfo, Request

Action = Callable[..., Awaitable[str | None]]  # returns the notice to show


class Top(App[None]):
    """Keeps the main screen current, and turns keys into calls of the client."""

    CSS_PATH = "top.tcss"
    TITLE = "roost top"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(self, group: str | None = None, *, everyone: bool = False, theme: str = "dark") -> None:
        super().__init__()
        self._fleet = AsyncFleet()
        self._group = group
        self._drafts: dict[str, list[str]] = {}  # of forms that were closed, by their subject
        self._comments: dict[str, Comments] = {}  # on diffs, by agent, until they are sent
        self._pressed_at = 0.0
        self._denied_at: float | None = None  # when `d` was last pressed
        self._typing = TypingDetector()
        self._last_action: Action | None = None
        self.main_screen = MainScreen(self._fleet, None if everyone else group)
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = themes.DARK_COLOURS, themes.LIGHT_COLOURS
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.theme = theme

    def get_default_screen(self) -> MainScreen:
        return self.main_screen

    def on_mount(self) -> None:
        self.action_reconnect()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            if self._denied_at == self._pressed_at and event.time - self._denied_at < NEXT_LETTER_S:
                self._require_second_enter(event)
            self._pressed_at = event.time
            self.main_screen.hide_notice()
            if not self.main_screen.is_active:  # a second `y` to a dialog is not for the request beneath it
                self.main_screen.preview.card.restart_reading_time(event.time)
            has_text_box = self.main_screen.is_searching or isinstance(self.screen, Form)
            if not has_text_box and self._typing.is_typing(event.character, event.time):
                self.main_screen.show_notice(
                    "That looks like typing, so it did nothing. Pause, then s writes a message.", "problem"
                )
                return
        elif isinstance(event, events.Paste):
            event.text = printable_lines(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        await super().on_event(event)

    def _require_second_enter(self, event: events.Key) -> None:
        """Require a second Enter to deny, since `d` may have begun a sentence such as "do the backup first"."""
        if isinstance(self.screen, Form) and event.is_printable:
            self.screen.pending_warning = (
                "Not denied yet, since that may have been typing. Press Enter again to deny it."
            )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self.main_screen.is_searching or action == "quit"

    def action_reconnect(self) -> None:
        if not self.main_screen.roster:
            self.run_worker(self._watch(), group="watch", exclusive=True)

    async def _watch(self) -> None:
        try:
            async with aclosing(follow_agents(self._fleet)) as updates:
                async for update in updates:
                    if update:
                        self.main_screen.apply_update(update)
                    else:
                        self.main_screen.show_disconnected(_why_lost())
        except RoostError as error:
            self.main_screen.show_disconnected(wording.blank("Not connected", error.message, ("u", "try again")))

    def action_toggle_theme(self) -> None:
        self.theme = "light" if self.current_theme.dark else "dark"

    async def action_help(self) -> None:
        await self.push_screen(dialogs.Help([(key.shown, key.meaning) for key in KEYS]))

    def action_toggle_all(self) -> None:
        self._group = self.main_screen.wanted.group or self._group
        if not self._group:
            self.main_screen.show_notice("All groups are shown; g chooses one.")
        self.main_screen.set_filter(group=None if self.main_screen.wanted.group else self._group)

    async def action_choose_group(self) -> None:
        counts, current = self.main_screen.groups(), self.main_screen.wanted.group
        groups = [None, *sorted(counts)]
        options = [
            Text.assemble(one_line(g, 60), (f"  {counts[g]}", themes.MUTED)) if g else Text("All groups")
            for g in groups
        ]
        place = groups.index(current) if current in groups else 0
        await self.push_screen(
            dialogs.Choice("Group", options, place, lambda n: self.main_screen.set_filter(group=groups[n]))
        )

    def action_open(self) -> None:
        if self.main_screen.chosen:
            self.main_screen.enlarge(True)
            self.action_mark_read()

    def action_mark_read(self) -> None:
        async def mark(name: str, through: int) -> None:
            await mark_read(self._fleet, name, through)

        if (agent := self.main_screen.chosen) and agent.unread and self.main_screen.roster:
            self._attempt(partial(mark, agent.name, self.main_screen.roster.seq))

    async def action_approve(self, always: bool) -> None:
        card = self.main_screen.preview.card
        if not card.request or card.request.kind != "approval":
            self.main_screen.show_notice(
                "This is a question; s answers it." if card.request else "No request is shown."
            )
        elif always and not card.request.pattern:
            self.main_screen.show_notice("No rule could cover exactly this request; y approves it once.", "problem")
        elif card.sheet.is_cut:
            await self.push_screen(dialogs.Review(card.request, self._approve, self._deny))
        elif not self._approve(card, always):
            self.main_screen.show_notice(
                "Not approved: the key came too soon. Read the request, then press it again.", "problem"
            )

    def _approve(self, card: Card, always: bool) -> bool:
        """Approve the card's request if the person can have read all of it, and return whether it was approved."""

        async def approve(request: Request) -> str:
            await self._fleet.approve(request.id, always=always)
            rule = f"; it may always use {request.pattern}" if always else ""
            return f"Approved for {request.agent}: {one_line(request.text, 50)}{rule}"

        if not (card.request and card.is_meant_by(self._pressed_at) and card.sheet.has_been_seen):
            return False
        self._typing.unless_a_word_follows(partial(self._attempt, partial(approve, card.request)))
        return True

    async def action_deny(self) -> None:
        if request := self.main_screen.preview.card.request:
            await self._deny(request)
        else:
            self.main_screen.show_notice("No request is shown.")

    async def _deny(self, request: Request) -> None:
        async def deny(reason: str) -> str:
            await self._fleet.deny(request.id, reason.strip() or None)
            return f"Denied for {request.agent}: {one_line(request.text, 50)}"

        self._denied_at = self._pressed_at
        fields = [("Reason", "Optional; the agent is told, and goes on")]
        await self._ask(f"deny {request.id}", "", fields, {"deny": deny}, request)

    async def action_send(self) -> None:
        async def answer(request: Request, text: str) -> str:
            await self._fleet.answer(request.id, text)
            return f"Answered {request.agent}."

        async def send(agent: AgentInfo, text: str, *, steer: bool) -> str:
            receipt = await self._fleet.send(self._name_of(agent), text, steer=steer)
            sent = f"Steering {agent.name}." if steer else f"Queued for {agent.name}."
            return receipt.error or receipt.reply or sent  # a command has its reply at once

        if not (agent := self.main_screen.chosen):
            return
        # Both forms share a draft, so an answer that came too late can still be sent as a message.
        if (request := self.main_screen.preview.card.request) and request.kind == "question":
            await self._ask(agent.id, "", [("Answer", "")], {"answer": partial(answer, request)}, request)
        else:
            offers: dict[str, Action] = {"send": partial(send, agent, steer=False)}
            if agent.state == "working":
                offers["steer its turn"] = partial(send, agent, steer=True)
            await self._ask(agent.id, f"Send to {agent.name}", [("Message", "")], offers)

    async def action_spawn(self) -> None:
        from roost.cli.top.spawning import spawn

        async def start(task: str, name: str, options: str) -> str:
            receipt = await spawn(self._fleet, self.main_screen.wanted.group, task, name, options)
            self.main_screen.choose_when_listed(receipt.agent)
            return "; ".join([f"Spawned {receipt.agent}", *receipt.warnings])

        fields = [
            ("Task", "What should it do?"),
            ("Name", "Optional"),
            ("Options", "As for roost spawn: --terminal claude --check 'make test'"),
        ]
        await self._ask("spawn", "New agent", fields, {"spawn": start})

    def action_cancel(self) -> None:
        async def cancel(name: str) -> str:
            cancelled = await self._fleet.cancel(name)
            return f"Cancelled what {name} was doing." if cancelled else f"{name} has nothing to cancel."

        self._on_chosen(cancel)

    def action_stop(self) -> None:
        async def stop(name: str) -> str:
            await self._fleet.stop(name)
            return f"Stopped {name}; r resumes it."

        self._on_chosen(stop)

    def action_resume(self) -> None:
        async def resume(name: str) -> str:
            await self._fleet.start(name)
            return f"Resumed {name}."

        self._on_chosen(resume)

    def action_retry(self) -> None:
        async def retry(name: str) -> str:
            others = {receipt.agent for receipt in await self._fleet.retry(name)} - {name}
            dependants = f", and after it {', '.join(sorted(others))}" if others else ""
            return f"Trying {name} again{dependants}."

        self._on_chosen(retry)

    async def action_remove(self) -> None:
        async def remove(agent: AgentInfo) -> str:
            await self._fleet.remove(self._name_of(agent))
            return f"Removed {agent.name}; `roost trash restore {agent.name}` brings it back."

        if agent := self.main_screen.chosen:
            detail = "Its messages are cancelled, and it goes to the trash with its files."
            act = partial(self._attempt, partial(remove, agent))
            await self.push_screen(dialogs.Confirmation(f"Remove {agent.name}?", detail, "remove", act))

    def action_diff(self) -> None:
        async def send(agent: AgentInfo, text: str) -> str:
            await self._fleet.send(self._name_of(agent), text)
            return f"Sent your comments to {agent.name}."

        async def merge(agent: AgentInfo, shown: Diff) -> str:
            if await self._fleet.diff(self._name_of(agent)) != shown:
                raise RoostError("conflict", "Not merged: its files have changed. Close this, and look again.")
            if not (outcome := await self._fleet.merge(agent.name, fix=False)).ok:
                raise RoostError("conflict", f"Not merged: {landings.in_brief(outcome)}. {landings.advice_on(outcome)}")
            return f"Merged {agent.name} into {outcome.target}."

        async def show(agent: AgentInfo) -> str | None:
            if not (diff := await self._fleet.diff(agent.name, mark=True)).files:
                return f"{agent.name} has changed nothing."
            actions = DiffActions(
                partial(self._perform, partial(send, agent)),
                partial(self._perform, partial(merge, agent, diff)) if agent.branch else None,
                partial(self.main_screen.show_notice, kind="problem"),
            )
            if self.main_screen.is_active:
                await self.push_screen(DiffReview(agent.name, diff, self._comments.setdefault(agent.id, {}), actions))
            return None

        if agent := self.main_screen.chosen:
            self._attempt(partial(show, agent))

    def action_attach(self) -> None:
        async def attach(name: str) -> str:
            await self._fleet.keys(name)  # starts the program, or says why not
            with self.suspend():
                last_line = _run_attach(name)
            self.main_screen.preview.card.present()
            return last_line

        self._on_chosen(attach)

    async def _ask(
        self,
        subject: str,
        title: str,
        labels: list[tuple[str, str]],
        offers: dict[str, Action],
        request: Request | None = None,
    ) -> None:
        """Open a form. If it is closed without success, its text is kept as a draft under `subject`."""

        def keep_draft(_: object) -> None:
            if not form.has_succeeded:
                self._drafts[subject] = [field.text for field in fields]

        async def submit(action: Action, *texts: str) -> None:
            await self._perform(action, *texts)
            if self._drafts.get(subject) == list(texts):  # the form was closed before the answer came
                del self._drafts[subject]

        drafts = self._drafts.pop(subject, [""] * len(labels))
        fields = [Field(*label, draft) for label, draft in zip(labels, drafts, strict=True)]
        actions = [(label, partial(submit, action)) for label, action in offers.items()]
        form = Form(title, fields, actions, request, partial(self.main_screen.show_notice, kind="problem"))
        await self.push_screen(form, keep_draft)

    def _name_of(self, agent: AgentInfo) -> str:
        """Return an agent's name, unless it was removed while a dialog was open: another may have the name by now."""
        if self.main_screen.roster and agent.id not in self.main_screen.roster.agents:
            raise RoostError("not_found", f"{agent.name} has been removed")
        return agent.name

    def _on_chosen(self, action: Action) -> None:
        if agent := self.main_screen.chosen:
            self._typing.unless_a_word_follows(partial(self._attempt, partial(action, agent.name)))

    def _attempt(self, action: Action) -> None:
        """Run an action in the background, and show its error if it fails."""

        async def attempt() -> None:
            try:
                await self._perform(action)
            except RoostError as error:
                self.main_screen.show_notice(error.message, "problem")

        self.run_worker(attempt())

    async def _perform(self, action: Action, *texts: str) -> None:
        if is_down():  # a call would start the supervisor, and with it the whole fleet
            raise RoostError("unavailable", "the supervisor was stopped; `roost up` starts it")
        self._last_action = action
        if (notice := await action(*texts)) and action is self._last_action:  # a later action may undo it
            self.main_screen.show_notice(notice)


def _why_lost() -> Text:
    if is_down():
        advice = "No agent is running. This picks up again after `roost up`."
        return wording.blank("The supervisor was stopped", advice, ("u", "start it"))
    return wording.blank("Reconnecting…", "The supervisor is restarting, or cannot be reached.")


def _run_attach(name: str) -> str:
    """Run `roost attach`, and return its last line.

    It takes over the terminal's signals, so it gets a process of its own. Nothing may be drawn until it ends.
    """
    command = [sys.executable, "-P", "-m", "roost", "attach", name]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True).stderr.strip().rpartition("\n")[2]
