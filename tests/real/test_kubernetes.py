"""What is special to the kubernetes runtime, on a real cluster and with only the rights of deploy/kubernetes."""

import http.server
import json
import shutil
import socket
import subprocess
import threading

import psutil
import pytest

from cluster import use_kubernetes
from cluster_images import IMAGE, STALE_IMAGE
from cluster_node import CONTAINERD
from harness import PATIENCE_S, until
from pseudo_terminal import Screen
from roost.testing import Reply, call

pytestmark = pytest.mark.timeout(400)

CLAIMS = "persistentvolumeclaims"
WAITING = "echo once >> ~/ran; until [ -e ~/go ]; do sleep 0.1; done; cat ~/ran"


@pytest.fixture(autouse=True)
def in_the_cluster(roost, namespace):
    use_kubernetes(roost, namespace)
    # An agent runs its message as a command, and replies with what it was told.
    roost.model.script = lambda request: request.results[-1] if request.results else shell(request.prompt)
    yield
    roost.fleet.down()
    assert not namespace.list("pods")
    assert not list(roost.home.glob("run/*.pod"))


def shell(command):
    return Reply(calls=[call("exec", command=command)])


def configure(roost, lines=""):
    roost.configure(f'[kubernetes]\nimage = "{IMAGE}"\n{lines}\n')


def spawn(roost, command="echo up", **options):
    return roost.spawn(text=command, runtime="kubernetes", **options).id


def reply(roost, message):
    receipt = roost.wait(message, finished=True)
    assert receipt.status == "ok", receipt
    return receipt.reply.removesuffix("\n[exit code 0]")


def again(roost, command, name="a"):
    return reply(roost, roost.fleet.send(name, command).id)


def home_of(namespace, name="ran"):
    """The private home of the only agent, once that file is in it."""

    def found():
        bound = (claim for claim in namespace.list(CLAIMS) if claim["spec"].get("volumeName"))
        return next((file.parent for claim in bound for file in namespace.volume(claim).glob(f"home/{name}")), None)

    return until(found, f"~/{name}")


def shown(roost, state, words, name="a"):
    def matching():
        agent = roost.fleet.agent(name)
        return agent.state == state and words in (agent.waiting_on or "") and agent

    try:
        return until(matching, f"{state}, on {words!r}")
    except AssertionError as error:
        raise AssertionError(f"{error}: {roost.fleet.agent(name)}") from None


def interrupted(roost, message, cause):
    told = reply(roost, message)
    assert "interrupted" in told
    assert cause in told
    warned(roost, cause)


def warned(roost, words):
    until(lambda: words in str([event.data for event in roost.events("agent.warned")]), f"a warning of {words!r}")


