"""Advice on the macOS settings that can block Roost, since the system's own errors do not name them."""

import errno
import os
import sys

from roost.core.errors import BlockedError

BACKGROUND = "If launchd refuses it, allow it under System Settings > General > Login Items."
NOTIFICATIONS = (
    "macOS drops notifications without an error until Script Editor is allowed under System Settings > Notifications; "
    'to have it listed there, open Script Editor and run `display notification "Roost"`'
)
PROTECTED = "Desktop, Documents, Downloads, iCloud Drive or another volume"


def disk_access() -> str:
    return f"add {os.path.realpath(sys.executable)} under System Settings > Privacy & Security > Full Disk Access"


def privacy_fix(error: OSError) -> str | None:
    """Returns advice if the privacy settings may have caused the error. They give EPERM; file modes give EACCES."""
    if sys.platform == "darwin" and error.errno == errno.EPERM and error.filename:
        return f"if macOS's privacy settings keep Roost out, {disk_access()}, and run `roost restart`"
    return None


def check_privacy(directory: str) -> None:
    """Raises BlockedError if the privacy settings protect the directory.

    Such a directory can be seen to exist, but git and every other command would fail in it. Blocks.
    """
    if sys.platform == "darwin":
        try:
            os.scandir(directory).close()
        except OSError as error:
            if fix := privacy_fix(error):
                raise BlockedError(f"cannot read {directory[:500]}: {error.strerror}; {fix}") from None
