"""Delivers one message to a terminal, and waits for proof that its turn has ended."""

import asyncio
import time
from collections.abc import Mapping

from roost.config.profiles import SHELLS
from roost.core.events import MessageEnded, ModelReplied, ProgramExited
from roost.core.models import Usage
from roost.core.state import AT_REST, FinalStatus
from roost.core.text import printable
from roost.system.clock import AwakeClock
from roost.worker.hosting.failure import undelivered
from roost.worker.hosting.outbox import Outbox
from roost.worker.terminal import rules
from roost.worker.terminal.console import Console
from roost.worker.terminal.dialogs import Dialogs, Offers
from roost.worker.terminal.emulator import BRACKETED_PASTE, CURSOR_MARK
from roost.worker.terminal.evidence import HEURISTIC_S, QUIET_S, is_firm
from roost.worker.terminal.turn_signals import TurnSignals

_LINE_BYTES = 1023  # the kernel drops the rest of a longer line: 4,095 on Linux, but this on macOS
_PASTE_S = 30.0
_AFTER_PASTE_S = 0.15
_AFTER_PASTE_UNKNOWN_S = 0.7  # some programs take an Enter that follows a paste too closely for part of it
_ENTERS, _ENTER_TAKES_S = 4, 1.5
_POLL_S = 0.1
_SIGNAL_LAG_S = 2.0  # how long a hook or a log may trail the screen
_UNPROVEN_S = 3.0
_WARMING_UP_S = 30.0  # a CLI that is still starting may keep its first message for a while, and look idle
_INTERRUPTS, _INTERRUPT_TAKES_S = 4, 4.0


