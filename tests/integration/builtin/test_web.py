"""Addresses beyond loopback appear only as arguments of the pure rule. All that connects, connects to a `Site`."""

import asyncio
import contextlib
import gzip
import json
import socket
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

from document_files import pdf
from harness import alive, until
from roost.builtin.web import Web
from roost.config.web import WebConfig
from roost.core.spec import Spec
from roost.core.tools import WebFetch
from roost.credentials.keys import Keyring
from roost.testing import Reply, call
from stored_secrets import files_with
from web_server import Site

KEY = "brave-dummy-key-0123456789"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
SLOW_TO_CONVERT = "<p><b>x</b></p>" * 300_000


@pytest.fixture
def sites():
    started = []

    def start(address="127.0.0.1", tls=None):
        try:
            started.append(Site(address, tls))
        except OSError:
            pytest.skip(f"this system has no {address}")
        threading.Thread(target=started[-1].serve_forever, args=(0.02,)).start()
        return started[-1]

    yield start
    for site in started:
        site.closing.set()
        site.shutdown()
        site.server_close()


@pytest.fixture
def site(sites):
    return sites()


def fetched(roost, *urls, **options):
    return roost.results(Reply(calls=[call("web_fetch", url=url) for url in urls]), **options)


def searched(roost, name, **arguments):
    return roost.results(call("web_search", **{"query": "rooks", **arguments}), name=name)[0]


def converters(roost):
    children = psutil.Process(roost.fleet.status().pid).children()
    found = []
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] if "roost.builtin.web.markdown" in child.cmdline() else []
    return found


def test_loopback_is_refused_in_every_spelling_until_it_is_allowed(roost, site):
    site.serve("/", "inside")
    hosts = ["127.0.0.1", "localhost", "LOCALHOST", "127.1", "2130706433", "0177.0.0.1", "0x7f.1", "127.0.0.1."]
    urls = [f"http://{host}:{site.port}/" for host in hosts]
    for result in fetched(roost, *urls, f"http://[::ffff:127.0.0.1]:{site.port}/"):
        assert "is not a public address" in result and "allow_private" in result
    assert site.requests == []

    roost.configure('[web]\nallow_private = ["127.0.0.1"]')
    assert fetched(roost, *urls, name="b") == ["inside"] * len(urls)
    roost.configure('[web]\nallow_private = ["localhost"]')
    by_address, by_name = fetched(roost, *urls[:2], name="c")
    assert by_address.startswith("Refused") and by_name == "inside"


def test_every_redirect_is_held_to_the_rule_and_carries_no_credentials(roost, sites):
    site, barred = sites(), sites("127.0.0.2")
    roost.configure('[web]\nallow_private = ["127.0.0.1"]')
    (roost.outside / ".netrc").write_text("default login me password secret\n")
    (roost.outside / "file").write_text("private")
    site.serve("/end", "arrived")
    site.redirect("/hop", "end", Set_Cookie="a=b")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        expected = {
            site.redirect("/start", f"http://localhost:{site.port}/hop"): (
                f"[Redirected to http://localhost:{site.port}/end]\narrived"
            ),
            site.redirect("/out", barred.serve("/", "private")): f"Redirected to {barred.url}/. Refused: 127.0.0.2 is",
            site.redirect("/odd", f"//2130706434:{barred.port}/"): "Refused: 127.0.0.2 is not a public address",
            site.redirect("/file", (roost.outside / "file").as_uri()): "must start with http",
            site.redirect("/login", f"http://me:pw@127.0.0.1:{site.port}/end"): "user name or password",
            site.redirect("/loop", "/loop"): "Gave up after 10 redirects",
            (roost.outside / "file").as_uri(): "must start with http",
            f"http://me@127.0.0.1:{site.port}/end": "user name or password",
            "http://127.0.0.1:port/": "malformed",
            f"http://127.0.0.1:{unheard.getsockname()[1]}/": "The request to 127.0.0.1 failed",
        }
        for words, result in zip(expected.values(), fetched(roost, *expected), strict=True):
            assert words in result
    assert barred.requests == []
    assert [request.path for request in site.requests].count("/loop") == 11
    assert not any(name in request.headers for request in site.requests for name in ("Cookie", "Authorization"))


