"""The stored blueprints, each in a folder that is named by its hash. These methods block."""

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
    def __init__(self, home: Home) -> None:
        self._home = home
        self._read: dict[str, tuple[list[folders.BlueprintFile], Blueprint]] = {}  # by folder

    def folder(self, digest: str) -> str:
        return f"{self._home.blueprints}/{digest}"

    def open(self, name: str, places: Sequence[str]) -> Bundle:
        """Raises RoostError if a file is missing or has changed. `name` is for that."""
        try:
            root, *components = map(self.read, places)
        except ValueError as error:
            fix = "add it again from its source, with `roost blueprint add`"
            raise RoostError("invalid_blueprint", f"{name} is damaged: {error}; {fix}") from None
        return Bundle(root, tuple(components))

    def read(self, folder: str) -> Blueprint:
        """Raises ValueError. It is hashed and parsed again only if one of its files has been touched."""
        try:
            files = folders.files_in(folder)
            if (known := self._read.get(folder)) and known[0] == files:
                return known[1]
            if (digest := folders.digest_of(folder, files)) != os.path.basename(folder):
                raise ValueError(f"the files in {folder} no longer match their hash")
            blueprint = read_blueprint(folder, digest)
        except FileNotFoundError:
            raise ValueError(f"its files are missing from {folder}") from None
        except (OSError, RoostError) as error:
            raise ValueError(f"{folder}: {getattr(error, 'strerror', None) or error}") from None
        self._read[folder] = files, blueprint
        return blueprint

    def put(self, bundle: Bundle) -> Bundle:
        """Moves it here from a draft. Damaged files are set aside, since a person may have edited them."""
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
        """Deletes what Roost has stored, except these and what was set aside. `recorded` has had a row until now."""
        for name in _names_in(self._home.blueprints, ownership.BLUEPRINT):
            if name not in digests and (name in recorded or self._is_intact(name)):
                self._read.pop(self.folder(name), None)
                self._delete(self.folder(name))
        for name in _names_in(self._home.blueprints, ownership.DRAFT):
            if name not in drafts:
                self._delete(self.folder(name))
        for name in _names_in(self._home.packages, ownership.PACKAGES):
            if name.partition("-")[0] not in packages:
                self._delete(f"{self._home.packages}/{name}")

    def _is_intact(self, digest: str) -> bool:
        """Which shows that Roost stored it, if a crash has left it with no row. Others name folders by a hash too."""
        try:
            return bool(self.read(self.folder(digest)))
        except ValueError:
            return False

    def _delete(self, folder: str) -> None:
        """Under another name, so that a crash leaves no half of it where the whole is expected."""
        with contextlib.suppress(OSError):
            os.rename(folder, doomed := self.folder(new_id("draft")))
            shutil.rmtree(doomed, ignore_errors=True)


def _names_in(folder: str, pattern: str) -> list[str]:
    try:
        return ownership.named(folder, pattern)
    except OSError:
        return []
