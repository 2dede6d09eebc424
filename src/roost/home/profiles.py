"""Loads profiles: those that come with Roost, then a user's own from `profiles/NAME.toml` in the home."""

from functools import cache
from pathlib import Path

from roost.config.profiles import Profile, check_patterns, parse_profile
from roost.config.toml_file import parse_toml
from roost.core.errors import RoostError
from roost.home.files import read_text
from roost.home.layout import Home


def load_profiles(home: Home) -> dict[str, Profile]:
    """Returns the profiles that come with Roost, with a user's own from `profiles/NAME.toml` laid over them."""
    profiles = dict(shipped_profiles())
    for file in sorted(Path(home.profiles).glob("[!.]*.[tT][oO][mM][lL]")):
        name = file.stem.lower()
        try:
            profiles[name] = parse_profile(name, parse_toml(read_text(str(file))), profiles.get(name))
            check_patterns(profiles[name])
        except (ValueError, TypeError, RoostError) as error:
            raise RoostError("invalid_config", f"{file}: {error}") from None
    return profiles


@cache
def shipped_profiles() -> dict[str, Profile]:
    files = sorted(Path(__file__).with_name("clis").glob("*.toml"))
    return {file.stem: parse_profile(file.stem, parse_toml(read_text(str(file))), None) for file in files}
