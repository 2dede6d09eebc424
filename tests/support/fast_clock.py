"""Sets the time of day for the supervisors of one test, which has to be marked `cold_start`."""

import mmap
import shutil
import time

from paths import FAKES


class FastClock:
    def __init__(self, roost):
        (site := roost.home.with_name("site")).mkdir()
        shutil.copy(FAKES / "fast_clock_site.py", site / "sitecustomize.py")
        roost.env["PYTHONPATH"] = str(site)
        (site / "ahead").write_bytes(bytes(8))
        with open(site / "ahead", "r+b") as file:
            self._ahead = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")

    def now(self):
        return time.time() + self._ahead[0]

    def set(self, moment):
        self._ahead[0] = moment - time.time()
