"""The exact state of a directory's files, for comparing before and after."""

import os
import stat


def files_in(top, ignored=(".git",)):
    """Each file's bytes and mode, or a link's target, by path. Folders do not count, as in git."""
    found = {}
    for parent, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in ignored]
        for name in (name for name in (*folders, *files) if name not in ignored):
            status = os.lstat(path := os.path.join(parent, name))
            if stat.S_ISLNK(status.st_mode):
                found[os.path.relpath(path, top)] = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, top)] = file.read(), oct(stat.S_IMODE(status.st_mode))
    return found
