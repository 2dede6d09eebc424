"""An isolated agent's network. Every address here is the test's own, in a network namespace with no way out."""

import contextlib
import fcntl
import shlex
import socket
import struct
import threading

import pytest

from harness import until
from roost.core import limits
from roost.testing import call
from web_server import Site

pytestmark = pytest.mark.timeout(300)

PUBLIC, OTHER_PUBLIC, PRIVATE = "11.0.0.1", "11.0.0.2", "10.0.0.1"
_SIOCSIFADDR = 0x8916
FETCH = """
import http.client, os, sys, urllib.parse, urllib.request
url = urllib.parse.urlsplit(sys.argv[1])
try:
    if sys.argv[2:]:
        connection = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]).netloc)
        connection.set_tunnel(url.netloc)
        connection.request("GET", url.path)
        body = connection.getresponse().read()
    else:
        body = urllib.request.urlopen(sys.argv[1]).read()
    print(body.decode() if len(body) < 100 else len(body))
except OSError as error:
    print(error)
"""


@pytest.fixture
def internet(model):
    """Gives a site at an address."""
    with contextlib.ExitStack() as stack:
        with socket.socket() as control:
            for number, address in enumerate((PUBLIC, OTHER_PUBLIC, PRIVATE)):
                request = struct.pack("16sH2x4s16x", f"lo:{number}".encode(), socket.AF_INET, socket.inet_aton(address))
                fcntl.ioctl(control, _SIOCSIFADDR, request)

        def site_at(address):
            site = stack.enter_context(Site(address))
            threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(site.shutdown)
            site.page = site.serve("/", "hello")
            site.host = f"{address}:{site.port}"
            return site

        yield site_at


def shell(roost, *commands, name="a"):
    roost.model.script = [*(call("exec", command=command) for command in commands), "Done."]
    assert roost.wait(roost.fleet.send(name, "go").id).status == "ok"
    return [result.strip() for result in roost.model.requests[-1].results]


def fetch(url, *, tunnel=False):
    return shlex.join(["python3", "-c", FETCH, url, *["tunnel"] * tunnel])


def said(results):
    return [result.partition("\n")[0] for result in results]


@pytest.mark.parametrize("runtime", ["sandbox", "docker"], indirect=True)
def test_the_proxy_is_the_only_route_and_leads_only_to_public_addresses(roost, internet, runtime):
    public, private, local = internet(PUBLIC), internet(PRIVATE), internet("127.0.0.1")
    large = public.serve("/large", bytes(20 * limits.MIB))
    roost.fleet.create("a", dir=roost.work, runtime=runtime, network=True)
    results = shell(roost, fetch(public.page), fetch(public.page, tunnel=True), fetch(large, tunnel=True))
    assert said(results) == ["hello", "hello", str(20 * limits.MIB)]
    assert public.requests[0].path == "/" and public.requests[0].headers["Host"] == public.host

    spellings = ("127.0.0.1", "localhost", "127.1", "2130706433", "0.0.0.0")
    refused = [fetch(private.page), *(fetch(f"http://{host}:{local.port}/", tunnel=True) for host in spellings)]
    refused += [fetch(f"http://{host}:{local.port}/") for host in ("[::]", "[::ffff:127.0.0.1]")]
    assert [result for result in shell(roost, *refused) if "is not a public address" not in result] == []
    direct = [f"env -i $(command -v python3) {fetch(site.page).removeprefix('python3')}" for site in (public, local)]
    assert all("urlopen error" in result for result in shell(roost, *direct))
    assert not (private.requests or local.requests) and len(public.requests) == 3


