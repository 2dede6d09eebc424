"""Loads what a request to a cluster needs: an address, TLS settings and headers. They are held in memory only."""

import asyncio
import math
import os
import ssl
import tempfile
import time
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from roost.core.environ import for_programs
from roost.core.errors import BlockedError
from roost.core.text import one_line
from roost.home.files import read_text
from roost.providers.transport import proxy_for
from roost.runtimes.kubernetes.kubeconfig import Cluster, ClusterTarget, ClusterUser, Plugin, look_up
from roost.system.subprocesses import run_program
from roost.system.tls import trusting

_PLUGIN_S = 60.0
_TOKEN_FILE_S = 60.0  # the kubelet renews a pod's token in place
_EARLY_S = 10.0


class Access(NamedTuple):
    """The address and credentials of an API server, and when they must be loaded again."""

    server: str
    options: dict[str, Any]  # for aiohttp
    expires_at: float


class _Issued(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _Issued


async def access_to(target: ClusterTarget) -> Access:
    cluster, user = await asyncio.to_thread(look_up, target)
    if not cluster.server.startswith(("https://", "http://")):
        raise BlockedError(
            f"the server of the context {target.context!r} must begin with https://; mend the kubeconfig"
        )
    if user.auth_provider:
        fix = "change to your provider's exec plug-in, such as kubelogin"
        raise BlockedError(f"the context {target.context!r} uses an auth-provider, which Roost does not support; {fix}")
    issued = (
        await _run_plugin(user.exec, cluster, target)
        if user.exec and not (user.token or user.token_file)
        else _Issued()
    )
    try:
        return await asyncio.to_thread(_assemble, cluster, user, issued)
    except (OSError, ValueError) as error:
        whose = f"the context {target.context!r}" if target.context else "the in-cluster account"
        raise BlockedError(f"cannot load the credentials of {whose}; renew them: {one_line(str(error), 300)}") from None


async def _run_plugin(plugin: Plugin, cluster: Cluster, target: ClusterTarget) -> _Issued:
    """Runs the kubeconfig's credential plug-in, and returns what it issues."""
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        own = (each for each in cluster.extensions or () if each.get("name") == "client.authentication.k8s.io/exec")
        spec["cluster"] = msgspec.to_builtins(cluster) | {"config": next(own, {}).get("extension")}
    question = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    environ = for_programs(os.environ) | target.environ | {"KUBERNETES_EXEC_INFO": question.decode()}
    environ |= {each.get("name", ""): each.get("value", "") for each in plugin.env or ()}
    try:
        answer = await run_program([plugin.command, *(plugin.args or ())], environ, _PLUGIN_S)
        return msgspec.json.decode(answer, type=_ExecCredential).status
    except FileNotFoundError:
        problem = f"is not on PATH; install it. {plugin.install_hint or ''}"
    except (OSError, ValueError, msgspec.DecodeError) as error:
        problem = f"failed; log in so that `kubectl get pods` works: {error}"
    raise BlockedError(one_line(f"the kubeconfig's credential plug-in {plugin.command} {problem}", 600))


def _assemble(cluster: Cluster, user: ClusterUser, issued: _Issued) -> Access:
    token, expires_at = issued.token or user.token, math.inf
    if user.token_file:
        token, expires_at = _read(user.token_file), time.time() + _TOKEN_FILE_S
    if issued.expiration_timestamp:
        expires_at = issued.expiration_timestamp.timestamp() - _EARLY_S
    headers = [("Impersonate-User", user.acts_as)] if user.acts_as else []
    headers += [("Impersonate-Group", group) for group in user.as_groups or ()]
    options: dict[str, Any] = {"headers": headers, "proxy": cluster.proxy_url or proxy_for(cluster.server)}
    if cluster.server.startswith("https://"):  # like kubectl, it sends no credential in the clear
        if token:
            headers.append(("Authorization", f"Bearer {token.strip()}"))
        options |= {"ssl": _tls(cluster, user, issued), "server_hostname": cluster.tls_server_name or None}
    if not all(value.isprintable() for _, value in headers):
        raise ValueError("a token or a name has a control character in it")
    return Access(cluster.server.rstrip("/"), options, expires_at)


def _tls(cluster: Cluster, user: ClusterUser, issued: _Issued) -> ssl.SSLContext:
    if cluster.insecure_skip_tls_verify:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        context = trusting(text=_content(cluster.certificate_authority_data, cluster.certificate_authority).decode())
    certificate = _content(user.client_certificate_data, user.client_certificate)
    key = _content(user.client_key_data, user.client_key)
    if issued.client_certificate_data and issued.client_key_data:
        certificate, key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
    if certificate:
        with tempfile.NamedTemporaryFile(buffering=0) as private:  # the ssl module takes a key only from a file
            private.write(certificate + b"\n" + key)
            context.load_cert_chain(private.name, password="")
    return context


def _content(data: bytes | None, path: str | None) -> bytes:
    return data or (_read(path).encode() if path else b"")


def _read(path: str) -> str:
    try:
        return read_text(path)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
