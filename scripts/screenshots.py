"""Takes the README's screenshots, of the demo fleet. Run it as `.venv/bin/python -m scripts.screenshots`."""

import asyncio
import os
import re
import tempfile
from pathlib import Path
from unittest.mock import patch

from roost import Fleet
from roost.cli.demo.showcase import showcase
from roost.cli.top.app import Top
from tests.real.chromium import chromium

IMAGES = Path(__file__).parent.parent / "docs/images"
SIZE = 156, 29
AGENT = "raise-pool-size"  # which waits for an edit to be approved
FONTS = "'JetBrains Mono', Menlo, 'DejaVu Sans Mono', Consolas"
_PATIENCE_S = 60


def save_top(home: Path, file: Path) -> None:
    """Write an SVG of the demo fleet that is running in `home`. It changes nothing there."""
    with patch.dict(os.environ, {"ROOST_HOME": str(home), "COLORTERM": "truecolor"}, clear=True):
        svg = asyncio.run(_take())
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", FONTS)
    file.write_text(re.sub(r"\n\s+", "\n", svg), "utf-8")


async def _take() -> str:
    app = Top()
    async with app.run_test(size=SIZE) as pilot, asyncio.timeout(_PATIENCE_S):
        while not (agent := app.main_screen.chosen) or agent.name != AGENT:
            await pilot.press("space")
        await pilot.pause(2)  # for its transcript, and for those at work to get going
        return app.export_screenshot(simplify=True)


def save_web(fleet: Fleet, file: Path) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 840}, device_scale_factor=1.5)
        page.goto(fleet.web(port=0))
        page.wait_for_selector(".preview .prose")
        page.screenshot(path=file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="roost-") as scratch, showcase(Path(scratch).resolve()) as fleet:
        save_web(fleet, IMAGES / "web.png")
        save_top(Path(fleet.up().home), IMAGES / "top.svg")
