"""As sitecustomize, this runs first in the CLI, the supervisor and each worker. What they start inherits the cap."""

import contextlib
import os
import resource
import threading

from roost.core import limits

CAP = 512 * limits.MIB  # of each process's heap and stacks; only Linux enforces it
SHRINKABLE = {
    *("MODEL_SILENCE_S", "EXEC_DEFAULT_S", "FILE_TOOL_S", "STARTUP_S", "GIT_S", "INSTALL_S", "POST_S"),
    *("SIGN_IN_CODE_S", "BROWSER_S", "SECRETS", "TOKENS", "TIMELINE_EVENTS", "CONVERSION_MEMORY_BYTES"),
    *("SNAPSHOT_BYTES", "SNAPSHOT_MEMBERS", "SNAPSHOT_EVENT_BYTES", "CHAT_REPLY_CHARS", "KUBECONFIG_BYTES"),
    "BACKGROUND_S",
}
REAL = {name: vars(limits).pop(name) for name in SHRINKABLE}


def current(name):
    if name not in REAL:
        raise AttributeError(name)
    with contextlib.suppress(FileNotFoundError), open(f"{os.path.dirname(__file__)}/{name}") as file:
        value = file.read()
        return int(value) if value.isdigit() else float(value)
    return REAL[name]


limits.__getattr__ = current
threading.stack_size(limits.MIB)  # the cap counts what a thread reserves, usually 8 MiB, and not what it uses
with contextlib.suppress(ValueError):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
