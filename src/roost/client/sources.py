"""What a person names as the source of a blueprint, as the supervisor has to hear it. These functions block."""

import os
from collections.abc import Callable, Sequence

from roost.core.blueprints import MANIFEST, is_git_url, manifest_in
from roost.core.public_id import PublicId, is_id

Place = str | os.PathLike[str]
Source = Place | PublicId
Registries = Place | Sequence[Place]


def locate(source: Source, registries: Registries, absolute: Callable[[Place], str]) -> dict[str, object]:
    def place(given: Place) -> str:
        return given if isinstance(given, str) and is_git_url(given) else absolute(given)

    places = [registries] if isinstance(registries, str | os.PathLike) else registries
    if isinstance(source, PublicId) or (isinstance(source, str) and _is_meant_as_an_id(source)):
        named = str(source)
    else:
        named = place(source)
        named = os.path.dirname(named) if os.path.basename(named).lower() == MANIFEST else named
    return {"source": named, "registries": list(map(place, places))}


def _is_meant_as_an_id(source: str) -> bool:
    """In a registry, author/name is also a folder, but not that of a blueprint."""
    if is_id(source):
        return not manifest_in(source)
    return not (source.startswith((".", "/", "~")) or is_git_url(source) or os.path.exists(source))
