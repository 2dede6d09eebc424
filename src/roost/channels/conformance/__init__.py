"""The checks that every channel must pass, for the authors of plug-ins. See docs/guides/channel-plugins.md."""

from roost.channels.conformance.receiving import RECEIVING
from roost.channels.conformance.sending import SENDING
from roost.channels.conformance.stand_in import Seen, StandIn
from roost.channels.conformance.trial import Check

__all__ = ["FEATURES", "Check", "Seen", "StandIn", "checks"]

_ALL = (*RECEIVING, *SENDING)
FEATURES = tuple(dict.fromkeys(check.feature for check in _ALL if check.feature))


def checks(*features: str) -> list[Check]:
    """Return the checks for a channel that has these `FEATURES`. Call each with its kind and a new `StandIn`."""
    if unknown := set(features) - set(FEATURES):
        raise ValueError(f"there is no feature {unknown.pop()!r}; choose from {', '.join(FEATURES)}")
    return [check for check in _ALL if not check.feature or check.feature in features]
