"""Reads a nanobot's cron jobs as schedules. These functions block."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from roost.config.outlets import CHAT_ID
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT, check_label
from roost.core.text import one_line
from roost.core.timing import Timing, checked_timing
from roost.supervisor.features.nanobot.source import Report, Source, Table, json_lines, list_at, table_at, value_at

_JOBS, _CHANGES = "cron/jobs.json", "cron/action.jsonl"
_AT_THE_COMPUTER = ("cli", "websocket", "webui", "api", "sdk")


class Job(NamedTuple):
    """A schedule to add."""

    title: str
    chat: str
    text: str
    timing: Timing
    is_paused: bool
    advice: str


def read_jobs(source: Source, local: str, zone: str, mask: Callable[[str], str], report: Report) -> list[Job]:
    """nanobot reads a cron expression that names no zone in the machine's, `local`. `zone` is the agent's."""
    jobs = []
    for stored in _stored_jobs(source, report):
        title = f'schedule "{one_line(mask(str(value_at(stored, "name") or value_at(stored, "id"))), 60)}"'
        payload = table_at(stored, "payload")
        try:
            if payload.get("kind") == "system_event":
                raise ValueError("it is nanobot's own; Roost keeps up its memory and heartbeat itself")
            timing = _timing(stored, local, zone, time.time())
            limits.check_message(text := mask(str(payload.get("message") or "")))
            chat, advice = _destination(payload)
        except (ValueError, OverflowError, OSError, RoostError) as error:
            report.leave(title, str(error))
        else:
            jobs.append(Job(title, chat, text, timing, not value_at(stored, "enabled") and "enabled" in stored, advice))
    return jobs


def _stored_jobs(source: Source, report: Report) -> list[Table]:
    """While its gateway is not running, nanobot writes changes to a second file. Older versions use the home."""
    folder = source.workspace
    if source.home and source.home.has(_JOBS) and not folder.has(_JOBS):
        folder = source.home
    store = folder.table(_JOBS, limits.IMPORTED_BYTES)
    listed = list_at(store, "jobs")
    if listed != store.get("jobs", []) or not all(isinstance(job, dict) for job in listed):
        raise folder.unreadable(_JOBS, "`jobs` is not a list of jobs")
    jobs = {str(job.get("id", number)): job for number, job in enumerate(listed)}
    try:
        changes = source.workspace.text(_CHANGES, limits.IMPORTED_BYTES)
    except ValueError as error:
        raise source.workspace.unreadable(_CHANGES, error) from None
    for change in json_lines(changes, _CHANGES, report):
        job = table_at(change, "params")
        if change.get("action") == "del":
            jobs.pop(str(job.get("job_id")), None)
        elif "id" in job:
            jobs[str(job["id"])] = job
    return list(jobs.values())


def _timing(job: Table, local: str, zone: str, now: float) -> Timing:
    when = table_at(job, "schedule")
    tz = str(when.get("tz") or (local if when.get("kind") == "cron" else zone))
    if when.get("kind") == "cron":
        return checked_timing(str(when.get("expr") or ""), None, None, tz, now)
    if when.get("kind") == "at" and (moment := _seconds(when, "atMs")):
        if moment <= now:
            raise ValueError("its time has passed")
        return checked_timing(None, None, datetime.fromtimestamp(moment, UTC).isoformat(), tz, now)
    if when.get("kind") == "every" and (interval := _seconds(when, "everyMs")):
        timing = checked_timing(None, interval, None, tz, now)
        # Counted from nanobot's next run, a daily one keeps its time of day.
        return replace(timing, at=now - (now - (_seconds(job, "state", "nextRunAtMs") or now)) % interval)
    raise ValueError("it does not say when it runs; add it with `roost cron add`")


def _seconds(table: Table, *keys: str) -> float | None:
    found = str(value_at(table, *keys))
    return float(found) / 1000 if re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", found) else None


def _destination(payload: Table) -> tuple[str, str]:
    """Returns the chat, and advice. A job of some other service's stays out of `main`, since it may be a stranger's."""
    channel, chat = value_at(payload, "originChannel"), value_at(payload, "originChatId")
    if not (channel and chat):
        channel, chat = payload.get("channel"), payload.get("to")
    if not (channel and chat) or channel in _AT_THE_COMPUTER:
        return MAIN_CHAT, ""
    check_label("chat", name := f"{channel}:{chat}")
    if channel not in ("telegram", "slack") or not re.fullmatch(CHAT_ID, str(chat)):
        return name, f"Roost cannot post there without a channel for {channel}; `roost messages` shows its replies"
    in_a_thread = str(value_at(payload, "sessionKey")).startswith(f"{name}:")
    return name, "it posts to the chat, and no longer to a thread" if in_a_thread else ""
