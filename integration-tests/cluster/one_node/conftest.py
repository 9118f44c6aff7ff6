"""These tests' cluster has one node, and IPv6 alone."""

import pytest
from kube import EVERYTHING, install_chart


@pytest.fixture(scope="session", autouse=True)
def _chart(system):
    install_chart(*EVERYTHING)
