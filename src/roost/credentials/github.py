"""Lets git use a granted GitHub token, which stays in the environment and reaches no file, URL or command line."""

import re
from collections.abc import Collection, Mapping

from roost.core.errors import RoostError
from roost.credentials.forges import GITHUB_TOKENS, github_url

_HELPER = """!f() { if [ "$1" = get ]; then printf 'username=x-access-token\\npassword=%s\\n' "$TOKEN"; fi; }; f"""


def git_variables(granted: Collection[str], env: Mapping[str, str]) -> dict[str, str]:
    """Returns variables to add to the spec's `env`. They come after any git settings that it already has."""
    if not (token := next((name for name in GITHUB_TOKENS if name in granted), None)):
        return {}
    count = env.get("GIT_CONFIG_COUNT", "").strip() or "0"
    if not re.fullmatch(r"[0-9]{1,4}", count):
        raise RoostError("invalid_input", "env: GIT_CONFIG_COUNT must be a number")
    first, key = int(count), f"credential.{_server(env)}.helper"
    return {
        "GIT_CONFIG_COUNT": str(first + 2),
        f"GIT_CONFIG_KEY_{first}": key,
        f"GIT_CONFIG_VALUE_{first}": "",  # drops the other helpers, which git would ask to store the token
        f"GIT_CONFIG_KEY_{first + 1}": key,
        f"GIT_CONFIG_VALUE_{first + 1}": helper_for(token),
    }


def helper_for(variable: str) -> str:
    """Returns a credential helper that gives git the token in this variable."""
    return _HELPER.replace("TOKEN", variable)


def _server(env: Mapping[str, str]) -> str:
    url = github_url(env)
    if not re.fullmatch(r"https?://[a-z0-9][a-z0-9.-]*(:[0-9]{1,5})?", url, re.ASCII | re.I):
        fix = "write GH_HOST=git.example.com or GITHUB_SERVER_URL=https://git.example.com"
        raise RoostError("invalid_input", f"env: the server for the GitHub token must be one host; {fix}")
    return url
