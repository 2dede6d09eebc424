"""Sets up a fake CLI, `cli`, that has a login command and exits if it has no login."""

import fake_cli
from paths import FAKES

PROGRAM = """#!/bin/sh
if [ "$1" = login ]; then
    printf 'Token: ' && read token && [ "$token" != wrong ] || exit 4
    echo "$* in $PWD with $(env)"
    echo noise > "$HOME/log"
    [ -z "$token" ] || { mkdir "$HOME/.cli" && echo "$token" > "$HOME/.cli/token"; }
    exit 0
fi
[ -e "$HOME/.cli/token" ] || { echo 'No account was found.' >&2 && exit 1; }
[ "$1" = --acp ] && exec python3 "${0%/*}/acp.py"
exec python3 "${0%/*}/tui.py" osc "$@"
"""
LOGIN = """
acp = ["cli", "--acp"]
login.args = ["login"]
login.files = [".cli/token"]
login.settings."state.json" = '{"folders": {"{workspace}": "trusted"}}'
login.settings."config.toml" = '[folders."{workspace}"]'
login.dies_with = "No account"
"""


def install(roost):
    """Installs the CLI, and gives the path of its skeleton."""
    (folder := roost.work / "bin").mkdir()
    for name, text in (("tui.py", FAKES / "tui.py"), ("acp.py", FAKES / "acp_agent.py")):
        (folder / name).write_text(text.read_text())
    (folder / "cli").write_text(PROGRAM)
    (folder / "cli").chmod(0o755)
    roost.env["PATH"] = f"{folder}:{roost.env['PATH']}"
    (roost.home / "profiles").mkdir()
    (roost.home / "profiles/cli.toml").write_text(LOGIN + fake_cli.PROFILE)
    return roost.home / "skel/cli"


def log_in(roost, token, *arguments, **options):
    return roost.cli("login", "cli", *arguments, input=f"{token}\n", **options)
