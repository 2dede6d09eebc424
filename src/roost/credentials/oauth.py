"""A subprocess that takes one step of an OAuth login through the MCP SDK, which is too large for the supervisor."""

import asyncio
import logging
import sys
import time
from collections.abc import Mapping
from dataclasses import replace

import httpx2
import msgspec
from mcp.client.oauth import (
    AuthorizationRequiredError,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PendingAuthorization,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
)

from roost.core.errors import RoostError
from roost.core.mcp_logins import StartedMcpLogin
from roost.credentials.oauth_messages import REQUEST_S, Finish, Revoke, Start, Started, Step
from roost.credentials.secrets_file import Login, SecretEntry
from roost.system.proxies import proxy_in
from roost.system.tls import trusting

_MARGIN_S = 120.0  # before expiry: a worker may take a minute to connect
_ASSUMED_LIFETIME_S = 600.0  # of a token whose server does not say
_USE_A_TOKEN = 'if it takes a token, put that in its "headers"'
_BY_REASON = {
    "access_denied": "access was refused in the browser, so nothing was stored; log in again, and allow it",
    "expired": "the login took too long; start it again",
    "insecure_server_url": "a login needs HTTPS, unless the server is on this machine; change the URL to https://",
    "metadata_not_found": f"it does not offer OAuth; check its URL, and {_USE_A_TOKEN}",
}

logging.getLogger("mcp").addHandler(logging.NullHandler())


class _ByProxyVariables(httpx2.AsyncBaseTransport):
    """Chooses the proxy for each request, since the authorization server is often another host."""

    def __init__(self, network: Mapping[str, str]) -> None:
        self._network = network
        self._used: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        verify = trusting(file=self._network.get("SSL_CERT_FILE"), folder=self._network.get("SSL_CERT_DIR"))
        self._used.append(httpx2.AsyncHTTPTransport(verify=verify, proxy=proxy_in(self._network, str(request.url))))
        return await self._used[-1].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._used:
            await transport.aclose()


def renewed(entry: SecretEntry, network: Mapping[str, str]) -> SecretEntry | None:
    """Returns a login with new tokens, or None if it has ended for good. Raises RoostError if it may yet work."""
    assert entry.login
    context = _context(entry.login.url, network)
    try:
        tokens = asyncio.run(OAuthSteps().refresh(context, Tokens.model_validate_json(entry.value)))
    except OAuthError as error:
        is_final = error.error_code in ("invalid_grant", "invalid_client") or error.reason == "no_refresh_token"
        if is_final and isinstance(error, AuthorizationRequiredError):
            return None
        raise RoostError("unavailable", _cause(error)) from None
    except (OSError, ValueError) as error:
        raise RoostError("unavailable", f"{type(error).__name__}; check HTTPS_PROXY and SSL_CERT_FILE") from None
    return _entry(entry.login.url, tokens)


async def take(step: Step) -> Started | SecretEntry | bool:
    context = _context(step.url, step.network)
    match step:
        case Start():
            return await _start(step, context)
        case Finish():
            pending = PendingAuthorization.model_validate_json(step.pending)
            return _entry(step.url, await OAuthSteps().finish_authorization(context, pending, step.redirected_to))
        case Revoke():
            return await OAuthSteps().revoke(context, Tokens.model_validate_json(step.entry.value))


async def _start(step: Start, context: StepContext) -> Started:
    given, steps = step.settings, OAuthSteps()
    # A path for each issuer keeps one from being sent another's code. A client registered by hand has a plain one.
    path = "callback" if given.client_id else "{issuer_hash}/callback"
    settings = replace(
        context.settings,
        scopes=given.scopes or None,
        redirect_uri=given.redirect_uri or f"http://127.0.0.1:{step.port}/{path}",
        allow_fixed_redirect_uri=True,
    )
    context = replace(context, settings=settings)
    discovery = await steps.discover(context)
    scopes = await steps.select_scopes(context, discovery)
    if given.client_id:  # not through the settings, or the SDK would leave its secret out of what is stored
        issuer = discovery.authorization_server.issuer
        client = RegisteredClient(issuer=issuer, client_id=given.client_id, client_secret=given.client_secret or None)
    else:
        client = await steps.get_client(context, discovery, scopes)
    pending = await steps.start_authorization(context, discovery, client, scopes)
    expires_in = round(pending.expires_at - time.time())
    shown = StartedMcpLogin(url=pending.url, redirect_uri=pending.redirect_uri, expires_in=expires_in)
    return Started(shown, pending.state, pending.model_dump_json())


def _context(url: str, network: Mapping[str, str]) -> StepContext:
    return StepContext(
        server_url=url,
        settings=ServerSettings(token_timeout=REQUEST_S),
        client_name="Roost",
        http_client_factory=lambda: httpx2.AsyncClient(transport=_ByProxyVariables(network)),
    )


def _entry(url: str, tokens: Tokens) -> SecretEntry:
    client = tokens.client
    if client:  # nothing reads the extra fields, which hold more tokens
        client = client.model_copy(update={"extra": {}})
    renew_at = tokens.expires_at
    if tokens.refresh_token:
        lifetime = tokens.expires_at - tokens.issued_at if tokens.expires_at else _ASSUMED_LIFETIME_S
        renew_at = tokens.issued_at + lifetime - min(_MARGIN_S, lifetime / 2)
    others = tuple(filter(None, (tokens.refresh_token, client.client_secret if client else None)))
    login = Login(url, tokens.access_token, others, tokens.scopes, renew_at, tokens.expires_at)
    return SecretEntry(tokens.model_copy(update={"extra": {}, "client": client}).model_dump_json(), login=login)


def _cause(error: OAuthError) -> str:
    """The SDK's first sentence. The rest is advice for a programmer, and a server's own words may quote a token."""
    sentence = str(error).partition(". ")[0]
    detail = f" ({error.__cause__})" if isinstance(error.__cause__, httpx2.ConnectError) else ""
    return (sentence if sentence[1:2].isupper() else sentence[:1].lower() + sentence[1:]) + detail


def explained(error: OAuthError) -> RoostError:
    if isinstance(error, OAuthUnavailableError):
        return RoostError("unavailable", f"{_cause(error)}; check the server's URL, or try again later")
    if isinstance(error, PreRegistrationRequiredError):
        fix = f'if you can register an OAuth app there, put its "clientId" under "oauth"; {_USE_A_TOKEN}'
        return RoostError("forbidden", f"it does not offer OAuth to a client that it does not know; {fix}")
    if error.reason == "client_rejected":
        return RoostError("forbidden", f'{_cause(error)}; check the "clientId" and "clientSecret" under "oauth"')
    otherwise = f"{_cause(error)}; check the server's entry, and log in again"
    return RoostError("forbidden", _BY_REASON.get(error.reason, otherwise))


def main() -> None:
    step = msgspec.json.decode(sys.stdin.buffer.read(), type=Step)
    try:
        sys.stdout.buffer.write(msgspec.json.encode((asyncio.run(take(step)), None)))
    except OAuthError as error:
        refusal = explained(error)
        sys.stdout.buffer.write(msgspec.json.encode((None, (refusal.code, refusal.message))))


if __name__ == "__main__":
    main()
