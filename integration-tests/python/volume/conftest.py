import pytest

from harness import nodes


@pytest.fixture
def cluster(running_cluster):
    """The module's, empty and with all its volumes."""
    running_cluster.start_volumes()
    yield running_cluster
    running_cluster.bare.run(nodes.clear)
