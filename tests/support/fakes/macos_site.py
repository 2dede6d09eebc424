"""As sitecustomize, this makes Roost's processes on Linux meet what they would on macOS.

The files beside it are the system's: `keychain.pem` holds authorities that OpenSSL does not know, and `protected` names
a folder that the privacy settings keep Roost out of.
"""

import sys

if any(word.startswith("roost") for word in sys.orig_argv[1:4]):
    import asyncio  # noqa: F401 (like the others, it chooses its code by the platform as it loads)
    import contextlib
    import errno
    import os
    import sysconfig
    import urllib.request  # noqa: F401
    from pathlib import Path

    import psutil
    import truststore  # noqa: F401

    HERE = Path(__file__).parent
    sysconfig.get_config_vars()
    sys.platform = "darwin"  # so there is no subreaper

    def withholding(read, hidden):
        def method(process):
            program = os.readlink(f"/proc/{process.pid}/exe")
            if os.path.basename(program) == "unreadable":
                raise SystemError(f"<built-in function proc_{read.__name__}> returned a result with an exception set")
            return hidden if hidden is not None and "python" not in program else read(process)

        return method

    psutil.Process.environ = withholding(psutil.Process.environ, {})
    psutil.Process.cmdline = withholding(psutil.Process.cmdline, None)

    @contextlib.contextmanager
    def with_the_keychain(context):
        context.load_verify_locations(HERE / "keychain.pem")
        yield

    sys.modules["truststore._api"]._configure_context = with_the_keychain

    def guard(event, arguments):
        is_listing = event in ("os.scandir", "os.listdir") and (HERE / "protected").exists()
        if is_listing and str(arguments[0]).startswith((HERE / "protected").read_text()):
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), arguments[0])

    sys.addaudithook(guard)
