"""A blueprint's files and requirements, in isolation."""

import pytest

from blueprint_files import TOOL, offline, refused, wheel, write
from roost.testing import Reply, call

pytestmark = pytest.mark.timeout(300)

BODY = """
[spec]
tool_files = ["tool.py"]
check = "sh {{blueprint_dir}}/check.sh"
[params]
size = 3
"""
BOT = """
import roost, shout

class Bot(roost.Agent):
    def handle(self, message):
        return f"{shout.VERSION} {self.components['acme/b']['size']}"
"""


@pytest.mark.parametrize("runtime", ["sandbox", "docker", "kubernetes"], indirect=True)
def test_they_can_be_used_but_not_changed(roost, runtime, workspace):
    offline(roost)
    folder = roost.outside / "b"
    files = {"tool.py": TOOL, "check.sh": "echo $ROOST_PARAMS > checked"}
    roost.fleet.add_blueprint(
        write(folder, "acme/b:1", BODY, requirements=[wheel(folder, "shout", "1.5")], files=files)
    )
    meddle = (
        'for place in "$ROOST_PACKAGES" "$ROOST_BLUEPRINT_PATH"; do ls "$place"; touch "$place/x" && echo wrote; done'
    )
    calls = Reply(calls=[call("probe"), call("exec", command=meddle)])
    probed, meddled = roost.results(calls, blueprint="acme/b", runtime=runtime)
    assert probed == "1.5 {'size': 3}"
    assert ("shout.py" in meddled, "check.sh" in meddled, "wrote" in meddled) == (True, True, runtime == "kubernetes")
    assert not list(roost.home.glob("*/**/x"))  # a pod has only changed its copies
    assert (workspace() / "checked").read_text() == '{"size":3}\n'

    body = '[spec]\nkind = "python"\nprogram = "bot.py:Bot"\n'
    roost.fleet.add_blueprint(
        write(roost.outside / "p", "acme/p:1", body, components=["acme/b:1"], files={"bot.py": BOT})
    )
    assert roost.run(name="p", blueprint="acme/p", runtime=runtime).reply == "1.5 3"

    if runtime != "docker":
        return  # on the host, this fails as it does for a process
    folder, unfit = roost.outside / "c", "shout-2.0-py2-none-any.whl"
    (folder / wheel(folder, "shout", "2.0")).rename(folder / unfit)
    roost.fleet.add_blueprint(write(folder, "acme/c:1", requirements=[unfit]))
    with refused("invalid_blueprint", "requirements could not be", "shout"):
        roost.fleet.create("c", blueprint="acme/c", runtime=runtime)
