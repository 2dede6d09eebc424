"""Turns a worker's config into the manifests of its pod and its volume claim."""

import hashlib
from collections.abc import Sequence
from typing import Any

from roost.config.containers import USER, KubernetesConfig, amount
from roost.core.names import pod_name
from roost.link.worker_config import Pod, WorkerConfig
from roost.runtimes.docker.recipe import LINK_SOCKET, PYTHON
from roost.runtimes.kubernetes.api import Json
from roost.worker.tags import PLAN_TAG, WORKER_TAG

CONTAINER = "worker"
HOME, INCARNATION, MAKER = "roost/home", "roost/incarnation", "roost/maker"
_FAMILY, _NETWORK = "roost/family", "roost/network"
_MANAGED = {"app.kubernetes.io/managed-by": "roost"}
# Karpenter would evict a pod in mid-command to save a node. A pod goes when its agent sleeps, and frees its node then.
_UNDISTURBED = {"karpenter.sh/do-not-disrupt": "true"}
_REQUESTS = {"cpu": "100m", "memory": "256Mi"}
_MIN_IDLE_S = 60.0  # a busy node is slow to say that the worker is there to be reached

# Process 1. Its end kills all the rest at once, so a worker never reports a command that the pod's deletion cut off.
_INIT = """import os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
worker = os.posix_spawnp("env", ["env", *sys.argv[1:]], os.environ)
while (ended := os.wait())[0] != worker: pass
code = os.waitstatus_to_exitcode(ended[1])
os._exit(code if code >= 0 else 128 - code)"""

NO_NETWORK: Json = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "roost-no-network", "labels": _MANAGED},
    "spec": {"podSelector": {"matchLabels": {_NETWORK: "off"}}, "policyTypes": ["Ingress", "Egress"]},
}


def home_label(home: str) -> str:
    return hashlib.sha256(home.encode(errors="replace")).hexdigest()[:16]


def worker_command(worker_config: WorkerConfig, incarnation: str) -> list[str]:
    """Returns the pod's command. Only the worker gets the tag, since on exit it kills every process that has it."""
    idle_seconds = max(worker_config.idle_seconds, _MIN_IDLE_S)
    worker = (PYTHON, "-I", "-m", "roost.worker", LINK_SOCKET, worker_config.outputs, str(idle_seconds))
    return [PYTHON, "-I", "-S", "-c", _INIT, f"{WORKER_TAG}={incarnation}", *worker]


def claim(agent_id: str, home: str, maker: str, config: KubernetesConfig) -> Json:
    spec: Json = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": config.storage_size}}}
    if config.storage_class is not None:
        spec["storageClassName"] = config.storage_class
    metadata = _metadata(agent_id, home, {MAKER: maker})
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def pod(agent_id: str, home: str, incarnation: str, worker_config: WorkerConfig, command: Sequence[str]) -> Json:
    """Returns the pod's manifest. `pod_template` overrides Roost's defaults, but not what its guarantees rest on."""
    assert worker_config.pod
    family = worker_config.pod.borrowed.owner if worker_config.pod.borrowed else agent_id
    labels = {INCARNATION: incarnation, _FAMILY: family, _NETWORK: "on" if worker_config.network else "off"}
    volumes, mounts = _storage(agent_id, worker_config.pod)
    variables = {"HOME": worker_config.home, PLAN_TAG: worker_config.fingerprint}
    worker = {
        "name": CONTAINER,
        "image": worker_config.pod.image,
        "command": [_literal(word) for word in command],
        "args": [],
        "env": [{"name": name, "value": _literal(value)} for name, value in variables.items()],
        "resources": {"limits": _limits(worker_config.pod)},
        "volumeMounts": mounts,
    }
    fixed = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _metadata(agent_id, home, labels),
        "spec": {"restartPolicy": "Never", "containers": [worker], "volumes": volumes},
    }
    defaults = {"metadata": {"annotations": _UNDISTURBED}, "spec": _defaults(worker_config.pod, family)}
    manifest: Json = _merged(_merged(defaults, worker_config.pod.config.pod_template), fixed)
    return manifest


def _defaults(pod: Pod, family: str) -> Json:
    config, limits = pod.config, _limits(pod)
    requests = {
        name: str(min(wanted, limits.get(name, wanted), key=amount))
        for name, wanted in (_REQUESTS | config.requests).items()
    }
    worker = {
        "name": CONTAINER,
        "imagePullPolicy": config.image_pull_policy,
        "workingDir": "/",
        "resources": {"requests": requests, "limits": {name: str(limit) for name, limit in config.limits.items()}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    # A family shares a volume, which only one node can mount. The first of its pods may go anywhere.
    together = {"labelSelector": {"matchLabels": {_FAMILY: family}}, "topologyKey": "kubernetes.io/hostname"}
    return {
        "containers": [worker],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 2,
        "securityContext": {
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), USER),
            "runAsNonRoot": True,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}},
        "nodeSelector": config.node_selector,
        "tolerations": list(config.tolerations),
        "runtimeClassName": config.runtime_class,
        "imagePullSecrets": [{"name": name} for name in config.image_pull_secrets],
    }


def _limits(pod: Pod) -> dict[str, str]:
    return {"cpu": f"{round(pod.cpus * 1000)}m", "memory": f"{pod.memory_limit.upper()}i"}


def _storage(agent_id: str, pod: Pod) -> tuple[list[Json], list[Json]]:
    volumes: list[Json] = [{"name": "roost-own", "persistentVolumeClaim": {"claimName": pod_name(agent_id)}}]
    mounts = [{"name": "roost-own", "mountPath": pod.volume}]
    if parent := pod.borrowed:
        volumes.append({"name": "roost-borrowed", "persistentVolumeClaim": {"claimName": pod_name(parent.owner)}})
        mounts.append({"name": "roost-borrowed", "mountPath": parent.target, "subPath": parent.folder})
    for index, path in enumerate(pod.scratch):
        volumes.append({"name": f"roost-scratch-{index}", "emptyDir": {}})
        mounts.append({"name": f"roost-scratch-{index}", "mountPath": path})
    return volumes, sorted(mounts, key=lambda mount: mount["mountPath"].split("/"))


def _metadata(agent_id: str, home: str, labels: dict[str, str]) -> Json:
    return {
        "name": pod_name(agent_id),
        "labels": {**_MANAGED, HOME: home_label(home), "roost/agent": agent_id, **labels},
    }


def _literal(text: str) -> str:
    """Escapes text in which the kubelet would expand $(NAME)."""
    return text.replace("$", "$$")


def _merged(under: Any, over: Any) -> Any:
    """Merges tables by key, and lists of tables by path or name or else by appending. Anything else is replaced."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    if not (isinstance(under, list) and isinstance(over, list) and over):
        return over
    if not all(isinstance(item, dict) for item in (*under, *over)):
        return over
    items: dict[str, Json] = {}
    for item in (*under, *over):
        key = str(item.get("mountPath") or item.get("name") or item)
        items[key] = _merged(items.get(key), item)
    return list(items.values())
