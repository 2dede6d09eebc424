"""Decides what to do with a tool call that has not started: run it, ask a person, or answer it at once."""

import asyncio
import contextlib
import os
import time
from datetime import datetime
from typing import NamedTuple

import msgspec

from roost.builtin.journal import Journal
from roost.builtin.judging import resolved_path, verdict_on
from roost.core import approval, limits, request_texts
from roost.core.environ import KEY_MASK
from roost.core.errors import RoostError, suggest
from roost.core.events import Call, EpochStarted, RequestOpened
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.core.text import one_line, sniff
from roost.core.timing import parse_timing, zone
from roost.core.tools import (
    AskUser,
    Background,
    Cron,
    EditFile,
    Exec,
    FileTool,
    Tool,
    WebFetch,
    WebSearch,
    WriteFile,
    hint,
    parse_call,
)
from roost.home.isolation.mounts import places_on_host
from roost.system.safe_open import open_inside
from roost.system.time_zone import zone_name_for
from roost.worker import diffs, editing
from roost.worker.textfile import ToolError, version_of

_REPLY_TRUNCATED = "Not run: your reply hit the output limit, so this call may be incomplete. Send less at once."
_MASKED = (
    f"Not run: this call held a key or secret{{}}, and with {KEY_MASK} in its place it would do something else. "
    "Use the variable that holds it, or leave it out."
)
_HOLDS_A_SECRET = (
    f"Nothing was written to {{}}: it holds a key or secret, which you see as {KEY_MASK}, and replacing the file "
    "would lose it. Use edit_file on the text around that line."
)


class AllowedCall(NamedTuple):
    """A call that may run."""

    call: Call
    tool: Tool  # with its path resolved
    hint: str


class ImmediateResult(NamedTuple):
    """The result of a call that is answered without running it."""

    call: Call
    hint: str
    ok: bool
    output: str


async def check_call(call: Call, journal: Journal) -> AllowedCall | ImmediateResult | RequestOpened:
    progress, spec = journal.progress, journal.turn.resolved.spec
    assert spec.dir
    try:
        if progress.reply and progress.reply.stop == "length":
            raise ValueError(_REPLY_TRUNCATED)
        tool = parse(call, journal.epoch)
        if call.masked and tool.effect in ("write", "run"):
            raise ValueError(_MASKED.format(f" ({call.secret_from})" if call.secret_from else ""))
        if isinstance(tool, Exec) and tool.background and all(t.name != Background.name for t in journal.epoch.tools):
            raise ValueError("Not run: you do not have the tool `background`, so you could not read or stop it.")
        call_hint = hint(tool)
        if isinstance(tool, FileTool):
            tool = msgspec.structs.replace(tool, path=await asyncio.to_thread(resolved_path, tool.path, journal))
    except ValueError as error:
        return ImmediateResult(call, f"{one_line(call.name, 64)}(…)", False, str(error))

    asked = progress.asked.get(call.id)
    decision = progress.decided.get(asked.request) if asked else None
    if decision and decision.outcome == "denied":
        remark = f" They said: {decision.answer}" if decision.answer else ""
        return ImmediateResult(call, call_hint, False, f"The user denied this call.{remark}")
    if isinstance(tool, AskUser):
        if decision:
            return ImmediateResult(call, call_hint, True, decision.answer or "")
        return RequestOpened(new_id("r"), "question", tool.question, call.id, tool.name)

    verdict = await verdict_on(tool, journal)
    if verdict == "ask" and isinstance(tool, WebFetch) and journal.conversation.was_given(tool.url):
        # An address that the model has only copied carries nothing out, so to open it is no more than to search.
        verdict = await verdict_on(WebSearch(tool.url), journal)
    if verdict == "refuse":
        return ImmediateResult(call, call_hint, False, "This agent is read-only.")
    if isinstance(tool, WriteFile) and await _holds_a_secret(tool.path, journal):
        return ImmediateResult(call, call_hint, False, _HOLDS_A_SECRET.format(tool.path))
    pattern = approval.exact_pattern(tool)
    # An approval is for the place that the person was shown. A symlink may have been changed since.
    approved = asked if decision and asked and asked.pattern == pattern else None
    if isinstance(tool, WriteFile | EditFile) and (asked or verdict == "ask"):
        return await _check_change(AllowedCall(call, tool, call_hint), approved, journal)
    if isinstance(tool, Cron) and (asked or verdict == "ask"):
        return await _check_schedule(AllowedCall(call, tool, call_hint), approved, journal)
    if verdict == "allow" or approved:
        return AllowedCall(call, tool, call_hint)
    return RequestOpened(new_id("r"), "approval", request_texts.for_call(tool), call.id, call.name, pattern)


