"""Optional dependencies: which extras are installed, and the command that adds one to this installation."""

import os
import shlex
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Literal

from roost.core.errors import RoostError

DISTRIBUTION = "roost-agents"

Extra = Literal["mcp", "secrets", "top", "bedrock", "documents", "notify"]
MODULES: dict[Extra, tuple[str, ...]] = {
    "mcp": ("mcp", "mcp_types"),  # mcp_types rules out version 1, and any mere folder named mcp
    "secrets": ("cryptography", "keyring"),
    "top": ("textual",),
    "bedrock": ("botocore",),
    "documents": ("mammoth", "openpyxl", "PIL", "pptx", "pypdfium2"),
    "notify": ("apprise",),
}


def has(extra: Extra) -> bool:
    return all(find_spec(module) for module in MODULES[extra])


def require(extra: Extra, purpose: str) -> None:
    """Raises RoostError, with the command that installs the extra, if it is missing."""
    if not has(extra):
        raise RoostError("missing_extra", f"{purpose} needs the extra {DISTRIBUTION}[{extra}]; {advice(extra)}")


def advice(*extras: Extra) -> str:
    """Says how to install the extras.

    The command names their packages and not Roost, whose wheel may be gone by now and whose branch may have moved on.
    """
    return advice_for(lambda: [line for extra in extras for line in requirements(extra)])


def advice_for(packages: Callable[[], list[str]]) -> str:
    """Says how to install packages beside Roost. In an image, which has no metadata, `packages` is not called."""
    from importlib import metadata

    try:
        installer = metadata.distribution(DISTRIBUTION).read_text("INSTALLER") or ""
    except metadata.PackageNotFoundError:  # an image holds a copy of the source
        renewal = "stop the agent, or for Kubernetes run `roost image build` again"
        return f"add it outside this image, where `roost doctor` gives the command; then {renewal}"
    if os.path.exists(f"{sys.prefix}/pipx_metadata.json"):
        command = ["pipx", "inject", os.path.basename(sys.prefix)]
    elif installer.strip() == "uv":
        command = ["uv", "pip", "install", "--python", sys.executable]
    else:
        command = [sys.executable, "-m", "pip", "install"]
    return f"install it with: {shlex.join([*command, *packages()])}"


def requirements(extra: Extra | None) -> list[str]:
    """Returns what pyproject.toml lists for an extra, or with None for the base install, on this platform."""
    from importlib import metadata

    from packaging.requirements import Requirement

    def is_for(line: str, extra: Extra | None) -> bool:
        return not (marker := Requirement(line).marker) or marker.evaluate({"extra": extra or ""})

    lines = (line for line in metadata.requires(DISTRIBUTION) or () if is_for(line, extra))
    return [line.partition(";")[0].strip() for line in lines if not (extra and is_for(line, None))]
