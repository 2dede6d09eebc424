"""Frames, multiplexed streams and folders cross the link, however the bytes are split."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.core.jobs import Job, Result
from roost.link import folder_stream
from roost.link.frames import Ack, Hello
from roost.link.hosting import Deliver, Note
from roost.link.multiplexer import Multiplexer
from roost.link.stream import LinkLost, StreamLink, encode
from strategies import CUTS, TEXT, damaged, some, split_at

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
    multiplexer = Multiplexer(channel)
    lanes = [until_lost(multiplexer.lane(number)) for number in (0, 1)]
    return (await asyncio.gather(*lanes, multiplexer.pump(lambda control: None)))[:2]


def on_a_multiplexer(sent):
    multiplexer = Multiplexer(channel_into(stream := bytearray()))
    lanes = [multiplexer.lane(number) for number in range(3)]
    for number, frame in sent:
        lanes[number].send(frame) if frame else lanes[number].close()
    return bytes(stream)


@some
@given(st.lists(st.tuples(st.integers(0, 2), FRAMES | st.none()), max_size=6), CUTS)
def test_each_lane_of_a_multiplexer_gets_its_own_frames_until_it_is_closed(sent, cuts):
    expected = [[frame for lane, frame in sent if lane == number] + [None] for number in (0, 1)]
    assert carried(split_at(on_a_multiplexer(sent), cuts), two_lanes) == [each[: each.index(None)] for each in expected]


@some
@given(FRAMES, st.integers(0, 999), st.sampled_from([1, 0x20, 0x80, 0xFF]))
def test_a_damaged_stream_at_worst_loses_the_link(frame, at, mask):
    body = damaged(encode(frame), at, mask)
    assert len(carried([len(body).to_bytes(4) + body], until_lost)) <= 1
    assert sum(map(len, carried([damaged(on_a_multiplexer([(0, frame)]), at, mask)], two_lanes))) <= 1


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
