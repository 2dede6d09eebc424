"""Writes a folder from a table, and records one so that any change to it shows."""

import json
import os
from pathlib import Path


def write_files(folder, files):
    """A value is bytes, text, or else something to write as JSON."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def state_of(folder):
    """Each entry's bytes, mode and times of change."""
    paths = [Path(parent, name) for parent, folders, files in os.walk(folder) for name in (".", *folders, *files)]
    return {
        path: (found.st_mode, found.st_mtime_ns, found.st_ctime_ns, path.is_file() and path.read_bytes())
        for path in paths
        if (found := path.lstat())
    }
