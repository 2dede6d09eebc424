"""Which connections an entry of allow_hosts covers, and how the settings of the network replace each other."""

import pytest

from roost import RoostError
from roost.core.hosts import HostList
from roost.core.spec import Spec, change


@pytest.mark.parametrize(
    ("entry", "listed", "unlisted"),
    [
        ("Example.COM.", "example.com", "www.example.com"),
        ("*.example.com", "a.b.example.com", "example.com"),
        ("*.example.com", "a.example.com", "a.example.com.example.org"),
        ("bücher.example", "xn--bcher-kva.example", "bucher.example"),
        ("10.0.0.0/8:443", "10.1.2.3", "11.0.0.1"),
        ("[fd00::1]:443", "fd00::1", "fd00::2"),
        ("127.0.0.1:443", "localhost", "127.0.0.2"),
    ],
)
def test_an_entry_lists_only_its_hosts(entry, listed, unlisted):
    hosts = HostList([entry])
    assert hosts.lists(listed, 443) and not hosts.lists(unlisted, 443)
    assert hosts.lists(listed, 80) == (":443" not in entry)


@pytest.mark.parametrize(
    ("entry", "host", "is_open"),
    [
        ("*", "db.internal", False),
        ("example.com", "example.com", False),
        ("*.example.com", "a.example.com", False),
        ("db.internal", "db.internal", True),
        ("db", "db", True),
        ("10.0.0.5", "example.com", True),
        ("10.0.0.5:1", "10.0.0.5", False),
    ],
)
def test_only_an_address_or_a_name_that_no_stranger_owns_opens_a_private_address(entry, host, is_open):
    assert HostList([entry]).opens(host, "10.0.0.5", 443) == is_open


@pytest.mark.parametrize("entry", ["https://example.com", "example.com/path", "a:0", "a:99999", "10.*", "a b", ""])
def test_what_is_no_host_is_refused(entry):
    with pytest.raises(RoostError, match="is not a host"):
        change(Spec(), {"allow_hosts": [entry]})


@pytest.mark.parametrize("entry", ["localhost", "127.0.0.1", "[::1]"])
def test_the_hosts_loopback_opens_only_by_the_port(entry):
    assert HostList([f"{entry}:5432"]).loopback_ports == [5432]
    with pytest.raises(RoostError, match="needs a port"):
        HostList([entry])


def test_a_list_includes_another_only_if_it_has_its_private_hosts_too():
    assert HostList([]).includes(HostList(["example.com"])) and HostList(["db"]).includes(HostList(["db:1"]))
    assert not HostList([]).includes(HostList(["db"])) and not HostList(["example.com"]).includes(HostList([]))


def test_a_new_choice_of_network_replaces_the_old():
    narrowed = change(Spec(runtime="sandbox", network=False), {"allow_hosts": ["example.com"]})
    assert narrowed.uses_proxy and change(narrowed, {"network": True}).allow_hosts == ("example.com",)
    assert not (off := change(narrowed, {"network": False})).has_network and change(off, {"network": True}) == narrowed
    whole = change(narrowed, {"host_network": True})
    assert whole.has_host_network and not (whole.uses_proxy or whole.allow_hosts)
    assert not change(whole, {"network": False}).has_host_network
    with pytest.raises(RoostError, match="rule each other out"):
        change(Spec(), {"host_network": True, "allow_hosts": ["example.com"]})