def updates(roost):
    """Each agent's name and state, as a dashboard is told of them."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE_S)
        connection.connect(roost.fleet.status().socket)
        connection.sendall(b"GET /api/agent-updates HTTP/1.0\r\nHost: localhost\r\n\r\n")
        for line in connection.makefile():
            if line.startswith("data:"):
                yield from ((agent["name"], agent["state"]) for agent in json.loads(line[5:])["agents"])


def uids(namespace, resource="pods"):
    return [each["metadata"]["uid"] for each in namespace.list(resource)]


def edit_kubeconfig(roost, namespace, change):
    config = json.loads(namespace.kubeconfig.read_text())
    change(config)
    (roost.outside / "kubeconfig").write_text(json.dumps(config))
    roost.env["KUBECONFIG"] = str(roost.outside / "kubeconfig")


def test_a_pod_is_restricted_follows_the_config_and_holds_no_secret(roost, namespace):
    configure(
        roost,
        """
        image_pull_policy = "Never"
        image_pull_secrets = ["registry"]
        storage_class = "late"
        storage_size = "1Gi"
        requests = {cpu = 2, ephemeral-storage = "1Mi"}
        node_selector = {"kubernetes.io/os" = "linux"}
        tolerations = [{key = "agents", operator = "Exists"}]
        runtime_class = "plain"
        [kubernetes.pod_template]
        metadata = {name = "ignored", labels = {team = "blue", "roost/network" = "on"}, annotations = {mine = "too"}}
        spec = {restartPolicy = "Always", containers = [{name = "worker", env = [{name = "FLAVOUR", value = "plum"}]}]}
        """,
    )
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}}
    namespace.kubectl("apply", "-f", "-", input=json.dumps(runtime_class | {"handler": "runc"}))
    roost.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    roost.fleet.set_secret("TOKEN", "hunter2-hunter2", password="a password for the test")
    command = "id -u; grep -E 'CapEff|NoNewPrivs' /proc/self/status; echo $FLAVOUR ${#TOKEN}; ls /var/run/secrets"
    told = reply(roost, spawn(roost, command, memory_limit="200m", cpus=0.5, secrets=["TOKEN"]))
    assert told.split()[:7] == ["60999", "CapEff:", "0" * 16, "NoNewPrivs:", "1", "plum", "15"]
    assert "No such file" in told

    (pod,), (claim,) = namespace.list("pods"), namespace.list(CLAIMS)
    spec, labels = pod["spec"], pod["metadata"]["labels"]
    assert roost.fleet.agent("a").container == pod["metadata"]["name"]
    assert spec["containers"][0]["resources"] == {
        "limits": {"cpu": "500m", "memory": "200Mi"},
        "requests": {"cpu": "500m", "memory": "200Mi", "ephemeral-storage": "1Mi"},
    }
    assert (spec["restartPolicy"], spec["runtimeClassName"], labels["team"]) == ("Never", "plain", "blue")
    assert (spec["nodeSelector"], spec["imagePullSecrets"]) == ({"kubernetes.io/os": "linux"}, [{"name": "registry"}])
    assert {"key": "agents", "operator": "Exists"} in spec["tolerations"]
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]["requests"]["storage"]) == ("late", "1Gi")
    assert pod["metadata"]["annotations"] == {"karpenter.sh/do-not-disrupt": "true", "mine": "too"}
    assert "hunter2" not in str(pod)
    assert roost.env["OPENAI_API_KEY"] not in str(pod)

    (policy,) = json.loads(namespace.kubectl("get", "networkpolicies", "-o", "json"))["items"]
    assert policy["spec"] == {
        "podSelector": {"matchLabels": {"roost/network": "off"}},
        "policyTypes": ["Ingress", "Egress"],
    }
    assert labels["roost/network"] == "off"
    roost.fleet.update("a", host_network=True)
    again(roost, "true")
    assert [pod["metadata"]["labels"]["roost/network"] for pod in namespace.list("pods")] == ["on"]

    assert "last words" in again(roost, "echo last words: $TOKEN > /dev/termination-log; kill -9 $PPID")
    warned(roost, "last words")
    assert "hunter2" not in str(roost.events())


def test_sleep_keeps_the_volume_in_its_namespace_and_holds_no_connection(roost, namespace):
    reply(roost, spawn(roost, "echo draft > uncommitted; echo mine > ~/note", idle_timeout=0.5))
    claims, supervisor = uids(namespace, CLAIMS), psutil.Process(roost.fleet.status().pid)
    port = int(namespace.cluster.api.server.rpartition(":")[2])
    until(lambda: not namespace.list("pods"), "the pod to go")
    until(lambda: all(each.raddr[1:] != (port,) for each in supervisor.net_connections()), "its connections to close")

    config = json.loads(namespace.kubeconfig.read_text())
    config["contexts"].append({"name": "other", "context": {"cluster": "none", "user": "test"}})
    namespace.kubeconfig.write_text(json.dumps(config | {"current-context": "other"}))
    configure(roost, 'namespace = "elsewhere"')
    roost.cli("restart")
    assert again(roost, "cat uncommitted ~/note") == "draft\nmine"
    assert uids(namespace, CLAIMS) == claims

    namespace.kubectl("delete", "pvc", "--all")
    roost.fleet.send("a", "true")
    shown(roost, "blocked", "its volume is gone")
    assert not namespace.list(CLAIMS)


def test_a_pod_that_is_deleted_evicted_or_out_of_memory_is_reported_and_replaced(roost, namespace):
    message = spawn(roost, WAITING, memory_limit="128m")
    home = home_of(namespace)
    name = roost.fleet.agent("a").container
    namespace.kubectl("delete", "pod", name, "--wait=false")
    interrupted(roost, message, "its pod was deleted")

    message = roost.fleet.send("a", f"touch ~/second; {WAITING}").id
    home_of(namespace, "second")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    namespace.cluster.api.call("POST", f"/api/v1/namespaces/{namespace.name}/pods/{name}/eviction", eviction)
    interrupted(roost, message, "its pod was evicted")

    # Under cgroups v1 the kernel ends only the biggest process, which has to be the worker.
    hogs = "for i in $(seq 40); do { head -c 5M /dev/zero; sleep 60; } | tail & done; wait"
    hogging, message = roost.fleet.send("a", hogs).id, roost.fleet.send("a", "cat ~/ran").id
    shown(roost, "blocked", "its pod ran out of memory")
    interrupted(roost, hogging, "ran out of memory; raise memory_limit, which is 128m")
    assert reply(roost, message) == "once\nonce" == (home / "ran").read_text().strip()


def test_a_command_outlasts_the_api_server_and_the_supervisor(roost, namespace):
    resting = spawn(roost, name="resting")
    foreground = Screen(roost, "run", WAITING, "--name", "a", "--runtime", "kubernetes")
    reply(roost, resting)
    home, pods = home_of(namespace), uids(namespace)
    message = roost.events("message.queued", "a")[0].message
    roost.kill_supervisor()
    roost.fleet.up()
    until(lambda: all(agent.container for agent in roost.fleet.agents()))
    dashboard = updates(roost)
    assert ("resting", "done") in dashboard

    with namespace.without("kube-apiserver"):
        shown(roost, "unknown", "no API server answers")
        assert ("resting", "unknown") in dashboard
        foreground.expect("waiting on the cluster, since its pod cannot be reached")
        (receipt,) = roost.fleet.wait(message, timeout=10)
        assert (receipt.status, receipt.reason) == ("running", "external_wait")
        (home / "go").touch()
    assert reply(roost, message) == "once"
    assert ("resting", "done") in dashboard
    dashboard.close()
    assert foreground.finish() == 0
    assert uids(namespace) == pods
    assert len(roost.events("worker.started")) == 2
    assert not roost.events("worker.stopped")


def test_a_pod_on_a_silent_node_is_not_replaced_until_its_end_is_confirmed(roost, namespace):
    message = spawn(roost, WAITING)
    home_of(namespace)
    pods = uids(namespace)
    with namespace.without("kubelet"):
        shown(roost, "unknown", "cannot reach the container")
        roost.cli("restart")
        shown(roost, "unknown", "cannot reach the container")
        namespace.kubectl("delete", "pod", "--all", "--wait=false")
        shown(roost, "unknown", "has not confirmed the end")
        assert roost.fleet.result(message).status == "running"
        assert uids(namespace) == pods
    assert "interrupted" in reply(roost, message)
    assert again(roost, "cat ~/ran") == "once"


def test_a_copy_of_the_home_leaves_a_pod_alone_and_a_pod_with_no_record_gives_way(roost, namespace):
    reply(roost, spawn(roost, "echo kept > ~/note"))
    pods, copy = uids(namespace), {"ROOST_HOME": str(roost.outside / "copy")}
    roost.kill_supervisor()
    shutil.copytree(roost.home, copy["ROOST_HOME"], ignore=shutil.ignore_patterns("*.sock"))
    try:
        assert "of which this home is a copy" in roost.cli("send", "a", "true", "--wait", env=copy, code=3).stderr
    finally:
        roost.cli("down", env=copy)
    assert uids(namespace) == pods

    # As if the pod had been made only after Roost had looked for it in vain.
    next(roost.home.glob("run/*.pod")).unlink()
    assert again(roost, "cat ~/note") == "kept"
    assert len({*uids(namespace), *pods}) == 2


def test_a_message_waits_for_quota_and_for_a_node(roost, namespace):
    label = f"roost.test/{namespace.name}"
    configure(roost, f'node_selector = {{"{label}" = "yes"}}')
    namespace.kubectl("create", "quota", "tight", "--hard=pods=0")
    message = spawn(roost)
    assert shown(roost, "blocked", "exceeded quota: tight").reason == "external_wait"
    namespace.kubectl("delete", "quota", "tight")
    assert "node affinity/selector" in shown(roost, "blocked", "unschedulable").waiting_on

    roost.fleet.cancel("a")
    until(lambda: not (namespace.list("pods") or namespace.list(CLAIMS)), "the start to be given up")
    message = roost.fleet.send("a", "echo up").id
    until(lambda: namespace.list("pods"))
    roost.fleet.update("a", cpus=0.25)
    until(lambda: "250m" in str([pod["spec"] for pod in namespace.list("pods")]), "a pod of the new size")
    namespace.kubectl("label", "node", "--all", f"{label}=yes")
    assert reply(roost, message) == "up"
    assert len(roost.events("worker.started")) == 1


class BusyRegistry(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(429)

    do_GET = do_HEAD


def test_a_throttled_pull_is_waited_out_in_the_same_pod(roost, namespace):
    with http.server.HTTPServer(("127.0.0.1", 0), BusyRegistry) as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        with namespace.cluster.exposing(registry.server_port, at="127.0.0.1") as address:
            message = spawn(roost, image=(image := f"{address}/roost:1"))
            assert shown(roost, "blocked", "pulls are throttled").reason == "external_wait"
            waiting = uids(namespace)
            arrival = ("ctr", f"--address={CONTAINERD}", "--namespace=k8s.io", "images", "tag", IMAGE, image)
            subprocess.run(namespace.cluster.on_node(*arrival), check=True)
            assert reply(roost, message) == "up"
            assert uids(namespace) == waiting
        registry.shutdown()


def test_bad_input_names_its_fix_and_leaves_nothing_behind(roost, namespace):
    def blocked(message, *words):
        receipt = roost.wait(message)
        assert (receipt.status, receipt.reason) == ("running", "tool_error"), receipt
        assert all(each in receipt.waiting_on for each in words), receipt.waiting_on

    def nothing_is_left():
        until(lambda: not (namespace.list("pods") or namespace.list(CLAIMS)), "its pod and claim to go")
        assert not list(roost.home.glob("volumes/*"))

    def refused(name, *words):
        blocked(message := spawn(roost, name=name), *words)
        nothing_is_left()
        return message

    def under_way(name, lines="", **spec):
        """From here on, the config may change."""
        configure(roost, lines)
        message = spawn(roost, name=name, **spec)
        pin = roost.home / f"volumes/{roost.fleet.agent(name).id}.json"
        until(lambda: pin.exists() or roost.fleet.result(message).reason, "its start to begin")
        return message

    # These take seconds to find out, so they run side by side.
    dry = under_way("dry", 'storage_class = "dry"\nstart_timeout = 3')
    gold = under_way("gold", 'storage_class = "gold"')
    unpullable, stale = under_way("unpullable", image="localhost/none:1"), under_way("stale", image=STALE_IMAGE)
    blocked(dry, "start_timeout (3 s)", "its volume to be bound")
    blocked(gold, '"gold" not found', "set storage_class")
    blocked(unpullable, "localhost/none:1 cannot be pulled", "image_pull_secrets")
    blocked(stale, "not built by this version", "roost image build")
    nothing_is_left()

    for name, lines, *words in (
        ("namespace", 'namespace = "nowhere"', "namespace nowhere you may not create pods", "set namespace"),
        ("context", 'context = "tset"', "no context 'tset'", "did you mean 'test'"),
        ("typo", "pod_template.spec.hostNetwrok = true", 'unknown field "spec.hostNetwrok"'),
        ("privileged", "pod_template.spec.hostPID = true", 'violates PodSecurity "restricted'),
    ):
        configure(roost, lines)
        refused(name, *words)

    configure(roost, 'namespace = "nowhere"')
    roost.env["KUBECONFIG"] = str(namespace.cluster.kubeconfig)
    refused("admin", "has no namespace nowhere; create it")
    configure(roost)
    del roost.env["KUBECONFIG"]
    homeless = refused("homeless", f"no kubeconfig at {roost.outside}/.kube/config", "set KUBECONFIG")
    edit_kubeconfig(roost, namespace, lambda config: config["users"][0].update(user={"token": "expired"}))
    refused("expired", "does not accept your credentials; log in again")

    (roost.outside / ".kube").mkdir()
    (roost.outside / ".kube/config").write_text(namespace.kubeconfig.read_text())
    role = json.loads(namespace.kubectl("get", "role", "roost", "-o", "json"))
    rules = [rule | {"verbs": [verb for verb in rule["verbs"] if verb != "delete"]} for rule in role["rules"]]
    namespace.kubectl("patch", "role", "roost", "--patch", json.dumps({"rules": rules}))
    del roost.env["KUBECONFIG"]
    refused("rightless", "may not delete pods, delete persistentvolumeclaims;", "deploy/kubernetes")
    namespace.kubectl("patch", "role", "roost", "--patch", json.dumps({"rules": role["rules"]}))
    roost.fleet.start("homeless")
    assert reply(roost, homeless) == "up"


def test_a_credential_plug_in_is_asked_again_when_its_token_is_refused(roost, namespace):
    def use_plug_in(config):
        plug_in = {"apiVersion": version, "command": "./log-in", "env": [{"name": "GOOD", "value": token}]}
        config["users"][0]["user"] = {"exec": plug_in}

    version, script = "client.authentication.k8s.io/v1", roost.outside / "log-in"
    token = json.loads(namespace.kubeconfig.read_text())["users"][0]["user"]["token"]
    script.write_text(f"""#!/bin/sh
        [ -e ~/asked ] || GOOD=revoked
        echo "$KUBERNETES_EXEC_INFO" >> ~/asked
        echo '{{"apiVersion": "{version}", "kind": "ExecCredential", "status": {{"token": "'$GOOD'"}}}}'
    """)
    script.chmod(0o755)
    edit_kubeconfig(roost, namespace, use_plug_in)
    assert reply(roost, spawn(roost)) == "up"
    asked = [json.loads(line)["spec"] for line in (roost.outside / "asked").read_text().splitlines()]
    assert asked == [{"interactive": False}] * 2
    assert not subprocess.run(["grep", "-rlF", token, roost.home], capture_output=True).stdout
