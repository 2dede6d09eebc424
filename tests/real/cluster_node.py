"""The inside of the tests' cluster: cluster_node.py DIRECTORY PROGRAMS IMAGE CGROUP LISTENING_FD.

It runs in network, mount and process namespaces of its own and keeps its state in memory, so all of it goes when this
process does. That is when nobody holds DIRECTORY/users any more.
"""

import base64
import contextlib
import fcntl
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from urllib.error import HTTPError

from cluster import NODE, NODE_IP, STATE, STORAGE_CLASSES, VOLUMES, Api, kubeconfig, locked, waiting_for
from cluster_images import PAUSE_IMAGE, write_images
from port_relay import in_background, relay

SERVICE_IP = "10.78.0.1"
PROVISIONER = "roost.test/local"
CONTAINERD = f"{STATE}/containerd.sock"
CERTIFICATE, KEY = f"{STATE}/server.crt", f"{STATE}/server.key"
CONTROLLERS = (
    "namespace,serviceaccount,garbagecollector,resourcequota,statefulset,root-ca-cert-publisher,nodelifecycle,"
    "persistentvolume-binder,pvc-protection,pv-protection"
)
# No namespace covers these, and the kubelet would set them for the whole machine. It is shown what it wants to see.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def main(directory, programs, image, cgroup, listening):
    os.environ["PATH"] += f":{programs}"
    in_background(leave_when_unused, directory)
    prepare_namespaces()
    run_container_runtime(directory)
    loading = in_background(load_images, image)
    token = secrets.token_hex(16)
    run_api_server(directory, token)
    listener = socket.socket(fileno=int(listening))
    in_background(relay, listener, 443)

    certificate = base64.b64encode(Path(CERTIFICATE).read_bytes()).decode()
    inside = write("kubeconfig", kubeconfig("https://127.0.0.1", certificate, token, "default"))
    api = Api(inside)
    waiting_for(api.is_ready, "the API server")
    run_node(directory, inside, cgroup)
    for name, (provisioned, mode) in STORAGE_CLASSES.items():
        default = {"storageclass.kubernetes.io/is-default-class": json.dumps(name == "standard")}
        storage = {"provisioner": PROVISIONER if provisioned else "roost.test/nobody", "volumeBindingMode": mode}
        api.create("/apis/storage.k8s.io/v1/storageclasses", {"name": name, "annotations": default}, **storage)
    in_background(watch, api, "persistentvolumeclaims", provide)
    in_background(watch, api, "persistentvolumes", reclaim)
    loading.join()
    waiting_for(lambda: node_takes_pods(api), "the node")

    outside = kubeconfig(f"https://127.0.0.1:{listener.getsockname()[1]}", certificate, token, "default")
    Path(directory, "ready").write_text(json.dumps(outside))
    Path(directory, "ready").rename(f"{directory}/kubeconfig")
    threading.Event().wait()


def leave_when_unused(directory):
    with locked(f"{directory}/users", fcntl.LOCK_EX):
        Path(directory, "kubeconfig").unlink(missing_ok=True)
        os._exit(0)


def prepare_namespaces():
    for place in ("/run", "/var/lib", "/var/log"):
        run("mount", "-t", "tmpfs", "tmpfs", place)
    os.makedirs(f"{STATE}/cni")
    for name, value in KERNEL_SETTINGS.items():
        if os.path.exists(f"/proc/sys/{name}"):
            run("mount", "--bind", write(os.path.basename(name), value), f"/proc/sys/{name}")
    run("mount", "--make-rshared", "/")
    # Nothing proxies services, so the API server's own address for pods is simply one of the node's.
    steps = ["link set lo up", "link add pods type bridge", f"address add {NODE_IP}/24 dev pods", "link set pods up"]
    run("ip", "-batch", "-", input="\n".join([*steps, f"address add {SERVICE_IP}/32 dev lo", ""]))


