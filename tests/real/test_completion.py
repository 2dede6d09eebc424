"""Tab completes in real shells, which a terminal agent hosts."""

import pytest

from components import component
from harness import until
from roost.testing import call

SHELLS = {
    "bash": ("--norc", 'eval "$(roost completion bash)"'),
    "zsh": ("-f", 'autoload compinit; compinit -u; eval "$(roost completion zsh)"'),
    "fish": ("--no-config", "roost completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_commands_flags_choices_names_and_ids(roost, shell):
    request = roost.run(call("exec", command="echo 'a: b, $(c)'\necho d"), name="wallaby", approval="ask").request
    flags, set_up = SHELLS[shell]
    program = "bash" if shell == "bash" else component("shells", f"bin/{shell}")
    fleet = roost.fleet
    fleet.create("shell", kind="terminal", program=f"{program} {flags}", env={"ROOST_HOME": str(roost.home)})

    def see(text):
        until(lambda: text in fleet.screen("shell").text, repr(text))

    fleet.keys("shell", f"{set_up}; printf 'is %s\\n' ready", "enter")
    see("is ready")
    for typed, completed in [
        ("roost snap", "roost snapshot"),
        ("roost show wa", "roost show wallaby"),
        ("roost approve ", f"roost approve {request}"),
        ("roost run go --approval re", "roost run go --approval readonly"),
        ("roost create x --runt", "roost create x --runtime"),
    ]:
        fleet.keys("shell", "ctrl-u", typed, "tab")
        see(completed)
