"""The blueprints that come with Roost, in a registry of their own."""

import os
from functools import cache

from roost.blueprints import folders
from roost.blueprints.bundle import Bundle
from roost.blueprints.manifest import read_blueprint
from roost.core.blueprints import manifest_in
from roost.core.public_id import PublicId

SHIPPED = os.path.join(os.path.dirname(__file__), "shipped")


@cache
def shipped() -> dict[PublicId, Bundle]:
    """Returns the blueprints that come with Roost, none of which has components. It blocks."""
    paths = (parent for parent, _, _ in os.walk(SHIPPED) if manifest_in(parent))
    found = (read_blueprint(path, folders.digest_of(path, folders.files_in(path))) for path in paths)
    return {blueprint.id: Bundle(blueprint, ()) for blueprint in found}
