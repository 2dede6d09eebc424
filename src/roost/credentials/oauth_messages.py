"""What the supervisor asks of `roost.credentials.oauth`, and what it hears back. This loads no SDK."""

from msgspec import Struct

from roost.core.mcp_logins import OAuthSettings, StartedMcpLogin
from roost.credentials.secrets_file import SecretEntry

REQUEST_S = 15.0  # for one request to a token endpoint; other changes to the secrets wait behind a renewal


class _Step(Struct, frozen=True, tag=True):
    url: str  # of the MCP server
    network: dict[str, str]  # the variables that name proxies and certificate authorities


class Start(_Step, frozen=True):
    """Discovers the authorization server, and registers with it if need be. The answer is `Started`."""

    settings: OAuthSettings
    port: int  # on loopback, for the redirect, unless the settings name another place


class Started(Struct, frozen=True):
    """A login that waits for its redirect."""

    shown: StartedMcpLogin
    state: str
    pending: str  # the SDK's record, with the PKCE verifier and the client's secret


class Finish(_Step, frozen=True):
    """Exchanges the code in a redirect for tokens. The answer is a `SecretEntry`."""

    pending: str
    redirected_to: str


class Revoke(_Step, frozen=True):
    """Revokes the tokens. The answer is whether the server has a way to."""

    entry: SecretEntry


Step = Start | Finish | Revoke
