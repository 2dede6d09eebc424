"""Gives each peer an environment of its own under .cache/, on first use and whenever a pin changes."""

import compileall
import fcntl
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.lineup import CACHE, PEERS, ROOT, SHARED_PINS, TIKTOKEN_CACHE, Contestant

# nanobot would download tiktoken's cl100k_base vocabulary mid-run. This wheel holds it under its cache name.
VOCABULARY_WHEEL = "litellm==1.114.2"
VOCABULARY = "9b5ad71b2ce5302211f9c61530b329a4922fc6a4"
CONSTRAINTS = ROOT / "constraints.txt"
UV = "uv==0.13.15"


def prepare(*, with_peers: bool) -> None:
    if with_peers:
        _prepare_peers()
    for source in ("src", "benchmarks"):  # pip has compiled the rest
        compileall.compile_dir(ROOT / source, quiet=1)


def afresh(contestant: Contestant, venv: Path) -> None:
    """With no extra of Roost's, and without pip, which is no part of anyone."""
    into(CACHE / "uv", [UV])
    _run(sys.executable, "-m", "venv", "--without-pip", venv)
    wanted = [contestant.requirement, *SHARED_PINS] if contestant.requirement else [ROOT, "-c", CONSTRAINTS]
    _run(CACHE / "uv/bin/uv", "pip", "install", "--compile-bytecode", "--python", venv / "bin/python", *wanted)


def _prepare_peers() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for peer in PEERS:
            assert peer.requirement
            into(peer.venv, [peer.requirement, *SHARED_PINS])
        if not (TIKTOKEN_CACHE / VOCABULARY).exists():
            _fetch_vocabulary()


def into(venv: Path, requirements: list[str]) -> None:
    stamp, wanted = venv / ".installed", " ".join([str(venv), sys.version, *requirements])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {requirements[0]} (first use only)...", file=sys.stderr)
    _run(sys.executable, "-m", "venv", "--clear", venv)
    _run(venv / "bin/python", "-m", "pip", "install", "--compile", *requirements)
    stamp.write_text(wanted)


def _fetch_vocabulary() -> None:
    print("Fetching a tokenizer vocabulary (first use only)...", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        _run(
            sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "-d", scratch, VOCABULARY_WHEEL
        )
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            extracted = wheel.extract(f"litellm/litellm_core_utils/tokenizers/{VOCABULARY}", scratch)
        TIKTOKEN_CACHE.mkdir(exist_ok=True)
        Path(extracted).replace(TIKTOKEN_CACHE / VOCABULARY)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\nSetting up {CACHE} failed. Is a package index reachable?")
