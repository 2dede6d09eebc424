"""Builds .venv for scripts/environment: install.py STAMP_FILE STAMP EXTRAS."""

import fcntl
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
USUAL_EXTRAS = "mcp,secrets,top"


def install(stamp_file: Path, stamp: str, extras: str) -> None:
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several first commands may be started at once
        python = VENV / "bin/python"
        if python.exists() and stamp_file.exists() and stamp_file.read_text() == stamp:
            return
        print(f"Setting up {VENV} (first use only)...", flush=True)
        if not (python.exists() and (VENV / "bin/pip").exists()):
            run([sys.executable, "-m", "venv", "--clear", VENV], "On Debian and Ubuntu, install python3-venv.")
        project = f"{ROOT}[{extras or USUAL_EXTRAS}]"
        pip = [python, "-m", "pip", "--disable-pip-version-check", "install", "--quiet"]
        run([*pip, "--constraint", ROOT / "constraints.txt", "--editable", project], "Is a package index reachable?")
        stamp_file.write_text(stamp)


def run(command: list[str | Path], advice: str) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\nSetting up {VENV} failed. {advice}")


if __name__ == "__main__":
    install(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