def test_a_refused_host_becomes_one_request_that_outlasts_the_turn(roost, internet):
    listed, other = internet(PUBLIC), internet(OTHER_PUBLIC)
    roost.cli("create", "a", "--runtime", "sandbox", "--allow-hosts", f"{listed.host}, *.example.com")
    results = shell(roost, fetch(listed.page), fetch(other.page), fetch(other.page, tunnel=True) + " > /dev/null")
    (request,) = roost.fleet.requests()
    assert said(results)[0] == "hello"
    assert all(f"{other.host} is not in allow_hosts" in result and request.id in result for result in results[1:])
    assert (request.message, roost.fleet.agent("a").state) == (None, "done") and other.host in request.text

    roost.fleet.stop("a")
    roost.kill_supervisor()
    roost.fleet.start("a")
    roost.cli("approve", request.id)
    assert said(shell(roost, fetch(other.page))) == ["hello"]
    assert roost.fleet.agent("a").spec["allow_hosts"] == [listed.host, "*.example.com", other.host]

    elsewhere = fetch(f"http://{PUBLIC}:1/")
    shell(roost, elsewhere)
    roost.fleet.deny(roost.fleet.requests()[0].id)
    assert "has declined" in shell(roost, elsewhere)[0] and not roost.fleet.requests()

    shell(roost, fetch(f"http://{PUBLIC}:2/"))
    assert roost.fleet.requests()[0].id in roost.events("message.warned")[-1].data["warnings"][0]
    assert "names no host" in roost.cli("set", "a", "--allow-hosts", "", code=2).stderr
    roost.cli("set", "a", "--allow-hosts", PUBLIC)
    assert not roost.fleet.requests()


def test_web_fetch_keeps_to_the_list_through_redirects(roost, internet):
    listed, other = internet(PUBLIC), internet(OTHER_PUBLIC)
    fetches = (call("web_fetch", url=url) for url in (listed.page, other.page, listed.redirect("/on", other.page)))
    allowed, *refused = roost.results(*fetches, runtime="sandbox", allow_hosts=[listed.host])
    assert "hello" in allowed and all("not in allow_hosts" in result for result in refused) and not other.requests