async def _check_schedule(
    allowed: AllowedCall, approved: RequestOpened | None, journal: Journal
) -> AllowedCall | ImmediateResult | RequestOpened:
    """An approval is for the time that was shown, which "in 20 minutes" or "17:30" may no longer mean by then."""
    call, tool, call_hint = allowed
    assert isinstance(tool, Cron)
    if approved:
        return allowed._replace(tool=msgspec.structs.replace(tool, at=approved.version or tool.at))
    resolved, now, moment = journal.turn.resolved, time.time(), None
    try:
        if tool.action == "remove":
            text = request_texts.for_removal(*await journal.turn.chat.schedule(tool.id, resolved.spec), now)
        else:
            tz = tool.tz or await asyncio.to_thread(zone_name_for, resolved)
            timing = parse_timing(tool.cron, tool.every, tool.at, tz, now)
            text = request_texts.for_new_schedule(tool, timing, now)
            moment = datetime.fromtimestamp(timing.at, zone(tz)).isoformat() if timing.once and timing.at else None
    except RoostError as error:
        if not error.is_bad_input:
            raise
        return ImmediateResult(call, call_hint, False, error.message)
    return RequestOpened(
        new_id("r"), "approval", text, call.id, call.name, approval.exact_pattern(tool), version=moment
    )


async def _check_change(
    allowed: AllowedCall, approved: RequestOpened | None, journal: Journal
) -> AllowedCall | ImmediateResult | RequestOpened:
    """An approval covers only the diff shown. Only an agent that is not isolated asks, so the file is local."""
    call, tool, call_hint = allowed
    assert isinstance(tool, WriteFile | EditFile)
    version = await asyncio.to_thread(version_of, tool.path)
    if approved and approved.version == version:
        return allowed
    try:
        if not approved:  # do not ask about a change that the worker will refuse
            await asyncio.to_thread(editing.check_unchanged, tool, journal.conversation.seen.basis(), version)
    except (ToolError, OSError) as error:
        return ImmediateResult(call, call_hint, False, str(error))
    await journal.turn.environment()  # a locked secret could not be masked
    diff = await asyncio.to_thread(_diff, tool)
    redactor = journal.services.redactor
    await redactor.learn_project(journal.turn.resolved)  # last, so that it knows of whatever the diff has read
    text = await asyncio.to_thread(lambda: diffs.bounded(redactor.mask(diff)))
    if approved and approved.version is not None:
        text += f"\n{diffs.CHANGED_MEANWHILE}"
    pattern = approval.exact_pattern(tool)
    return RequestOpened(new_id("r"), "approval", text, call.id, call.name, pattern, version=version)


async def _holds_a_secret(path: str, journal: Journal) -> bool:
    resolved, redactor = journal.turn.resolved, journal.services.redactor
    if not (text := await asyncio.to_thread(_text_on_host, path, resolved)):
        return False
    await journal.turn.environment()  # a locked secret could not be found
    await redactor.learn_project(resolved)
    return await asyncio.to_thread(lambda: redactor.mask(text) != text)


def _text_on_host(path: str, resolved: ResolvedSpec) -> str:
    """Returns the file's text, or an empty string. A volume's files are not local, and are only copies."""
    if not resolved.spec.runtime_traits.shares_disk:
        return ""
    locations = places_on_host(resolved, path) if resolved.spec.isolated else [(os.path.dirname(path), path)]
    for root, on_host in locations:
        with contextlib.suppress(OSError, ValueError), open_inside(root, on_host) as file:
            data = file.read(limits.STORED_OUTPUT_BYTES)
            mark, encoding = sniff(data) or (b"", "utf-8")
            return data[len(mark) :].decode(encoding, "replace")
    return ""


def _diff(tool: WriteFile | EditFile) -> str:
    """A call that would fail needs approval too, since its error may quote a file that the model may not read."""
    title = f"{tool.name} {tool.path}"
    try:
        before = diffs.text_at(tool.path)
        after = editing.written(tool) if isinstance(tool, WriteFile) else editing.edited(tool)[0]
    except (ToolError, OSError) as error:
        why = f"{error.strerror}." if isinstance(error, OSError) else str(error).partition(". ")[0].rstrip(".") + "."
        if isinstance(tool, WriteFile):
            return diffs.as_given(title, why, [("", tool.content)])
        if tool.replace_all:
            title += " (every match)"
        return diffs.as_given(title, why, [(tool.old_text, tool.new_text)])
    return diffs.file_diff(title, before, after.text)


def parse(call: Call, epoch: EpochStarted) -> Tool:
    """Raises ValueError with a message for the model."""
    offered = {tool.name: tool for tool in epoch.tools}
    if call.name not in offered:
        advice = suggest(call.name, offered, f"you have {', '.join(offered) or 'none'}.")
        raise ValueError(f"There is no tool {call.name[:64]!r}; {advice}")
    try:
        return parse_call(offered[call.name], call.arguments)
    except ValueError as error:
        raise ValueError(f"Invalid arguments for {call.name}: {str(error)[:1000]}") from None
