"""What gets Roost onto a cluster: the image command, deploy/kubernetes and the doctor's checks."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest
import yaml

from cluster import DEPLOY, use_kubernetes
from cluster_images import IMAGE
from roost.runtimes.kubernetes.api import RIGHTS
from roost.testing import call

pytestmark = pytest.mark.timeout(300)

# It notes its arguments and the names in a build's context, and fails at the command that a file beside it names.
STAND_IN_ENGINE = """#!/bin/sh
echo "$@" >>"$0.calls"
[ "$1" != build ] || tar -t >"$0.context"
[ ! -e "$0.$1" ] || { cat "$0.$1"; exit 1; }
"""


def findings(roost, code):
    return {each["check"]: (each["status"], each["detail"]) for each in roost.json("doctor", code=code)}


def problem(roost, check):
    found = findings(roost, code=1)
    assert [name for name, (status, _) in found.items() if status == "problem"] == [check], found
    return found[check][1]


def test_the_role_grants_what_roost_uses_and_no_more():
    rules = yaml.safe_load((DEPLOY / "role.yaml").read_text())["rules"]
    granted = {(*rule["apiGroups"], *rule["resources"], verb) for rule in rules for verb in rule["verbs"]}
    assert granted == {(group, resource, verb) for group, resource, verbs in RIGHTS for verb in verbs}


def test_the_image_command_tags_and_pushes_and_says_what_went_wrong(roost):
    """The cluster's own image comes from this command on a real engine."""
    engine = roost.outside / "engine"
    engine.write_text(STAND_IN_ENGINE)
    engine.chmod(0o755)
    roost.configure(f'[docker]\ncommand = "{engine}"\n')
    build = ("image", "build", "registry.invalid:5000/team/roost")
    for arguments, words in [
        (("image", "build", "Team/Roost"), "lower case"),
        ((*build, "--base", "python\nRUN true"), "not the name of an image"),
        ((*build, "--platform", "amd64"), "like linux/amd64"),
    ]:
        assert words in roost.cli(*arguments, code=2).stderr
    assert not Path(f"{engine}.calls").exists()

    done = roost.cli(*build, "--platform", "linux/arm64", "--push")
    name = done.stdout.strip()
    assert re.fullmatch(rf"{build[2]}:[\d.]+-[0-9a-f]{{12}}", name) and f'image = "{name}"' in done.stderr
    calls = Path(f"{engine}.calls").read_text().splitlines()
    assert calls[-2:] == [f"build --force-rm --tag {name} --platform=linux/arm64 -", f"push {name}"]
    assert f"worker/source/stamp-{name[-12:]}" in Path(f"{engine}.context").read_text().split()

    Path(f"{engine}.push").write_text("denied: no access")
    assert re.search("built but not pushed.*login.*no access", roost.cli(*build, "--push", code=1).stderr)
    assert not (roost.home / "roost.db").exists()


def test_doctor_leaves_alone_a_cluster_that_roost_is_not_set_up_for(roost):
    with socket.create_server(("127.0.0.1", 0)) as server:
        config = {
            "current-context": "work",
            "contexts": [{"name": "work", "context": {"cluster": "work"}}],
            "clusters": [{"name": "work", "cluster": {"server": f"https://127.0.0.1:{server.getsockname()[1]}"}}],
        }
        roost.env["KUBECONFIG"] = str(roost.outside / "kubeconfig")
        (roost.outside / "kubeconfig").write_text(json.dumps(config))
        assert findings(roost, code=0)["kubernetes"][0] == "ok"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        server.shutdown(socket.SHUT_RDWR)  # it keeps the port, and refuses

        roost.configure('runtime = "kubernetes"')
        assert "no API server answers at https://127.0.0.1" in problem(roost, "kubernetes")
    (roost.outside / "kubeconfig").unlink()
    assert "there is no kubeconfig" in problem(roost, "kubernetes")


def test_doctor_names_what_a_cluster_lacks(roost, namespace):
    def configure(lines):
        roost.configure(f'[kubernetes]\nimage = "{IMAGE}"\n{lines}')

    use_kubernetes(roost, namespace)
    found = findings(roost, code=0)
    assert {found[check][0] for check in ("kubernetes", "namespace", "rights", "storage", "pod")} == {"ok"}
    assert "class standard" in found["storage"][1]

    configure('namespace = "nowhere"')
    assert "nowhere does not exist, or you have no rights" in problem(roost, "namespace")
    configure("pod_template.spec.hostNetwork = true")
    assert "violates PodSecurity" in problem(roost, "pod")
    configure("")
    namespace.kubectl("patch", "role", "roost", "--type=json", '--patch=[{"op": "remove", "path": "/rules/1"}]')
    assert "may not create pods/exec, get pods/exec; have the Role" in problem(roost, "rights")

    roost.env["KUBECONFIG"] = str(namespace.cluster.kubeconfig)
    configure('namespace = "nowhere"')
    assert "has no namespace nowhere" in problem(roost, "namespace")
    configure(f'namespace = "{namespace.name}"\nstorage_class = "standart"')
    assert "did you mean 'standard'" in problem(roost, "storage")
    assert not namespace.list("pods") + namespace.list("persistentvolumeclaims")


def test_the_supervisor_runs_in_the_cluster_and_starts_pods_as_its_own_account(roost, namespace, model, tmp_path):
    """As docs/guides/kubernetes.md has it, but in the test's namespace."""
    cluster, deploy = namespace.cluster, shutil.copytree(DEPLOY, tmp_path / "deploy")
    for file in (deploy / "kustomization.yaml", deploy / "config.toml"):
        text = file.read_text().replace("registry.example.com/roost:tag", IMAGE)
        file.write_text(text.replace("namespace: roost", f"namespace: {namespace.name}"))
    tried = cluster.try_kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server", "-k", deploy)
    assert (tried.returncode, tried.stderr) == (0, "")  # a breach of the restricted level would be a warning

    with cluster.exposing(int(model.url.rpartition(":")[2])) as address:
        keys = {**model.environ, "OPENAI_BASE_URL": f"http://{address}/v1", "ANTHROPIC_BASE_URL": f"http://{address}"}
        namespace.kubectl("create", "secret", "generic", "roost-keys", *(f"--from-literal={k}={keys[k]}" for k in keys))
        applied = cluster.try_kubectl("apply", "-k", deploy)
        assert applied.returncode == 0 and "PodSecurity" not in applied.stderr, applied.stderr
        namespace.kubectl("rollout", "status", "statefulset/roost", "--timeout=100s")
        checked = json.loads(namespace.kubectl("exec", "roost-0", "--", "roost", "doctor", "--json"))
        assert [each for each in checked if each["status"] != "ok"] == []
        token = namespace.kubectl("exec", "roost-0", "--", "roost", "token", "add", "laptop")

        forward = cluster.popen(
            f"--namespace={namespace.name}", "port-forward", "--address=127.0.0.1", "roost-0", ":7411"
        )
        try:
            port = re.search(r":(\d+) ->", forward.stdout.readline())[1]
            remote = {"ROOST_URL": f"http://127.0.0.1:{port}", "ROOST_TOKEN": token}
            model.script = [call("exec", command="cat /etc/hostname; ls /var/run/secrets"), "Done."]
            assert roost.json("run", "go", env=remote)["status"] == "ok"
        finally:
            with forward:
                forward.kill()
    (agents_pod,) = {pod["metadata"]["name"] for pod in namespace.list("pods")} - {"roost-0"}
    (result,) = model.requests[-1].results
    assert agents_pod in result and "No such file" in result
    namespace.kubectl("delete", "statefulset", "roost", "--wait=false")
