"""python -m fuzz_parsers CHECK SECONDS: runs one check of parser_checks.py under Atheris."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["roost"]):
    from parser_checks import CHECKS

name, seconds = sys.argv[1:]
check = next(check for check in CHECKS if check.__name__ == name)
corpus = Path(tempfile.mkdtemp(prefix="fuzz-"))  # libFuzzer exits without unwinding, so it is left behind
for number, example in enumerate(CHECKS[check]):
    (corpus / str(number)).write_bytes(example)
atheris.Setup([name, f"-max_total_time={seconds}", f"-artifact_prefix={corpus}/", "-timeout=5", str(corpus)], check)
atheris.Fuzz()
