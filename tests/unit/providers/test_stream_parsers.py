"""Server-sent events and AWS event streams, however they are split. botocore judges the latter."""

import base64
import json
import struct
import zlib

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import example, given
from hypothesis import strategies as st

from roost.providers.eventstream import EventStream
from roost.providers.failure import ModelError
from roost.system.sse import EventParser
from strategies import CUTS, damaged, made_of, some, split_at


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
