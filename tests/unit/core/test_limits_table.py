"""core/limits.py is the source: the manual, the dashboard and the trials follow it."""

import re

from paths import ROOT
from roost.core import limits

NO_LIMITS = ("KIB", "MIB", "GIB", "DEADLINE_SLACK_S")
LIMITS = {name: value for name, value in vars(limits).items() if name.isupper() and name not in NO_LIMITS}
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "s": 1, "minutes": 60, "h": 3600, "days": 86400}


def test_every_limit_has_a_trial():
    marks = (
        re.findall(r"^@pytest.mark.limit\((.*?)\)", file.read_text(), re.M | re.S)
        for file in ROOT.glob("tests/**/test_*.py")
    )
    assert set(re.findall(r"\w+", " ".join(mark for found in marks for mark in found))) == LIMITS.keys()


def test_the_manual_gives_every_limit_its_value():
    """There, each figure is followed by a comment with its name."""
    figures = re.findall(r"(\d[\d,]*) ?(\w*)<!--(\w+)-->", (ROOT / "docs/reference/limits.md").read_text())
    assert {name: int(figure.replace(",", "")) * UNITS[unit] for figure, unit, name in figures} == LIMITS


def test_the_dashboard_has_the_same_limit_on_attachments():
    script = (ROOT / "src/roost/web/views/agent/composer.js").read_text()
    assert int(re.search(r"const ATTACHMENT_MIB = (\d+);", script)[1]) * limits.MIB == limits.ATTACHMENT_BYTES
