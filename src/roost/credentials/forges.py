"""The forges that an environment names, each with the variables that may hold its token."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

GITHUB_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")  # in the order in which `gh` looks
_ENTERPRISE_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
TOKEN_VARIABLES = {"github": (*_ENTERPRISE_TOKENS, *GITHUB_TOKENS), "gitea": ("GITEA_TOKEN",)}


class ForgeServer(NamedTuple):
    """A forge, with the URLs of its pages and its API."""

    forge: Literal["github", "gitea"]
    web: str
    api: str
    variables: tuple[str, ...]  # that may hold its token


def servers_in(environ: Mapping[str, str]) -> Iterator[ForgeServer]:
    if gitea := environ.get("GITEA_URL", "").strip().rstrip("/").removesuffix("/api/v1"):
        gitea = gitea if "://" in gitea else f"https://{gitea}"
        yield ForgeServer("gitea", gitea, f"{gitea}/api/v1", TOKEN_VARIABLES["gitea"])
    web = github_url(environ)
    usual_api = "https://api.github.com" if web == "https://github.com" else f"{web}/api/v3"
    # As for `gh`, GITHUB_TOKEN is not meant for a server of one's own that GH_HOST names.
    is_own = not (environ.get("GITHUB_SERVER_URL") or web == "https://github.com" or web.endswith(".ghe.com"))
    api = environ.get("GITHUB_API_URL", "").strip().rstrip("/") or usual_api
    yield ForgeServer("github", web, api, _ENTERPRISE_TOKENS if is_own else GITHUB_TOKENS)


def github_url(environ: Mapping[str, str]) -> str:
    return (environ.get("GITHUB_SERVER_URL") or f"https://{environ.get('GH_HOST') or 'github.com'}").strip().rstrip("/")


def tokens_in(environ: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yields each token as the arguments of `Keyring.add`, which binds it to the server that it came with."""
    for server in servers_in(environ):
        for variable in server.variables:
            if token := environ.get(variable, "").strip():
                yield variable, scope_of(server.api), token


def scope_of(api: str) -> str:
    return f"forge {api}"
