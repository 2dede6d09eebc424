"""Finds what .ci/install-components has installed."""

import os
import re
from pathlib import Path

import pytest

INSTALLED = Path(__file__).resolve().parents[2] / ".cache/components"
FOR_THE_INDEX = re.compile(r"UV_.*INDEX.*|SSL_CERT_.*|(HTTPS?|NO)_PROXY", re.IGNORECASE)


def component(name, file):
    """A missing component fails the test, because a skip would pass for proof."""
    path = INSTALLED / name / file
    if not (path.exists() and (INSTALLED / name / ".installed").exists()):
        pytest.fail(f"{path} is not installed; run `.ci/install-components {name}`", pytrace=False)
    return path


def for_the_index():
    """The variables that uv needs to reach this machine's package index."""
    return {name: value for name, value in os.environ.items() if FOR_THE_INDEX.fullmatch(name)}
