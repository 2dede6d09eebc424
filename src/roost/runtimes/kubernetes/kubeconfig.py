"""Finds a cluster as kubectl would: in the kubeconfig, else as the account of the pod that Roost runs in.

These functions block.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from roost.config.containers import is_namespace
from roost.core import limits, text
from roost.core.environ import IN_CLUSTER
from roost.core.errors import BlockedError, suggest
from roost.core.text import one_line

_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class ClusterTarget(msgspec.Struct, frozen=True):
    """A namespace, and how to find its cluster. It holds no credential, so it can be stored."""

    environ: dict[str, str]
    context: str | None  # None is the in-cluster account
    namespace: str

    @property
    def key(self) -> tuple[object, ...]:
        """What identifies a connection. Shells that differ only in PATH share one."""
        return self.context, self.namespace, *sorted(item for item in self.environ.items() if item[0] != "PATH")


class Cluster(msgspec.Struct, rename="kebab"):
    """A `cluster` entry of a kubeconfig."""

    server: str
    certificate_authority: str | None = None
    certificate_authority_data: bytes | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None
    extensions: list[dict[str, Any]] | None = None


class Plugin(msgspec.Struct, rename="camel"):
    """The `exec` section of a kubeconfig's user: a program that issues credentials."""

    api_version: str
    command: str
    args: list[str] | None = None
    env: list[dict[str, str]] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False


class ClusterUser(msgspec.Struct, rename="kebab"):
    """A `user` entry of a kubeconfig."""

    token: str | None = None
    token_file: str | None = msgspec.field(default=None, name="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: bytes | None = None
    client_key: str | None = None
    client_key_data: bytes | None = None
    exec: Plugin | None = None
    acts_as: str | None = msgspec.field(default=None, name="as")
    as_groups: list[str] | None = None
    auth_provider: dict[str, Any] | None = None


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(msgspec.Struct):
    name: str
    context: _Context | None = None
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[_Entry] | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None


class _Merged:
    """The files of a kubeconfig, merged. The first file to define a name wins."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.where = environ.get("KUBECONFIG") or f"{environ.get('HOME', '')}/.kube/config"
        files = [file for path in self.where.split(":") if (file := _read(path))]
        self.exists = bool(files)
        self.current = next((file.current_context for file in files if file.current_context), None)
        self.contexts = {e.name: e.context or _Context() for file in files[::-1] for e in file.contexts or ()}
        self.clusters = {e.name: e.cluster or {} for file in files[::-1] for e in file.clusters or ()}
        self.users = {e.name: e.user or {} for file in files[::-1] for e in file.users or ()}

    def context(self, name: str | None) -> _Context:
        if not self.exists:
            raise BlockedError(f"there is no kubeconfig at {self.where}; put your cluster's there, or set KUBECONFIG")
        if not name:
            fix = "run `kubectl config use-context`, or set context under [kubernetes] in config.toml"
            raise BlockedError(f"{self.where} has no current context; {fix}")
        if name not in self.contexts:
            advice = suggest(name, self.contexts, "add it, or set context under [kubernetes] in config.toml")
            raise BlockedError(f"{self.where} has no context {name[:200]!r}; {advice}")
        return self.contexts[name]


def locate(environ: Mapping[str, str], context: str | None, namespace: str | None) -> ClusterTarget:
    """Chooses the context and the namespace, filling in those that the config does not name."""
    merged = _Merged(environ)
    if merged.exists or context or "KUBECONFIG" in environ or not os.path.exists(f"{_ACCOUNT}/namespace"):
        context = context or merged.current
        usual = merged.context(context).namespace or "default"
    else:
        usual = Path(_ACCOUNT, "namespace").read_text().strip()
    if not is_namespace(namespace := namespace or usual):
        raise BlockedError(f"{namespace[:80]!r} is not the name of a namespace; mend the context in {merged.where}")
    return ClusterTarget(dict(environ), context, namespace)


def look_up(target: ClusterTarget) -> tuple[Cluster, ClusterUser]:
    """Reads the target's cluster and user as they are now."""
    if target.context is None:
        host, port = (os.environ.get(name) for name in IN_CLUSTER)
        if not (host and port):
            raise BlockedError(f"the in-cluster account needs {' and '.join(IN_CLUSTER)}; run Roost in its pod")
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        return Cluster(server, f"{_ACCOUNT}/ca.crt"), ClusterUser(token_file=f"{_ACCOUNT}/token")
    merged = _Merged(target.environ)
    context = merged.context(target.context)
    try:
        user = msgspec.convert(merged.users[context.user] if context.user else {}, ClusterUser)
        return msgspec.convert(merged.clusters[context.cluster], Cluster), user
    except KeyError as missing:
        problem = f"it names {missing}, which is not there"
    except msgspec.ValidationError as error:
        problem = str(error)
    raise BlockedError(f"mend the context {target.context!r} in {merged.where}: {one_line(problem, 300)}")


def _read(path: str) -> _File | None:
    try:
        # Without O_NONBLOCK, a named pipe would hold this thread for ever.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            content = text.read(stream, limits.KUBECONFIG_BYTES)
        file = msgspec.convert(yaml.safe_load(content) or {}, _File)
    except FileNotFoundError:
        return None
    except yaml.YAMLError as error:  # whose own message would quote the file, tokens and all
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        fix = text.pasting_advice(content) or "; mend it"
        raise BlockedError(f"the kubeconfig {path} is not valid YAML{line}{fix}") from None
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        problem = one_line(getattr(error, "strerror", None) or str(error), 200)
        raise BlockedError(f"cannot read the kubeconfig {path}: {problem}; mend it, or set KUBECONFIG") from None
    for entry in (*(file.clusters or ()), *(file.users or ())):
        _anchor(entry.cluster or entry.user or {}, os.path.dirname(path))
    return file


def _anchor(fields: dict[str, Any], directory: str) -> None:
    """Makes an entry's paths absolute. Each is relative to the file that names it."""
    for name in _PATHS:
        if fields.get(name) and isinstance(fields[name], str):
            fields[name] = os.path.join(directory, fields[name])
    if isinstance(plugin := fields.get("exec"), dict) and "/" in (command := str(plugin.get("command"))):
        plugin["command"] = os.path.join(directory, command)
