"""Tells the first prompt on a CLI's command line from its settings."""

from collections.abc import Iterator, Sequence

from roost.config.profiles import Profile


def without_prompt(given: Sequence[str], profile: Profile) -> list[str]:
    """Return the arguments that may be given again when a CLI's conversation is resumed."""

    def is_kept(first: str) -> bool:
        if first.startswith("-") and first != "--":
            return first.partition("=")[0] not in profile.first_only
        return not profile.bare_prompt

    return [word for group in _grouped(list(given), profile) if is_kept(group[0]) for word in group]


def _grouped(words: list[str], profile: Profile) -> Iterator[list[str]]:
    """Yield each option with its values, and each other word alone. An unknown option takes one value."""
    while words and words[0] != "--":
        group = [first := words.pop(0)]
        if first.startswith("-") and "=" not in first and first not in profile.switches:
            while words and not words[0].startswith("-") and (len(group) == 1 or first in profile.list_options):
                group.append(words.pop(0))
        yield group
    if words:
        yield words
