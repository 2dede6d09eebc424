"""As sitecustomize, this holds a supervisor back from starting until the file `go` is beside it."""

import os
import sys
import time

if "roost.api" in sys.orig_argv:
    folder = os.path.dirname(__file__)
    open(f"{folder}/held", "w").close()
    while not os.path.exists(f"{folder}/go"):
        time.sleep(0.01)
