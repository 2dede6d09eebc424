"""The [docker] and [kubernetes] tables of config.toml."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from roost.core.errors import RoostError
from roost.core.parsing import check_keys, parse
from roost.core.spec import IMAGE_PATTERN, with_time_limit

USER = 60999  # the uid and gid of every worker in a pod

_Word = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_QUANTITY = re.compile(r"(\d{1,18}(?:\.\d{1,9})?)(m|k|[MGTP]|[KMGTP]i)?", re.ASCII)
_FACTORS = {None: 1, "m": 0.001, "k": 1000} | {
    unit + suffix: base**power for power, unit in enumerate("KMGTP", 1) for suffix, base in (("", 1000), ("i", 1024))
}


class KubernetesConfig(msgspec.Struct, frozen=True, omit_defaults=True):
    """The [kubernetes] table: the cluster to use, and how agents' pods and volumes are made."""

    context: _Word | None = None  # by default the kubeconfig's current one
    namespace: _Word | None = None  # by default the context's
    image: _Word | None = None  # from `roost image build`; required, unless the spec names one
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None  # by default the cluster's
    image_pull_secrets: tuple[_Word, ...] = ()  # for a private registry
    storage_class: str | None = None  # by default the cluster's; `""` is none
    storage_size: str = "10Gi"  # of each agent's volume
    requests: dict[str, str | float] = {}  # by default cpu 100m and memory 256Mi; none is set above its limit
    limits: dict[str, str | float] = {}  # other than CPU and memory, for which the spec has fields
    node_selector: dict[str, str] = {}  # as in a pod
    tolerations: tuple[dict[str, str | int], ...] = ()  # as in a pod
    runtime_class: _Word | None = None  # a pod's `runtimeClassName`
    start_timeout: float = 300.0  # the duration that a pod may take to start
    pod_template: dict[str, dict[str, Any]] = {}  # `metadata` and `spec`, laid over Roost's pod


def parse_kubernetes(table: object) -> KubernetesConfig:
    if not isinstance(table, Mapping):
        raise RoostError("invalid_input", "it must be a table")
    config = parse(with_time_limit(table, "start_timeout"), KubernetesConfig)
    if config.namespace and not is_namespace(config.namespace):
        raise RoostError("invalid_input", "namespace: use up to 63 lower-case letters, digits and '-'")
    if config.image and not re.fullmatch(IMAGE_PATTERN, config.image, re.ASCII):
        raise RoostError("invalid_input", f"image: {config.image[:80]!r} is not the name of an image")
    for resource, field in (("cpu", "cpus"), ("memory", "memory_limit")):
        if resource in config.limits:
            raise RoostError("invalid_input", f"limits.{resource}: each agent has its own; set {field} instead")
    amount(config.storage_size, "storage_size")
    for name, quantities in (("requests", config.requests), ("limits", config.limits)):
        for resource, quantity in quantities.items():
            amount(quantity, f"{name}.{resource[:80]}")
    check_keys(config.pod_template, ("metadata", "spec"))
    return config


def is_namespace(name: str) -> bool:
    return bool(_NAMESPACE.fullmatch(name))


def amount(quantity: str | float, what: str = "quantity") -> float:
    """Convert a Kubernetes quantity, such as 500m or 10Gi, to a number."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        raise RoostError("invalid_input", f"{what}: {str(quantity)[:40]!r} is not a quantity; write 2, 500m or 10Gi")
    return float(match[1]) * _FACTORS[match[2]]


class DockerConfig(msgspec.Struct, frozen=True):
    """The [docker] table: the container engine to use, and how agents' containers are made."""

    base_image: _Word = "python:3.12-slim"  # pulled if it is missing, unless it starts with `localhost/`
    command: _Word | None = None  # the engine's client; by default docker, or else podman
    network: _Word | None = None  # for agents with host_network, and for builds; by default the engine's own choice
    limits: bool = True  # false leaves out memory_limit, cpus and max_processes, for an engine that cannot enforce them
