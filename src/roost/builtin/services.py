"""Bundles the services that all built-in turns share."""

from typing import NamedTuple

from roost.builtin.extensions import Extensions
from roost.builtin.llm.models import Models
from roost.builtin.memory.scheduler import ConsolidationScheduler
from roost.builtin.web import Web
from roost.credentials.keys import Keyring
from roost.credentials.redactor import Redactor
from roost.home.layout import Home


class Services(NamedTuple):
    """The long-lived objects that a built-in turn uses."""

    home: Home
    keyring: Keyring
    redactor: Redactor
    models: Models
    memory: ConsolidationScheduler
    extensions: Extensions
    web: Web
