"""What all built-in turns share."""

from collections.abc import Callable
from typing import NamedTuple

from roost.builtin.extensions import Extensions
from roost.builtin.web import Web
from roost.core.models import Endpoint, Price
from roost.home.layout import Home
from roost.providers.gateway import Gateway
from roost.providers.keys import Keyring


class Services(NamedTuple):
    home: Home
    gateway: Gateway
    keyring: Keyring
    extensions: Extensions
    web: Web
    price_of: Callable[[Endpoint], Price | None]
