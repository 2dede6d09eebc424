"""As sitecustomize, this keeps workers from loading the code that hosts a program, and shortens the wait for them."""

import sys

if "roost.worker" in sys.orig_argv:
    sys.modules["roost.worker.hosting.host"] = None
elif "roost.api" in sys.orig_argv:
    from roost.runtimes import handle
    from roost.supervisor.hosted import program

    program._RESPONSE_TIMEOUT_S, handle._ANSWER_TIMEOUT_S = 0.1, 5.0
