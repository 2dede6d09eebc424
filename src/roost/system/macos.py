"""The settings behind what macOS refuses, none of which its errors name."""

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
    """A file's own permissions give EACCES. The privacy settings give EPERM."""
    if sys.platform == "darwin" and error.errno == errno.EPERM and error.filename:
        return f"if macOS's privacy settings keep Roost out, {disk_access()}, and run `roost restart`"
    return None


def check_privacy(directory: str) -> None:
    """A protected folder can be seen to exist, but git and every other command would fail in it. Blocks."""
    if sys.platform == "darwin":
        try:
            os.scandir(directory).close()
        except OSError as error:
            if fix := privacy_fix(error):
                raise BlockedError(f"cannot read {directory[:500]}: {error.strerror}; {fix}") from None
