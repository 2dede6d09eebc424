"""As sitecustomize, this puts a supervisor's clock ahead by the seconds in the file `ahead`, which may change."""

import mmap
import os
import sys
import time

if "roost.api" in sys.orig_argv:
    from roost.supervisor.features import schedules

    with open(f"{os.path.dirname(__file__)}/ahead", "r+b") as file:
        ahead = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")
    real_time = time.time
    time.time = lambda: real_time() + ahead[0]
    schedules._MAX_WAIT_S = 0.01  # it looks at the clock this often
