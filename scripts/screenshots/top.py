"""A screenshot of `roost top` on the demo fleet."""

import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from roost.cli.demo.showcase import showcase
from roost.cli.top.app import Top

SIZE = 156, 29
AGENT = "raise-pool-size"  # which waits for an edit to be approved
FONTS = "'JetBrains Mono', Menlo, 'DejaVu Sans Mono', Consolas"
_PATIENCE_S = 60


def save(home: Path, file: Path) -> None:
    """Write an SVG of the demo fleet that is running in `home`. It changes nothing there."""
    with patch.dict(os.environ, {"ROOST_HOME": str(home), "COLORTERM": "truecolor"}, clear=True):
        svg = asyncio.run(_take())
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", FONTS)
    file.write_text(re.sub(r"\n\s+", "\n", svg), "utf-8")


async def _take() -> str:
    app = Top()
    async with app.run_test(size=SIZE) as pilot, asyncio.timeout(_PATIENCE_S):
        while not (agent := app.desk.chosen) or agent.name != AGENT:
            await pilot.press("space")
        await pilot.pause(2)  # for its transcript, and for those at work to get going
        return app.export_screenshot(simplify=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="roost-") as scratch, showcase(Path(scratch).resolve()) as fleet:
        save(Path(fleet.up().home), Path(sys.argv[1]))
