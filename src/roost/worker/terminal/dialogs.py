"""Handles the dialogs on the screen: turns them into requests and decisions into keys, or declines them."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from roost.core.events import RequestClosed, RequestOpened
from roost.core.names import new_id
from roost.core.text import printable
from roost.link.hosting import Decide
from roost.worker.diffs import CHANGED_MEANWHILE, bounded, versions_of
from roost.worker.hosting.edits import Edit, paths_of, preview
from roost.worker.hosting.outbox import Outbox
from roost.worker.terminal import rules
from roost.worker.terminal.console import Console
from roost.worker.terminal.emulator import CURSOR_MARK
from roost.worker.terminal.hooks import PATCH, PendingCall

_HOOK_LAG_S = 0.5  # how long the exact command, or the dialog itself, may trail the report of a dialog
_DIALOG_LAG_S = 3.0  # CLIs hold a dialog back for a while after the last key, and meanwhile look as if they work
_IGNORES_KEYS_S = 0.5  # and they ignore keys when it is new
_FLICKER_S = 0.15
_KEYS_TAKE_S = 5.0
_DISMISS_TAKES_S = 3.0  # a second Escape that came after the dialog had gone would mean something else
_DISMISS_TRIES = 3
_STEP_S = 0.4
_MAX_ANNOUNCED = 16
_CUT_SHORT = re.compile(r"\n\[… \d+ lines\][^\n]*\Z")
_POINTED_AT = re.compile(r"^[❯›●→>]\s*(\d{1,2})\.", re.MULTILINE)  # noqa: RUF001


class ScreenDialog(NamedTuple):
    """An approval or question that is on the screen."""

    kind: str
    text: str
    asked: PendingCall | None = None
    plain: bool = False  # no rule knows it, so it is answered as a line of text
    approve: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()

    @property
    def identity(self) -> str:
        return self.kind + _squashed(re.sub("[❯›●○→>]", "", self.text))  # noqa: RUF001


class Dialogs:
    """Opens and closes the request for the current dialog, and types the decision."""

    def __init__(self, console: Console, outbox: Outbox) -> None:
        self.request: str | None = None
        self.denied = False
        self._console = console
        self._outbox = outbox
        self._open: ScreenDialog | None = None
        self._announced: list[PendingCall] = []
        self._seen: tuple[str | None, float] = None, 0.0
        self._looked_busy = False  # while what is in `_seen` has lasted
        self._answering: asyncio.Task[None] | None = None
        self._decided: str | None = None
        self._version = ""  # of the files in the open request's diff
        self._outdated: ScreenDialog | None = None  # approved, but its files had changed

    def expect(self, asked: PendingCall) -> None:
        """Remember a call that the CLI has announced, so that its dialog can be matched to it."""
        self._announced = [*self._announced[-_MAX_ANNOUNCED:], asked]

    def forget(self, asked: PendingCall) -> None:
        """Forget a call that has run, perhaps with no dialog, so that no later dialog is matched to it."""
        if asked in self._announced:
            self._announced.remove(asked)

    def forget_all(self) -> None:
        self._announced.clear()

    def update(self) -> bool:
        """Open or close the request to match the screen, and return whether that is settled.

        Until then the state is held back, so that it never shows without its request.
        """
        console, now = self._console, time.monotonic()
        verdict = console.verdict
        blocked = not console.exit and verdict is not None and verdict.state == "blocked"
        dialog = self._dialog() if blocked else None
        identity = None
        if blocked:
            identity = dialog.identity if dialog else ""
        if identity != self._seen[0]:
            self._seen, self._looked_busy = (identity, now), False
        if (self._answering and not self._answering.done()) or (self._open and self._open.identity == identity):
            return True
        if (wait := self._seen[1] + self._wait_before_opening(dialog, blocked) - now) > 0:
            console.look_soon(wait)
            return False
        if self.request:
            self._close()
        if dialog:
            self._open_request(dialog)
        return True

    def decide(self, decision: Decide) -> None:
        self._console.look()  # the keys must meet the dialog that was decided on, not the next one
        is_undecided = decision.request == self.request and self.request != self._decided
        if is_undecided and self._open and self._open.identity == self._seen[0]:
            self._decided = decision.request
            self.denied = decision.outcome == "denied"
            self._answering = asyncio.create_task(self._answer(self._open, decision))
            self._answering.add_done_callback(lambda _: self._console.look_soon(0))

    def _wait_before_opening(self, dialog: ScreenDialog | None, blocked: bool) -> float:
        """Return how long to wait for more evidence before opening a request."""
        profile, screen_match = self._console.profile, self._console.evidence.screen_match
        if not blocked:
            return 0
        if dialog and dialog.asked:  # a mere name may also be in the dialog of a call that is yet to be announced
            return 0 if dialog.asked.tool == "exec" else _HOOK_LAG_S
        # Remembered, since a screen that is half redrawn for the dialog looks like nothing at all.
        self._looked_busy |= bool(screen_match and screen_match.rule.state == "working")
        if self._looked_busy:
            return _DIALOG_LAG_S
        if profile and profile.rules and not (screen_match and screen_match.rule.state == "blocked"):
            return _HOOK_LAG_S
        if not dialog and screen_match and screen_match.rule.title and not screen_match.rule.bottom:
            return _DIALOG_LAG_S  # the title changes before the dialog is drawn
        announces = profile and (profile.hooks or profile.log) and self._console.launched_as
        if dialog and dialog.kind == "approval" and announces:
            return _HOOK_LAG_S
        return _FLICKER_S if self._open else 0

    def _dialog(self) -> ScreenDialog | None:
        console = self._console
        screen_match, verdict = console.evidence.screen_match, console.verdict
        assert verdict
        foot = rules.unframed(console.picture.bottom(12))
        if screen_match and screen_match.rule.request:
            if screen_match.rule.reason != "approval":
                return ScreenDialog("question", screen_match.text or foot)
            asked = self._matching(screen_match.text)
            text, edits = (asked.text, asked.edits) if asked else (screen_match.text or foot, ())
            named = _squashed(screen_match.text or "")
            if asked and asked.tool == PATCH and not all(f":{_squashed(path)}" in named for path in paths_of(edits)):
                # The hook does not say in which directory the patch is applied, and it is not the one we took.
                text, edits = bounded(f"{screen_match.text}\n{text}"), ()
            return ScreenDialog("approval", text, asked, approve=screen_match.rule.approve, edits=edits)
        # Logins and questions of trust come before or between turns, and are for a person at the terminal.
        has_rules = console.profile and console.profile.rules
        if has_rules or not self._outbox.message or verdict.reason == "authentication":
            return None
        if verdict.reason not in ("approval", "question") and not console.evidence.question:
            return None
        text = console.evidence.question.text if console.evidence.question else verdict.detail or foot
        has_keys = console.keys.approve or rules.YES_OR_NO.search(foot)
        return ScreenDialog("approval" if verdict.reason == "approval" and has_keys else "question", text, plain=True)

    def _matching(self, caught: str | None) -> PendingCall | None:
        """Return the one announced call that is on the screen, since keys would approve only that one."""
        screen = _squashed(self._console.picture.bottom(40))

        def shown(asked: PendingCall) -> bool:
            if asked.only_whole:
                return bool(caught) and _squashed(asked.shown) == _squashed(caught or "")
            if asked.tool == "exec" and caught and (cut := _CUT_SHORT.search(caught)) and cut.start() > 200:
                return _squashed(asked.shown).startswith(_squashed(caught[: cut.start()]))
            if asked.tool == "exec" and caught:
                return _squashed(asked.shown) == _squashed(caught)
            if asked.tool == "exec":  # too tall for its beginning to be in view
                return len(asked.shown) > 200 and _squashed(asked.shown)[-150:] in screen
            if asked.tool == PATCH:
                words = (asked.shown, *map(os.path.basename, paths_of(asked.edits)))
                return all(_squashed(word) in _squashed(caught or "") for word in words)
            lines = self._console.picture.bottom(8).split("\n")
            if asked.subject:
                # A file's name could as well be a word of some command, and the spec may approve a file by itself.
                if any(other.tool == "exec" for other in self._announced):
                    return False
                lines = [line for line in lines if line.endswith("?") and not (caught and caught in line)]
            return bool(re.search(rf"(?<![\w.-]){re.escape(asked.shown)}(?![\w.-])", "\n".join(lines)))

        candidates = {asked for asked in self._announced if shown(asked)}
        return candidates.pop() if len(candidates) == 1 else None

    def _open_request(self, dialog: ScreenDialog) -> None:
        self.request, self._open = new_id("r"), dialog
        tool, subject = (dialog.asked.tool, dialog.asked.subject) if dialog.asked else (None, None)
        text, self._version = preview(dialog.edits) if dialog.edits else (dialog.text, "")
        if dialog == self._outdated:
            text += f"\n{CHANGED_MEANWHILE}"
        self._outdated = None
        if dialog.kind == "approval":
            self._outbox.note(RequestOpened(self.request, "approval", text, "", tool, subject=subject))
        else:
            self._outbox.note(RequestOpened(self.request, "question", dialog.text, "", None))

    def _close(self) -> None:
        assert self.request and self._open
        self._outbox.note(RequestClosed(self.request, "closed"))  # ignored if it was decided from outside
        if self._open.asked in self._announced and self._open.identity != self._seen[0]:
            self._announced.remove(self._open.asked)
        self.request = self._open = None

    async def _answer(self, dialog: ScreenDialog, decision: Decide) -> None:
        def gone() -> bool:
            return self._seen[0] != dialog.identity

        console, keys = self._console, self._console.keys
        if not dialog.plain:
            await asyncio.sleep(self._seen[1] + _IGNORES_KEYS_S - time.monotonic())
            console.look()
        if decision.outcome == "approved" and versions_of(paths_of(dialog.edits)) != self._version:
            self._outdated = dialog
            self._close()  # the dialog is still there, so it becomes a new request
            return
        with console.keyboard_held():
            if gone():
                pass  # a person was quicker
            elif decision.outcome == "approved":
                if approve := dialog.approve or keys.approve:
                    await console.press(approve)
                else:
                    await self._reply("y")
            elif decision.outcome == "denied":
                if not keys.deny and rules.YES_OR_NO.search(dialog.text):
                    await self._reply("n")
                else:
                    await console.press(keys.deny or keys.interrupt)
            elif dialog.plain:
                await self._reply(_as_line(decision.answer or ""))
            else:
                await self._choose(dialog, _as_line(decision.answer or ""), gone)
        await console.until(gone, _KEYS_TAKE_S)
        self._close()  # if the same dialog is still there, it becomes a new request

    async def _reply(self, text: str) -> None:
        """Type an answer. Omit Enter if the program took a single key, as Enter would answer its next question."""
        console = self._console
        if console.pty.reads_lines:
            console.pty.write(text.encode() + b"\r")
            return
        asking = console.picture.cursor_line
        console.pty.write(text.encode())
        await asyncio.sleep(_STEP_S)
        console.look()
        echoed = asking.replace(CURSOR_MARK, text + CURSOR_MARK)
        if not console.pty.reads_lines and (console.picture.cursor_line == echoed or len(text) > 1):
            console.pty.write(b"\r")

    async def _choose(self, dialog: ScreenDialog, answer: str, gone: Callable[[], bool]) -> None:
        """Answer a question with options. Enter takes the option pointed at, so press it only on the right one."""
        console = self._console
        options: dict[str, str] = dict(rules.OPTION.findall(dialog.text))
        chosen = [n for n, label in options.items() if answer.lower() in (n, re.split(r"\s{2,}| \(", label)[0].lower())]
        own_answer = console.profile.own_answer if console.profile else None
        free = [number for number, label in options.items() if own_answer and re.search(own_answer, label)]
        if chosen:
            await console.press(chosen[:1])
            if not await console.until(gone, 2 * _STEP_S) and self._pointed_at() in (None, chosen[0]):
                await console.press(["enter"])
            return
        if options and not free:
            return
        if free and "(tab)" in options[free[-1]]:  # its digit would submit it with no text
            await console.press([*["down"] * (int(free[-1]) - int(self._pointed_at() or 1)), "tab"])
        else:
            await console.press(free[-1:])
        await asyncio.sleep(_STEP_S)
        console.look()
        if self._seen[0] is not None and (not free or self._pointed_at() in (None, free[-1])):
            console.pty.write(answer.encode())
            await asyncio.sleep(_STEP_S)
            await console.press(["enter"])

    def _pointed_at(self) -> str | None:
        screen_match = self._console.evidence.screen_match
        found = _POINTED_AT.search(screen_match.text or "") if screen_match else None
        return found[1] if found else None


def _as_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _squashed(text: str) -> str:
    """Remove white space and frames, which change with the terminal's width."""
    return re.sub(r"[\s│┃]", "", text)


class Offers:
    """Declines what a CLI offers at a limit: another model, a dearer plan, or to go on later by itself."""

    def __init__(self, console: Console, outbox: Outbox) -> None:
        self._console = console
        self._outbox = outbox
        self._message_at = 0.0  # when a message was last under way
        self._matched_at = self._due_at = 0.0
        self._tries = 0

    def update(self) -> bool:
        """Dismiss an offer, and return whether none is left. One that follows a person's typing is left to them."""
        console, now = self._console, time.monotonic()
        if self._outbox.message:
            self._message_at = now
        screen_match = console.evidence.screen_match
        if not (screen_match and screen_match.rule.dismiss) or console.exit or console.typed_at > self._message_at:
            return True
        if self._matched_at != console.evidence.matched_at:
            self._matched_at, self._due_at, self._tries = console.evidence.matched_at, now + _IGNORES_KEYS_S, 0
        if now >= self._due_at:
            if self._tries == _DISMISS_TRIES:
                return True
            self._tries, self._due_at = self._tries + 1, now + _DISMISS_TAKES_S
            console.pty.write(console.encode(screen_match.rule.dismiss))
        console.look_soon(self._due_at - now)
        return False
