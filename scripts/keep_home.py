"""Writes a home and a snapshot that later versions must open: `.venv/bin/python -m scripts.keep_home`.

Run it once for each release. tests/compat/test_kept_homes.py opens all that are kept, and relies on what is done here.
"""

import io
import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec

from roost import Fleet, __version__
from roost.testing import ModelRequest, ScriptedModel, ToolCall, call

ROOT = Path(__file__).resolve().parent.parent
KEPT = ROOT / "tests/homes"
DIRECTORY, MODEL = "@DIRECTORY@", "@MODEL@"  # stand for the scratch directory and the scripted model's URL
PASSWORD = "a dummy password"

_FILES = {
    "home/config.toml": """\
allow = ["exec(echo *)"]
max_running = 8

[groups.night]
budget_usd = 25

[prices."openai:scripted"]
input = 3
output = 15

[notify.log]
kind = "command"
command = "true"
""",
    "home/skills/release/SKILL.md": "---\ndescription: Cut a release.\n---\nTag it.\n",
    "home/profiles/mycli.toml": 'programs = ["mycli"]\n',
    "shop/prices.txt": "tea 3\n",
    "greeter/blueprint.toml": """\
id = "acme/greeter:1.0.0"

[spec]
kind = "python"
program = "greeter.py:Greeter"

[params]
greeting = "Hello"
""",
    "greeter/greeter.py": """\
import roost


class Greeter(roost.Agent):
    def handle(self, message):
        return f"{self.params['greeting']}, {message.text}!"
""",
}


def script(request: ModelRequest) -> str | ToolCall:
    """A message `TOOL {ARGUMENTS}` makes that call."""
    if request.system.startswith("You consolidate"):
        return json.dumps({"remember": ["The cat is called Miso."], "history": "They spoke of a cat."})
    tool, _, arguments = request.prompt.partition("\n")[0].partition(" ")
    if not arguments.startswith("{"):
        return "Noted."
    return request.results[-1] if request.step else call(tool, **json.loads(arguments))


def environ_for(directory: Path, model: ScriptedModel) -> dict[str, str]:
    (directory / "bin").mkdir(exist_ok=True)
    (directory / "bin/python3").symlink_to(sys.executable)
    return {
        "PATH": f"{directory}/bin:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(directory),
        "ROOST_HOME": f"{directory}/home",
        "ROOST_PASSWORD": PASSWORD,
        "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
        **model.environ,
    }


def listings(fleet: Fleet) -> dict[str, object]:
    agents = fleet.agents()
    names = ("requests", "schedules", "tokens", "secrets", "trash", "costs", "outbox")
    found = {name: getattr(fleet, name)() for name in names} | {"agents": agents, "events": list(fleet.events())}
    found["blueprints"] = [each for each in fleet.blueprints() if not each.shipped]
    found |= {f"messages of {agent.name}": fleet.messages(agent.name, tools=True, peek=True) for agent in agents}
    return json.loads(msgspec.json.encode(found))


def _populate(directory: Path, environ: dict[str, str]) -> None:
    for name, text in _FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    shutil.copy(ROOT / "tests/support/fakes/acp_agent.py", directory)
    git = ["git", "-c", "user.name=Roost", "-c", "user.email=roost@localhost"]
    for arguments in (["init", "-qb", "main", "--template="], ["add", "."], ["commit", "-qm", "Open the shop"]):
        subprocess.run([*git, *arguments], cwd=directory / "shop", env=environ, check=True)


