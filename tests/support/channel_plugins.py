"""Lays out channel plug-ins as an installer does, so that a folder on the path offers their entry points."""

import tomllib

from paths import ROOT

EXAMPLE = ROOT / "examples/relay-channel"
SOURCE = (EXAMPLE / "roost_relay.py").read_text()


def install_example(folder, source=SOURCE):
    """The name and the entry points are those of the example's own pyproject.toml."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    (folder / "roost_relay.py").write_text(source)
    add_distribution(folder, project["name"], project["entry-points"])


def add_distribution(folder, name, entry_points):
    (info := folder / f"{name.replace('-', '_')}-1.0.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    groups = (
        f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in points.items())
        for group, points in entry_points.items()
    )
    (info / "entry_points.txt").write_text("".join(groups))
