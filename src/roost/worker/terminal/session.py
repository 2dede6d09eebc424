"""The session of a terminal agent: ties a console to its hooks, log, dialogs and turns, and reports its state."""

import asyncio
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.reports import Activity, check_report, clean, is_session_id
from roost.core.state import AT_REST, UNTIL_WITHDRAWN, Report
from roost.core.text import one_line, printable
from roost.core.tools import hint_of
from roost.core.views import Screen
from roost.link.hosting import (
    Decide,
    Deliver,
    Entered,
    FromViewer,
    Leave,
    Open,
    ProgramStatus,
    Query,
    Typed,
    View,
    Watch,
)
from roost.worker.children import Children
from roost.worker.hosting.failure import Failure
from roost.worker.hosting.listener import HookListener
from roost.worker.hosting.outbox import Outbox
from roost.worker.hosting.saved_login import lack_of_login, login_advice, with_login_advice
from roost.worker.hosting.session import set_exited_status
from roost.worker.program import describe_exit, describe_failure_to_start
from roost.worker.team.tools import handlers_for
from roost.worker.terminal import hooks, launch, logs
from roost.worker.terminal.console import Console
from roost.worker.terminal.dialects import load_dialect
from roost.worker.terminal.dialogs import Dialogs, Offers
from roost.worker.terminal.emulator import BRACKETED_PASTE
from roost.worker.terminal.evidence import HOOK
from roost.worker.terminal.keyboard import as_pasted, without_replies
from roost.worker.terminal.turn import TerminalTurn

_HOOK_TTL_S = 120.0
_FIND_LOG_EVERY_S = 0.25
_KEY_GAP_S = 0.05


