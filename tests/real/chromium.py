"""The machine's Chromium, with a new profile and none of its calls home."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

DESK = {"viewport": {"width": 1360, "height": 860}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


@contextmanager
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "chromium is not on PATH; run .ci/install-packages, or name it in $CHROMIUM"
    with sync_playwright() as playwright:
        # It resolves no name, so nothing that a test shows it can be fetched.
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        try:
            yield browser
        finally:
            browser.close()