def _populate(fleet: Fleet, directory: Path) -> None:
    def say(name: str, text: str, **options: object) -> str:
        return fleet.wait(fleet.send(name, text, **options).id)[0].id

    fleet.set_secret("SHOP_TOKEN", "a dummy secret")
    fleet.create("coder", dir=directory / "shop", worktree=True, group="night", check="test -s prices.txt")
    say("coder", "My cat is called Miso.", key="first", attach=[directory / "shop/prices.txt"])
    say("coder", "/new")
    say("coder", 'write_file {"path": "cakes.txt", "content": "scone 4"}')
    say("coder", "The dog is called Bao.", chat="pets")
    fleet.schedule("coder", "Happy new century.", at="2100-01-01T00:00", tz="Europe/Paris")
    fleet.pause_schedule(fleet.schedule("coder", "Good morning.", cron="0 9 * * *", tz="UTC").id)
    fleet.snapshot("coder", directory / "coder.roost")

    fleet.run('spawn {"task": "Count the stock.", "child": "counter"}', name="lead", runtime="task")
    fleet.create("careful", secrets=["SHOP_TOKEN"])
    say("careful", 'exec {"command": "printenv SHOP_TOKEN >> token.txt"}')
    fleet.send("careful", "And then this.")
    fleet.spawn("After that.", name="dependant", after="careful")
    fleet.run('ask_user {"question": "Which colour?"}', name="curious")

    fleet.add_blueprint(directory / "greeter")
    fleet.run("world", name="greeter", blueprint="acme/greeter", params={"greeting": "Salut"})
    fleet.run("say first", name="acp", kind="acp", program=f"python3 {directory}/acp_agent.py")
    fleet.create("shell", kind="terminal", program="sh")
    say("shell", "echo typed > typed.txt")
    fleet.stop("shell")
    for runtime in ("thread", "sandbox", "docker"):
        fleet.run("A reply with no tool starts nothing.", name=runtime, runtime=runtime)
    fleet.run('write_file {"path": "note.txt", "content": "keep me"}', name="removed")
    fleet.remove("removed")
    while any(post.state == "waiting" for post in fleet.outbox()):
        time.sleep(0.05)


def _dump(database: Path) -> str:
    with closing(sqlite3.connect(database)) as db:
        names = ("journal_mode", "application_id", "user_version")
        pragmas = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        return "\n".join([*pragmas, *db.iterdump(), ""])


def _keep(directory: Path, url: str, seen: dict[str, object]) -> None:
    def portable(data: bytes) -> bytes:
        data = data.replace(bytes(directory), DIRECTORY.encode()).replace(url.encode(), MODEL.encode())
        for path in (ROOT, Path(sys.prefix), Path(sys.base_prefix, "lib")):
            if (at := data.find(bytes(path))) >= 0:
                shutil.rmtree(target)
                sys.exit(f"The home names a path of this machine: {data[max(0, at - 200) : at + 200]}")
        return data

    (target := KEPT / __version__).mkdir()
    shutil.move(directory / "coder.roost", target)
    (target / "listings.json").write_bytes(portable(json.dumps(seen).encode()))
    (target / "roost.sql").write_bytes(portable(_dump(directory / "home/roost.db").encode()))
    with tarfile.open(target / "files.tar.gz", "w:gz") as archive:
        for path in sorted(directory.rglob("*")):
            name = path.relative_to(directory)
            if path.match("roost.db*") or path.match("*.log") or {"bin", "run", "__pycache__"} & set(name.parts):
                continue
            content = portable(path.read_bytes()) if path.is_file() else b""
            entry = tarfile.TarInfo(str(name))
            entry.type = tarfile.REGTYPE if path.is_file() else tarfile.DIRTYPE
            entry.mode, entry.size = path.stat().st_mode & 0o777, len(content)
            archive.addfile(entry, io.BytesIO(content))


def main() -> None:
    if (KEPT / __version__).exists():
        sys.exit(f"{KEPT / __version__} exists. Once that version is released, it must stay as it is.")
    with tempfile.TemporaryDirectory(prefix="roost-") as scratch, ScriptedModel(script) as model:
        directory = Path(scratch).resolve()
        environ = environ_for(directory, model)
        _populate(directory, environ)
        fleet = Fleet(environ=environ)
        try:
            _populate(fleet, directory)
            token = fleet.add_token("laptop", "read").token
            fleet.down()  # so that it is seen as whoever opens it will see it
            seen = listings(fleet)
        finally:
            fleet.down()
        _keep(directory, model.url, {"token": token, "listings": seen})


if __name__ == "__main__":
    main()