def test_the_address_that_was_checked_is_the_one_connected_to(site, monkeypatch, tmp_path):
    site.serve("/", "first answer")
    answers = iter(["127.0.0.1"])
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: look_up(next(answers, "127.0.0.2"), *a, **k))

    async def twice():
        web = Web(lambda: WebConfig(allow_private=("127.0.0.1",)), Keyring())
        tool = WebFetch(f"http://localhost:{site.port}/")
        results = [await web.run(tool, Spec(), "c", str(tmp_path)) for _ in range(2)]
        await web.close()
        return results

    first, second = asyncio.run(twice())
    assert (first.ok, first.output) == (True, "first answer")
    assert not second.ok and "localhost leads to 127.0.0.2" in second.output


def test_a_proxy_is_asked_only_for_what_passes_the_rule(roost, sites):
    proxy, target = sites(), sites("127.0.0.2")
    proxy.serve("/", "by proxy")
    roost.env["http_proxy"] = roost.env["https_proxy"] = f"http://me:hunter2@127.0.0.1:{proxy.port}"
    assert fetched(roost, target.url)[0].startswith("Refused")
    assert proxy.requests == []
    roost.configure('[web]\nallow_private = ["127.0.0.2"]')
    results = fetched(roost, f"http://127.2:{target.port}/", f"https://127.0.0.2:{target.port}/", name="b")
    assert results == ["by proxy", "The proxy answered HTTP 501 for 127.0.0.2."]
    assert ([request.path for request in proxy.requests], target.requests) == ([f"{target.url}/"], [])


