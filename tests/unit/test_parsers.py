"""Properties of the parsers that we wrote. Where another implementation is at hand, it is the judge."""

import asyncio
import base64
import contextlib
import json
import os
import shlex
import struct
import subprocess
import tempfile
import unicodedata
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from botocore.eventstream import EventStreamBuffer
from hypothesis import example, given, settings
from hypothesis import strategies as st

from roost.blueprints.placeholders import fill
from roost.config import skill_file
from roost.config.mcp_variables import expand
from roost.core import approval, limits
from roost.core.errors import RoostError
from roost.core.extensions import McpServer
from roost.core.jobs import Job, Result
from roost.core.public_id import PublicId
from roost.core.quantities import seconds
from roost.core.reports import LONGEST_TTL_MS, check_report
from roost.core.shell import simple_commands
from roost.core.timing import parse_timing
from roost.core.tools import Exec
from roost.link import folder_stream
from roost.link.frames import Ack, Hello
from roost.link.hosting import Deliver, Note
from roost.link.multiplexer import Multiplexer
from roost.link.stream import LinkLost, StreamLink, encode
from roost.providers.eventstream import EventStream
from roost.providers.failure import ModelError
from roost.providers.think import ThinkFilter
from roost.system.sse import EventParser
from roost.worker.terminal.emulator import Emulator
from roost.worker.terminal.osc import Status, parse_status

some = settings(max_examples=80)

CUTS = st.lists(st.integers(0, 500), max_size=8)
TEXT = st.text("aZ0 é☃\n\t\x1b\x9b'\":;=\\", max_size=8)


def made_of(*parts, most=8):
    return st.lists(st.sampled_from(parts), max_size=most).map(parts[0][:0].join)


