"""The `[web]` table, and which addresses the web tools may reach."""

import pytest

from roost import RoostError
from roost.config.addresses import may_connect
from roost.config.config import parse_config


def test_only_public_unicast_addresses_pass_the_rule():
    public = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::1"
    others = """
        127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.64.0.1
        192.0.0.192 192.0.2.1 192.88.99.1 198.18.0.1 224.0.0.1 239.255.255.250 240.0.0.1 255.255.255.255
        :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 ff0e::1 2001:db8::1 2001::1 3fff::1 100::1
        ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::ffff:224.0.0.1 ::127.0.0.1 ::ffff:0:10.0.0.1
        64:ff9b::10.0.0.1 64:ff9b::7f00:1 64:ff9b:1::808:808 2002:7f00:1:: 2002:a9fe:a9fe::1 2002::1
    """
    assert [address for address in public.split() if not may_connect("host", address)] == []
    assert [address for address in others.split() if may_connect("host", address)] == []
    assert all(may_connect("host", address, True) for address in others.split())


def test_allow_private_covers_what_it_lists_and_no_more():
    allowed = ["Wiki.lan", "bücher.lan", "10.1.0.0/16", "192.168.0.7", "fd00::/8"]
    for host, address, verdict in [
        ("wiki.lan.", "172.16.0.1", True),
        ("xn--bcher-kva.lan", "172.16.0.1", True),
        ("other.wiki.lan", "172.16.0.1", False),
        ("host", "10.1.2.3", True),
        ("host", "::ffff:10.1.2.3", True),
        ("host", "10.2.0.1", False),
        ("host", "192.168.0.7", True),
        ("host", "192.168.0.8", False),
        ("host", "fd00::5", True),
        ("host", "8.8.8.8", True),
    ]:
        assert may_connect(host, address, allowed) is verdict, (host, address)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (True, "must be a table"),
        ({"allow_privat": True}, "did you mean 'allow_private'"),
        ({"allow_private": "yes"}, "allow_private: expected"),
        *(({"allow_private": [entry]}, "is not a host") for entry in ("localhost:80", "*.lan", "127.1", "::1/200", "")),
        ({"searxng_url": "localhost:8888"}, "searxng_url must be an http"),
        ({"timeout": 0}, "more than 0"),
        ({"timeout": "soon"}, "not a duration"),
    ],
)
def test_a_bad_web_table_names_the_key(table, words):
    with pytest.raises(RoostError, match=rf"in \[web\], .*{words}"):
        parse_config({"web": table})
