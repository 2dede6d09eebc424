"""Checks for `roost doctor` whether agents could start on the cluster. It only reads, and makes dry runs."""

from collections.abc import AsyncIterator, Mapping
from typing import Literal

from roost.config.config import Config
from roost.core.errors import suggest
from roost.link.worker_config import Pod, WorkerConfig
from roost.runtimes.kubernetes import manifests
from roost.runtimes.kubernetes.api import CLAIMS, IN_CONFIG, RIGHTS, Api, ClusterRefused, Json
from roost.runtimes.kubernetes.kubeconfig import locate

Verdict = tuple[Literal["ok", "warning", "problem"], str]

_NOBODY = "a_doctor"  # in place of an agent's id
_WITHOUT = {"events": "a pod that waits cannot say why", "networkpolicies": "only agents with host_network can start"}


async def examine(config: Config, environ: Mapping[str, str]) -> AsyncIterator[tuple[str, Verdict]]:
    """Yields each check's name and verdict, as far as earlier ones allow. Raises BlockedError if nothing answers."""
    api = Api(locate(environ, config.kubernetes.context, config.kubernetes.namespace))
    try:
        missing = await api.missing_rights()
        version = (await api.request("GET", "/version")).get("gitVersion")
        way = f"the context {api.target.context}" if api.target.context else "this pod's service account"
        yield "kubernetes", ("ok", f"{way} reaches a cluster of version {version}")
        yield "namespace", (namespace := await _namespace(api, missing))
        if namespace[0] == "problem":
            return
        yield "rights", _rights(missing)
        if ("create", CLAIMS) not in missing:
            yield "storage", await _storage(api, config)
        if ("create", "pods") not in missing:
            yield "pod", await _pod(api, config)
    finally:
        await api.close()


async def _namespace(api: Api, missing: list[tuple[str, str]]) -> Verdict:
    name = api.target.namespace
    try:
        await api.request("GET", f"/api/v1/namespaces/{name}")
    except ClusterRefused as refusal:
        if refusal.status != 403:
            return "problem", refusal.message
        if len(missing) == sum(len(verbs) for *_, verbs in RIGHTS):
            fix = f"set namespace {IN_CONFIG}, or have the Role in deploy/kubernetes/ bound to you there"
            return "problem", f"{name} does not exist, or you have no rights in it; {fix}"
    return "ok", name


def _rights(missing: list[tuple[str, str]]) -> Verdict:
    if not missing:
        return "ok", "all that Roost needs"
    lacks = "you may not " + ", ".join(f"{verb} {resource}" for verb, resource in missing)
    fix = "have the Role in deploy/kubernetes/ bound to you"
    resources = {resource for _, resource in missing}
    if resources - _WITHOUT.keys():
        return "problem", f"{lacks}; {fix}"
    return "warning", f"{lacks}, so {' and '.join(_WITHOUT[resource] for resource in sorted(resources))}; {fix}"


async def _storage(api: Api, config: Config) -> Verdict:
    try:
        claim = await _dry_run(api, CLAIMS, manifests.claim(_NOBODY, "", "doctor", config.kubernetes))
    except ClusterRefused as refusal:
        return _refused(refusal)
    name, size = claim["spec"].get("storageClassName"), config.kubernetes.storage_size
    if name == "":
        return "ok", f"{size} for each agent, from volumes that have no class"
    if name is None:
        return "problem", f"the cluster has no default storage class; set storage_class {IN_CONFIG}"
    try:
        classes = (await api.request("GET", "/apis/storage.k8s.io/v1/storageclasses"))["items"]
    except ClusterRefused:
        unchecked = " (not checked, since you may not list them)" if config.kubernetes.storage_class else ""
        return "ok", f"{size} for each agent, of the class {name}{unchecked}"
    if name not in (names := [each["metadata"]["name"] for each in classes]):
        advice = suggest(name, names, f"it has {', '.join(names) or 'none'}.")
        return "problem", f"the cluster has no storage class {name}; {advice} Set storage_class {IN_CONFIG}"
    return "ok", f"{size} for each agent, of the class {name}"


async def _pod(api: Api, config: Config) -> Verdict:
    spec = config.defaults
    if not (image := spec.image or config.kubernetes.image):
        return "problem", f"no image is named; run `roost image build`, and set image {IN_CONFIG}"
    pod = Pod(
        image=image, memory_limit=spec.memory_limit, cpus=spec.cpus, config=config.kubernetes, environ={}, volume="/a"
    )
    worker_config = WorkerConfig(runtime="kubernetes", idle_seconds=0, outputs="/a", home="/a", pod=pod)
    try:
        await _dry_run(api, "pods", manifests.pod(_NOBODY, "", "doctor", worker_config, ["true"]))
    except ClusterRefused as refusal:
        return _refused(refusal)
    return "ok", f"one with the image {image} would be admitted (the image was not pulled)"


async def _dry_run(api: Api, resource: str, manifest: Json) -> Json:
    return await api.request("POST", api.path(resource), manifest, dryRun="All", fieldValidation="Strict")


def _refused(refusal: ClusterRefused) -> Verdict:
    if "exceeded quota" in refusal.server_message:
        return "warning", f"a new agent would wait; raise the quota, or remove some agents: {refusal.server_message}"
    return "problem", refusal.message
