"""A tool file that was written for Strands gets Roost's decorator, which reads the same hints and docstring."""

import re

_STRANDS_IMPORT = re.compile(
    r"^from (strands(?:\.tools(?:\.decorator)?)?) import (\w+(?: *, *\w+)*)(?= *(?:#|\r?$))", re.M
)


def with_our_decorator(source: str) -> str:
    """Make a tool file that was written for Strands import Roost's decorator.

    Both read the same hints and docstring. Every line keeps its number.
    """

    def replaced(found: re.Match[str]) -> str:
        names = re.findall(r"\w+", found[2])
        if "tool" not in names:
            return found[0]
        others = ", ".join(name for name in names if name != "tool")
        return "from roost import tool" + (f"; from {found[1]} import {others}" if others else "")

    return _STRANDS_IMPORT.sub(replaced, source)
