"""python -m roost.api HOME [LOCK_FD [API_JSON]].

With the lock, it serves in the foreground. Without, it is prestarted: it detaches, and waits to be given the lock.
"""

import gc
import os
import sys

path, *foreground = sys.argv[1:]
if not foreground and os.fork():
    os._exit(0)  # so that a long-lived client is not left with a child to collect

# Start-up is mostly imports, and nothing that they make is garbage.
gc.disable()
from roost.system.certificates import import_aiohttp_without_them  # noqa: E402

import_aiohttp_without_them()
from roost.api.daemon import run_detached, run_in_foreground  # noqa: E402
from roost.home.layout import Home  # noqa: E402

gc.freeze()
gc.set_threshold(10_000)  # most of what a turn makes is gone before that many pile up
gc.enable()
sys.exit(run_in_foreground(Home(path), *foreground) if foreground else run_detached(Home(path)))