def run_container_runtime(directory):
    addresses = {"type": "host-local", "ranges": [[{"subnet": "10.77.0.0/24"}]], "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
    write("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
    Path(STATE, "containerd.toml").write_text(f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [grpc]
        address = "{CONTAINERD}"
        [plugins."io.containerd.grpc.v1.cri"]
        restrict_oom_score_adj = true
        sandbox_image = "{PAUSE_IMAGE}"
        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = "/usr/lib/cni"
        conf_dir = "{STATE}/cni"
    """)
    keep(directory, "containerd", config=f"{STATE}/containerd.toml")


def load_images(image):
    waiting_for(Path(CONTAINERD).exists, "containerd")
    command = ["ctr", f"--address={CONTAINERD}", "--namespace=k8s.io", "images", "import", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as importing:
        write_images(image, importing.stdin)
    assert importing.returncode == 0, "the images were not imported"


def run_api_server(directory, token):
    run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", KEY)
    names = f"subjectAltName=IP:127.0.0.1,IP:{SERVICE_IP},DNS:kubernetes.default.svc"
    run("openssl", "req", "-x509", "-key", KEY, "-subj", "/CN=cluster", "-addext", names, "-out", CERTIFICATE)
    Path(STATE, "tokens").write_text(f"{token},admin,admin,system:masters\n")
    keep(directory, "etcd", data_dir=f"{STATE}/etcd")
    keep(
        directory,
        "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        secure_port=443,
        advertise_address=NODE_IP,
        tls_cert_file=CERTIFICATE,
        tls_private_key_file=KEY,
        authorization_mode="RBAC",
        token_auth_file=f"{STATE}/tokens",
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file=KEY,
        service_account_signing_key_file=KEY,
        service_cluster_ip_range="10.78.0.0/24",
        kubelet_preferred_address_types="InternalIP",
        endpoint_reconciler_type="none",
    )


def run_node(directory, admin, cgroup):
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD}",
        "volumePluginDir": f"{STATE}/plugins",
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{cgroup}",
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "0%"},
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
    }
    config = write("kubelet.json", settings)
    keep(directory, "kubelet", kubeconfig=admin, config=config, hostname_override=NODE, node_ip=NODE_IP)
    shared = {"kubeconfig": admin, "leader_elect": "false", "secure_port": 0, "kube_api_qps": 200}
    keep(directory, "kube-scheduler", **shared)
    keep(
        directory,
        "kube-controller-manager",
        controllers=CONTROLLERS,
        root_ca_file=CERTIFICATE,
        node_monitor_period="1s",
        **shared,
    )


def node_takes_pods(api):
    nodes = api.call("GET", "/api/v1/nodes")["items"]
    return nodes and not nodes[0]["spec"].get("taints")


def provide(api, claim):
    """Like a cloud's disk, a new volume belongs to root until a pod's fsGroup is applied to it."""
    about = claim["metadata"]
    if about.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner") != PROVISIONER:
        return
    name, spec = f"pvc-{about['uid']}", claim["spec"]
    if spec.get("volumeName") or os.path.exists(f"{VOLUMES}/{name}"):
        return
    os.makedirs(f"{VOLUMES}/{name}")
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
    volume = {
        "local": {"path": f"{VOLUMES}/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        "claimRef": {field: about[field] for field in ("namespace", "name", "uid")},
        "capacity": spec["resources"]["requests"],
        "accessModes": spec["accessModes"],
        "storageClassName": spec["storageClassName"],
    }
    api.create("/api/v1/persistentvolumes", {"name": name}, spec=volume)


def reclaim(api, volume):
    path = Path(VOLUMES, volume["metadata"]["name"])
    if volume["status"].get("phase") == "Released" and path.exists():
        shutil.rmtree(path)
        api.call("DELETE", f"/api/v1/persistentvolumes/{path.name}")


def watch(api, resource, handle):
    while True:
        waiting_for(api.is_ready, "the API server to come back")
        with contextlib.suppress(OSError), api.open("GET", f"/api/v1/{resource}?watch=1", timeout=None) as events:
            for event in map(json.loads, events):
                if event["type"] in ("ADDED", "MODIFIED"):
                    with contextlib.suppress(HTTPError):
                        handle(api, event["object"])


def keep(directory, program, **flags):
    """Runs it again whenever it ends, unless a test holds it down."""
    command = [program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]

    def forever():
        with open(f"{directory}/{program}.log", "a") as log:
            while True:
                with locked(f"{directory}/{program}.down", fcntl.LOCK_EX):
                    process = subprocess.Popen(command, stdout=log, stderr=log)
                    Path(directory, f"{program}.pid").write_text(str(process.pid))
                assert process.wait() < 0, f"{program} failed; see {log.name}"

    in_background(forever)


def give_up(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def write(name, value):
    Path(STATE, name).write_text(json.dumps(value))
    return f"{STATE}/{name}"


def run(*command, input=None):
    subprocess.run(command, input=input, text=True, check=True)


if __name__ == "__main__":
    threading.excepthook = give_up
    main(*sys.argv[1:])
