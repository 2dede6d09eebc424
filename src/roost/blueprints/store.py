"""The blueprints on this machine: those stored in the home, and those that come with Roost. Everything here blocks."""

import contextlib
import os
import shutil
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from roost.blueprints import folders
from roost.blueprints.bundle import Bundle
from roost.blueprints.manifest import Blueprint, read_blueprint
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.home import ownership
from roost.home.layout import Home


class BlueprintStore:
    """The stored blueprints, each in a folder that is named by its hash."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._cache: dict[str, tuple[list[folders.BlueprintFile], Blueprint]] = {}  # by folder

    def folder(self, digest: str) -> str:
        return f"{self._home.blueprints}/{digest}"

    def open(self, name: str, paths: Sequence[str]) -> Bundle:
        """Reads a bundle from its folders. Raises RoostError, citing `name`, if a file is missing or has changed."""
        try:
            root, *components = map(self.read, paths)
        except ValueError as error:
            fix = "add it again from its source, with `roost blueprint add`"
            raise RoostError("invalid_blueprint", f"{name} is damaged: {error}; {fix}") from None
        return Bundle(root, tuple(components))

    def read(self, folder: str) -> Blueprint:
        """Reads and verifies a blueprint, from a cache unless a file has been touched. Raises ValueError."""
        try:
            files = folders.files_in(folder)
            if (known := self._cache.get(folder)) and known[0] == files:
                return known[1]
            if (digest := folders.digest_of(folder, files)) != os.path.basename(folder):
                raise ValueError(f"the files in {folder} no longer match their hash")
            blueprint = read_blueprint(folder, digest)
        except FileNotFoundError:
            raise ValueError(f"its files are missing from {folder}") from None
        except (OSError, RoostError) as error:
            raise ValueError(f"{folder}: {getattr(error, 'strerror', None) or error}") from None
        self._cache[folder] = files, blueprint
        return blueprint

    def put(self, bundle: Bundle) -> Bundle:
        """Moves a staged bundle into the store. A damaged copy is set aside, since a person may have edited it."""
        for member in bundle.members:
            try:
                self.read(folder := self.folder(member.digest))
            except ValueError:
                with contextlib.suppress(FileNotFoundError):
                    os.rename(folder, f"{folder}.{new_id('damaged')}")
                folders.publish(member.folder, folder)
        root, *components = (replace(member, folder=self.folder(member.digest)) for member in bundle.members)
        return Bundle(root, tuple(components))

    def sweep(
        self, digests: Collection[str], drafts: Collection[str], packages: Collection[str], *, recorded: Collection[str]
    ) -> None:
        """Deletes what Roost has stored, except the given digests, drafts and packages, and what was set aside.

        `recorded` has the digests that had a row in the database until now.
        """
        for name in _names_in(self._home.blueprints, ownership.BLUEPRINT):
            if name not in digests and (name in recorded or self._is_intact(name)):
                self._cache.pop(self.folder(name), None)
                self._delete(self.folder(name))
        for name in _names_in(self._home.blueprints, ownership.DRAFT):
            if name not in drafts:
                self._delete(self.folder(name))
        for name in _names_in(self._home.packages, ownership.PACKAGES):
            if name.partition("-")[0] not in packages:
                self._delete(f"{self._home.packages}/{name}")

    def _is_intact(self, digest: str) -> bool:
        """Whether a folder matches its hash, which shows that Roost stored it even if a crash left it no row.

        The name alone does not show that, since other programs name folders by a hash too.
        """
        try:
            return bool(self.read(self.folder(digest)))
        except ValueError:
            return False

    def _delete(self, folder: str) -> None:
        """Renames a folder and then deletes it, so that a crash cannot leave half of it under its name."""
        with contextlib.suppress(OSError):
            os.rename(folder, trash := self.folder(new_id("draft")))
            shutil.rmtree(trash, ignore_errors=True)


def _names_in(folder: str, pattern: str) -> list[str]:
    try:
        return ownership.named(folder, pattern)
    except OSError:
        return []
