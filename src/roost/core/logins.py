"""The login and settings that an isolated CLI gets from its skeleton home."""

import msgspec

LOGIN_MARK = ".roost-login"  # in a skeleton or a private home: the id of the SavedLogin that it holds
SETTINGS_FILES = (".json", ".toml")


class SavedLogin(msgspec.Struct, frozen=True):
    """What `roost login` has saved for an isolated CLI. It is empty if that has not been run."""

    id: str = ""
    home: str = ""  # the agent's private home, whatever its `env` says
    files: dict[str, bytes] = {}  # by path in there


def with_workspace(path: str, content: bytes, root: str) -> bytes:
    """Fills in {workspace} in a skeleton's settings: CLIs remember trust by path, which a skeleton cannot know."""
    return (
        content.replace(b"{workspace}", msgspec.json.encode(root)[1:-1]) if path.endswith(SETTINGS_FILES) else content
    )