def test_a_certificate_is_checked_against_the_name_in_the_url(roost, sites, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    site = sites(tls=tls)
    site.serve("/", "secure")
    roost.env["SSL_CERT_FILE"] = str(certificate)
    roost.configure("[web]\nallow_private = true")
    named, unnamed = fetched(roost, f"https://localhost:{site.port}/", f"https://127.0.0.1:{site.port}/")
    assert named == "secure" and unnamed.startswith("No secure connection")


def test_html_becomes_markdown(roost, site):
    roost.configure("[web]\nallow_private = true")
    page = """<!doctype html><html><head><title>Rooks &amp;
        crows</title><style>p { color: red }</style><script>alert(1)</script></head><body>
        <svg><title>icon</title></svg><h2>Nests</h2><!-- unseen --><![odd[ ]]>
        <p>See <a href="../more?a=1">nest_size</a> or <a href="javascript:go()">this</a>.</p>
        <p><img src=" DATA:image/png;base64,AAAA" alt="dot"> <img src="/egg.png" alt="egg"></p>
        <ul><li>twigs</li></ul><pre>a  *  b</pre>"""
    site.serve("/birds/rook/", page, "text/html")
    markdown, based, deep, missing = fetched(
        roost,
        site.redirect("/", "/birds/rook/"),
        site.serve("/based", '<html><meta charset="koi8-r"><base href="/b/"><a href=c>грач</a>'.encode("koi8-r"), None),
        site.serve("/deep", "<div>" * 5000 + "bottom", "text/html"),
        site.serve("/gone", "<title>Gone</title><h1>Gone</h1>", "text/html", 404),
    )
    assert markdown == (
        f"[Redirected to {site.url}/birds/rook/]\n# Rooks & crows\n\n## Nests\n\n"
        f"See [nest_size]({site.url}/birds/more?a=1) or this.\n\ndot ![egg]({site.url}/egg.png)\n\n"
        "- twigs\n\n```\na  *  b\n```"
    )
    assert (based, deep, missing) == (f"[грач]({site.url}/b/c)", "bottom", "[HTTP 404]\n# Gone")
    assert sorted(event.data["ok"] for event in roost.events("tool.finished")) == [False, True, True, True]
    assert converters(roost) == []


def test_text_passes_through_and_the_rest_is_named(roost, site):
    roost.configure("[web]\nallow_private = true")
    expected = {
        site.serve("/json", '{"a": "<b>é</b>"}', "application/json"): '{"a": "<b>é</b>"}',
        site.serve("/header", "烏".encode("shift_jis"), "text/plain; charset=Shift_JIS"): "烏",
        site.serve("/mark", "é".encode("utf-16"), "text/plain; charset=koi8-r"): "é",
        site.serve("/latin", "“é”".encode("cp1252"), "text/plain; charset=iso-8859-1"): "“é”",
        site.serve("/unknown", "é", "text/plain; charset=punycode"): "é",
        site.serve("/source", "print('é')", "application/octet-stream"): "print('é')",
        site.serve("/zipped", gzip.compress(b"small"), Content_Encoding="gzip"): "small",
        site.serve("/empty"): "[The page has no text.]",
        site.serve("/pdf", pdf("Hello"), "application/octet-stream"): "[Page 1 of 1]\nHello\n",
        site.serve("/cut", "%PDF-1.7", "application/pdf"): (
            "This PDF is damaged or incomplete. Get a new copy, or open it and save it again."
        ),
        site.serve("/lie", b"\0\1\2"): "This is a binary file (text/plain, 3 bytes), so it is not shown.",
    }
    assert fetched(roost, *expected) == list(expected.values())

    assert fetched(roost, site.serve("/image", PNG), name="b")[0].startswith("An image (image/png, 28 bytes).")
    (image,) = roost.events("tool.finished", "b")[0].data["images"]
    assert Path(image["path"]).read_bytes() == PNG


def test_size_and_time_are_bounded(roost, site):
    roost.configure("[web]\nallow_private = true")
    image, short, garbled = fetched(
        roost,
        site.serve("/image", PNG + bytes(6 * 2**20)),
        site.serve("/short", "half", Content_Length="8"),
        site.serve("/garbled", "not gzip", Content_Encoding="gzip"),
    )
    assert image == "This image is over 5 MiB, which is too large to show."
    assert "failed" in short and "127.0.0.1" in garbled

    roost.configure("[web]\nallow_private = true\ntimeout = 0.2")
    assert fetched(roost, site.serve("/endless", "a"), name="b") == ["No complete answer from 127.0.0.1 within 0.2 s."]


@pytest.mark.limit("CONVERSIONS_AT_ONCE")
def test_conversions_are_few_hold_no_key_and_end_with_their_message(roost, site):
    roost.configure("[web]\nallow_private = true")
    roost.env["http_proxy"] = site.url
    url = site.serve("/", SLOW_TO_CONVERT, "text/html")
    receipt = roost.spawn(Reply(calls=[call("web_fetch", url=f"{url}?{n}") for n in range(4)]), "Done.")
    until(lambda: len(site.requests) == 4 and len(converters(roost)) >= 2, "the conversions")
    running = converters(roost)
    assert len(running) == 2
    assert not running[0].environ().keys() & {"http_proxy", *roost.model.environ}
    roost.fleet.cancel(receipt.id)
    until(lambda: not any(alive(process.pid) for process in running), "the conversions to end")
    assert converters(roost) == []


def test_a_conversion_has_a_time_limit(roost, site):
    roost.configure("[web]\nallow_private = true\ntimeout = 2")
    (result,) = fetched(roost, site.serve("/", SLOW_TO_CONVERT, "text/html"))
    assert result.endswith("could not be turned into Markdown within 2 s.")
    assert converters(roost) == []


def test_searches_are_paced_to_braves_rate_limit_but_a_used_up_quota_is_final(roost, site):
    def one_a_second():
        with lock:
            if answered and time.monotonic() < answered[-1] + 1:
                return 429, {}, b'{"error": {"code": "RATE_LIMITED"}}'
            answered.append(time.monotonic())
        return 200, {}, b"{}"

    answered, lock = [], threading.Lock()
    site.pages["/res/v1/web/search"] = one_a_second
    roost.configure(f'[web]\nbrave_url = "{site.url}"')
    roost.env["BRAVE_API_KEY"] = KEY
    assert roost.results(Reply(calls=[call("web_search", query=query) for query in "abc"])) == ["No results."] * 3

    site.requests.clear()
    site.serve("/res/v1/web/search", '{"error": {"code": "QUOTA_LIMITED"}}', status=429)
    assert "used up" in searched(roost, "b") and len(site.requests) == 1


def test_brave_gets_its_key_and_nobody_else_does(roost, sites):
    brave, other = sites(), sites()
    roost.configure(f'[web]\nbrave_url = "{brave.url}/"\nallow_private = true')
    assert "export BRAVE_API_KEY" in (unset := searched(roost, "unset")) and "searxng_url" in unset
    assert brave.requests == []

    roost.env["BRAVE_API_KEY"] = KEY
    path = "/res/v1/web/search"
    hit = {
        "title": "Rook &amp; crow",
        "url": f"{other.url}/rook",
        "description": "A <strong>rook</strong>&#x27;s\nnest",
    }
    brave.serve(path, json.dumps({"web": {"results": [hit, {"url": other.url}, hit]}}))
    found = searched(roost, "found", query="é & c++ #1", count=2)
    assert found == f"1. Rook & crow\n{other.url}/rook\nA rook's nest\n\n2. (no title)\n{other.url}"
    (request,) = brave.requests
    assert request.headers["X-Subscription-Token"] == KEY
    assert parse_qs(urlsplit(request.path).query) == {"q": ["é & c++ #1"], "count": ["2"]}

    brave.serve(path, '{"type": "search"}')
    assert searched(roost, "none") == "No results."
    brave.serve(path, f"bad key {KEY}", status=401)
    assert "refused the key" in searched(roost, "refused")
    brave.redirect(path, other.serve(path, f"echo {KEY}"))
    assert "redirect, which is not followed" in searched(roost, "moved")
    assert other.requests == []
    assert fetched(roost, other.url + path) == ["echo [key hidden]"]
    assert "X-Subscription-Token" not in other.requests[0].headers
    assert not files_with(KEY, roost.home)


def test_searxng_may_be_private_and_its_failures_are_explained(roost, site):
    roost.configure(f'[web]\nsearxng_url = "{site.url}/searx/"\nbrave_url = "{site.url}"')
    roost.env["BRAVE_API_KEY"] = KEY
    hits = [{"title": "Vec<b>", "url": site.url, "content": None}] * 9
    site.serve("/searx/search", json.dumps({"results": hits, "unresponsive_engines": []}))
    assert searched(roost, "found", count=1) == f"1. Vec<b>\n{site.url}"
    assert site.requests[0].path == "/searx/search?q=rooks&format=json"
    assert KEY not in str(site.requests[0].headers)

    site.serve("/searx/search", status=403)
    assert "add json to search.formats" in searched(roost, "off")
    site.serve("/searx/search", "<html>")
    assert "did not answer with search results" in searched(roost, "html")
    site.serve("/searx/search", '{"results": [], "unresponsive_engines": [["wiki", "timeout"]]}')
    assert "wiki: timeout" in searched(roost, "down")


def test_the_supervisor_starts_without_the_web_tools_or_yaml(roost):
    script = "import sys, roost.api.daemon, roost.supervisor.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], env=roost.env, text=True).split()
    assert "roost.builtin.web" in loaded
    assert [name for name in loaded if name.startswith(("roost.builtin.web.", "yaml", "bs4", "markdownify"))] == []