class TerminalTurn:
    """Waits until a message can be typed, types it once, confirms that it was submitted, and decides its ending."""

    def __init__(
        self, console: Console, dialogs: Dialogs, offers: Offers, outbox: Outbox, env: Mapping[str, str]
    ) -> None:
        self._console = console
        self._dialogs = dialogs
        self._offers = offers
        self._outbox = outbox
        self._env = env
        self._typed = self._entered = self._first = False
        self._text = ""
        self._group = 0
        self._resting_since: float | None = None

    async def run(self, text: str, *, resumed: bool, prose: bool) -> MessageEnded:
        """Deliver the text and return how its turn ended.

        `resumed`: the turn continues a message, in a program that was started to resume a conversation. `prose`: the
        text holds words that its sender did not write.
        """
        try:
            return await self._deliver(printable(text.replace("\r\n", "\n")).rstrip("\n"), resumed, prose)
        except asyncio.CancelledError:
            if not self._entered:
                self._outbox.note_nothing_spent()
            await self._interrupt()
            raise

    async def _deliver(self, text: str, resumed: bool, prose: bool) -> MessageEnded:
        console = self._console
        await console.until(lambda: self._offers.update() and not console.not_ready_reason(), every=QUIET_S)
        if console.exit:
            resume_failed = resumed and not console.has_had_input
            return undelivered(self._outbox, f"not delivered: {console.exit}", resume_failed=resume_failed)
        if prose:
            console.detect(afresh=True)  # a CLI may have started, or quit, since the last look
        if prose and not (console.profile and console.profile.reads_prose):
            return undelivered(self._outbox, "not delivered: what runs in its terminal is not known to read prose")
        if problem := self._untypable(text):
            return undelivered(self._outbox, f"not delivered: {problem}; put it in a file and name that")
        with console.keyboard_held():
            await self._type(text)
            submitted = await self._submit()
        if console.exit and not self._entered:
            return undelivered(self._outbox, f"not delivered: {console.exit}", resume_failed=resumed and self._first)
        if not submitted and not console.exit:
            console.draft.leave()
            return MessageEnded("unconfirmed", error="it was typed, but not seen to be submitted; see `roost screen`")
        return self._conclude(*await self._wait_for_ending())

    async def _wait_for_ending(self) -> tuple[FinalStatus, str | None]:
        clock = AwakeClock()
        awake_since = clock.awake_since()
        with clock.ticking():
            while not (ending := self._ending()):
                # A log grows, and time passes, without any output.
                just_stopped = self._resting_since and time.monotonic() - self._resting_since < _UNPROVEN_S + _POLL_S
                await self._console.next_look(within=_POLL_S if just_stopped else 1.0)
                if clock.awake_since() != awake_since:  # nobody listened during a suspension, so it shows no silence
                    awake_since, self._resting_since = clock.awake_since(), None
                    self._console.evidence.saw_output(time.monotonic())
        return ending

    def _conclude(self, status: FinalStatus, error: str | None) -> MessageEnded:
        signals = self._console.signals
        failure = signals.failure if not self._console.exit else None
        self._console.evidence.login_failed = failure is not None and failure.kind == "login"
        cut = failure is not None and failure.kind == "output_limit"
        reply = self._reply(failed=status == "failed" and not cut)
        if free := failure and failure.free and not (signals.usage or signals.acted or signals.reply):
            self._outbox.note_nothing_spent()
        spent = (Usage(0, 0), 0.0) if signals.usage or free else (None, None)  # what is known has been reported
        self._outbox.note(ModelReplied(reply or "", (), "length" if cut else "end", *spent))
        return failure.ending(reply, self._env) if failure else MessageEnded(status, reply, error)

    def _untypable(self, text: str) -> str | None:
        if self._console.pty.reads_lines and max(map(len, text.encode().split(b"\n"))) > _LINE_BYTES:
            return f"the program reads lines, and its terminal would cut one of over {_LINE_BYTES:,} bytes"
        if "\n" in text and not (self._console.pty.reads_lines or self._console.emulator.mode(BRACKETED_PASTE)):
            return "the program does not take pasted text, so each line would be a message of its own"
        return None

    async def _type(self, text: str) -> None:
        console = self._console
        console.signals = TurnSignals()
        self._first = not console.has_had_input
        console.has_had_input = self._typed = True
        self._dialogs.denied = False
        self._dialogs.forget_all()
        self._text, self._group = text, console.pty.group
        pasted = console.emulator.mode(BRACKETED_PASTE)
        console.pty.write(b"\x1b[200~" + text.encode() + b"\x1b[201~" if pasted else text.encode())
        await console.until(lambda: console.pty.written, _PASTE_S, every=_POLL_S)
        if not console.pty.reads_lines:
            known = console.input_is_empty is not None or console.evidence.program in SHELLS
            await asyncio.sleep(_AFTER_PASTE_S if known else _AFTER_PASTE_UNKNOWN_S)
            await console.until(lambda: console.input_is_empty is not True, _ENTER_TAKES_S)

    async def _submit(self) -> bool:
        """Press Enter until the text is submitted, and return whether it was. The text is never typed again."""
        console = self._console
        for _ in range(_ENTERS):
            console.look()
            if console.exit or not console.pty.written or self._is_blocked():  # Enter would answer the dialog
                return self._entered and not console.exit
            console.captured.clear()
            console.evidence.saw_output(time.monotonic())
            plainly = console.pty.reads_lines
            console.pty.write(b"\r")
            self._entered = True
            console.look()  # or the prompt that it was typed at would pass for the end of the turn
            if plainly or await console.until(self._was_submitted, _ENTER_TAKES_S):
                return True
        return False

    def _was_submitted(self) -> bool:
        console, verdict = self._console, self._console.verdict
        is_working = is_firm(verdict) and verdict.state == "working"
        if console.signals.submitted or console.signals.finished or is_working:
            return True
        if console.input_is_empty is not None:
            return console.input_is_empty
        # A mere redraw leaves the end of the text at the cursor.
        text_end = self._text[-10:].split("\n")[-1]
        return bool(console.captured) and text_end + CURSOR_MARK not in console.picture.cursor_line

    def _is_blocked(self) -> bool:
        verdict = self._console.verdict
        return is_firm(verdict) and verdict.state == "blocked"

    def _ending(self) -> tuple[FinalStatus, str | None] | None:
        console, signals = self._console, self._console.signals
        if console.exit:
            if signals.finished and not signals.failure:
                return "ok", None
            clean_exit = ProgramExited(console.exit).clean
            return "unconfirmed" if clean_exit and self._entered else "failed", console.exit
        if not (self._offers.update() and self._at_rest()):
            self._resting_since = None
            return None
        self._resting_since = self._resting_since or time.monotonic()
        rested = time.monotonic() - self._resting_since
        profile = console.profile
        has_hooks_or_log = profile and (profile.log or (profile.hooks and console.launched_as))
        if profile and profile.log:
            has_reported_end = signals.log_ended
        else:
            has_reported_end = bool(signals.reply is not None or signals.interrupted or signals.failure)
        if has_hooks_or_log and not has_reported_end and rested < _SIGNAL_LAG_S:
            return None
        if signals.failure:
            return "failed", signals.failure.said
        if signals.interrupted or (self._dialogs.denied and signals.went_idle and not signals.finished):
            if self._dialogs.denied:
                return "cancelled", "a request was denied, which ended the turn"
            return "cancelled", "it was interrupted in its terminal"
        if signals.finished:
            return None if signals.background else ("ok", None)
        if self._first and has_hooks_or_log and not signals.went_idle and rested < _WARMING_UP_S:
            return None
        if rested >= (_UNPROVEN_S if is_firm(console.verdict) else 0):
            return "unconfirmed", "the terminal went quiet, but nothing proves that the turn ended"
        return None

    def _at_rest(self) -> bool:
        console, verdict = self._console, self._console.verdict
        if self._dialogs.request:
            return False
        if verdict and verdict.state == "blocked":
            return verdict.reason == "authentication" and bool(console.signals.failure)
        if is_firm(verdict) and verdict.state != "unknown":
            # With no rules to say so, a claim of rest may be older than what is being printed.
            believed = console.evidence.screen_match or console.signals.finished or console.quiet_for >= QUIET_S
            return verdict.state != "working" and bool(believed)
        if (verdict and verdict.state in AT_REST) or console.awaits_a_line or console.signals.finished:
            return True
        return console.quiet_for >= HEURISTIC_S and console.pty.group == self._group

    def _reply(self, *, failed: bool) -> str | None:
        """Return the reply that the CLI's hook or log gave, or for any other program what it printed."""
        console, signals = self._console, self._console.signals
        if signals.reply is not None or (console.profile and (console.profile.log or console.profile.hooks)):
            if failed:
                return None
            rest = signals.reply or ""
            if signals.failure and signals.reply_before.endswith(rest):
                rest = ""  # after a cut, what a hook calls the reply is the last of the pieces
            return (signals.reply_before + rest) or signals.reply
        scratch, missing = console.captured.replay(*console.emulator.size)
        lines = [line.rstrip() for line in scratch.everything().split("\n")]
        if rules.shows_prompt(scratch.picture()):
            lines.pop()
        if missing:
            cut = f"the first {missing:,} bytes of its output are left out"
            self._outbox.warn(f"the reply is cut: {cut}; have it write long output to a file")
            return "\n".join([f"[{cut}]", *lines]).rstrip("\n")
        for typed in self._text.split("\n"):  # its echo
            redrawn = console.evidence.program in SHELLS and not console.pty.reads_lines  # with its prompt
            if lines and (lines[0].strip() == typed.strip() or (redrawn and lines[0].endswith(f" {typed}"))):
                del lines[0]
        return "\n".join(lines).strip("\n") or None

    async def _interrupt(self) -> None:
        console = self._console
        if not self._typed or console.exit:
            return
        console.look()
        if self._entered and not self._at_rest():
            keys = (console.keys.deny if self._is_blocked() else ()) or console.keys.interrupt
            for _ in range(_INTERRUPTS if len(keys) > 1 else 1):  # a busy program may read several keys as one
                await console.press(keys)
                if await console.until(self._at_rest, _INTERRUPT_TAKES_S, every=_POLL_S) or console.exit:
                    break
            await asyncio.sleep(QUIET_S)
        # Some put an interrupted message back in the box. If a person has typed since, it is theirs.
        if not console.draft and console.input_is_empty is False and self._at_rest():
            await console.press(console.keys.clear)
        elif not self._entered:
            await console.press(["ctrl-u"])