def split_at(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


def damaged(data, at, mask):
    at %= len(data)
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def has_controls(text):
    return any(unicodedata.category(character) == "Cc" for character in text)


# Streams from a model


def sse(chunks):
    parser = EventParser()
    return [data for chunk in chunks for data in parser.feed(chunk)]


@some
@given(
    st.lists(st.lists(st.text("a é:{\x0c\u2028", max_size=6), min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    CUTS,
)
@example([["a", "b"]], "\r\n", [29])
def test_server_sent_events_survive_any_split(events, newline, cuts):
    blocks = [[": comment", "event: x", *(f"data: {line}" for line in lines), ""] for lines in events]
    stream = "".join(line + newline for block in blocks for line in block) + "data: never finished"
    assert sse(split_at(stream.encode(), cuts)) == ["\n".join(lines).encode() for lines in events]


@some
@given(made_of(b"data:", b"data: x", b"\r", b"\n", b"\r\n", b":", b"\xef\xbb\xbf", b"\xff", most=12))
def test_any_stream_gives_the_same_events_a_byte_at_a_time(stream):
    assert sse(bytes([byte]) for byte in stream) == sse([stream])


def filtered(parts):
    think = ThinkFilter()
    return "".join(map(think.feed, parts)), think.text()


@some
@given(made_of("<think>", "</think>", "<", "`", "a", " ", "\n", most=12), CUTS)
def test_think_blocks_survive_any_split(text, cuts):
    assert filtered(split_at(text, cuts)) == filtered([text])


# A header's type, and then a value of that type.
AWS_VALUES = [
    b"\0",
    b"\1",
    b"\2x",
    b"\3xx",
    b"\4xxxx",
    b"\5" + bytes(8),
    b"\6\0\2\xff\0",
    b"\7\0\1x",
    b"\x08" + bytes(8),
]
AWS_EVENTS = st.lists(
    st.tuples(st.binary(min_size=1, max_size=8), st.lists(st.sampled_from([*AWS_VALUES, b"\x09" + bytes(16)]))),
    min_size=1,
    max_size=3,
)


def aws_frame(data, values):
    headers = b"".join(b"\1" + bytes([65 + number]) + value for number, value in enumerate(values[:9]))
    headers += b"\x0b:event-type\7\0\5chunk"
    payload = json.dumps({"bytes": base64.b64encode(data).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + zlib.crc32(prelude).to_bytes(4) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(4)


@some
@given(AWS_EVENTS, CUTS, st.integers(0, 999), st.integers(1, 255))
def test_an_aws_event_stream_reads_as_in_botocore_and_any_damage_is_noticed(events, cuts, at, mask):
    stream, ours, theirs = b"".join(aws_frame(*event) for event in events), EventStream(), EventStreamBuffer()
    theirs.add_data(stream)
    assert [frame.headers[":event-type"] for frame in theirs] == ["chunk"] * len(events)
    assert [data for chunk in split_at(stream, cuts) for data in ours.feed(chunk)] == [data for data, _ in events]
    with pytest.raises(ModelError, match="damaged"):
        EventStream().feed(damaged(stream, at, mask))


# The link

FRAMES = st.one_of(
    st.builds(Hello, st.integers(0, 9), TEXT, st.integers(0, 2**31), st.dictionaries(TEXT, TEXT, max_size=2)),
    st.builds(Job, TEXT, TEXT, TEXT, st.dictionaries(TEXT, TEXT, max_size=2), TEXT, st.just({}), st.floats(0)),
    st.builds(Result, TEXT, st.booleans(), TEXT, images=st.tuples(st.binary())),
    st.builds(Note, st.integers(0, 2**40), st.none() | TEXT, TEXT, st.binary()),
    st.builds(Deliver, TEXT, TEXT, st.floats(0)),
    st.builds(Ack, TEXT),
)


def channel_into(written, reader=None):
    transport = SimpleNamespace(abort=lambda: None)
    return StreamLink(reader, SimpleNamespace(write=written.extend, is_closing=lambda: False, transport=transport))


def carried(chunks, read):
    """What `read` makes of a channel on which these arrive, one at a time, before it ends."""

    async def carry():
        reader = asyncio.StreamReader()
        reading = asyncio.create_task(read(channel_into(bytearray(), reader)))
        for chunk in chunks:
            reader.feed_data(chunk)
            await asyncio.sleep(0)
        reader.feed_eof()
        return await reading

    return asyncio.run(carry())


async def until_lost(link):
    frames = []
    with contextlib.suppress(LinkLost):
        while True:
            frames.append(await link.receive())
    return frames


@some
@given(st.lists(FRAMES, min_size=1, max_size=3), CUTS, st.integers(1, 4))
def test_frames_survive_any_split_and_one_that_is_cut_short_is_dropped(frames, cuts, missing):
    channel = channel_into(stream := bytearray())
    for frame in frames:
        channel.send(frame)
    assert carried(split_at(stream, cuts), until_lost) == frames
    assert carried(split_at(stream[:-missing], cuts), until_lost) == frames[:-1]


async def two_lanes(channel):
    trunk = Multiplexer(channel)
    lanes = [until_lost(trunk.lane(number)) for number in (0, 1)]
    return (await asyncio.gather(*lanes, trunk.pump(lambda control: None)))[:2]


def on_a_trunk(sent):
    trunk = Multiplexer(channel_into(stream := bytearray()))
    lanes = [trunk.lane(number) for number in range(3)]
    for number, frame in sent:
        lanes[number].send(frame) if frame else lanes[number].close()
    return bytes(stream)


@some
@given(st.lists(st.tuples(st.integers(0, 2), FRAMES | st.none()), max_size=6), CUTS)
def test_each_lane_of_a_trunk_gets_its_own_frames_until_it_is_closed(sent, cuts):
    expected = [[frame for lane, frame in sent if lane == number] + [None] for number in (0, 1)]
    assert carried(split_at(on_a_trunk(sent), cuts), two_lanes) == [each[: each.index(None)] for each in expected]


@some
@given(FRAMES, st.integers(0, 999), st.sampled_from([1, 0x20, 0x80, 0xFF]))
def test_a_damaged_stream_at_worst_loses_the_link(frame, at, mask):
    body = damaged(encode(frame), at, mask)
    assert len(carried([len(body).to_bytes(4) + body], until_lost)) <= 1
    assert sum(map(len, carried([damaged(on_a_trunk([(0, frame)]), at, mask)], two_lanes))) <= 1


NAMES = st.sampled_from(["a", "b c", "é", ".x", "\n", os.fsdecode(b"\xff")])
# Text is a link's target, and a dict a folder.
TREES = st.recursive(
    st.binary(max_size=20) | st.sampled_from(["/etc", "../a"]),
    lambda inner: st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


def plant(path, tree):
    if isinstance(tree, dict):
        path.mkdir()
        for name, inner in tree.items():
            plant(path / name, inner)
    else:
        path.symlink_to(tree) if isinstance(tree, str) else path.write_bytes(tree)


def tree_at(path):
    if path.is_symlink():
        return os.readlink(path)
    return {inner.name: tree_at(inner) for inner in path.iterdir()} if path.is_dir() else path.read_bytes()


@some
@given(TREES, st.integers(1, 600))
def test_a_folder_comes_through_batches_of_any_size(tree, size):
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder_stream, "_BATCH_BYTES", size)
        patch.setattr(folder_stream, "_READ_BYTES", size % 9 + 1)
        patch.setattr(os, "fsync", lambda _: None)
        plant(Path(directory, "from"), tree)
        writer = folder_stream.Writer(f"{directory}/to")
        for batch in folder_stream.batches(folder_stream.walk({"it": f"{directory}/from"})):
            writer.write(batch)
        assert tree_at(Path(directory, "to")) == {"it": tree}


# What a program says of itself


@some
@given(
    st.sampled_from(["idle", "working", "done"]), st.text("aé☃;:=", max_size=8), st.sampled_from(["\a", "\x1b\\"]), CUTS
)
def test_a_status_reaches_us_through_the_terminal_in_any_split(state, message, terminator, cuts):
    encoded, heard = base64.b64encode(message.encode()).decode().rstrip("="), []
    emulator = Emulator(20, 2, on_osc=heard.append)
    for chunk in split_at(f"a\x1b]7501;app=x:state={state}:msg={encoded}{terminator}b".encode(), cuts):
        emulator.feed(chunk)
    assert list(map(parse_status, heard)) == [Status(state, None, message or None)]


@some
@given(
    st.sampled_from(["7501;", "7501;", "750;"]),
    st.lists(made_of("state=blocked", "state=idle", "kind=auth", "msg=", "G1sySg", "/w", "=", "é", most=3), max_size=4),
)
@example("7501;", ["state=idle", "kind=auth", "msg=G1sySg"])
def test_any_osc_command_is_ignored_or_gives_a_sound_status(number, fields):
    if status := parse_status(number + ":".join(fields)):
        assert number == "7501;"
        assert f"state={status.state}" in fields
        assert (status.reason is not None) == (status.state == "blocked")
        assert not has_controls(status.message or "")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["title", "tokens", "command", "file", "ok", "n"]), inner, max_size=2)
    ),
    max_leaves=3,
)
REPORT = {
    "source": "integration:x",
    "agent": "tui",
    "state": "blocked",
    "blocked_reason": "approval",
    "ttl_ms": 1000,
    "detail": "Waiting",
    "metadata": {"title": "A title", "tokens": {"n": 1}},
    "agent_session_id": "s1",
    "resume_argv": ["tui", "--resume", "s1"],
    "activity": {"command": "make"},
}


@some
@given(st.sampled_from(list(REPORT)), JSON | st.lists(st.sampled_from(["tui", "/bin/tui", "sh", "\n"]), max_size=2))
@example("ttl_ms", 10**30)
@example("detail", "\x1b[2J")
def test_a_report_with_any_one_field_changed_is_refused_or_sound(field, value):
    try:
        taken = check_report(REPORT | {field: value}, ["tui"], now=0)
    except RoostError as refusal:
        assert refusal.code.startswith(("invalid_", "agent_", "resume_"))
        return
    assert 0 < taken.report.ttl <= LONGEST_TTL_MS / 1000
    assert taken.resume_argv[0] == "tui"
    shown = [taken.report.detail, taken.session_id, *taken.resume_argv, taken.activity and taken.activity.subject]
    assert not has_controls("".join(filter(None, shown)))


# The shell

SHELL = (*"'\"\\`$(){};&|#<> \n", "&&", "||", "$(", "ok", "ok ", " bad", "bad", " 2>&1", " >/dev/null")
# Each writes a line for every command that the shell runs. No other command can be found.
WITNESSES = 'ok() { printf "ok" >&3; printf " <%s>" "$@" >&3; echo >&3; }; bad() { echo bad >&3; }; exec 3>&1\n'


def commands_run_by(shell, line):
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory, "env": {"PATH": directory}, "capture_output": True, "text": True, "input": ""}
        output = subprocess.run([shell, "-c", WITNESSES + line], **options).stdout
        assert not os.listdir(directory), "it wrote a file"
    return output