def test_a_reply_ends_its_connection_and_a_cut_one_is_seen_to_be_cut(roost, internet):
    def serve(listener):
        for is_cut in (False, True):
            with (connection := listener.accept()[0]), connection.makefile("rb") as stream:
                list(iter(stream.readline, b"\r\n"))
                head = b"" if is_cut else b"Connection: keep-alive\r\nContent-Length: 4\r\n"
                connection.sendall(b"HTTP/1.1 200 OK\r\n%s\r\nhalf" % head)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_cut, 0))

    with socket.create_server((PUBLIC, 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        roost.fleet.create("a", runtime="sandbox", network=True)
        url = f"http://{PUBLIC}:{listener.getsockname()[1]}/"
        connection = f"import urllib.request as r; print(r.urlopen('{url}').headers.get_all('Connection'))"
        whole, cut = shell(roost, shlex.join(["python3", "-c", connection]), fetch(url))
    assert whole.startswith("['close']") and "reset" in cut


def test_a_parent_gains_no_host_through_its_childs_profile(roost, internet):
    site = internet(PUBLIC)
    (roost.home / "profiles").mkdir()
    (roost.home / "profiles/sh.toml").write_text(f'hosts = ["{site.host}"]')
    (roost.work / "fetch").write_text(fetch(site.page) + " > fetched")
    spec = {"runtime": "sandbox", "allow_hosts": ["example.com"]}
    roost.model.inject(call("spawn", kind="terminal", program="sh", task="sh fetch"))
    assert roost.run(**spec).status == "ok"
    assert "not in allow_hosts" in (roost.work / "fetched").read_text()
    roost.run(name="b", text="sh fetch", kind="terminal", program="sh", **spec)
    assert (roost.work / "fetched").read_text() == "hello\n"


def test_a_persons_choice_of_network_outranks_a_snapshots(roost, tmp_path):
    roost.fleet.create("a", runtime="sandbox", allow_hosts=["example.com"])
    roost.fleet.snapshot("a", tmp_path / "a.tgz")
    assert roost.fleet.restore(tmp_path / "a.tgz", name="b").granted["allow_hosts"] == ["example.com"]
    assert roost.fleet.restore(tmp_path / "a.tgz", name="c", network=False).granted["network"] == ["off"]
    assert roost.fleet.restore(tmp_path / "a.tgz", name="d", host_network=True).granted["host_network"] == ["on"]


def test_naming_or_approving_a_private_address_opens_it(roost, internet):
    public, private, local, closed = map(internet, (PUBLIC, PRIVATE, "127.0.0.1", "127.0.0.1"))
    roost.fleet.create("a", runtime="sandbox", allow_hosts=["10.0.0.0/8", f"localhost:{local.port}"])
    results = said(shell(roost, *(fetch(site.page) for site in (private, local, closed, public))))
    assert results[:2] == ["hello", "hello"] and "refused" in results[2] and "allow_hosts" in results[3]

    roost.fleet.remove("a")
    assert not roost.fleet.requests()
    roost.fleet.create("b", runtime="sandbox", network=True)
    shell(roost, fetch(private.page), name="b")
    roost.fleet.approve(roost.fleet.requests()[0].id)
    assert said(shell(roost, fetch(private.page), fetch(public.page), name="b")) == ["hello", "hello"]


def test_a_host_that_is_opened_to_a_child_is_open_to_its_parent_too(roost, internet):
    site = internet(PUBLIC)
    steps = {"lead": call("spawn", child="child", task="fetch"), "fetch": call("exec", command=fetch(site.page))}
    roost.model.script = lambda request: steps.get(request.prompt, "Done.") if request.step == 0 else "Done."
    assert roost.run(text="lead", runtime="sandbox", allow_hosts=["example.com"]).status == "ok"
    (request,) = roost.fleet.requests()
    assert "open to a too" in request.text
    roost.fleet.approve(request.id)
    assert [agent.spec["allow_hosts"] for agent in roost.fleet.agents()] == [["example.com", site.host]] * 2


def test_connections_go_through_the_supervisors_own_proxy(roost, internet):
    heads = []

    def serve(listener):
        with contextlib.suppress(OSError):
            while True:
                with (connection := listener.accept()[0]), connection.makefile("rb") as stream:
                    heads.append(b"".join(iter(stream.readline, b"\r\n")).decode())
                    if heads[-1].startswith("CONNECT"):
                        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                        list(iter(stream.readline, b"\r\n"))
                    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nproxied")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        roost.env |= dict.fromkeys(
            ("http_proxy", "https_proxy"), f"http://me:secret@127.0.0.1:{listener.getsockname()[1]}"
        )
        roost.fleet.create("a", runtime="sandbox", allow_hosts=["*.example.com"])
        urls = ("http://www.example.com/", "http://example.com.example.org/")
        results = shell(roost, fetch(urls[0]), fetch(urls[0], tunnel=True), fetch(urls[1]), "env")
        listener.shutdown(socket.SHUT_RDWR)
    assert said(results)[:2] == ["proxied", "proxied"] and "allow_hosts" in results[2] and "secret" not in results[3]
    assert [head.split()[1] for head in heads] == [urls[0], "www.example.com:80"]
    assert all("Proxy-Authorization: Basic bWU6c2VjcmV0" in head for head in heads)


@pytest.mark.limit("HOST_REQUESTS", "PROXY_HEAD_BYTES", "TUNNELS")
def test_the_proxys_limits(roost, internet):
    program = f"""
import os, socket
def connect(head=b""):
    connection = socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2])))
    connection.sendall(head)
    return connection
def status(head):
    with connect(head) as connection:
        return connection.recv(1000)
def padded(size):
    return b"GET http://{internet(PUBLIC).host}/ HTTP/1.1\\r\\nx: ".ljust(size, b"x") + b"\\r\\n\\r\\n"
print(*(status(padded({limits.PROXY_HEAD_BYTES} + more)).split()[1].decode() for more in (0, 1)))
print(sum(b"has been asked" in status(b"CONNECT h%d.invalid:1 HTTP/1.1\\r\\n\\r\\n" % n) for n in range(30)))
held = [connect() for _ in range({limits.TUNNELS})]
print(status(b""))
held[-1].sendall(b"?\\r\\n\\r\\n")
print(held[-1].recv(12).decode())
"""
    roost.fleet.create("a", runtime="sandbox", allow_hosts=[PUBLIC])
    lines = shell(roost, shlex.join(["python3", "-c", program]))[0].splitlines()
    assert lines[:4] == ["200 431", str(limits.HOST_REQUESTS), "b''", "HTTP/1.1 400"]
    until(lambda: len(roost.fleet.requests()) == limits.HOST_REQUESTS)
