"""Which Host and Origin headers the API accepts."""

import pytest

from roost import RoostError
from roost.config.api import check_host_and_origin


def refused(action, *arguments, **options):
    with pytest.raises(RoostError) as caught:
        action(*arguments, **options)
    return caught.value


def test_the_rule_for_host_and_origin():
    for host, origin, names in [
        ("localhost:1", "http://localhost:1", ()),
        ("[::1]:1", None, ()),
        ("Box.test.", None, ["box.test:7411"]),
        ("192.0.2.1:1", "https://192.0.2.1:1", ["0.0.0.0"]),
    ]:
        check_host_and_origin(host, origin, names)
    for host, origin, names in [
        (None, None, ()),
        ("192.0.2.1", None, ["127.0.0.1"]),
        ("other.test", "http://other.test", ["0.0.0.0"]),
        ("localhost.other.test", None, ()),
        ("localhost@other.test", None, ()),
        ("localhost:1", "http://localhost:2", ()),
        ("localhost:1", "null", ()),
    ]:
        assert refused(check_host_and_origin, host, origin, names).code == "forbidden"