class TerminalSession:
    """One run of a program in a terminal."""

    def __init__(self, open_frame: Open, outbox: Outbox, children: Children) -> None:
        self._open_frame = open_frame
        self._outbox = outbox
        self._launch = command = launch.plan(open_frame)
        self._console = console = Console(open_frame, outbox)
        self._dialogs = Dialogs(console, outbox)
        self._offers = Offers(console, outbox)
        self._listener: HookListener | None = None
        self._session = open_frame.resume.id if open_frame.resume else None
        self._session_profile: str | None = None  # of a CLI that was typed into a shell
        self._log: logs.Log | None = None
        self._log_session: str | None = None
        self._identified = open_frame.resume or e.SessionIdentified(None)
        self._first_prompt: object = None  # one that the CLI submitted by itself
        self._sought_log_at = self._exited_at = 0.0
        self._tasks: dict[str, str] = {}  # in the CLI's background
        self._older_tasks: set[str] = set()
        self._no_login: str | None = None  # advice for a person, if it has exited for lack of a login
        console.launched_as = command.profile
        if open_frame.resume and command.profile:
            console.loading_until = time.monotonic() + load_dialect(open_frame.profiles[command.profile].log).loading_s
        console.before_verdict, console.after_look = self._read_log, self._publish
        own = {"hook": self._on_hook, "report": self._on_report, hooks.REFUSALS: self._on_tool_result}
        handlers = {**own, **handlers_for(open_frame, outbox)}
        try:
            if open_frame.resume:
                logs.put_in_place(open_frame.resume, command.env, open_frame.dir)
            self._listener = HookListener(open_frame.socket, handlers)
            exited = console.pty.start(command.argv, open_frame.dir, command.env, children)
        except (OSError, ValueError) as error:
            self._on_exit(describe_failure_to_start(command.argv[0], open_frame.dir, error))
            return
        outbox.note(e.ProgramStarted(console.pty.pid, self._session))
        exited.add_done_callback(lambda code: self._on_exit(describe_exit(command.argv[0], code.result())))
        console.look()

    async def run_turn(self, delivery: Deliver) -> e.MessageEnded:
        self._older_tasks = set(self._tasks)
        try:
            goes_on = bool(delivery.turn and self._open_frame.resume)
            turn = TerminalTurn(self._console, self._dialogs, self._offers, self._outbox, self._launch.env)
            return self._with_login_advice(await turn.run(delivery.text, resumed=goes_on, prose=delivery.prose))
        finally:
            self._console.signals.background = []
            self._console.look_soon(0)

    def decide(self, decision: Decide) -> None:
        self._dialogs.decide(decision)

    async def answer(self, query: Query) -> dict[str, object]:
        console = self._console
        if query.what == "report":
            self._on_report(query.fields)
            return {}
        if query.what == "keys":
            if console.exit:
                raise RoostError("conflict", console.exit)
            for key in query.fields["keys"]:
                console.type_as_person(key.encode() if query.fields["literal"] else console.encode(key))
                await asyncio.sleep(_KEY_GAP_S)
        console.look()
        if query.fields.get("styled"):
            return {"styled": msgspec.json.encode(console.emulator.styled(scrollback=query.fields["scrollback"]))}
        text = console.emulator.everything() if query.fields.get("scrollback") else "\n".join(console.picture.lines)
        screen = Screen(text.rstrip(), console.picture.title, *console.emulator.size, console.emulator.cursor)
        return msgspec.structs.asdict(screen)

    def view(self, frame: FromViewer) -> None:
        console = self._console
        match frame:
            case Typed():
                console.type_as_person(without_replies(frame.data))
            case Entered(text, paste, key):
                pasted = as_pasted(paste, bracketed=console.emulator.mode(BRACKETED_PASTE))
                console.type_as_person(text.encode() + pasted + console.encode(key))
            case Watch():
                console.watch(frame.viewer)
            case View():
                console.viewers.attach(frame)
                console.resize_for_viewers()
            case Leave():
                console.watchers.leave(frame.viewer)
                console.viewers.leave(frame.viewer)
                console.resize_for_viewers()

    def close(self) -> None:
        self._console.after_look = lambda: None

    def _with_login_advice(self, ended: e.MessageEnded) -> e.MessageEnded:
        """Say how to log in, if that is what the turn lacked. Its message waits, even if the program has exited."""
        if self._no_login:
            return Failure(self._no_login, "login").ending(None, self._launch.env)
        if ended.outage and ended.outage.cause == "login" and login_advice(self._open_frame):
            return replace(ended, error=with_login_advice(self._open_frame, one_line(ended.error or "", 300)))
        return ended

    def _publish(self) -> None:
        console = self._console
        while console.signals.unreported:
            self._outbox.note(console.signals.unreported.pop(0))
        if not (self._offers.update() and self._dialogs.update()):
            return
        if console.exit:
            set_exited_status(self._outbox, console.exit, self._exited_at)
            return
        if self._session_profile and console.profile_name != self._session_profile:
            self._session_profile = self._log = None
            self._identify(None, ())  # it has quit, so the shell is what there is to come back to
        reports, verdict, not_ready = console.evidence.reports(), console.verdict, console.not_ready_reason()
        reports = [
            replace(report, detail=with_login_advice(self._open_frame, report.detail or "it asks for a login"))
            if report.reason == "authentication" and login_advice(self._open_frame)
            else report
            for report in reports
        ]
        if (tasks := console.signals.background) and verdict and verdict.state in AT_REST:
            detail = f"in the background: {'; '.join(tasks)}"
            latest = max(report.at for report in reports)
            reports.append(Report("integration:background", "working", latest, UNTIL_WITHDRAWN, detail=detail))
        resumable = self._session or (console.launched_as and not console.has_had_input)
        may_sleep = resumable and not (not_ready or console.viewers or self._tasks or self._outbox.message)
        self._outbox.set_status(
            ProgramStatus(
                reports=reports,
                not_ready_reason=not_ready.what if not_ready else None,
                stuck=console.stuck,
                request=self._dialogs.request,
                program=console.evidence.program,
                may_sleep=bool(may_sleep),
            )
        )

    def _on_exit(self, how: str) -> None:
        console = self._console
        console.pty.close()
        # Whole lines, unwrapped, so that a key among them is still in one piece when it is masked.
        lines = [line.rstrip() for line in console.emulator.everything().split("\n") if line.strip()][-10:]
        last = printable("\n".join(line if len(line) < 1000 else "[a long line]" for line in lines))
        if self._open_frame.resume and not console.has_had_input:
            last += "\n(It was resuming a conversation. Setting the agent's program again starts a new one.)"
        self._no_login = None if console.has_had_input else lack_of_login(self._open_frame, last)
        how = f"{how} ({self._no_login})" if self._no_login else how
        console.exit = f"{how}; its last output: {last}" if last else how
        self._exited_at = time.monotonic()
        if self._listener:
            self._listener.close()
        self._outbox.note(e.ProgramExited(console.exit))
        console.look()

    def _on_tool_result(self, fields: Any) -> object:
        """Answer with why the proxy has refused hosts, for the model to read. Most programs print only the status."""
        if not (text := "\n".join(f"[Roost: {reason}]" for reason in self._outbox.take_refusals())):
            return None
        return {"hookSpecificOutput": {"hookEventName": fields.get("hook_event_name"), "additionalContext": text}}

    def _on_hook(self, fields: Any) -> None:
        console, hook = self._console, msgspec.convert(fields, hooks.Hook)
        name = hook.hook_event_name
        hook.mark(console.signals, self._older_tasks)
        if name == "Stop":
            self._tasks = hook.tasks()
        if name == "PermissionRequest":
            self._dialogs.expect(hook.asked(self._open_frame.dir))
        elif name.startswith("PostToolUse"):
            self._dialogs.forget(hook.asked(self._open_frame.dir))
        if activity := hook.activity():
            self._note_activity(activity)
        if name in hooks.STATES:
            state, reason = hooks.STATES[name]
            console.evidence.claim(Report(HOOK, state, time.monotonic(), _HOOK_TTL_S, reason))
        # A conversation can be resumed only once something has been said in it.
        if name == "UserPromptSubmit":
            if not (console.has_had_input or self._session):
                self._first_prompt = hook.prompt
            self._found_session(hook.session_id, hook.transcript_path)
        elif name == "SessionStart" and hook.source == "clear":
            self._identify(None, ())
        dialect = console.profile.log if console.profile else None
        if dialect and name in ("SessionStart", "UserPromptSubmit") and hook.transcript_path:
            if not self._log or self._log.path != hook.transcript_path:
                self._log = logs.Log(dialect, hook.transcript_path, skip_old=True)
            console.signals.log_began |= name == "UserPromptSubmit"
        console.look_soon(0)

    def _on_report(self, body: Any) -> None:
        console = self._console
        if not console.exit:
            console.detect(afresh=True)
        names = [console.evidence.program, *(name for process in console.foreground for name in process.names)]
        programs = [] if console.exit else list(dict.fromkeys(filter(None, names)))
        submission = check_report(body, programs, time.monotonic())
        if submission.session_id:
            self._identify(submission.session_id, submission.resume_argv)
        if submission.activity:
            self._note_activity(submission.activity)
        if report := submission.report:
            before = console.evidence.claimed(report.source)
            console.evidence.claim(report)
            console.signals.worked |= report.state == "working"
            # One that is only being renewed says nothing about this turn.
            console.signals.finished |= report.state == "done" and (
                console.signals.worked or not before or before.state != "done" or before.expired(report.at)
            )
        console.look()

    def _read_log(self) -> None:
        console, now = self._console, time.monotonic()
        if not (console.profile and (dialect := console.profile.log)):
            return
        hooked = console.profile.hooks and console.launched_as
        if not hooked and now - self._sought_log_at >= _FIND_LOG_EVERY_S and console.foreground:
            self._sought_log_at = now
            found = load_dialect(dialect)().find_log(self._launch.env, self._launch.session, console.foreground[0].pid)
            if found and not (self._log and self._log.path == found[1]):
                # What a conversation held before this turn was typed is not about this turn.
                self._log, self._log_session = logs.Log(dialect, found[1], skip_old=not self._outbox.message), found[0]
        if not (self._log and self._log.read(console.signals)):
            return
        console.loading_until = 0
        for tool, subject, ok in self._log.take_calls():
            if ok is None:
                self._dialogs.expect(hooks.PendingCall(tool, subject, subject, subject, only_whole=True))
            else:
                self._note_activity(Activity(tool, clean(subject, 500), ok))
        if state := self._log.state:
            written_at = now - max(0.0, time.time() - self._log.written_at)
            console.evidence.claim(Report("native:log", state, written_at, logs.LIFETIMES_S[state]))
            if not hooked:
                self._found_session(self._log_session, self._log.path)

    def _found_session(self, session: str | None, log: str | None) -> None:
        name, profile = self._console.profile_name, self._console.profile
        is_valid = session and is_session_id(session) and not session.startswith("-")
        if name and profile and profile.resume_args and session and is_valid:
            self._session_profile = None if self._console.launched_as else name
            argv = self._identified.argv
            if session != self._session:
                argv = launch.resume_argv(self._open_frame, name, session, self._first_prompt)
            self._identify(session, argv, profile.log, log)

    def _identify(
        self, session: str | None, argv: tuple[str, ...], dialect: str | None = None, log: str | None = None
    ) -> None:
        if (identified := e.SessionIdentified(session, argv, dialect, log)) != self._identified:
            self._session, self._identified = session, identified
            self._outbox.note(identified)

    def _note_activity(self, activity: Activity) -> None:
        self._console.signals.acted = True
        hint = hint_of(activity.tool, activity.subject)
        self._outbox.note(e.ToolFinished(new_id("c"), activity.tool, hint, activity.ok, activity.subject))
