"""An MCP server behind OAuth, both made with the SDK, and the browser of a person who logs in to it."""

import asyncio
import secrets
import socket
import threading
import time
from urllib.parse import parse_qs, urlsplit

import httpx2
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

from harness import until


class OAuthServer:
    """The SDK checks PKCE, clients, scopes and expiry. A refresh token works once, and its reuse ends every login."""

    def __init__(self, *, registers=True, protected=True, sse=False):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.url = f"{self.origin}/{'sse' if sse else 'mcp'}"
        self.lifetime = 3600  # of the next access token
        self.consents = True
        self.is_down = False  # only its token endpoint
        self.may_answer = threading.Event()  # clear it to hold back new tokens, once the old ones are spent
        self.may_answer.set()
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.spent, self.reused = [], [], []
        self.requests = []  # the path, Authorization header and session of each
        auth = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["read"],
            client_registration_options=ClientRegistrationOptions(enabled=registers, valid_scopes=["read", "write"]),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer(log_level="CRITICAL", **({"auth": auth, "auth_server_provider": self} if protected else {}))

        @server.tool()
        def whoami() -> str:
            token = get_access_token()
            return f"{' '.join(token.scopes)} with {token.token}"

        @server.tool()
        async def outlast() -> str:
            """Returns once the caller's token has expired. Later ones last an hour."""
            self.lifetime = 3600
            await asyncio.sleep(get_access_token().expires_at + 1 - time.time())
            return "expired"

        @server.tool()
        def drop_tokens() -> str:
            self.access.clear()
            return "dropped"

        self._app = server.sse_app() if sse else server.streamable_http_app()
        config = uvicorn.Config(self._serve, interface="asgi3", log_config=None, timeout_graceful_shutdown=0.1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)

    def __enter__(self):
        self._thread.start()
        until(lambda: self._server.started, "the OAuth server")
        return self

    def __exit__(self, *_):
        self.may_answer.set()
        self._server.should_exit = True
        self._thread.join()

    async def _serve(self, scope, receive, send):
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            self.requests.append((scope["path"], headers.get("authorization"), headers.get("mcp-session-id")))
        app = Response(status_code=503) if self.is_down and scope.get("path") == "/token" else self._app
        await app(scope, receive, send)

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if not self.consents:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_urlsafe()
        fields = params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes, authorization_code.resource)

    async def load_refresh_token(self, client, refresh_token):
        if refresh_token in self.spent:
            self.reused.append(refresh_token)
            await self.revoke_token(None)
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.spent.append(self.refresh.pop(refresh_token.token).token)
        await asyncio.to_thread(self.may_answer.wait)
        return self._issue(client, scopes, refresh_token.resource)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes, resource):
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        shared = {"client_id": client.client_id, "scopes": scopes, "resource": resource}
        self.access[access] = AccessToken(token=access, expires_at=int(time.time()) + self.lifetime, **shared)
        self.refresh[refresh] = RefreshToken(token=refresh, **shared)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime, scope=" ".join(scopes))


def visit(link):
    """Opens a link on loopback, and follows no redirect."""
    assert urlsplit(link).hostname in ("127.0.0.1", "localhost"), link
    return httpx2.get(link, trust_env=False)


def consent(link):
    """Gives the address that the browser is sent to."""
    return visit(link).headers["Location"]


def parameter(link, name):
    return parse_qs(urlsplit(link).query)[name][0]
