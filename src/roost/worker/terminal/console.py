"""Joins a pseudo-terminal to the emulator, and keeps the evidence about its program up to date."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from roost.config.profiles import SHELLS, Keys, Profile, profile_of
from roost.core.state import AT_REST, Report
from roost.core.terminal import key_bytes
from roost.link.hosting import Open
from roost.worker.hosting.failure import Failure
from roost.worker.hosting.outbox import Outbox
from roost.worker.terminal import osc
from roost.worker.terminal.dialects import load_dialect
from roost.worker.terminal.emulator import APPLICATION_CURSOR, MID_FRAME, Capture, Emulator
from roost.worker.terminal.evidence import OSC, QUIET_S, STUCK_S, Evidence, is_firm
from roost.worker.terminal.keyboard import Draft
from roost.worker.terminal.pty import Process, Pty, waits_for_a_line
from roost.worker.terminal.turn_signals import TurnSignals
from roost.worker.terminal.viewers import DEFAULT_SIZE, Viewers, Watchers

_LOOK_AFTER_S = 0.02  # lets a frame that comes in pieces finish, and caps the work that a flood causes
_LONGEST_FRAME_S = 0.2
_DETECT_EVERY_S = 0.5
_TYPING_PAUSE_S = 1.0
_KEY_GAP_S = 0.15  # two Escapes in one read would be taken for one key


class NotReady(NamedTuple):
    """Why nothing may be typed now."""

    what: str
    needs_a_person: bool = False


class Console:
    """A program in a terminal, and all that can be observed of it.

    A "look" is one reading of the screen. It happens shortly after output, and when a report may have expired.
    """

    def __init__(self, open_frame: Open, outbox: Outbox) -> None:
        self.exit: str | None = None  # how the program ended
        self.signals = TurnSignals()
        self.evidence = Evidence()
        self.draft = Draft()
        self.emulator = Emulator(*DEFAULT_SIZE, on_reply=lambda reply: self.pty.write(reply), on_osc=self._on_osc)
        self.viewers = Viewers(self.emulator, outbox)
        self.watchers = Watchers(self.emulator, outbox)
        self.pty = Pty(*DEFAULT_SIZE, self._on_output)
        self.picture = self.emulator.picture()
        self.foreground: list[Process] = []
        self.profile_name: str | None = None
        self.launched_as: str | None = None  # the profile of the program that we started, whatever it calls itself
        self.has_had_input = False
        self.loading_until = 0.0  # its input box is not to be believed before then
        self.typed_at = 0.0  # by a person
        self.stuck = False  # it has long been not ready, and only a person can change that
        self.captured = Capture()
        self.before_verdict: Callable[[], None] = lambda: None
        self.after_look: Callable[[], None] = lambda: None
        self._profiles = open_frame.profiles
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._looked = asyncio.Event()
        self._looked_at = self._detected_at = self._started_at = self._changed_at = time.monotonic()
        self._not_ready: NotReady | None = None  # at the last look
        self._left_behind_by: str | None = None  # a CLI that was typed into this shell
        self._last_cli: str | None = None  # in the foreground group, which has no names left as it exits
        self._group = 0
        self._previous_look = 0.0
        self._held: bytearray | None = None

    @property
    def profile(self) -> Profile | None:
        return self.evidence.profile

    @property
    def keys(self) -> Keys:
        return self.profile.keys if self.profile else Keys()

    @property
    def verdict(self) -> Report | None:
        return self.evidence.verdict(time.monotonic())

    @property
    def quiet_for(self) -> float:
        return time.monotonic() - max(self.evidence.output_at, self._started_at)

    @property
    def input_is_empty(self) -> bool | None:
        """Whether the input box is empty, or None if the screen does not show that."""
        if not (self.profile and self.profile.empty_input and self.evidence.rules_fit):
            return None
        return bool(re.search(self.profile.empty_input, self.picture.cursor_line))

    @property
    def awaits_a_line(self) -> bool:
        """Whether a plain filter, which shows no prompt, is waiting for input.

        A screenful of text before any input is more likely a first-run page, and does not count.
        """
        greeting = len([line for line in self.picture.lines if line])
        return (
            not (self.profile and self.profile.rules)
            and not self.evidence.question
            and self.quiet_for >= QUIET_S
            and self.pty.reads_lines
            and self.emulator.cursor[0] == 0
            and (self.has_had_input or greeting <= 1)
            and self.pty.group == self.pty.pid
            and any(waits_for_a_line(process.pid) for process in self.foreground)
        )

    @property
    def _settled_at(self) -> float:
        """When an input box that has yet to take a message can be believed."""
        if self.signals.submitted:
            return 0
        return self.evidence.matched_at + load_dialect(self.evidence.program).settle_s

    @property
    def _runs_a_command(self) -> bool:
        """Whether a shell has started a command that is not waiting for the keyboard."""
        in_front = self.pty.group != self.pty.pid and self.pty.reads_lines and not self.profile
        return in_front and not any(waits_for_a_line(process.pid) for process in self.foreground)

    def not_ready_reason(self) -> NotReady | None:
        verdict, empty = self.verdict, self.input_is_empty
        if verdict and verdict.reason == "external_wait":
            return NotReady("the program, which is waiting")
        if (verdict and verdict.state == "blocked") or self.evidence.asks_something:
            return NotReady("a dialog in its terminal", needs_a_person=True)
        if is_firm(verdict) and verdict.state not in AT_REST:
            return NotReady(f"the program, which is {verdict.state}")
        at_rest = verdict is not None and verdict.state in AT_REST
        screen_match = self.evidence.screen_match
        fits = bool(screen_match and screen_match.rule.state == "idle") or not self.evidence.rules_fit
        if at_rest and not screen_match and self.quiet_for < QUIET_S:
            return NotReady("its screen to settle")  # only then would a menu be seen
        if not (at_rest and fits) and not self.awaits_a_line:
            unknown = "a prompt: its screen shows no input box that Roost knows (see `roost screen`)"
            return NotReady(unknown, needs_a_person=not self._runs_a_command)
        if self._left_behind_by:
            left = f"{self._left_behind_by} has quit, and the shell would run the message"
            return NotReady(f"a person: {left}; press any key there", needs_a_person=True)
        if time.monotonic() < self._settled_at:
            return NotReady("its screen to settle")
        if time.monotonic() < self.loading_until:
            return NotReady("the program, which is loading its conversation")
        has_draft = bool(self.draft) if empty is None else not empty
        if has_draft or time.monotonic() - self.draft.typed_at < _TYPING_PAUSE_S:
            return NotReady("a draft in its input box: send it or clear it (`roost attach`)", needs_a_person=True)
        return None

    def type_as_person(self, data: bytes) -> None:
        if self._held is not None:
            self._held += data
            return
        verdict = self.verdict
        if not (is_firm(verdict) and verdict.state == "blocked"):  # a key in a dialog leaves no draft
            self.draft.note(data, time.monotonic())
        self.has_had_input, self._left_behind_by = True, None
        self.typed_at, self.stuck = time.monotonic(), False
        self.pty.write(data)
        self.look_soon()

    @contextlib.contextmanager
    def keyboard_held(self) -> Iterator[None]:
        """Hold back what people type meanwhile, so that it cannot land in the middle of a message."""
        self._held = bytearray()
        try:
            yield
        finally:
            held, self._held = self._held, None
            if held:
                self.type_as_person(bytes(held))

    def encode(self, key: str) -> bytes:
        return key_bytes(key, application_cursor=self.emulator.mode(APPLICATION_CURSOR)) or key.encode()

    async def press(self, keys: Iterable[str]) -> None:
        for number, key in enumerate(keys):
            await asyncio.sleep(_KEY_GAP_S if number else 0)
            self.pty.write(self.encode(key))

    async def until(
        self, condition: Callable[[], object], timeout: float | None = None, *, every: float | None = None
    ) -> bool:
        """Wait for `condition`, the program's exit or the timeout, and return whether the condition holds.

        Pass `every` to poll for a change that makes no output.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (condition() or self.exit):
                    await self.next_look(within=every)
        return bool(condition())

    async def next_look(self, *, within: float | None) -> None:
        if within:
            self.look_soon(within)
        await self._looked.wait()

    def watch(self, viewer: str) -> None:
        self.watchers.ask(viewer)
        if self.emulator.mode(MID_FRAME):
            self.look_soon()
        else:
            self.watchers.show()

    def resize_for_viewers(self) -> None:
        if self.viewers.size != self.emulator.size and not self.exit:
            self.emulator.resize(*self.viewers.size)
            self.pty.resize(*self.viewers.size)
            self.viewers.redraw_all()
        self.viewers.catch_up()
        self.look_soon()

    def look_soon(self, delay: float = _LOOK_AFTER_S) -> None:
        when = self._loop.time() + delay
        if self._timer is None or self._timer.when() > when:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._look_unless_mid_frame)

    def look(self) -> None:
        """Read the screen, update the evidence and the viewers, and wake whoever is waiting."""
        now = self._looked_at = time.monotonic()
        if self._timer:
            self._timer.cancel()
        self._timer = None
        before, self.picture = self.picture, self.emulator.picture()
        if self.picture.lines != before.lines:
            self._changed_at = now
        if not self.exit:
            self.detect()
        self.before_verdict()
        self.evidence.look(self.picture, now)
        self.draft.set_question_open(open=self.evidence.question is not None)
        # A shell with a line editor shows all that it has been given, so its bare prompt means no draft.
        bare_shell = self.evidence.at_usual_prompt and self.evidence.program in SHELLS and not self.pty.reads_lines
        if (self.input_is_empty or bare_shell) and now - self.draft.typed_at >= _TYPING_PAUSE_S:
            self.draft.clear()
        if not self.draft:
            self.evidence.learn_prompt(self.picture, now)
        self._update_stuck(now)
        self.viewers.catch_up(even_mid_sequence=self.quiet_for >= QUIET_S)
        self.watchers.show()
        self.after_look()
        looked, self._looked = self._looked, asyncio.Event()
        looked.set()
        if not self.exit:
            self._plan_next_look(now)

    def detect(self, *, afresh: bool = False) -> None:
        """Identify the program in the foreground. This is repeated, as a program may replace itself without output."""
        now, group = time.monotonic(), self.pty.group
        if not afresh and group == self._group and now - self._detected_at < _DETECT_EVERY_S and self.foreground:
            return
        self._detected_at, self.foreground = now, self.pty.foreground()
        in_front = self.foreground if group == self.pty.pid else self.foreground[:-1]
        names = [name for process in in_front for name in process.names]
        known = next(filter(None, (profile_of(name, self._profiles) for name in names)), None)
        # A CLI may hand its terminal to a child of another name.
        self.profile_name = self.launched_as or known
        if group != self._group and self._group and not self.launched_as:
            if group == self.pty.pid and self._last_cli:
                self._left_behind_by = self._last_cli
            claim = self.evidence.claimed(OSC)
            if group == self.pty.pid or not claim or claim.at < self._previous_look:
                self.evidence.program_left()
        profile = self._profiles.get(self.profile_name or "")
        if profile or group != self._group:
            self._last_cli = profile.programs[0] if profile else None
        self._group = group
        self.evidence.set_program(profile.programs[0] if profile else next(iter(names), None), profile)

    @property
    def _stuck_at(self) -> float | None:
        waits = self._not_ready and self._not_ready.needs_a_person and not self.stuck
        return max(self._changed_at, self.typed_at) + STUCK_S if waits else None

    def _update_stuck(self, now: float) -> None:
        """Update `stuck`. It stays set, or a clock on the screen would notify a person again every minute."""
        before = self._not_ready
        self._not_ready = None if self.exit else self.not_ready_reason()
        self.stuck &= self._not_ready == before
        self.stuck |= self._stuck_at is not None and now >= self._stuck_at

    def _plan_next_look(self, now: float) -> None:
        self._previous_look = now
        # Start-up prints nothing when a program is a plain filter, so the first seconds are looked at anyway.
        settling = self.quiet_for < 3 and self._not_ready is not None
        moments = [
            self.evidence.next_look(now),
            self.draft.typed_at + _TYPING_PAUSE_S,
            self.loading_until,
            self._settled_at,
        ]
        moments.append(self._stuck_at)
        if settling or self.viewers.any_behind:
            moments.append(now + QUIET_S)
        if upcoming := [moment for moment in moments if moment and moment > now]:
            self.look_soon(min(upcoming) - now + 0.002)

    def _look_unless_mid_frame(self) -> None:
        self._timer = None
        if self.emulator.mode(MID_FRAME) and time.monotonic() - self._looked_at < _LONGEST_FRAME_S:
            self.look_soon()
        else:
            self.look()

    def _on_output(self, data: bytes) -> None:
        self.evidence.saw_output(time.monotonic())
        self.emulator.feed(data)
        self.viewers.show(data)
        self.captured.add(data)
        self.look_soon()

    def _on_osc(self, command: str) -> None:
        if command == osc.PROBE:
            self.pty.write(osc.PROBE_ANSWER)
        elif status := osc.parse_status(command):
            before, signals = self.evidence.claimed(OSC), self.signals
            self.evidence.hear(status, time.monotonic())
            if before and before.state == status.state == "done":
                return  # repeated with a redraw, so it says nothing about this turn
            if status.state in ("working", "blocked"):
                signals.submitted = signals.worked = True
            elif status.failed:
                signals.announced_failure = Failure(status.message or "the program reported an error")
            elif status.state == "done":
                signals.finished = True
            elif status.state == "idle" and signals.worked and not signals.finished:
                signals.went_idle = True