def is_allowed(line, *patterns):
    return approval.judge(Exec(line), mode="ask", allow=patterns, places=approval.Places("/w", "/h")) == "allow"


@some
@given(st.lists(st.lists(st.text('a ;&|$`\\"<>(#\n', max_size=5), min_size=1, max_size=3), min_size=1, max_size=3))
def test_quoted_text_never_splits_a_command(commands):
    quoted = [shlex.join(words) for words in commands]
    assert simple_commands(" && ".join(quoted)) == quoted


@some
@given(
    st.lists(made_of(*SHELL, most=4), min_size=2, max_size=2), st.sampled_from([";", "&", "\n", "|", "$(", "`", ">"])
)
@example(["", ""], "&")
@example(["", ")"], "$(")
@example(["'\\'", " #'"], ";")
def test_no_shell_runs_what_a_pattern_did_not_cover(around, joint):
    if is_allowed(line := f"ok {around[0]}{joint}bad{around[1]}", "exec(ok *)"):
        for shell in ("/bin/bash", "/bin/sh"):
            assert "bad" not in commands_run_by(shell, line).splitlines()


@some
@given(made_of("a", "*", "?", "[", "]", "!", ";", " "), made_of("a", "b", "*", "]", most=2))
@example("a*", "b")
def test_the_pattern_for_one_command_covers_no_other(rest, more):
    pattern = approval.exact_pattern(Exec(f"ok {rest}"))
    assert is_allowed(f"ok {rest}", pattern)
    assert is_allowed(f"ok {rest}{more}", pattern) == (not more) or ";" in rest


