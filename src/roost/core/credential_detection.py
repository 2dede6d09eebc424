"""Heuristics that guess which names and values are credentials."""

import re
from collections.abc import Iterator

_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH(?!OR(?!I))|COOKIE|DSN|(^|_)PAT$", re.I)
_VALUE = re.compile(
    r"^(Bearer |Basic |sk-|gh[pousr]_|github_pat_|glpat-|xox.-|AKIA)|://[^/@:]*:[^/@]+@|[?&]\w*(key|token)=", re.I
)
_REFERENCE = re.compile(r"\$\{[^}:]*(:[^-}][^}]*)?\}")  # with no default, which could be the secret
_SETTING = re.compile(r"\d{0,5}|true|false", re.I)  # such as MAX_TOKENS

_WORD = r"(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,15})"
_SECRET_WORD = re.compile(
    r"(KEYS?|TOKEN|SECRETS?|(?<!BY)(?<!COM)PASS(WORD|WD|PHRASE)?|PWD|CREDENTIALS?|COOKIE|SALT)$|"
    r"^(AUTH|AUTHORIZATION|PAT|SIG|PW|MNEMONIC|SEEDPHRASE)$"
)
# The end of a name whose value is a credential even if it is made of words.
_CERTAIN_NAME = re.compile(
    r"(PASS(WORD|WD|_?PHRASE)|(^|_)(PASS|PWD?|PAT)|SECRET|TOKEN|AUTHORIZATION|MNEMONIC|SEEDPHRASE|"
    r"(API|APP|ACCESS|AUTH|SECRET|PRIVATE|MASTER|SIGNING|ENCRYPTION|LICENSE)_?KEY(_BASE)?)"
    r"(_(PROD|PRODUCTION|LIVE|STAGING|DEV|TEST|LOCAL|OLD|NEW))?$"
)
# Between the separators of a path, a host or an address: such as signIn, ed25519 and cl100k.
_PLAIN_PART = re.compile(
    r"(?:[a-z]{1,15}+|[A-Z]{1,15}+(?![a-z]))?(?:\d{0,5}+[A-Z][a-z]{2,15}+)*+(?:[A-Z][a-z]|\d{1,5}+[a-z]?)?"
)
# The last word of a name that describes a credential but does not hold one, as in TOKEN_URL.
_METADATA_WORD = re.compile(
    "UR[LI]|ENDPOINT|PATH|FILE|DIR|NAME|USER|USERNAME|EMAIL|ID|ARN|HOST|DOMAIN|REGION|BUCKET|TABLE|PREFIX|HEADER|TYPE|MODE|"
    "METHOD|PROVIDER|DRIVER|BACKEND|STORE|STRATEGY|ALGORITHM|ISSUER|AUDIENCE|SCOPES?|MODEL|VERSION|ENV|VAR|TTL|EXPIRY"
)
_PLACEHOLDER = re.compile(
    r"^\$(\(|[A-Z_][A-Z_0-9]*$)|\$\{|\{\{|^<.*>$|\[key hidden\]|x{6}|\*{4}|\.\.\.$|"
    r"(?i:\byour[-_ ]|change[-_ ]?(me|this)|replace[-_ ]?me|placeholder|[-_ ]here$)"
)
_PATH = re.compile(r"(\.\.?|~|\$[A-Z_]+)/.*|/[a-z0-9_./-]*|/(Users|home)/.*|[\w./-]+\.(json|pem|key|p12|txt|ya?ml)")
_URL = re.compile(
    r"""://(?:([^/\s:@]*+)(?::(?!\d+/)([^\s"']{0,500}?))?@(?![^/\s"']{0,500}@))?[^/\s"'?]*+([^\s"'?#\\]*)"""
)
# As in `--token X`, `token=X`, `"token": "X"` and `Authorization: Bearer X`.
_LABEL = re.compile(r"""(?<![\w/-])(?:--([\w-]++)[ ]|([\w-]++)[\\"']*+[=:])""")
_LABELLED = re.compile(r"""[ \\"']*+(?:(?i:Bearer|Basic|token)[ ])?([^\s&;,"'\\]*+)""")
_TOKEN = re.compile(
    r"(?<![\w-])(?:(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox.-|AIza|hf_|npm_)(?=[\w-]*\d)[\w-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16})"
)
_HEX = re.compile(r"[0-9a-f]{32}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def looks_like_credential(name: str, value: str) -> bool:
    if _SETTING.fullmatch(value) or _REFERENCE.search(value):
        return False
    return bool(_NAME.search(name) or _VALUE.search(value))


def is_ordinary(value: str) -> bool:
    """Whether the value is a word or two, or a number, and so may occur in text that holds no secret."""
    return bool(re.fullmatch(rf"{_WORD}([-_ ]{_WORD})?|\d{{1,11}}", value.strip()))


def names_a_credential(name: str) -> bool:
    """Stricter than `looks_like_credential`: API_KEY and --token do, but KEY_PATH and TOKENIZER do not."""
    words = _words(name)
    return any(map(_SECRET_WORD.search, words)) and not _is_harmless(words)


def credentials_of(name: str, value: str) -> list[str]:
    """The value, if it is a credential, or else the credentials in it. For masking, so it spares ordinary values."""
    value = re.sub(r"(?i)^(Bearer|Basic|token) +", "", value.strip())
    if _could_be_credential(value) and (
        names_a_credential(name) or (_is_random(value) and not _is_harmless(_words(name)))
    ):
        return [value]
    return list(dict.fromkeys(credential for _, credential in credentials_in(value)))


def secrets_of(name: str, value: str) -> list[str]:
    """Stricter than `credentials_of`, for what is masked everywhere: words, paths and hosts need a name like TOKEN."""
    labels = {credential: label for label, credential in credentials_in(value)}
    return [
        credential
        for credential in credentials_of(name, value)
        if _CERTAIN_NAME.search("_".join(_words(labels.get(credential, name)))) or not _is_plain(credential)
    ]


def is_generated(value: str) -> bool:
    """Whether the value looks too random to be a placeholder."""
    return _is_random(value) or bool(_HEX.search(value) and len({*value}) > 10)


def credentials_in(text: str) -> Iterator[tuple[str, str]]:
    """Yield a name and a value for each credential in a URL, a command line or a connection string."""
    for url in _URL.finditer(text):
        user, password, path = url.groups("")
        if password and not _PLACEHOLDER.search(password):
            yield "PASSWORD", password
        takes_a_uuid = re.search("mcp|hook", url[0], re.I)  # elsewhere, one is usually the id of something
        for part in (user, *path.split("/")):
            if _is_random(part) or _HEX.fullmatch(part) or (takes_a_uuid and _UUID.fullmatch(part)):
                yield "TOKEN", part
    at = 0
    while label := _LABEL.search(text, at):
        name, at = label[1] or label[2], label.end()
        if names_a_credential(name) and (value := _LABELLED.match(text, at)) and not value[1].startswith("-"):
            at = value.end()
            if _could_be_credential(value[1]):
                yield name, value[1]
    yield from (("TOKEN", token[0]) for token in _TOKEN.finditer(text) if not _PLACEHOLDER.search(token[0]))


def _could_be_credential(value: str) -> bool:
    return not (_SETTING.fullmatch(value) or _PLACEHOLDER.search(value) or _PATH.fullmatch(value) or "://" in value)


def _is_plain(value: str) -> bool:
    return not _is_random(value) and all(map(_PLAIN_PART.fullmatch, re.split(r"[-_./\\@:, ]", value)))


def _words(name: str) -> list[str]:
    spelled = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()
    return re.findall(r"[A-Z]+", spelled.replace("SEED_PHRASE", "SEEDPHRASE"))


def _is_harmless(words: list[str]) -> bool:
    if words[-2:] == ["SECRET", "ID"]:  # in Vault, that is the password
        return False
    return bool(words and (_METADATA_WORD.fullmatch(words[-1]) or {"PUBLIC", "PUBLISHABLE"} & {*words}))


def _is_random(value: str) -> bool:
    runs = re.findall(r"[A-Za-z0-9]{20,}", value) if re.fullmatch(r"[\w+/=.:-]+", value) else ()
    return any(re.search("[a-z]", run) and re.search("[A-Z]", run) and len(re.findall(r"\d", run)) > 1 for run in runs)
