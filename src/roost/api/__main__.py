"""python -m roost.api HOME LOCK_FD detached|foreground [API_JSON]. `roost.home.launch` builds this command."""

import gc
import os
import sys

path, lock, mode, *api = sys.argv[1:]
if mode == "detached" and os.fork():
    os._exit(0)  # so that a long-lived client is not left with a child to collect

# Start-up is mostly imports, and nothing that they make is garbage.
gc.disable()
from roost.home.certificates import import_aiohttp_without_them  # noqa: E402

import_aiohttp_without_them()
from roost.api.daemon import main  # noqa: E402
from roost.home.layout import Home  # noqa: E402

gc.freeze()
gc.set_threshold(10_000)  # most of what a turn makes is gone before that many pile up
gc.enable()
sys.exit(main(Home(path), int(lock), *api, detached=mode == "detached"))
