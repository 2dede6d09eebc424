"""Tells from a git remote's URL which repository of which forge it is."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import SplitResult, urlsplit

from roost.core.errors import RoostError
from roost.core.pulls import ForgeRepo
from roost.credentials.forges import servers_in

_PORTS = {"http": 80, "https": 443}
_PATH = re.compile(r"(?!\.\.?/)([\w.-]+/(?!\.\.?$)[\w.-]+?)(?:\.git)?/?", re.ASCII)


def repo_of(remote: str, urls: Iterable[str], environ: Mapping[str, str]) -> ForgeRepo:
    """Return the repository that the first of a remote's URLs names, of those that name one."""
    host = None
    for url in filter(None, map(_split, urls)):
        host = host or url.hostname
        for server in servers_in(environ):
            web = _split(server.web)
            if web and (path := _path_below(web, url)) and (found := _PATH.fullmatch(path)):
                return ForgeRepo(server.forge, server.web, server.api, found[1])
    where = f"is on {host}, which is no forge that Roost knows" if host else "is not on a forge"
    fix = "for Gitea or Forgejo, export GITEA_URL and GITEA_TOKEN; for GitHub Enterprise, GH_HOST"
    raise RoostError("invalid_input", f"the remote {remote} {where}; {fix}")


def _split(url: str) -> SplitResult | None:
    if "://" not in url:
        url = re.sub(r"^([^/:]+):/?", r"ssh://\1/", url)  # as in git@github.com:owner/name
    try:
        parts = urlsplit(url)
        return parts if parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def _path_below(web: SplitResult, url: SplitResult) -> str | None:
    if url.scheme not in _PORTS:
        return url.path.lstrip("/") if url.hostname in (web.hostname, f"ssh.{web.hostname}") else None
    same_port = url.port == web.port or (url.port or _PORTS[url.scheme]) == (web.port or _PORTS.get(web.scheme))
    if url.hostname == web.hostname and same_port and url.path.startswith(f"{web.path}/"):
        return url.path.removeprefix(f"{web.path}/")
    return None
