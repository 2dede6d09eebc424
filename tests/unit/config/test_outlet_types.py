"""The rows of the tables of chat channels and notification targets name real code, and drive the config's checks."""

import inspect
import re
import tomllib
from pkgutil import resolve_name

import pytest

from roost.channels.protocol import Channel, ChannelAccess
from roost.config.outlets import CHANNEL_TYPES, TARGET_TYPES, parse_channel, parse_target
from roost.core.errors import RoostError


@pytest.mark.parametrize("kind", CHANNEL_TYPES)
def test_a_channel_type_names_a_whole_channel(kind):
    access = ChannelAccess(kind, "http://127.0.0.1", "token", "")
    channel = resolve_name(CHANNEL_TYPES[kind].factory)(None, access)
    for name, wanted in inspect.getmembers(Channel, inspect.isfunction):
        if not name.startswith("_"):
            method = getattr(type(channel), name)
            assert list(inspect.signature(method).parameters) == list(inspect.signature(wanted).parameters)
            assert inspect.iscoroutinefunction(method) == inspect.iscoroutinefunction(wanted)


@pytest.mark.parametrize("kind", CHANNEL_TYPES)
def test_a_channel_accepts_the_sender_that_its_error_suggests(kind):
    example = CHANNEL_TYPES[kind].sender_example
    with pytest.raises(RoostError, match=re.escape(example)):
        parse_channel(kind, {"allow": ["not an id"]})
    assert parse_channel(kind, tomllib.loads(f"allow = [{example}]")).allow == (example.strip('"'),)


def test_a_user_is_refused_as_a_chat_only_where_the_service_cannot_post_to_one():
    channels = {kind: parse_channel(kind, {}) for kind in ("slack", "telegram")}
    assert parse_target("me", {"chat": "telegram:123"}, channels).kind == "chat"
    assert parse_target("me", {"chat": "slack:D123"}, channels).kind == "chat"
    with pytest.raises(RoostError, match="begins with D or C"):
        parse_target("me", {"chat": "slack:U123"}, channels)


@pytest.mark.parametrize("kind", sorted(TARGET_TYPES.keys() - {"chat"}))
def test_a_target_type_names_a_notifier(kind):
    notifier = resolve_name(TARGET_TYPES[kind].notifier)
    assert inspect.iscoroutinefunction(notifier)
    assert list(inspect.signature(notifier).parameters) == ["notification"]