@some
@given(
    st.sampled_from(["", '"', "'", '"a" ', "$", "\\", "# ", "`", '"$(ok ', "$(ok "]), made_of(*SHELL, "{{p}}", most=5)
)
@example('"', "$(bad)")
@example("", "; bad")
def test_a_param_in_a_command_is_refused_or_is_one_word(before, value):
    closing = {'"': '"', "'": "'", "`": "`", '"$(ok ': ')"', "$(ok ": ")"}.get(before, "")
    with contextlib.suppress(RoostError):
        line = fill("check", f"ok {before}{{{{p}}}}{closing}", {"p": value})
        output = commands_run_by("/bin/sh", line)
        assert before == "\\" or f"<{value}>" in output, line


# What people write


@some
@given(st.integers(0, 10**6), st.sampled_from([("", 1), ("s", 1), ("m", 60), (" H", 3600), ("d ", 86400)]))
def test_a_duration_is_its_number_times_its_unit_up_to_the_limit(hundredths, unit):
    text, expected = f"{hundredths / 100}{unit[0]}", hundredths / 100 * unit[1]
    with contextlib.nullcontext() if expected <= limits.DURATION_S else pytest.raises(RoostError, match="at most"):
        assert seconds(text, "it") == expected


@some
@given(
    st.sampled_from(["cron", "every", "at"]),
    made_of(
        "1", "0", "24", "9999", ".", ":", "-", "+", "T", " ", "m", "d", "e", "nan", "٣", "* ", "2031-03-30", most=5
    ),
)
@example("at", "0:00")
def test_any_time_is_refused_or_comes_in_the_future(field, text):
    now, given = 1_900_000_000.0, {"cron": None, "every": None, "at": None, field: text}
    with contextlib.suppress(RoostError):
        assert now < parse_timing(**given, tz="Europe/Paris", now=now).next_after(now) < now + 101 * 366 * 86400
        assert field != "every" or 1 <= seconds(text, field) <= limits.DURATION_S


@some
@given(
    made_of("a", "é", ": ", " #", "'", '"', "- ", "---", "[", "*", "\n", "1.10", "null"),
    st.sampled_from([None, "|", '"']),
)
def test_front_matter_that_yaml_wrote_is_read_back(words, style):
    written = yaml.safe_dump({"name": "n", "description": f"{words} x"}, default_style=style, allow_unicode=True)
    assert skill_file.describe(f"---\n{written}---\nBody") == ("n", " ".join(f"{words} x".split()))


@some
@given(made_of("description: ", "name: ", "a", "\n", "  ", "\t", ": ", "'", '"', "[", "&a ", "*a", "!x ", "\\U9", "\0"))
def test_any_front_matter_is_read_or_refused_by_its_line(source):
    try:
        name, description = skill_file.describe(f"---\n{source}\n---\n")
    except ValueError as refusal:
        assert 1 <= int(str(refusal).removeprefix("line ").partition(":")[0]) <= source.count("\n") + 3
    else:
        assert description and not has_controls(name + description)


@some
@given(made_of("${A}", "${B}", "$", "{", "}", "\\1", "x", most=4), st.sampled_from(["${A}", "${env:A}", "${A:-}"]))
def test_a_variables_value_goes_in_as_it_is(value, reference):
    server = McpServer("s", command="x", args=(f"<{reference}>",))
    assert expand(server, {"A": value, "B": "other"}, "/w", "/h").args == (f"<{value}>",)


@some
@given(st.lists(st.tuples(*[st.integers(0, 12)] * 3), min_size=2, max_size=4))
def test_blueprints_are_ordered_by_their_numbers(versions):
    written = [PublicId.from_str("A/b:{}.{}.{}".format(*numbers)) for numbers in versions]
    assert list(map(str, sorted(written))) == ["a/b:{}.{}.{}".format(*numbers) for numbers in sorted(versions)]
