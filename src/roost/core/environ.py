"""Selects the environment variables that each kind of child process gets. Any that is not named here is dropped."""

import os
from collections.abc import Mapping

Environ = Mapping[str, str]

KEY_MASK = "[key hidden]"  # stands in for a key that has turned up in text

# What an agent's commands inherit from its creator. These are stored, so none may hold a credential.
_FOR_COMMANDS = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "JAVA_HOME", "GOPATH", "CARGO_HOME", "RUSTUP_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
# What Python needs in order to find Roost the way that its parent did.
_FOR_PYTHON = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH")
# Where botocore looks for credentials. These are stored too.
_FOR_AWS = (
    *("HOME", "PATH", "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CONFIG_FILE"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CA_BUNDLE", "AWS_ENDPOINT_URL_STS"),
)
_NO_METADATA = "AWS_EC2_METADATA_DISABLED"
IN_CLUSTER = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")  # where a pod finds its API server
_SYSTEM_DIRECTORIES = ("/usr/", "/bin/", "/etc/", "/opt/", "/nix/store/", "/run/current-system/")
_XDG_KINDS = ("CONFIG", "DATA", "STATE", "CACHE")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def with_home(path: str, home: str) -> str:
    """Expands a leading ~ for someone whose home may not be this process's."""
    return home + path[1:] if path.partition("/")[0] == "~" else path


def for_commands(environ: Mapping[str, str]) -> dict[str, str]:
    return _only(environ, _FOR_COMMANDS)


def for_programs(environ: Mapping[str, str]) -> dict[str, str]:
    """A hosted program also has to find its own configuration and its servers."""
    names = (*_FOR_COMMANDS, *_PROXIES, "NODE_EXTRA_CA_CERTS", *(f"XDG_{kind}_HOME" for kind in _XDG_KINDS))
    return {name: value for name, value in _only(environ, names).items() if name not in _PROXIES or "@" not in value}


def for_login(environ: Mapping[str, str]) -> dict[str, str]:
    """What a CLI needs in order to log in. None of these leads it to the user's own login, keyring or keys."""
    terminal = ("PATH", "USER", "LOGNAME", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "TERM", "COLORTERM")
    return _only(environ, (*terminal, *_PROXIES, "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"))


def for_classes(environ: Mapping[str, str]) -> dict[str, str]:
    """A Python agent imports from where its creator would."""
    return for_programs(environ) | _only(_for_python(environ), ("PYTHONPATH",))


def for_aws(environ: Mapping[str, str]) -> dict[str, str]:
    """These override the supervisor's. Either side can disable the metadata service, and neither can re-enable it."""
    kept = {name: value for name, value in _only(environ, _FOR_AWS).items() if value}
    return kept | ({_NO_METADATA: "true"} if environ.get(_NO_METADATA, "").strip().lower() == "true" else {})


def for_aws_grant(environ: Mapping[str, str]) -> dict[str, str]:
    """Leave out what chooses an identity or a region, since only the granted profile may do that."""
    chosen = ("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE")
    return {name: value for name, value in for_aws(environ).items() if name not in chosen}


def for_keyring(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that choose the OS keyring and connect to it."""
    session = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "XDG_CURRENT_DESKTOP", "DISPLAY", "WAYLAND_DISPLAY")
    settings = (name for name in environ if name.startswith("KEYRING_PROPERTY_"))
    return _only(environ, (*session, *settings, "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "PYTHON_KEYRING_BACKEND"))


def for_signing(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that connect to gpg-agent or ssh-agent, and let it ask for a passphrase."""
    screens = ("GPG_TTY", "TERM", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR")
    return _only(environ, ("SSH_AUTH_SOCK", "GNUPGHOME", *screens))


def for_pushing(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that lead git to a remote. They may hold a password, so they are never stored."""
    return _only(environ, ("SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO", *_PROXIES))


def for_gh(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that lead `gh` to its login, beside PATH."""
    return for_keyring(environ) | _only(environ, ("GH_CONFIG_DIR",))


def for_engine(environ: Mapping[str, str]) -> dict[str, str]:
    """What a container engine's client needs, beside PATH and HOME."""
    docker = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY")
    podman = (
        *("CONTAINER_HOST", "CONTAINER_CONNECTION", "CONTAINER_SSHKEY", "REGISTRY_AUTH_FILE", "STORAGE_DRIVER"),
        *("CONTAINERS_CONF", "CONTAINERS_REGISTRIES_CONF", "CONTAINERS_STORAGE_CONF"),
        *("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
    )
    return _only(environ, (*docker, *podman))


def for_downloads(environ: Mapping[str, str]) -> dict[str, str]:
    """The proxy variables. They may hold a password, so they are never stored."""
    return _only(environ, _PROXIES)


def for_cluster(environ: Mapping[str, str]) -> dict[str, str]:
    """What finds a kubeconfig, and what the credential plug-ins of the big clouds need, beside PATH and HOME."""
    clouds = ("CLOUDSDK_CONFIG", "CLOUDSDK_ACTIVE_CONFIG_NAME", "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_CONFIG_DIR")
    kept = {name: value for name, value in for_aws(environ).items() if name.startswith("AWS_")}
    if files := [name for name in environ.get("KUBECONFIG", "").split(":") if name]:
        here = environ.get("PWD", "")
        kept["KUBECONFIG"] = ":".join(os.path.join(here, with_home(name, environ.get("HOME", "~"))) for name in files)
    return kept | _only(environ, clouds)


def for_isolation(inherited: Mapping[str, str], *, own_system: bool) -> dict[str, str]:
    """Drop the variables that name a path that is not visible in isolation. With `own_system`, no path is."""

    def is_kept(name: str, value: str) -> bool:
        if name in ("HOME", "TMPDIR") or name.startswith("XDG_"):
            return False
        if own_system:
            return not (value.startswith("/") or name in ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "USER", "LOGNAME"))
        return name == "PATH" or not value.startswith("/") or value.startswith(_SYSTEM_DIRECTORIES)

    return {name: value for name, value in inherited.items() if is_kept(name, value)}


def for_worker(environ: Mapping[str, str]) -> dict[str, str]:
    return _only(environ, ("PATH", "HOME")) | _for_python(environ)


def for_helper(agents: Mapping[str, str], workers: Mapping[str, str]) -> dict[str, str]:
    """A helper is Roost's own code and needs no approval, so the agent's variables must not choose what it loads."""
    harmless = {name: value for name, value in agents.items() if not name.startswith(("PYTHON", "LD_", "DYLD_"))}
    return harmless | for_worker(workers)


def for_supervisor(environ: Mapping[str, str]) -> dict[str, str]:
    names = (*_FOR_COMMANDS, *_PROXIES, *IN_CLUSTER, _NO_METADATA, "ROOST_PAUSE_AT", "ROOST_CGROUPS")
    return _only(environ, names) | _for_python(environ)


def encodable(environ: Mapping[str, str]) -> dict[str, str]:
    """Without the variables whose bytes are not UTF-8, which JSON cannot carry."""
    return {name: value for name, value in environ.items() if _is_text(name + value)}


def _for_python(environ: Mapping[str, str]) -> dict[str, str]:
    """A relative entry of PYTHONPATH would mean another place to a process that starts elsewhere."""
    kept = _only(environ, _FOR_PYTHON)
    if absolute := [entry for entry in kept.pop("PYTHONPATH", "").split(":") if entry.startswith("/")]:
        kept["PYTHONPATH"] = ":".join(absolute)
    return kept


def _is_text(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def _only(environ: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: environ[name] for name in names if name in environ}
