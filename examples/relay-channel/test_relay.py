import pytest
from relay_server import RelayServer

from roost.channels import conformance


@pytest.mark.parametrize("check", conformance.checks("groups"), ids=str)
def test_conformance(check):
    with RelayServer() as server:
        check("relay", server)
