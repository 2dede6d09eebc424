"""The names of agents and the ids of blueprints."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost import PublicId, RoostError
from roost.core.names import check_name, name_after
from strategies import some


@some
@given(st.lists(st.tuples(*[st.integers(0, 12)] * 3), min_size=2, max_size=4))
def test_blueprints_are_ordered_by_their_numbers(versions):
    written = [PublicId.from_str("A/b:{}.{}.{}".format(*numbers)) for numbers in versions]
    assert list(map(str, sorted(written))) == ["a/b:{}.{}.{}".format(*numbers) for numbers in sorted(versions)]


@given(st.text())
def test_any_task_gives_a_valid_name(task):
    name = name_after(task)
    check_name(name)
    assert len(name.rpartition("-")[0]) <= 24


def test_an_id_is_a_value():
    ids = ["a/b:1.2.0-rc.2", "a/b:1.2.0-rc.10", "a/b:1.2.0", "a/b:1.10.0", "a/b:2", "a/b:latest", "a/c:0.1"]
    assert [str(each) for each in sorted(map(PublicId.from_str, reversed(ids)))] == ids
    assert {PublicId.from_str("Acme/Bot:1.0"), pickle.loads(pickle.dumps(PublicId("acme", "bot", "1.0")))} == {
        PublicId("acme", "bot", "1.0")
    }
    assert PublicId.from_str("a/b").version == "latest"
    for text in ("", "a", "a/b:", "a/b/c:1", "../b:1", "a/b:1.x", "a/b:1\n", "a/\N{KELVIN SIGN}:1", None):
        with pytest.raises(ValueError, match="author/name:version") as raised:
            PublicId.from_str(text)
        assert isinstance(raised.value, RoostError)
    with pytest.raises(ValueError, match="author/name:version"):
        PublicId("a/b", "c", "1")
