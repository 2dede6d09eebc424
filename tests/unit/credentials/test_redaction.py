"""Credentials are recognised, and masked in text, screens, streams, files and logs."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.archives.masking import Masker
from roost.config.dotenv import credentials_in_env, is_env_file
from roost.config.mcp import parse_servers
from roost.core import limits
from roost.credentials.masking import CoveredStream, cover_file, covered_lines
from roost.supervisor.masking.logs import MaskingFormatter

MASK = "[key hidden]"
KEY = "dummy-4f9a7c21e8b35d60"
RANDOM = "Zk3Qw8Rt5Yu2Io9Pa7Sd4Fg6"
UUID = "6a174c20-f6de-a53c-74d2-6018fcceff64"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"API_KEY={KEY}", {KEY}),
        (f"\ufeffexport dbPassword = '{KEY}' # old\r\n", {KEY}),
        (f'# STRIPE_SECRET="{KEY}"\nSECRET_KEY_BASE={KEY}2 # new\r\n', {KEY, f"{KEY}2"}),
        (f'OPEN="quote\nA_TOKEN={KEY}\nB="b"', {KEY}),
        (f"MAILER={RANDOM}\nHEADERS=Authorization: Bearer {KEY}", {RANDOM, KEY}),
        (f"AWS_SECRET_ACCESS_KEY=/{RANDOM}/x", {f"/{RANDOM}/x"}),
        ("AWS_ACCESS_KEY_ID=AKIADUMMY00000000000", {"AKIADUMMY00000000000"}),
        ("DATABASE_URL=postgres://app:p%40ss-0123456789@db/app", {"p%40ss-0123456789", "p@ss-0123456789"}),
        ("REDIS_URL=redis://:hunter22@cache:6379", {"redis://:hunter22@cache:6379"}),
        (f"FEED=https://example.com/a?page=2&api_key={KEY}", {KEY}),
        (f"SLACK_WEBHOOK=https://example.com/services/T01/{RANDOM}", {RANDOM}),
        (f"CONNECTION=Server=db;Password={KEY};Pooling=true", {KEY}),
        (f'PEM="-----BEGIN PRIVATE KEY-----\n{RANDOM}\n-----END PRIVATE KEY-----"', {RANDOM}),
        (rf"PEM=-----BEGIN PRIVATE KEY-----\n{RANDOM}\n-----END PRIVATE KEY-----\n", {RANDOM}),
        ("API_KEY=elevenchars\nNODE_ENV=development-local\nMAX_TOKENS=4096\nTOKENIZER=bert-base-uncased", set()),
        ("NEXTAUTH_URL=http://localhost:3000/api\nAUTH_DOMAIN=shop.auth.example.com\nKEY_PATH=keys/signing", set()),
        ("DATABASE_URL=postgres://postgres:postgres@localhost/app\nSSH_KEY=~/.ssh/id_ed25519", set()),
        ("API_KEY=your-api-key-here\nTOKEN=${OTHER_TOKEN_NAME}\nSECRET=<put a secret in>", set()),
        (f"NEXT_PUBLIC_MAPS_KEY={RANDOM}\nCLIENT_ID={RANDOM}\nGOOGLE_CREDENTIALS=service-account.json", set()),
        ("PARTITION_KEY=organization_id\nSECRET_MANAGER_PROJECT=acme-production\nSESSION_COOKIE=myapp_session", set()),
        ("APP_CREDENTIALS=$HOME/.config/adc.json\nSSH_KEY=$HOME/.ssh/id_ed25519\nSSL_KEY=certs/localhost-key", set()),
        ("S3_KEY=data/train.parquet\nAUTH_REDIRECT=/auth/signIn/done\nAUTH_SERVER=login.example.com", set()),
        ("AUTH_ADMIN=admin@example.com\n# Password: at least 12 characters\nAWS_SECRET_ID=prod/db/main", set()),
        ("OPTIONS=--sort-key organization_id\nPASSWORD_HASHER=Argon2PasswordHasher", set()),
        (f"# Password: {KEY}\n# Token: it is now {RANDOM} token={KEY}2\n", {KEY, RANDOM, f"{KEY}2"}),
        ("PASSWORD=correct-horse-one\nDB=mysql://a:correct-horse-two@db", {"correct-horse-one", "correct-horse-two"}),
        (f"VAULT_SECRET_ID={UUID}\rDB_PW=s3cr3t-pa55word", {UUID, "s3cr3t-pa55word"}),
        (
            "MNEMONIC=abandon ability able\nSEED_PHRASE=zoo zone zero youth",
            {"abandon ability able", "zoo zone zero youth"},
        ),
    ],
)
def test_credentials_are_told_from_ordinary_values(text, found):
    assert credentials_in_env(text).keys() == found


def test_examples_are_not_env_files():
    assert all(map(is_env_file, (".env", ".env.local", ".envrc", "prod.env")))
    assert not any(map(is_env_file, (".env.example", "sample.env", ".environment", "app.env.ts", "env")))


@given(st.integers(0, 40), st.integers(3, 30), st.sampled_from(["{}", "│ {} │", "    {}"]))
def test_a_key_is_covered_wherever_its_line_wraps(indent, width, frame):
    text = f"{'.' * indent}{KEY}, then more"
    lines = [frame.format(text[at : at + width]) for at in range(0, len(text), width)]
    after = covered_lines(lines, [KEY])
    assert list(map(len, after)) == list(map(len, lines))
    assert "".join(after).replace("│", "").replace(" ", "") == f"{'.' * indent}[keyhidden]{'*' * 10},thenmore"


def test_a_key_is_covered_where_it_runs_off_the_screen():
    assert covered_lines([f"{KEY[-9:]} and", f"then {KEY[:9]}"], [KEY]) == ["********* and", "then *********"]


@given(st.lists(st.integers(1, 30), min_size=80, max_size=80))
def test_a_streamed_key_shows_at_most_three_characters(sizes):
    text, stream, shown, at = f"It is {KEY}, not dummy-4 or d", CoveredStream(), "", 0
    for size in sizes:
        offset, piece = stream.feed(at, part := text[at : at + size], [KEY])
        assert offset == len(shown)
        shown, at = shown + piece, at + len(part)
    assert len(shown) == len(text) and shown.endswith(f"{'*' * 10}, not dummy-4 or d") and "dumm" not in shown[:28]


def test_a_file_is_covered_across_its_chunks_and_from_where_it_was_left(tmp_path):
    (log := tmp_path / "log").write_text("." * (limits.MIB - 5) + KEY + KEY[:5])
    size = cover_file(log, [KEY])
    with log.open("a") as file:
        file.write(KEY[5:])
    cover_file(log, [KEY], size)
    assert log.read_text().lstrip(".") == 2 * MASK.ljust(len(KEY), "*")


def test_the_log_masks_tracebacks_too():
    formatter = MaskingFormatter()
    formatter.mask = lambda text: text.replace(KEY, MASK)
    record = logging.makeLogRecord({"msg": "of %s", "args": (KEY,), "exc_info": (ValueError, ValueError(KEY), None)})
    assert formatter.format(record).endswith(f"of {MASK}\nValueError: {MASK}")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["--token", KEY, "--api-key=short"], ["--token", "${TOKEN}", "--api-key=${API_KEY}"]),
        (["postgres://postgres:postgres@db/postgres"], ["postgres://postgres:${PASSWORD}@db/postgres"]),
        (["-e", f"A_TOKEN={KEY}", RANDOM], ["-e", "A_TOKEN=${A_TOKEN}", "${TOKEN}"]),
        (["--header", f"Authorization: Bearer {KEY}"], ["--header", "Authorization: Bearer ${AUTHORIZATION}"]),
        (["-c", f"serve --password {KEY} -v"], ["-c", "serve --password ${PASSWORD} -v"]),
        (["--config", f'{{"apiKey":"{KEY}"}}'], ["--config", '{"apiKey":"${APIKEY}"}']),
        (["--key", "one", "--key", "two"], ["--key", "${KEY}", "--key", "${KEY_2}"]),
        (["-y", "@acme/token-server", "--no-auth", "--port", "80", "--key-file", "k", "--token", "${T}"], None),
    ],
)
def test_a_snapshot_has_variables_for_the_credentials_in_args(before, after):
    for entry in ({"command": "serve", "args": before}, {"command": ["serve", *before]}):
        config = Masker(str).mcp_config(json.dumps({"a": entry}))
        assert parse_servers(config).servers["a"].args == tuple(after or before)


def test_a_snapshot_has_variables_for_the_credentials_in_urls():
    urls = [f"https://example.com/s/{RANDOM}/mcp", f"https://example.com/mcp?secret={KEY}", "https://example.com/mcp"]
    config = Masker(str).mcp_config(json.dumps({f"s{number}": {"url": url} for number, url in enumerate(urls)}))
    assert [server.url for server in parse_servers(config).servers.values()] == [
        *("https://example.com/s/${TOKEN}/mcp", "https://example.com/mcp?secret=${SECRET}", urls[2])
    ]
