"""Finds what .ci/install-components has installed."""

from pathlib import Path

import pytest

INSTALLED = Path(__file__).resolve().parents[2] / ".cache/components"


def component(name, file):
    """A missing component fails the test, because a skip would pass for proof."""
    path = INSTALLED / name / file
    if not (path.exists() and (INSTALLED / name / ".installed").exists()):
        pytest.fail(f"{path} is not installed; run `.ci/install-components {name}`", pytrace=False)
    return path
